"""Adding sources to a study: scoring their shards and storing the result in one change."""

import dataclasses
import filecmp
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from air_eval import reruns
from air_eval.analysis.metrics import find_metric, is_built_in, metric_names, of_whole_maps
from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError, MapDoubt, doubt, gathering_doubts, log
from air_eval.memory import without_garbage_collection
from air_eval.ragged import reduce_rows
from air_eval.sources.declared import LOG_DENSITIES
from air_eval.sources.source import Source
from air_eval.steps.ids import few
from air_eval.study import revisions
from air_eval.study.folder import Change, changing
from air_eval.study.manifest import Manifest, SourceRecord
from air_eval.study.source_files import check_group, check_name
from air_eval.study.study import Study, open_study
from air_eval.workflow.head_scores import HeadWriter, has_heads
from air_eval.workflow.shards import Scorer, score_here
from air_eval.workflow.source_writer import ALL_ZERO, NO_REGION, NOT_FINITE, SourceWriter, Tally

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from air_eval.workflow.cluster import Cluster

KEEP_MAPS_MB = 512
HOW_TO_GET_STEP_MAPS = (
    'own_step and specificity need a file from `air_eval.attend()` that has them, or `frames="steps"`.'
)
SAME_STEPS = "air_e_on_own_steps"
"""The row of a summary that makes `air_e` comparable with `own_step`."""
SIGNED = (
    "maps have negative values, and were scored as they are. If they are logits, apply the softmax first."
)


@dataclasses.dataclass(frozen=True)
class Scored:
    """The outcome of scoring one or more sources."""

    study: Study
    sources: list[SourceRecord]
    means: list[dict[str, Any]]
    """The rows of `summary`."""
    notes: Sequence[str] = ()
    """Which earlier scores gave way to these."""

    @cached_property
    def summary(self) -> "DataFrame":
        """A row for each source and metric: the mean over each operation's steps, and over all."""
        import pandas as pd

        return pd.DataFrame(self.means)

    @cached_property
    def scores(self) -> "DataFrame":
        """source, question_id, step, operation, air_e and any other metrics."""
        import pandas as pd

        self._require_stored()
        frames = {s.name: self.study.scores(s.name).drop(columns=["row", "question"]) for s in self.sources}
        return pd.concat(frames, names=["source"]).reset_index(level=0).reset_index(drop=True)

    def are_stored(self) -> bool:
        """False once any of the sources has been scored again or removed."""
        stamps = {name: record.stamp for name, record in open_study(self.study).sources.items()}
        return all(stamps.get(source.name) == source.stamp for source in self.sources)

    def _require_stored(self) -> None:
        if not self.are_stored():
            raise AirError("These scores were replaced or removed before they were read. Use `study.scores`.")

    def plot(self, ax: "Axes | None" = None, *, metric: str = "air_e") -> "Axes":
        """Draw the mean `metric` of each operation with its 95% interval, on `ax` or a new figure."""
        self._require_stored()
        return self.study.plot(ax, sources=[source.name for source in self.sources], metric=metric)

    def __repr__(self) -> str:
        return self.summary.to_string(index=False, float_format="{:.3f}".format)

    def _repr_html_(self) -> str:
        from air_eval.workflow.display import scored_html

        return scored_html(self)


def scorer_of(study: Study, metrics: Sequence[str]) -> Scorer:
    is_flat = study.manifest.conventions.zero_map_is_flat
    return Scorer(study.plan, study.catalog, tuple(map(find_metric, metrics)), empty_is_flat=is_flat)


@without_garbage_collection()
def add_sources(
    study: Study,
    sources: Iterable[Source],
    *,
    metrics: Sequence[str] = (),
    group: str | None = None,
    replace: bool = False,
    keep_maps: float = KEEP_MAPS_MB,
    cluster: "Cluster | None" = None,
    seen: Manifest | None = None,
) -> Scored:
    """Score sources and store all of them, or none.

    A source takes the place of one of its name only if both come from the same file or the same cell of a
    notebook and nothing is lost, if it holds all that the other does, or with `replace`.
    `seen` is the manifest as it was when a baseline began to read the source that it is made from.
    Without a `group`, a source has that of its description, or else that of the source that it replaces.
    """
    asked, seen = metric_names(metrics), seen or study.manifest
    metrics = of_whole_maps(asked)
    scorer = scorer_of(study, metrics)
    records: dict[str, SourceRecord] = {}
    siblings: dict[str, str] = {}
    means = []
    with changing(study.folder) as change:
        for source in sources:
            check_name(source.name)
            check_group(group or source.info.group)
            if source.info.kind == "human" and source.answers and source.answers.kind == "probability":
                # People give no probability: a number for them is the share who were right.
                source = dataclasses.replace(
                    source, answers=dataclasses.replace(source.answers, kind="share")
                )
            if source.name.casefold() in map(str.casefold, records):
                raise AirError(
                    f"{source.origin}: a second source would be named {source.name!r}. Rename its file."
                )
            identity = str(Path(source.origin).resolve()) if Path(source.origin).exists() else source.origin
            before = study.manifest.sources.get(source.name)
            is_of_cell = _is_of_this_cell(study, before)
            # Whether arrays are the same as before shows only once they are scored.
            may_repeat = before is not None and before.origin == identity and not _is_rerun(before, identity)
            unchecked = replace or (may_repeat and not is_of_cell)
            _require_room(study.manifest, source.name, identity, unchecked or is_of_cell)
            _require_no_loss(study.manifest, source, metrics, unchecked)
            siblings |= dict.fromkeys(source.siblings, identity)
            record, tally = _score(study, change, scorer, source, metrics, keep_maps, cluster)
            _require_step_maps(study.manifest, record, len(asked) > len(metrics), unchecked)
            _require_heads(study.manifest, record, unchecked)
            if before and is_of_cell and not (replace or _is_rerun(before, identity)):
                _require_most_questions(before, record)
            record.origin = identity
            records[source.name] = record
            means += _means(study, record, tally, metrics)
        with revisions.last_look(change) as now:
            bases = [record.made_from for record in records.values() if record.made_from]
            now = revisions.require_unchanged(study.folder, seen, now, bases)
            origins = siblings | {record.name: record.origin for record in records.values()}
            for name, origin in origins.items():
                before = now.sources.get(name)
                is_free = (
                    replace or _is_of_this_cell(study, before) or _repeats(change, before, records.get(name))
                )
                _require_room(now, name, origin, is_free)
            records = {name: _grouped(record, group, now) for name, record in records.items()}
            kept = {name: old for name, old in now.sources.items() if name in records or name not in origins}
            study.manifest = revisions.commit(
                change, now, msgspec.structs.replace(now, sources=kept | records)
            )
    for record in records.values():
        reruns.remember((study.folder.resolve(), record.stamp))
    notes = [
        f"{'Replaced' if name in records else 'Removed'} the earlier scores of {name}."
        for name in origins
        if name in now.sources
    ]
    for note in notes:
        log.info(note)
    return Scored(study, list(records.values()), means, notes)


def _is_of_this_cell(study: Study, record: SourceRecord | None) -> bool:
    # A copy of the study has the same stamps.
    return record is not None and reruns.is_from_earlier_run(
        (study.folder.resolve(), record.stamp), record.name
    )


def _is_rerun(before: SourceRecord, origin: str) -> bool:
    return before.origin == origin and (Path(origin).exists() or before.info.kind == "baseline")


def _repeats(change: Change, before: SourceRecord | None, record: SourceRecord | None) -> bool:
    """Whether a new scoring holds, byte for byte, all that the stored one does."""
    if before is None or record is None or before.origin != record.origin or _is_rerun(before, record.origin):
        return False
    described = [msgspec.structs.replace(own.info, group="", warnings=()) for own in (before, record)]
    return (
        described[0] == described[1]
        and set(before.info.warnings) <= set(record.info.warnings)
        and set(before.files) <= set(record.files)
        and filecmp.cmpfiles(change.root, change.file(""), before.files, shallow=False)[0] == [*before.files]
    )


def _grouped(record: SourceRecord, group: str | None, now: Manifest) -> SourceRecord:
    earlier = now.sources.get(record.name, record).info.group
    return record.in_group((record.info.group or earlier) if group is None else group)


def with_doubts(source: Source, doubts: Iterable[str]) -> Source:
    return dataclasses.replace(source, info=_warned(source.info, doubts))


def _warned(info: SourceInfo, doubts: Iterable[str]) -> SourceInfo:
    doubts = list(doubts)
    about_maps = [*info.map_warnings, *(text for text in doubts if isinstance(text, MapDoubt))]
    warnings, of_maps = (
        tuple(dict.fromkeys(map(str, own))) for own in ([*info.warnings, *doubts], about_maps)
    )
    return msgspec.structs.replace(info, warnings=warnings, map_warnings=of_maps)


def _require_no_loss(manifest: Manifest, source: Source, metrics: list[str], replace: bool) -> None:
    if replace or (before := manifest.sources.get(source.name)) is None:
        return
    # Versions that did not record it read no answers from a file's records.
    were_given = bool(source.answer_columns) if before.answers_given is None else before.answers_given
    keeps_answers = source.answers_given if were_given else source.answers
    lost = ["`answers=`"] * bool(before.performance and not keeps_answers)
    lost += [f'`metrics=["{metric}"]`' for metric in of_whole_maps(before.metrics) if metric not in metrics]
    lost += [f'`fit="{before.fit}"`'] * (
        before.fit != "stretch" and (source.fit is None or source.fit_is_default)
    )
    was_log, is_log = (LOG_DENSITIES in own.info.settings.values() for own in (before, source))
    lost += ["`log_density=True`"] * (was_log and not is_log)
    if lost:
        raise AirError(
            f"{source.name} was scored with {' and '.join(lost)}, which this run would delete.\n"
            "Give the same again, or `replace=True`."
        )


def _require_step_maps(manifest: Manifest, record: SourceRecord, are_asked_for: bool, replace: bool) -> None:
    """Only scoring tells whether a source has any."""
    before = manifest.sources.get(record.name)
    if are_asked_for and not record.step_maps:
        raise AirError(f"{record.name} has no step maps. {HOW_TO_GET_STEP_MAPS}")
    if before and before.step_maps and not (record.step_maps or replace):
        raise AirError(
            f"{record.name} has step maps, whose scores this run would delete.\n"
            'Give `frames="steps"` or a file with step maps again, or `replace=True`.'
        )


def _require_heads(manifest: Manifest, record: SourceRecord, replace: bool) -> None:
    before = manifest.sources.get(record.name)
    if before and has_heads(before) and not (has_heads(record) or replace):
        raise AirError(
            f"{record.name} has scores of its heads, which this run would delete.\n"
            "Name the heads' axis in `frames=` again, or give `replace=True`."
        )


def _require_most_questions(before: SourceRecord, record: SourceRecord) -> None:
    """Maps in memory may have no other copy, and those of a trial or an interrupted loop are few."""
    if 2 * record.scored < before.scored:
        raise AirError(
            f"{record.name} has scores on {before.scored:,} questions, and this run has {record.scored:,}.\n"
            "Give another `name=`, or `replace=True` to delete its scores."
        )


def _require_room(manifest: Manifest, name: str, origin: str, replace: bool) -> None:
    for other in manifest.sources.values():
        if other.name != name and other.name.casefold() == name.casefold():
            raise AirError(
                f"{name!r} differs from the source {other.name!r} only in case. Give another `name=`."
            )
        if other.name == name and not (replace or _is_rerun(other, origin)):
            raise AirError(
                f"The study already has a source {name!r}, from {other.origin}.\n"
                "Give another `name=`, or `replace=True` to delete its scores."
            )


def _score(
    study: Study,
    change: Change,
    scorer: Scorer,
    source: Source,
    metrics: list[str],
    keep_maps: float,
    cluster: "Cluster | None",
) -> tuple[SourceRecord, Tally]:
    run = cluster.score if cluster else score_here
    parts = study.plan, study.catalog, study.id_column, study.manifest.digest
    with SourceWriter(source, change.file, *parts, metrics, int(keep_maps * 1e6)) as writer:
        heads, not_finite = HeadWriter(study, source.origin, writer.write_table), list[str]()
        for block in run(scorer, source.shards, source.origin, writer.keeps_maps):
            writer.add(block)
            not_finite += block.not_finite
            if block.of_heads:
                heads.add(block.questions.unpack(), block.of_heads.unpack())
        heads.flush()
        tally = writer.tally
        _require_mostly_finite(source, not_finite, int(tally.has_map.sum()))
        has_score = reduce_rows(np.add, ~np.isnan(tally.values[:, 0]), study.plan.step_counts, 0) > 0
        unscored = tally.has_map & ~has_score
        left_out = Counter(
            {
                NOT_FINITE: len(not_finite),
                ALL_ZERO: int((unscored & tally.is_empty).sum()),
                NO_REGION: int((unscored & ~tally.is_empty).sum()),
            }
        )
        # The report finds the other ids from the scores.
        ids = {NOT_FINITE: not_finite}
        for metric in scorer.metrics:
            if not metric.takes_signed:
                reason = f"signed maps, for which {metric.label} is undefined"
                ids[reason] = [study.catalog.ids[code] for code in np.flatnonzero(tally.is_signed)]
                left_out[reason] = len(ids[reason])
        record = writer.finish(left_out, ids)
    if heads.shape:
        record.read_as += ", for {}×{} layers and heads".format(*heads.shape)
    with gathering_doubts() as doubts:
        if signed := int((tally.is_signed | writer.has_signed_frame & tally.has_map).sum()):
            doubt(source.name, f"{signed:,} of {record.scored:,} {SIGNED}")
    record.info = _warned(record.info, doubts)
    if own := [name for name in metrics if not is_built_in(name)]:
        probes = zip(own, scorer_of(study, own).probes())
        record.probes = {name: value for name, value in probes if value is not None}
    if keep_maps and record.maps_kept < record.scored:
        log.warning(
            f"{source.name}: every question was scored, but only {record.maps_kept:,} maps were kept for "
            "pictures, `shuffled`, matched differences and `air_eval.similarity()`. "
            "Raise `keep_maps=` for more."
        )
    return record, tally


def _require_mostly_finite(source: Source, not_finite: list[str], scored: int) -> None:
    """A few such maps are accidents, as where Grad-CAM divides by zero. Most of them are a fault."""
    if not not_finite:
        return
    found = (
        f"{source.origin}: the maps of {len(not_finite):,} of {len(not_finite) + scored:,} questions "
        f"({few(not_finite)}) hold NaN or infinity"
    )
    if len(not_finite) >= scored:
        raise AirError(f"{found}.\nMake them again; float16 may have overflowed, or a sum been zero.")
    log.warning(f"{found}, and are left out.")


def _means(study: Study, record: SourceRecord, tally: Tally, metrics: list[str]) -> list[dict[str, Any]]:
    rows, of_steps = [], tally.step_columns()
    if of_steps:
        of_steps = {
            SAME_STEPS: np.where(np.isnan(of_steps["own_step"]), np.nan, tally.values[:, 0])
        } | of_steps
    for metric, values in (dict(zip(metrics, tally.values.T)) | of_steps).items():
        scored, questions = ~np.isnan(values), record.scored
        if metric in of_steps:
            questions = int(np.count_nonzero(reduce_rows(np.add, scored, study.plan.step_counts, 0)))
        operations = study.plan.operations[scored]
        counts = np.bincount(operations, minlength=len(study.operations)).tolist()
        sums = np.bincount(operations, values[scored], len(study.operations)).tolist()
        pairs = zip((*study.operations, "all"), [*sums, sum(sums)], [*counts, sum(counts)])
        head = {"source": record.name, "metric": metric, "questions": questions, "steps": sum(counts)}
        rows.append(head | {name: total / count if count else np.nan for name, total, count in pairs})
    return rows
