"""`evaluate`: attend, score, correlate and report, for several models."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd

from air_eval.analysis.differences import difference
from air_eval.analysis.summaries import Summaries
from air_eval.attending import is_meant_as_checkpoint, options_of
from air_eval.errors import AirError, log
from air_eval.evaluating.entrants import Entrant, Pretrained, Trained
from air_eval.evaluating.names import model_names
from air_eval.evaluating.resuming import Work, find_work
from air_eval.formats.files import PathLike
from air_eval.models.attend import attend_checkpoint
from air_eval.progress import in_words
from air_eval.runtime.devices import free_memory
from air_eval.runtime.spreading import spread, this_crew
from air_eval.study.folder import is_writable
from air_eval.study.source_files import check_group
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.asking import Asking
from air_eval.vlm.attend import attend_pretrained
from air_eval.vlm.loading import as_blueprint
from air_eval.vlm.photos import gather_photos
from air_eval.workflow import grouping
from air_eval.workflow.correlate import correlate
from air_eval.workflow.loading import load_index, load_named
from air_eval.workflow.report import report
from air_eval.workflow.score import score

Model = Adapter | PathLike


@dataclass(frozen=True)
class Evaluation:
    study: Study
    report: Path | None
    """The report's `index.html`; None for a study in memory."""
    sources: pd.DataFrame
    """A row a source: `source`, `questions`, `air_e` with its 95% interval `low`, `high`; the same three of
    its lead over the centre baseline, `lead`, `lead_low`, `lead_high`; `accuracy`, `marks`, and whether it
    was `reused`."""
    notes: list[str]
    """The report's warnings, and who was left out of its tables."""
    findings: list[str]
    """The report's findings."""


@spread
def evaluate(
    study: StudyLike,
    models: Model | Sequence[Model],
    *,
    names: Sequence[str] | None = None,
    group: str | None = None,
    replace: bool = False,
    **options: Any,
) -> Evaluation:
    """Run each model on the study's questions, score its attention, correlate, and write the report.

    All models are checked before the first runs. Called again, it does only what is not done yet.
    Under torchrun, the processes share each model's questions, and the first scores and reports.

    Args:
        study: Has the questions, and keeps the results.
        models: Hugging Face names or folders of pretrained models and PEFT adapters, checkpoints of `train`,
            or what `load_pretrained` or `adapt` returned.
        names: One for each model's source. By default they come from the models' names.
        group: The table that the models share. By default they join `models`, unless they have a group.
        replace: Run a model again whose source has other settings. One with the same is kept all the same.
        options: Those of `attend_pretrained` and `attend_checkpoint`. Each goes to the models that take it.
    """
    study = open_study(study)
    given = [models] if isinstance(models, Adapter | str | os.PathLike) else list(models)
    if not given:
        raise AirError("Name at least one model.")
    crew = this_crew()
    if crew.leads and not is_writable(study.folder):
        raise AirError(f"{study.folder}: is read-only. Copy it, and evaluate the copy.")
    options = {name: value for name, value in options.items() if value is not None}
    check_group(group)
    checked = _checked(study, given, [names] if isinstance(names, str) else names, options, replace)
    works = [work for _, work in checked]
    for number, (entrant, work) in enumerate(checked, start=1):
        _do(study, entrant, work, work.name + f" ({number} of {len(works)})" * (len(works) > 1), replace)
    concluded = crew.lead(_conclude, study, works, group)
    return Evaluation(open_study(study), *concluded)


def _conclude(
    study: Study, works: list[Work], group: str | None
) -> tuple[Path | None, pd.DataFrame, list[str], list[str]]:
    sources = [name for work in works for name in work.sources]
    if moved := [name for name in sources if group is not None or not study.sources[name].info.group]:
        grouping.group(study, "models" if group is None else group, *moved)
    log.info("Writing the report.")
    if any(record.performance for record in study.sources.values()):
        correlate(study)
    made = report(study)
    return made.path, _summary(study, works), made.notes, made.findings


def _checked(
    study: Study, models: list[Model], names: Sequence[str] | None, options: dict[str, Any], replace: bool
) -> list[tuple[Entrant, Work]]:
    """Each model's work, or else the faults of all of them."""
    if names is not None and len(names) != len(models):
        raise AirError(f"Give `names=` for each of the {len(models)} models, or for none; not {len(names)}.")
    is_trained = [not isinstance(one, Adapter) and is_meant_as_checkpoint(Path(one)) for one in models]
    for_trained, for_pretrained = _shared_out(options, is_trained)
    limit = for_pretrained.pop("limit", None)
    how = {name: for_pretrained.pop(name) for name in signature(Asking.checked).parameters if name in options}
    asking = Asking.checked(**how)
    log.info(f"Checking {len(models)} model{'s' * (len(models) > 1)}.")
    photos = [] if all(is_trained) else gather_photos(study, limit)[0]
    labels = [one.settings["model"] if isinstance(one, Adapter) else os.fspath(one) for one in models]
    entrants: list[tuple[str, str, Entrant]] = []
    faults = []
    for model, label, name, trained in zip(models, labels, names or model_names(labels), is_trained):
        try:
            entrant: Entrant
            if trained:
                entrant = Trained(label, study, for_trained)
            else:
                entrant = Pretrained(as_blueprint(model, **for_pretrained), photos, asking)
            entrants.append((label, name, entrant))
        except AirError as error:
            faults.append(_fault(label, error))
    if not (crew := this_crew()).leads and faults:
        raise AirError("\n".join(faults))
    # Only the leader's study says what is done: another machine may have a copy.
    works = crew.lead(_planned, study, entrants, faults, bool(names), replace)
    crew.agree(lambda: {"the number of models": len(entrants)})
    return [(entrant, work) for (_, _, entrant), work in zip(entrants, works)]


def _planned(
    study: Study, entrants: list[tuple[str, str, Entrant]], faults: list[str], named: bool, replace: bool
) -> list[Work]:
    """`faults` are those of the models that are not among the `entrants`."""
    count = len(entrants) + len(faults)
    # No model takes a source that another may write or has taken, and a name that the user chose stays.
    own = {name + ending for _, name, entrant in entrants for ending in entrant.wanted}
    works, free = [], set() if named else study.sources.keys() - own
    for label, name, entrant in entrants:
        try:
            works.append(work := find_work(study, name, entrant, free, replace=replace))
            free -= set(work.sources)
        except AirError as error:
            faults.append(_fault(label, error))
    if faults:
        raise AirError("\n".join(faults + ["No model was run."] * (count > 1)))
    claimed = Counter(source.casefold() for work in works for source in work.sources)
    if twice := [source for source, count in claimed.items() if count > 1]:
        raise AirError(f"Two sources would be called {twice[0]!r}. Give other `names=`.")
    return works


def _fault(label: str, error: AirError) -> str:
    return str(error) if str(error).startswith(label) else f"{label}: {error}"


def _shared_out(options: dict[str, Any], is_trained: list[bool]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for checkpoints, and for pretrained models. One that no model takes is refused."""
    trained, pretrained = options_of(attend_checkpoint), options_of(attend_pretrained)
    for name in options:
        if name not in trained | pretrained:
            raise TypeError(f"evaluate() got an unexpected keyword argument {name!r}")
        if not ((name in trained and any(is_trained)) or (name in pretrained and not all(is_trained))):
            whose = "checkpoints of `air_eval.train()`" if name in trained else "pretrained models"
            raise AirError(f"`{name}=` is for {whose}, and none is given. Leave it out.")
    return {k: v for k, v in options.items() if k in trained}, {
        k: v for k, v in options.items() if k in pretrained
    }


def _do(study: Study, entrant: Entrant, work: Work, label: str, replace: bool) -> None:
    if not work.to_score:
        log.info("%s: done earlier.", label)
        return
    started = monotonic()
    if work.to_attend:
        log.info("%s: running.", label)
        entrant.attend(work.to_attend, label, replace)
        free_memory()

    def score_all() -> None:
        for name, file in work.to_score.items():
            score(study, file, name=name, info=entrant.info(file), replace=replace)

    this_crew().lead(score_all)
    log.info("%s: done in %s.", label, in_words(monotonic() - started))


def _summary(study: Study, works: list[Work]) -> pd.DataFrame:
    is_reused = {name: name not in work.to_score for work in works for name in work.sources}
    summaries = Summaries(load_index(study))
    centre, *sources = load_named(study, summaries.index, ["center", *is_reused])
    rows = []
    for source in sources:
        own, lead = (
            summaries.scores(source, source.questions).iloc[-1],
            difference(summaries.index, source, centre).iloc[-1],
        )
        rows.append(
            {"source": source.name, "questions": int(source.questions.sum())}
            | {"air_e": own["mean"], "low": own["low"], "high": own["high"]}
            | {"lead": lead["difference"], "lead_low": lead["low"], "lead_high": lead["high"]}
            | {"accuracy": study.sources[source.name].accuracy, "marks": ", ".join(source.marks)}
            | {"reused": is_reused[source.name]}
        )
    return pd.DataFrame(rows)
