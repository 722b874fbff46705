"""From raw fixations to the human sources H-Tot, H-Cor and H-Inc."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from air_eval import limits
from air_eval.attention.fixations import NO_BIN, fixation_maps, time_bins
from air_eval.attention.maps import SourceInfo
from air_eval.columns import labels, to_arrow
from air_eval.errors import AirError, doubt, gathering_doubts, log
from air_eval.gaze.groups import group_info, group_names
from air_eval.gaze.layout import TableLayout
from air_eval.gaze.recording import Recording
from air_eval.grading.answer_checks import check_missing
from air_eval.grading.performance import Answers
from air_eval.memory import without_garbage_collection
from air_eval.sources.source import Shard, Source
from air_eval.steps.ids import UNKNOWN, Catalog
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.adding import KEEP_MAPS_MB, Scored, add_sources, with_doubts
from air_eval.workflow.gaze_files import describe, read_gaze

FIXATIONS = "fixations"
"""The key of the table of fixations that each source keeps."""
BINS = (0.0, 1.0, 2.0, 3.0)
SIGMA = 9.0
SIZE = 256
SHARD_CELLS = 1 << 24

_NO_FIXATION, _NOT_SPLIT = "questions with no fixation", "questions without both kinds of answer"


@dataclasses.dataclass(frozen=True)
class Drawing:
    edges: tuple[float, ...]
    size: int
    sigma: float
    until: float | None

    def __post_init__(self) -> None:
        edges = np.array(self.edges)
        if len(edges) == 1 or len(edges) > limits.MAX_FRAMES + 1 or not (np.diff(edges) > 0).all():
            raise AirError(f"`bins=` must be 2 to {limits.MAX_FRAMES + 1:,} rising times, such as 0,1,2,3.")
        if self.size < 2 or self.size**2 > limits.MAX_CELLS:
            raise AirError(
                f"`size={self.size}` must be from 2 to {int(limits.MAX_CELLS**0.5):,} cells a side."
            )
        if not 0 < self.sigma <= self.size:
            raise AirError(f"`sigma={self.sigma:g}` must be above 0 and at most the map's {self.size} cells.")
        if self.size**2 * len(edges) > 64 * SHARD_CELLS:
            raise AirError("One question's maps would pass 1 GB. Give a smaller `size=` or fewer `bins=`.")

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{start:g}–{end:g} s" for start, end in pairwise(self.edges))


AS_AIR_D = Drawing(BINS, SIZE, SIGMA, None)


def score_gaze(
    study: StudyLike,
    fixations: Any,
    *,
    name: str | None = None,
    group: str | None = None,
    answers: Any = None,
    layout: TableLayout | None = None,
    bins: Sequence[float] | None = BINS,
    until: float | None = None,
    sigma: float = SIGMA,
    size: int = SIZE,
    simulated: bool = False,
    metrics: Sequence[str] = (),
    replace: bool = False,
    keep_maps: float = KEEP_MAPS_MB,
) -> Scored:
    """Score raw gaze as `NAME-Tot`, `NAME-Cor` and `NAME-Inc`.

    Args:
        study: A study, or its folder.
        fixations: AiR-D's folder or zip, scanpath JSON or its records, or tables.
        name: The start of the sources' names: by default `H`.
        group: Sources of one group share a table. By default a source stays in its group; `""` is none.
        answers: What each person answered, where the fixations do not say.
        layout: How to read tables.
        bins: The edges of the time bins in seconds. A fixation belongs to the bin in which it starts.
        until: The whole map has every fixation that starts before so many seconds.
        sigma: A fixation's Gaussian, in cells of the map.
        size: The cells along each side of a map.
        simulated: Have every result say that the gaze is simulated.
        metrics: Those to score beside AiR-E, such as `mass` or `pointing`.
        replace: Take the place of other sources of these names.
        keep_maps: How many megabytes of each source's maps the study keeps.
    """
    study = open_study(study)
    drawing = Drawing(() if bins is None else tuple(map(float, bins)), size, sigma, until)
    with gathering_doubts() as doubts:
        sources = gaze_sources(
            study, fixations, name=name, answers=answers, layout=layout, drawing=drawing, simulated=simulated
        )
    sources = [with_doubts(source, doubts) for source in sources]
    return add_sources(study, sources, metrics=metrics, group=group, replace=replace, keep_maps=keep_maps)


@without_garbage_collection()
def gaze_sources(
    study: Study,
    fixations: Any,
    *,
    name: str | None,
    answers: Any,
    layout: TableLayout | None = None,
    drawing: Drawing = AS_AIR_D,
    simulated: bool = False,
) -> list[Source]:
    """The sources that `score_gaze` scores, with their maps not yet drawn."""
    catalog, origin = study.catalog, describe(fixations)
    recording, accuracy = read_gaze(fixations, catalog, answers=answers, layout=layout, until=drawing.until)
    drawing = _fitted(drawing, recording, origin)
    settings = {"sigma": f"{drawing.sigma:g}", "size": str(drawing.size)}
    if drawing.until is not None:
        settings["until"] = f"{drawing.until:g} s"
    if layout is not None:
        settings["placement"] = str(layout.placement)
    info = SourceInfo("human", "time", drawing.labels, simulated, settings=settings)
    sources, names = [], group_names(name)
    groups = _groups(recording, origin)
    for group, (members, left_out) in groups.items():
        rows = np.flatnonzero(members[recording.trial])
        rows = rows[np.argsort(recording.questions[recording.trial[rows]], kind="stable")]
        seen = np.unique(recording.questions[recording.trial[rows]])
        own = recording.questions[members]
        without = {
            _NO_FIXATION: np.setdiff1d(own, seen),
            _NOT_SPLIT: np.setdiff1d(recording.questions[groups["Tot"][0]], own),
        }
        left_out[_NO_FIXATION] = len(without[_NO_FIXATION])
        if len(rows):
            shards = _shards(recording, rows, catalog, drawing)
            kept = {FIXATIONS: _kept_fixations(recording, rows, catalog)}
            sources.append(
                Source(
                    names[group],
                    origin,
                    shards,
                    group_info(info, group),
                    _among(accuracy, seen, catalog),
                    dict(+left_out),
                    kept,
                    tuple(names.values()),
                    left_out_ids={
                        why: [catalog.ids[code] for code in codes] for why, codes in without.items()
                    },
                )
            )
    return sources


def _fitted(drawing: Drawing, recording: Recording, origin: str) -> Drawing:
    """Drop the bins where there are no times, and say if the bins miss fixations."""
    start = recording.times[:, 0]
    if not drawing.edges:
        return drawing
    if np.isnan(start).all():
        log.warning(f"{origin}: no start times were found, so there are no time bins.")
        return dataclasses.replace(drawing, edges=())
    if drawing.edges[1] > 100 * max(start.max(), 1):
        raise AirError(
            f"`bins=` are in seconds, and the last fixation of {origin} starts at {start.max():g} s."
        )
    if outside := int((time_bins(start, drawing.edges) == NO_BIN).sum()):
        text = (
            f"{outside:,} of {len(start):,} fixations start outside the time bins and are in the whole maps "
            "only. Widen the bins, or leave the late fixations out."
        )
        if outside > len(start) / 2:
            doubt(origin, text)
        else:
            log.warning(f"{origin}: {text}")
    return drawing


def _groups(recording: Recording, origin: str) -> dict[str, tuple[np.ndarray, Counter[str]]]:
    """Each source's trials, and what it leaves out. As in AiR-D, Cor and Inc need both kinds of answer."""
    questions, used = recording.questions, recording.questions != UNKNOWN
    right, wrong = used & (recording.correct == 1), used & (recording.correct == 0)
    groups = {"Tot": (used, recording.left_out.copy())}
    unanswered = int((used & ~right & ~wrong).sum())
    if unanswered < used.sum():
        groups["Tot"][1]["answers: missing answers"] = unanswered
        check_missing(unanswered, int(used.sum()), origin)
    mixed = np.intersect1d(questions[right], questions[wrong])
    if not len(mixed):
        answered = (right | wrong).any()
        cause = "no question has both a right and a wrong answer" if answered else "no answers were found"
        if right.any() != wrong.any():
            verdict = "right" if right.any() else "wrong"
            doubt(
                origin, f"Every answer is {verdict}. Is that column what people said, worded as in the study?"
            )
        log.warning(f"{origin}: {cause}, so people are not split into Cor and Inc.")
        return groups
    left_out = recording.left_out + Counter(
        {
            "trials with no answer": unanswered,
            _NOT_SPLIT: len(np.unique(questions[used])) - len(mixed),
        }
    )
    split = np.isin(questions, mixed)
    return groups | {"Cor": (right & split, left_out), "Inc": (wrong & split, left_out.copy())}


def _among(accuracy: Answers | None, questions: np.ndarray, catalog: Catalog) -> Answers | None:
    """Only some questions' accuracy, since the others are already counted as left out."""
    if accuracy is None:
        return None
    kept = np.flatnonzero(np.isin(catalog.lookup(accuracy.question_ids), questions))
    ids = [accuracy.question_ids[row] for row in kept.tolist()]
    return Answers("share", ids, accuracy.performance[kept]) if ids else None


def _shards(recording: Recording, rows: np.ndarray, catalog: Catalog, drawing: Drawing) -> list[Shard]:
    codes, firsts = np.unique(recording.questions[recording.trial[rows]], return_index=True)
    offsets, frames = np.append(firsts, len(rows)), len(drawing.labels)
    draw = partial(fixation_maps, frames=frames, size=drawing.size, sigma=drawing.sigma)
    step = max(1, SHARD_CELLS // (drawing.size**2 * (1 + frames)))
    shards: list[Shard] = []
    for first in range(0, len(codes), step):
        ids = [catalog.ids[code] for code in codes[first : first + step].tolist()]
        bounds = offsets[first : first + step + 1]
        own = rows[bounds[0] : bounds[-1]]
        bins = time_bins(recording.times[own, 0], drawing.edges)
        shards.append(partial(draw, ids, bounds - bounds[0], recording.positions[own], bins))
    return shards


def _kept_fixations(recording: Recording, rows: np.ndarray, catalog: Catalog) -> pa.Table:
    trial = recording.trial[rows]
    ids = [catalog.ids[code] for code in recording.questions.tolist()]
    (x, y), (start, end) = recording.positions[rows].T, recording.times[rows].T
    names = {"question_id": ids, "subject": recording.subjects}
    numbers = {"x": x, "y": y, "start": start, "end": end, "correct": recording.correct[trial]}
    return pa.table(
        {key: labels(values).take(to_arrow(trial)) for key, values in names.items()}
        | {key: to_arrow(values) for key, values in numbers.items()}
    )
