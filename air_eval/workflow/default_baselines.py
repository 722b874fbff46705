"""The baselines that every report shows, whether or not the study holds them."""

import hashlib
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from air_eval.analysis.metrics import metric_names
from air_eval.attention.maps import SourceInfo
from air_eval.study.study import Study
from air_eval.workflow.baselines import fixed_maps, handed_on, tally_of
from air_eval.workflow.source_writer import Tally

if TYPE_CHECKING:
    from pandas import DataFrame


class DefaultBaseline(NamedTuple):
    kind: str
    info: SourceInfo
    made_from: tuple[str, ...]
    """The sources that have these boxes."""
    scores: "DataFrame"
    """A `row` and each metric a step."""


def default_baselines(study: Study, metrics: Sequence[str] = ()) -> list[DefaultBaseline]:
    """`center`, and `proposals` for each detector behind the sources."""
    import pandas as pd

    names = metric_names(metrics)
    detectors: list[tuple[Tally, list[str]]] = []
    users_of: dict[bytes, list[str]] = {}
    for record in study.sources.values():
        if not record.uses_boxes or record.info.kind == "baseline":
            continue
        if not (blocks := list(study.proposals(record.name))):
            continue
        # The sources of a sweep have the very same boxes, which need scoring once.
        if (digest := hashlib.sha256(pickle.dumps(blocks)).digest()) not in users_of:
            tally = tally_of(study, blocks, names)
            users_of[digest] = next((users for other, users in detectors if other.absorb(tally)), [])
            if not users_of[digest]:
                detectors.append((tally, users_of[digest]))
        users_of[digest].append(record.name)

    def described(kind: str, tally: Tally, users: list[str]) -> DefaultBaseline:
        rows = study.plan.step_rows(np.flatnonzero(tally.has_map))
        scores = pd.DataFrame({"row": rows} | dict(zip(names, tally.values[rows].T)))
        warnings = tuple(dict.fromkeys(text for user in users for text in handed_on(study, kind, user)))
        return DefaultBaseline(kind, SourceInfo("baseline", warnings=warnings), tuple(users), scores)

    center = described("center", tally_of(study, fixed_maps(study, "center"), names), [])
    return [center, *(described("proposals", *detector) for detector in detectors)]
