"""Loading a study's steps, scores and answers into the arrays that the analyses work on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from air_eval.analysis.metrics import METRICS, find_metric
from air_eval.analysis.results import Results, StepIndex, attended_questions, spread
from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.formats.answers import normalise_answer
from air_eval.formats.ids import few
from air_eval.ragged import owners_of
from air_eval.reasoning.programs import OPERATIONS
from air_eval.study.baselines import default_baselines
from air_eval.study.decomposition_files import QUESTIONS, STEPS
from air_eval.study.study import Study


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


def _results(
    index: StepIndex,
    name: str,
    info: SourceInfo,
    scores: pd.DataFrame,
    performance: np.ndarray,
    kind: str | None,
) -> Results:
    rows = scores["row"].to_numpy()
    dense = {
        metric: spread(scores[metric], rows, len(index.question)) for metric in METRICS if metric in scores
    }
    return Results(name, info, dense, attended_questions(index, rows, dense["air_e"]), performance, kind)


def load_source(study: Study, index: StepIndex, name: str) -> Results:
    record, answers = study.sources[name], study.answers(name)
    performance = np.full(index.n_questions, np.nan)
    if answers is not None:
        performance[answers["question"]] = answers["performance"]
    return _results(index, name, record.info, study.scores(name), performance, record.performance)


def _metrics(study: Study) -> list[str]:
    return [metric for record in study.sources.values() for metric in record.metrics if metric in METRICS]


def load_default_baselines(study: Study, index: StepIndex) -> list[Results]:
    """The baselines that are shown unasked, unless the study stores them itself."""
    info, unanswered = SourceInfo(kind="baseline"), np.full(index.n_questions, np.nan)
    return [
        _results(index, f"{name} baseline" if name in study.sources else name, info, scores, unanswered, None)
        for name, scores in default_baselines(study, _metrics(study)).items()
        if name not in study.sources or study.sources[name].info.kind != "baseline"
    ]


def load_named(study: Study, index: StepIndex, names: Sequence[str]) -> list[Results]:
    """The sources that a user names: stored ones, or default baselines."""
    unstored = [] if set(names) <= set(study.sources) else load_default_baselines(study, index)
    defaults = {source.name: source for source in unstored}
    for name in names:
        if name not in study.sources and name not in defaults:
            raise AirError(
                f"The study has no source {name!r}. It has: {', '.join([*study.sources, *defaults])}."
            )
    return [defaults[name] if name in defaults else load_source(study, index, name) for name in names]


def load_all(study: Study, index: StepIndex) -> list[Results]:
    """Humans, then models, then baselines with the default ones, each in the order of scoring."""
    sources = [load_source(study, index, name) for name in study.sources] + load_default_baselines(
        study, index
    )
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


def right_answers(study: Study, source: Results) -> np.ndarray:
    """Per question 1, 0 or NaN: by the answer given if that is known, else by a performance above 0.5."""
    right = np.where(np.isnan(source.performance), np.nan, source.performance > 0.5)
    # A right answer may be the likeliest of many with a probability well under a half.
    if source.performance_kind == "probability" and (answers := study.answers(source.name)) is not None:
        codes = answers["question"].to_numpy()
        both = pd.concat([answers["prediction"], study.questions["answer"].take(codes)])
        positions, texts = pd.factorize(both.astype("string").replace("", None))
        forms = np.append(pd.factorize(texts.map(normalise_answer))[0], -1)
        said, expected = forms[positions].reshape(2, -1)
        known = (said >= 0) & (expected >= 0)
        right[codes[known]] = (said == expected)[known]
    return right
