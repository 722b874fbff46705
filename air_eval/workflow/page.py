"""A report's `index.html`: its tables and figures, and the explorer of its questions."""

from collections.abc import Mapping, Sequence

import numpy as np

from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.selection import reference_human, select_questions, with_attention
from air_eval.errors import AirError
from air_eval.reporting.explorer import Page, Picture, render_page
from air_eval.reporting.notes import counted
from air_eval.reporting.section import Section
from air_eval.reporting.table import Table
from air_eval.study.study import Study
from air_eval.workflow.listing import listing
from air_eval.workflow.pictures import fill_gallery, questions_with_photos

_MOST_PICTURED = 5000


def _facts(index: StepIndex, sources: Sequence[Results]) -> list[str]:
    """What the report's sources have a score on, but for the default baselines."""
    stored = [source for source in sources if source.is_stored]
    steps = np.logical_or.reduce([np.isfinite(source.scores["air_e"]) for source in stored])
    questions = index.questions_with(steps)
    return [
        f"{questions.sum():,} of {counted(index.n_questions, 'question')} scored",
        counted(steps.sum(), "step"),
        counted(len(np.unique(index.image[questions])), "image"),
        counted(len(stored), "source"),
    ]


def report_page(
    study: Study,
    index: StepIndex,
    sources: Sequence[Results],
    *,
    findings: Sequence[str],
    warnings: Sequence[str],
    sections: Mapping[str, Mapping[str, Table]],
    further: Sequence[Section],
    figures: Mapping[str, Sequence[Picture]],
    questions: int | None,
    seed: int,
) -> bytes:
    if questions is not None and questions < 0:
        raise AirError(f"`questions=` must be 0 or more, not {questions}.")
    has_photo, human = questions_with_photos(study, index), reference_human(sources)
    wanted = select_questions(
        index, sources, has_photo, _MOST_PICTURED if questions is None else questions, seed
    )
    photos = len(np.unique(index.image[wanted[has_photo[wanted]]]))
    gallery = fill_gallery(study, sources, wanted, photos, is_bounded=questions is None)
    models_first = sorted(sources, key=lambda source: source.info.kind != "model")
    page = Page(
        folder=study.path.resolve().name if study.path else None,
        signature=study.signature,
        facts=_facts(index, sources),
        findings=findings,
        warnings=warnings,
        sections=sections,
        further=further,
        figures=figures,
        questions=listing(study, index, models_first, gallery.questions) | gallery.finish(),
        pictured=len(gallery.questions),
        attended=int(with_attention(sources).sum()),
        has_stand_ins=any(counts.stand_in for counts in study.manifest.summary.operations.values()),
        sources=models_first,
        human=human.name if human else None,
    )
    return render_page(page)
