"""The strata that a user names: a property of the steps, or a tag of their questions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from air_eval.analysis.results import StepIndex
from air_eval.analysis.statistics import ALL
from air_eval.analysis.strata import (
    MOST_TAG_VALUES,
    by_depth,
    by_position,
    by_region_size,
    by_tag,
    in_quarters,
)
from air_eval.errors import AirError
from air_eval.reporting.notes import counted
from air_eval.study.study import Study

_AS_TAG = "tag:"
_MEANINGS = {
    "size": "Size is the share of the image that the step's largest region covers.",
    "position": "Position is how far the step's regions lie from the image's centre, in thirds of the way to "
    "its border.",
    "depth": "Depth is 1 for a step that builds on no other, and else one more than the deepest of those.",
    "operation": "",
}


@dataclass(frozen=True)
class Strata:
    name: str
    groups: pd.Categorical
    """For each step. Only those strata that hold a compared step are categories."""
    notes: list[str]
    """What they mean, and which steps are in none."""


def strata_of(study: Study, index: StepIndex, by: str, steps: np.ndarray) -> Strata:
    """The strata of the steps in a mask."""
    if by in _MEANINGS:
        name, groups, notes = by, _of_steps(study, index, by), [_MEANINGS[by]] * bool(_MEANINGS[by])
        outside = {"they have no region": groups.codes < 0}
        if by in study.tags:
            notes.append(f"This is not the study's tag {by}, whose name here is {_AS_TAG}{by}.")
    else:
        name = _tag_name(study, by)
        tag = study.tags[name].where(index.questions_with(steps))
        if (ranges := in_quarters(tag)) is None:
            groups, notes = by_tag(index, tag), []
        else:
            groups = pd.Categorical(ranges).take(index.question)
            notes = [f"The {tag.nunique():,} numbers of {name} are cut at their quartiles."]
        lacks = tag.isna().to_numpy()[index.question]
        rare = f"their {name} is not among the {MOST_TAG_VALUES} commonest of {tag.nunique():,} values"
        outside = {f"their questions have no {name}": lacks, rare: ~lacks & (groups.codes < 0)}
    for reason, is_outside in outside.items():
        if (count := int((is_outside & steps).sum())) == steps.sum():
            raise AirError(
                f"No step that both sources score is in a stratum, as {reason}. Give another `by=`."
            )
        total = counted(int(steps.sum()), "step")
        notes += [f"In no stratum, and only in the row {ALL}: {count:,} of {total}, as {reason}."] * bool(
            count
        )
    used = list(groups[steps].remove_unused_categories().categories)
    quoted = ALL
    while quoted in used:
        quoted = f'"{quoted}"'
    return Strata(name, groups.set_categories(used).rename_categories({ALL: quoted}), notes)


def _of_steps(study: Study, index: StepIndex, by: str) -> pd.Categorical:
    if by == "position":
        return by_position(study.plan, study.catalog.sizes)
    return index.operation if by == "operation" else {"size": by_region_size, "depth": by_depth}[by](index)


def _tag_name(study: Study, by: str) -> str:
    for name in (by.removeprefix(_AS_TAG), by):
        if name in study.tags:
            return name
    tags = [_AS_TAG * (name in _MEANINGS) + name for name in study.tags if study.tags[name].notna().any()]
    raise AirError(f"The study has no tag {by!r}. For `by=`, choose from {', '.join([*_MEANINGS, *tags])}.")
