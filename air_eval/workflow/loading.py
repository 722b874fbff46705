"""Loading a study's steps, scores and answers into the arrays that the analyses work on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import msgspec
import numpy as np
import pandas as pd

from air_eval.analysis.metrics import STEP_METRICS, find_metric, is_metric, metric_names, of_whole_maps
from air_eval.analysis.results import Frames, Results, StepIndex, spread
from air_eval.errors import AirError
from air_eval.ragged import owners_of
from air_eval.reporting.escape import without_folders
from air_eval.steps.ids import few
from air_eval.study.decomposition_files import QUESTIONS, STEPS
from air_eval.study.study import Study
from air_eval.workflow.adding import HOW_TO_GET_STEP_MAPS
from air_eval.workflow.checks import checked_info
from air_eval.workflow.default_baselines import default_baselines


def load_index(study: Study) -> StepIndex:
    """Only these columns: the text in `Study.steps` and `Study.questions` would take most of the memory."""
    steps = study.table(STEPS, ["depth", "region_area"]).to_pandas()
    questions, plan = study.table(QUESTIONS, ["image"]).to_pandas(), study.plan
    return StepIndex(
        question=owners_of(plan.step_counts),
        operation=pd.Categorical.from_codes(plan.operations, study.operations),
        depth=steps["depth"].to_numpy(),
        region_area=steps["region_area"].to_numpy(float),
        has_region=plan.regions_per_step > 0,
        image=questions["image"].to_numpy(),
    )


def load_source(study: Study, index: StepIndex, name: str) -> Results:
    record, info = study.sources[name], checked_info(study, name)
    info = msgspec.structs.replace(info, warnings=tuple(map(without_folders, info.warnings)))
    metrics = list(filter(is_metric, metric_names(record.metrics)))
    table, answers = study.score_columns(name, metrics), study.answers(name)
    rows = table["row"].to_numpy()
    scores = {metric: spread(table[metric], rows, len(index.question)) for metric in metrics}
    source = replace(
        Results.unanswered(index, name, info, scores, index.questions_with(rows)),
        all_were_right=record.all_were_right,
        baseline=info.settings.get("baseline") if info.kind == "baseline" else None,
        made_from=(record.made_from,) if record.made_from else (),
        origin=without_folders(record.origin),
        is_stored=True,
    )
    if answers is None:
        return source
    performance, correct = (
        spread(answers[column], answers["question"], index.n_questions)
        for column in ("performance", "correct")
    )
    return replace(source, performance=performance, correct=correct, performance_kind=record.performance)


def _metrics(study: Study) -> list[str]:
    """Those that the default baselines are scored with."""
    return of_whole_maps(filter(is_metric, (m for record in study.sources.values() for m in record.metrics)))


def load_frames(study: Study, index: StepIndex, source: Results) -> Frames:
    for frame, own in study.frame_scores(source.name).groupby("frame") if source.is_stored else ():
        yield frame, spread(own["air_e"], own["row"], len(index.question))


def _stands_for(index: StepIndex, stored: Results, default: Results) -> bool:
    """A baseline that the study stores under its usual name takes the default one's place, if they agree."""
    if not (stored.is_baseline and stored.name == default.baseline):
        return False
    steps = default.attended[index.question]
    return np.allclose(stored.scores["air_e"][steps], default.scores["air_e"][steps], equal_nan=True)


def _first_origin(study: Study, name: str) -> str:
    """The source whose boxes this one has, if it is a baseline made from another."""
    for _ in study.sources:
        if name in study.sources:
            name = study.sources[name].made_from or name
    return name


def load_named(study: Study, index: StepIndex, names: Sequence[str]) -> list[Results]:
    """The sources that a user names. Beside a source that has boxes, `proposals` is of those very boxes."""
    stored, load = study.sources, cache(partial(load_source, study, index))
    baselines = {name for name, record in stored.items() if record.info.kind == "baseline"}
    means_boxes = "proposals" in names and ("proposals" not in stored or "proposals" in baselines)
    needs_defaults = means_boxes or set(names) - set(stored)
    defaults = default_baselines(study, index, _metrics(study)) if needs_defaults else []
    chosen = {default.name: default for default in defaults}
    if means_boxes:
        beside = {_first_origin(study, name) for name in names if name != "proposals"}
        own = [default for default in defaults if beside.intersection(default.made_from)]
        if len(own) > 1:
            choice = ", ".join(default.name for default in own)
            raise AirError(f"These sources have different boxes. For `proposals`, name: {choice}.")
        chosen |= dict(zip(["proposals"], own))

    def find(name: str) -> Results:
        if (default := chosen.get(name)) is None:
            if name not in stored:
                known = [*stored, *(other.name for other in defaults)]
                raise AirError(f"The study has no source {name!r}. It has: {', '.join(known)}.")
            return load(name)
        if default.baseline in baselines and _stands_for(index, twin := load(default.baseline), default):
            return replace(twin, made_from=default.made_from, scores={**default.scores, **twin.scores})
        return default

    return [find(name) for name in names]


def load_all(study: Study, index: StepIndex, only: int | None = None) -> list[Results]:
    """Humans, then models, then baselines with the default ones, each in the order of scoring.

    `only` is as for `default_baselines`.
    """
    stored = [load_source(study, index, name) for name in study.sources]
    defaults = [
        default
        for default in default_baselines(study, index, _metrics(study), only)
        if not any(_stands_for(index, source, default) for source in stored)
    ]
    return sorted(stored + defaults, key=lambda s: ("human", "model", "baseline").index(s.info.kind))


def require_sources(study: Study) -> None:
    if not study.sources:
        raise AirError(
            f"{study.path or 'The study'} has no scores yet. Add a source with `air_eval.score()`."
        )


def require_metric(study: Study, metric: str, names: list[str]) -> list[str]:
    """Those of the sources that have the metric, of which there must be one.

    Default baselines have all that need no step maps.
    """
    find_metric(metric)
    scored = [
        name
        for name in names
        if metric in ("air_e", *(study.sources[name].metrics if name in study.sources else _metrics(study)))
    ]
    if names and not scored and metric in STEP_METRICS:
        raise AirError(f"There are no step maps in {few(names)}. {HOW_TO_GET_STEP_MAPS}")
    if names and not scored:
        raise AirError(f'No {metric} was computed for {few(names)}. Score again with `metrics=["{metric}"]`.')
    return scored
