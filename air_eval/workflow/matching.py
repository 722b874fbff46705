"""Scoring two sources at one resolution, from the maps that a study keeps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from air_eval.analysis.differences import Matched, difference_table
from air_eval.analysis.metrics import STEP_METRICS, find_metric
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.scoring import score_block
from air_eval.analysis.step_maps import score_step_maps
from air_eval.attention.maps import FITS, Maps
from air_eval.attention.pooling import common_grids, distinct_grids, grid_of, pooled
from air_eval.formats import files
from air_eval.reporting.notes import counted
from air_eval.study.kept_maps import wanted_maps, whole_blocks
from air_eval.study.read_as import only_grid
from air_eval.study.source_files import maps_file, step_maps_file
from air_eval.study.study import Study

_ROUNDING = 1e-6


def compare_pairs(
    study: Study,
    index: StepIndex,
    pairs: Iterable[tuple[Results, Results]],
    groups: pd.Categorical | None,
    metric: str = "air_e",
    *,
    seed: int = 0,
    most_questions: int | None = None,
    are_strata: bool = False,
) -> list[tuple[pd.DataFrame, Matched]]:
    """Each pair's `difference_table`, with the matched columns where the two resolutions differ.

    A pair with over `most_questions` questions to match is matched on a random sample of so many.
    """
    matcher, compared = _Matcher(study, index, metric, seed, most_questions), []
    for first, second in pairs:
        matched = matcher.match(first, second)
        a, b = first.scores[metric], second.scores[metric]
        table = difference_table(index, a, b, groups, seed, matched.scores, are_strata=are_strata)
        compared.append((table, matched))
    return compared


class _Matcher:
    """A map is averaged to a grid and scored there once, however many pairs need that."""

    def __init__(self, study: Study, index: StepIndex, metric: str, seed: int, most: int | None) -> None:
        self._study, self._index, self._metric, self._seed, self._most = study, index, metric, seed, most
        self._grids = cache(self._read_grids)
        self._known: defaultdict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        """For each source, some grids per question (0 for none), and its scores per step on those."""

    def match(self, first: Results, second: Results) -> Matched:
        pair, index = (first, second), self._index
        if gridless := [source.name for source in pair if not self._has_grids(source)]:
            names = " and ".join(dict.fromkeys(gridless))
            verb = "have" if len(set(gridless)) > 1 else "has"
            return Matched(notes=[f"There is no matched difference, as {names} {verb} no grid of cells."])
        a, b = self._only_grid(first.name), self._only_grid(second.name)
        if first.name == second.name or (a is not None and b is not None and (a == b).all()):
            return Matched()
        scores = np.stack([source.scores[self._metric] for source in pair])
        is_shared = np.isfinite(scores).all(axis=0)
        questions = np.flatnonzero(index.questions_with(is_shared))
        targets, is_finer, lacks = self._targets(pair, questions)
        notes = [
            f"The matched difference leaves out {count:,} of {counted(len(questions), 'question')}, as the "
            f"study did not keep their maps of {source.name}. "
            + "It keeps the first that it reads, which are no random sample. " * (count < len(questions))
            + "Score it again, and keep more of its maps."
            for source, count in zip(pair, lacks.sum(axis=1).tolist())
            if count
        ]
        chosen = np.flatnonzero(~lacks.any(axis=0))
        if not is_finer[:, chosen].any():
            return Matched(None, notes, bool(lacks.any()))
        if self._most is not None and len(chosen) > self._most:
            notes.append(
                f"The matched difference is on a random {self._most:,} of {counted(len(chosen), 'question')}."
            )
            chosen = chosen[np.argsort(self._lots[questions[chosen]])[: self._most]]
        questions, targets, is_finer = questions[chosen], targets[chosen], is_finer[:, chosen]
        for source, own, finer in zip(pair, scores, is_finer):
            if finer.any():
                rows = self._study.plan.step_rows(questions[finer])
                own[rows] = self._scores_on(source.name, questions[finer], targets[finer])[rows]
        is_chosen = is_shared & np.isin(index.question, questions)
        is_matched = is_chosen & np.isfinite(scores).all(axis=0)
        if lost := int((is_chosen & ~is_matched).sum()):
            notes.append(
                f"The matched difference leaves out {counted(lost, 'step')} for having no score once "
                "averaged, as where nothing is left of a map."
            )
        # A source beside its own averaged copy differs by rounding, which a test would take for real.
        scores[0] = np.where(np.abs(scores[0] - scores[1]) < _ROUNDING, scores[1], scores[0])
        used = {shape for shape, _, _ in distinct_grids(targets[is_finer.any(axis=0)])}
        grid = "{}×{}".format(*used.pop()) if len(used) == 1 else ""
        done = [
            self._what_was_done(source.name, targets[finer], grid, len(questions))
            for source, finer in zip(pair, is_finer)
            if finer.any()
        ]
        return Matched(np.where(is_matched, scores, np.nan), done + notes, bool(lacks.any()), grid)

    def _has_grids(self, source: Results) -> bool:
        is_made_of_maps = source.is_stored and source.baseline in (None, "shuffled")
        return is_made_of_maps and not self._study.sources[source.name].uses_boxes

    def _only_grid(self, name: str) -> np.ndarray | None:
        record = self._study.sources[name]
        sides = only_grid(record.read_as)
        return None if sides is None else grid_of(sides, record.fit)

    def _read_grids(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each question's grid, 0 where it is unknown, and whether its map is kept. No map is unpacked."""
        grids, is_kept = (
            np.zeros((self._index.n_questions, 3), np.int32),
            np.zeros(self._index.n_questions, bool),
        )
        if (grid := self._only_grid(name)) is not None:
            grids[:] = grid
        if maps_file(name) in self._study.sources[name].files:
            with files.reading(path := self._study.folder / maps_file(name), "a study's maps"):
                for block in whole_blocks(path):
                    questions, shape = block.questions.unpack(), block.token_grid or block.values.shape[1:]
                    grids[questions], is_kept[questions] = grid_of(shape, block.fit), True
        return grids, is_kept

    def _targets(
        self, pair: tuple[Results, Results], questions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `common_grids` of some questions, and (2, n) where a map is needed that was not kept."""
        grids, is_kept = (np.stack(own)[:, questions] for own in zip(*(self._grids(s.name) for s in pair)))
        is_unknown = grids[:, :, 0] == 0
        known, sizes = ~is_unknown.any(axis=0), self._study.catalog.sizes[questions]
        targets, is_finer = np.zeros_like(grids[0]), np.zeros_like(is_kept)
        targets[known], is_finer[:, known] = common_grids(grids[0, known], grids[1, known], sizes[known])
        return targets, is_finer, is_unknown | (is_finer & ~is_kept)

    @cached_property
    def _lots(self) -> np.ndarray:
        """One order of the questions for all pairs, so that their samples overlap."""
        return np.random.default_rng(self._seed).permutation(self._index.n_questions)

    def _scores_on(self, name: str, questions: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A source's scores per step, among them those of some questions on the given grids."""
        for grids, scores in self._known[name]:  # noqa: B007
            if ((grids[questions] == targets).all(axis=1) | (grids[questions, 0] == 0)).all():
                break
        else:
            grids, scores = np.zeros_like(self._grids(name)[0]), np.full(len(self._index.question), np.nan)
            self._known[name].append((grids, scores))
        is_new = np.zeros(len(grids), bool)
        is_new[questions], grids[questions] = grids[questions, 0] == 0, targets
        for some, maps in self._kept(name, is_new) if is_new.any() else ():
            for shape, fit, rows in distinct_grids(grids[some]):
                asked, own = some[rows], maps.take(rows)
                sizes = self._study.catalog.sizes[asked]
                if steps := own.of_steps:
                    steps = replace(
                        steps, values=pooled(steps.values, own.fit, sizes[steps.owners], shape, fit)
                    )
                own = Maps(
                    own.question_ids, pooled(own.values, own.fit, sizes, shape, fit), of_steps=steps, fit=fit
                )
                scores[self._study.plan.step_rows(asked)] = self._score(own, asked)
        return scores

    def _kept(self, name: str, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Maps]]:
        study = self._study
        needs_steps = self._metric in STEP_METRICS and step_maps_file(name) in study.sources[name].files
        steps = study.folder / step_maps_file(name) if needs_steps else None
        with files.reading(path := study.folder / maps_file(name), "a study's maps"):
            yield from wanted_maps(path, steps, wanted, study.catalog.ids)

    def _score(self, maps: Maps, questions: np.ndarray) -> np.ndarray:
        study, metric = self._study, self._metric
        given = maps, questions, study.plan, study.catalog.sizes, [find_metric(metric)]
        if maps.of_steps:
            return score_step_maps(*given).own[:, list(STEP_METRICS).index(metric)]
        whole = score_block(*given, empty_is_flat=study.manifest.conventions.zero_map_is_flat).values[:, 0]
        # Without step maps, the whole map stands for each step's.
        return whole - whole if metric == "specificity" else whole

    def _what_was_done(self, name: str, targets: np.ndarray, grid: str, total: int) -> str:
        is_cut = self._study.sources[name].fit != "crop" and (targets[:, 2] == FITS.index("crop")).any()
        where = f"{len(targets):,} of {counted(total, 'question')}"
        return (
            f"For the matched difference, the maps of {name} were area-averaged to "
            f"{grid or 'the coarser grid of each question'}{f', on {where}' * (len(targets) < total)}."
            + " They also lose what the other source's crop cuts off."
            * bool(is_cut)
        )
