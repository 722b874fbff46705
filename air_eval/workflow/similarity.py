"""How like people's attention a source's is, by the measures of saliency research."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from air_eval.analysis.similarity import (
    FIXATION_METRICS,
    MAP_METRICS,
    UNSIGNED_METRICS,
    fixation_similarity,
    map_similarity,
)
from air_eval.analysis.statistics import mean_intervals
from air_eval.attention.fixations import to_cells
from air_eval.attention.maps import Maps
from air_eval.attention.raster import render
from air_eval.errors import AirError
from air_eval.parallel import in_parallel
from air_eval.progress import track
from air_eval.reporting.table import warning_about
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.checks import checked_info
from air_eval.workflow.gaze import FIXATIONS, SIZE

BATCH = 256
"""Questions whose maps a worker holds at once."""

Cells = dict[str, tuple[np.ndarray, np.ndarray]]
"""The rows and columns of each question's fixations."""


@dataclass(frozen=True)
class Similarity:
    summary: pd.DataFrame
    """A row a metric: `n` questions on `images` images, their `mean`, and its 95% interval `low`, `high`.

    If a source has warnings, or not all maps were kept, the column `warnings` says so.
    """
    questions: pd.DataFrame
    """`question_id`, `image_id` and a column a metric, NaN where it is undefined."""
    notes: list[str]


def similarity(study: StudyLike, source: str, human: str = "H-Tot", *, seed: int = 0) -> Similarity:
    """Compare two sources' whole maps at 256×256: CC, SIM and KL, and NSS and AUC on people's fixations.

    Args:
        study: A study, or its folder.
        source: The source to judge.
        human: The source of people's attention to compare it with.
        seed: Fixes the resamples behind the intervals.
    """
    study = open_study(study)
    seen, infos = study.manifest, {name: checked_info(study, name) for name in (source, human)}
    scored = [study.score_columns(name, [])["question"].unique() for name in (source, human)]
    shared = [study.catalog.ids[code] for code in np.intersect1d(*scored).tolist()]
    if not shared:
        raise AirError(f"{source} and {human} share no question.")
    fixations = _fixated_cells(study, human)
    batches = [shared[first : first + BATCH] for first in range(0, len(shared), BATCH)]
    compared = in_parallel(partial(_compare, study, source, human, fixations), batches)
    outcomes = list(chain.from_iterable(track(compared, "Comparing", len(batches))))
    rows, blank = list(filter(None, outcomes)), outcomes.count(None)
    study.require_unchanged(seen, infos)
    notes = [f"{blank:,} of {len(shared):,} shared questions have an all-zero map."] * bool(blank)
    warnings = [warning_about(name, text) for name, info in infos.items() for text in info.warnings]
    if unkept := len(shared) - len(rows) - blank:
        warnings.append(
            f"{unkept:,} of {len(shared):,} shared questions have no kept whole map, so this depends on "
            "how many were kept. Score both sources again, keeping more maps."
        )
    notes += warnings
    if not rows:
        raise AirError(f"{source} and {human} cannot be compared: {' '.join(notes)}")
    questions = pd.DataFrame(rows, columns=["question_id", "image_id", *MAP_METRICS, *FIXATION_METRICS])
    questions = questions.sort_values("question_id", ignore_index=True)
    if signed := int(questions[UNSIGNED_METRICS[0]].isna().sum()):
        # A mean over the other questions would pass for the source's.
        questions[list(UNSIGNED_METRICS)] = np.nan
        notes.append(f"SIM and KL are undefined for signed maps, and {signed:,} questions have one.")
    if not fixations:
        notes.append(
            f"NSS and AUC need fixations, and {human} has only maps. Score the raw fixations instead."
        )
    notes += [f"{name} is simulated." for name in (source, human) if study.sources[name].info.simulated]
    summary = _summarise(questions, seed)
    return Similarity(summary.assign(warnings=" ".join(warnings)) if warnings else summary, questions, notes)


def _fixated_cells(study: Study, human: str) -> Cells:
    table = study.extra(human, FIXATIONS)
    if table is None:
        return {}
    kept = table.to_pandas()
    rows, columns = (to_cells(kept[axis].to_numpy(), SIZE) for axis in "yx")
    return {str(key): (rows[own], columns[own]) for key, own in kept.groupby("question_id").indices.items()}


def _compare(
    study: Study, source: str, human: str, fixations: Cells, ids: list[str]
) -> list[dict[str, Any] | None]:
    """A row for each question of which both maps were kept; None where one is all zero."""
    models, catalog = dict(_whole_maps(study, source, ids)), study.catalog
    rows: list[dict[str, Any] | None] = []
    for question_id, human_map in _whole_maps(study, human, ids):
        if question_id not in models:
            continue
        code = catalog.rows[question_id]
        model, people = (_picture(*held, catalog.sizes[code]) for held in (models[question_id], human_map))
        if not (model.any() and people.any()):
            rows.append(None)
            continue
        at_fixations = fixation_similarity(model, *fixations[question_id]) if question_id in fixations else {}
        names = {"question_id": question_id, "image_id": catalog.image_ids[code]}
        rows.append(names | map_similarity(model, people) | at_fixations)
    return rows


def _whole_maps(study: Study, name: str, ids: list[str]) -> Iterator[tuple[str, tuple[Maps, int]]]:
    for maps in study.maps(name, ids):
        if maps.step is None:
            yield from ((question_id, (maps, index)) for index, question_id in enumerate(maps.question_ids))


def _picture(maps: Maps, index: int, scene_size: np.ndarray) -> np.ndarray:
    values = maps.values[index]
    if values.shape == (SIZE, SIZE) and maps.centre_sigma is None and maps.fit == "stretch":
        return values.astype(float)
    picture = render(maps, index, (scene_size[0], scene_size[1]), (SIZE, SIZE)).astype(float, copy=False)
    # Rounding must not make a map signed.
    return picture if (values < 0).any() else np.maximum(picture, 0)


def _summarise(questions: pd.DataFrame, seed: int) -> pd.DataFrame:
    metrics = [*MAP_METRICS, *FIXATION_METRICS]
    long = questions.melt("image_id", metrics, "metric")
    summary = mean_intervals(
        long["value"], long["image_id"], pd.Categorical(long["metric"], metrics), seed=seed
    )
    return summary.rename_axis("metric").reset_index().astype({"metric": str})
