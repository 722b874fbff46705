"""What the sources of some models are called."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats.files import PathLike

_SAYS_NOTHING = re.compile(r"(?i)([-_]?(model|adapter|checkpoint|final|best|last|merged|output)s?)*[-_]?\d*")


def model_names(models: Sequence[PathLike]) -> list[str]:
    """The last part of each name or path, with as many before it as tell it from the others."""
    parts = [_parts(model) for model in models]
    lengths = [1 + (len(own) > 1 and bool(_SAYS_NOTHING.fullmatch(own[-1]))) for own in parts]
    while True:
        names = ["-".join(own[-length:]) for own, length in zip(parts, lengths)]
        counts = Counter(map(str.casefold, names))
        clashing = [place for place, name in enumerate(names) if counts[name.casefold()] > 1]
        if not clashing:
            return names
        if not (longer := [place for place in clashing if lengths[place] < len(parts[place])]):
            raise AirError(f"{models[clashing[0]]} is given twice. Leave one out.")
        for place in longer:
            lengths[place] += 1


def _parts(model: PathLike) -> tuple[str, ...]:
    if not (path := Path(model)).exists():
        return tuple(os.fspath(model).strip("/").split("/"))
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps the name that its user gave it
    if path.is_file():
        path = path.parent if path.stem == "model" else path.with_suffix("")
    return path.parts[1:]
