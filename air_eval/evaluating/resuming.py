"""What is left to do for a model, given what the study holds."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from air_eval.errors import AirError
from air_eval.evaluating.entrants import Entrant, Settings
from air_eval.study.source_files import check_name, scores_file
from air_eval.study.study import Study

FOLDER = "attended"
"""Within the study, for the files that the models write."""


@dataclass
class Work:
    name: str
    sources: list[str] = field(default_factory=list)
    to_attend: dict[str, Path] = field(default_factory=dict)
    """By the ending of the source's name."""
    to_score: dict[str, Path] = field(default_factory=dict)
    """By the source's name."""


def find_work(study: Study, name: str, entrant: Entrant, free: Collection[str], *, replace: bool) -> Work:
    """`name` gives way to one of the sources `free`, if the same run is stored there already."""
    work = Work(name)
    for ending, wanted in entrant.wanted.items():
        check_name(source := name + ending)
        same = [one for one, record in study.sources.items() if not _change(record.info.settings, wanted)]
        if found := source if source in same else next((one for one in same if one in free), None):
            work.sources.append(found)
            continue
        file = study.folder / FOLDER / f"{Path(scores_file(source)).stem}.npz"
        stored = entrant.settings_of(file) if file.exists() else None
        is_attended = stored is not None and not _change(stored, wanted)
        for other, record in study.sources.items():
            if other.casefold() == source.casefold() and not (replace and other == source):
                mend = ", or `replace=True` to run it again" * (other == source)
                change = _change(record.info.settings, wanted) or "differs only in case"
                raise AirError(f"The study's source {other!r} {change}. Give another `names=`{mend}.")
        if stored is not None and not (is_attended or replace):
            raise AirError(f"{file} {_change(stored, wanted)}. Give another `names=`, or `replace=True`.")
        work.sources.append(source)
        work.to_score[source] = file
        if not is_attended:
            work.to_attend[ending] = file
    if work.to_attend and not replace:
        entrant.check_resumable(work.to_attend)
    return work


def _change(stored: Settings, wanted: Settings) -> str:
    """The first difference, in words; empty if there is none."""
    for name, value in wanted.items():
        if (earlier := stored.get(name, "")) == value:
            continue
        if name in ("files", "weights"):
            return (
                "is of another model, or of this one before it changed" if earlier else "was made another way"
            )
        return f"was made with {name} {earlier or 'none'!r}, not {value or 'none'!r}"
    return ""
