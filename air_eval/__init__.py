"""Does a vision-language model, or a person, look where the reasoning needs it to?

Every name here is imported when it is first used, so that scoring never waits for torch or matplotlib.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "errors": ["AirError"],
    "attention.maps": ["SourceInfo"],
    "analysis.metrics": ["register_metric"],
    "formats.boxes": ["BoxFile"],
    "formats.bundle": ["Attended", "write_bundle"],
    "study.study": ["Study", "open_study"],
    "study.decompose": ["decompose"],
    "study.score": ["score", "score_maps"],
    "study.baselines": ["score_baseline"],
    "study.gaze": ["score_gaze"],
    "study.export": ["export"],
    "study.correlate": ["correlate"],
    "study.compare": ["compare"],
    "study.similarity": ["similarity"],
    "study.report": ["report"],
    "study.show": ["show"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
