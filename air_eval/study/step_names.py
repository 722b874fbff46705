"""What a study's steps are called, question by question."""

from collections.abc import Iterable

from air_eval.study.study import Study
from air_eval.text.alignment import StepName


def step_names(study: Study, question_ids: Iterable[str]) -> list[list[StepName]]:
    codes = study.codes(question_ids)
    steps = study.steps.iloc[study.plan.step_rows(codes)]
    columns = [steps[name].tolist() for name in ("operation", "words", "attribute", "category")]
    names = iter(
        [StepName(*texts, tuple(map(int, after))) for *texts, after in zip(*columns, steps["after"])]
    )
    return [[next(names) for _ in range(count)] for count in study.plan.step_counts[codes].tolist()]


def steps_key(steps: Iterable[StepName]) -> str:
    """Tells one question's steps from other steps of the same question."""
    return " ".join(step.operation for step in steps)
