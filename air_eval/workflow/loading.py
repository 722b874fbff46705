"""Loading a study's steps, scores and answers into the arrays that the analyses work on."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd

from air_eval.analysis.metrics import METRICS, find_metric
from air_eval.analysis.results import Results, StepIndex, spread
from air_eval.attention.maps import SourceInfo
from air_eval.datasets.gqa.programs import OPERATIONS
from air_eval.errors import AirError
from air_eval.ragged import owners_of
from air_eval.reporting.escape import without_folders
from air_eval.steps.ids import few
from air_eval.study.decomposition_files import QUESTIONS, STEPS
from air_eval.study.study import Study
from air_eval.workflow.checks import checked_info
from air_eval.workflow.default_baselines import default_baselines


def load_index(study: Study) -> StepIndex:
    """Only these columns: the text in `Study.steps` and `Study.questions` would take most of the memory."""
    steps = study.table(STEPS, ["depth", "region_area"]).to_pandas()
    questions, plan = study.table(QUESTIONS, ["image", "type"]).to_pandas(), study.plan
    return StepIndex(
        question=owners_of(plan.step_counts),
        operation=pd.Categorical.from_codes(plan.operations, OPERATIONS),
        depth=steps["depth"].to_numpy(),
        region_area=steps["region_area"].to_numpy(float),
        has_region=plan.regions_per_step > 0,
        image=questions["image"].to_numpy(),
        type=pd.Categorical(questions["type"].astype("string").replace("", None)),
    )


def _unanswered(index: StepIndex, name: str, info: SourceInfo, scores: pd.DataFrame) -> Results:
    rows, unknown = scores["row"].to_numpy(), np.full(index.n_questions, np.nan)
    dense = {
        metric: spread(scores[metric], rows, len(index.question)) for metric in METRICS if metric in scores
    }
    info = msgspec.structs.replace(info, warnings=tuple(map(without_folders, info.warnings)))
    scored = index.questions_with(np.isfinite(dense["air_e"]))
    return Results(name, info, dense, scored, index.questions_with(rows), unknown, unknown)


def load_source(study: Study, index: StepIndex, name: str) -> Results:
    record, answers = study.sources[name], study.answers(name)
    source = replace(
        _unanswered(index, name, checked_info(study, name), study.scores(name)),
        all_were_right=record.all_were_right,
        made_from=(record.made_from,) if record.made_from else (),
        origin=without_folders(record.origin),
    )
    if answers is None:
        return source
    performance, correct = (
        spread(answers[column], answers["question"], index.n_questions)
        for column in ("performance", "correct")
    )
    return replace(source, performance=performance, correct=correct, performance_kind=record.performance)


def _metrics(study: Study) -> list[str]:
    return [metric for record in study.sources.values() for metric in record.metrics if metric in METRICS]


def _default_baselines(study: Study, index: StepIndex) -> dict[str, Results]:
    """The baselines that need no scoring, by name. One that the study stores under its usual name is that."""
    found, sources = default_baselines(study, _metrics(study)), {}
    for kind, info, made_from, scores in found:
        own_name = f"{kind} of {made_from[0]}" if made_from else f"{kind} baseline"
        is_usual = kind not in study.sources and sum(other.kind == kind for other in found) == 1
        source = _unanswered(index, kind if is_usual else own_name, info, scores)
        while source.name in study.sources:
            source = replace(source, name=f"{source.name} (automatic)")
        name, source = source.name, replace(source, made_from=made_from)
        if kind in study.sources and study.sources[kind].info.kind == "baseline":
            stored = load_source(study, index, kind)
            steps = source.attended[index.question]
            if np.allclose(stored.scores["air_e"][steps], source.scores["air_e"][steps], equal_nan=True):
                source = replace(stored, made_from=made_from, scores={**source.scores, **stored.scores})
        sources[name] = source
    return sources


def _first_origin(study: Study, name: str) -> str:
    """The source whose boxes this one has, if it is a baseline made from another."""
    for _ in study.sources:
        if name in study.sources:
            name = study.sources[name].made_from or name
    return name


def load_named(study: Study, index: StepIndex, names: Sequence[str]) -> list[Results]:
    """The sources that a user names. Beside a source that has boxes, `proposals` is of those very boxes."""
    stored = study.sources
    means_boxes = "proposals" in names and (
        "proposals" not in stored or stored["proposals"].info.kind == "baseline"
    )
    defaults = _default_baselines(study, index) if means_boxes or set(names) - set(stored) else {}
    chosen = {name: source for name, source in defaults.items() if name in names}
    if means_boxes:
        beside = {_first_origin(study, name) for name in names if name != "proposals"}
        own = {name: source for name, source in defaults.items() if beside.intersection(source.made_from)}
        if len(own) > 1:
            raise AirError(f"These sources have different boxes. For `proposals`, name: {', '.join(own)}.")
        chosen |= dict(zip(["proposals"], own.values()))
    for name in names:
        if name not in stored and name not in chosen:
            known = dict.fromkeys([*stored, *(source.name for source in defaults.values())])
            raise AirError(f"The study has no source {name!r}. It has: {', '.join(known)}.")
    return [chosen[name] if name in chosen else load_source(study, index, name) for name in names]


def load_all(study: Study, index: StepIndex) -> list[Results]:
    """Humans, then models, then baselines with the default ones, each in the order of scoring."""
    sources = [load_source(study, index, name) for name in study.sources]
    sources += [
        source for source in _default_baselines(study, index).values() if source.name not in study.sources
    ]
    return sorted(sources, key=lambda source: ("human", "model", "baseline").index(source.info.kind))


def require_sources(study: Study) -> None:
    if not study.sources:
        raise AirError(f"{study.path or 'The study'} has no scores yet. Add a source with `air score`.")


def require_metric(study: Study, metric: str, names: list[str]) -> list[str]:
    """Those of the sources that have the metric, of which there must be one. Default baselines have all."""
    find_metric(metric)
    scored = [
        name
        for name in names
        if metric in ("air_e", *(study.sources[name].metrics if name in study.sources else _metrics(study)))
    ]
    if names and not scored:
        raise AirError(f"No {metric} was computed for {few(names)}. Score again, adding --metric {metric}.")
    return scored
