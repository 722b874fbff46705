"""A report's `index.html`: its tables and figures, and the explorer of its questions."""

from collections.abc import Mapping, Sequence

import numpy as np

from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.selection import reference_human, select_questions
from air_eval.reporting.explorer import (
    MAP_SIDE,
    MOST_MAPS,
    MOST_QUESTIONS,
    PHOTO_SIDE,
    Page,
    Picture,
    render_page,
)
from air_eval.reporting.notes import counted
from air_eval.reporting.section import Section
from air_eval.reporting.table import Table
from air_eval.study.study import Study
from air_eval.workflow.views import question_views


def _facts(study: Study, index: StepIndex, sources: Sequence[Results]) -> list[str]:
    """What the study's own sources have a score on."""
    steps = np.logical_or.reduce([np.isfinite(s.scores["air_e"]) for s in sources if s.is_stored])
    questions = index.questions_with(steps)
    return [
        f"{questions.sum():,} of {counted(index.n_questions, 'question')} scored",
        counted(steps.sum(), "step"),
        counted(len(np.unique(index.image[questions])), "image"),
        counted(len(study.sources), "source"),
    ]


def _most_listed(study: Study, sources: Sequence[Results]) -> int:
    """As many questions as keep the page's maps, with those of steps, within bounds."""
    of_steps = sum(record.step_maps / max(record.scored, 1) for record in study.sources.values())
    return max(min(MOST_QUESTIONS, int(MOST_MAPS / (len(sources) + of_steps))), 1)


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
    limit = _most_listed(study, sources) if questions is None else questions
    codes, total = select_questions(index, sources, limit, seed)
    human = reference_human(sources)
    page = Page(
        name=study.path.resolve().name if study.path else "Study",
        signature=study.signature,
        facts=_facts(study, index, sources),
        findings=findings,
        warnings=warnings,
        sections=sections,
        further=further,
        figures=figures,
        questions=question_views(study, index, sources, codes, photo_side=PHOTO_SIDE, map_side=MAP_SIDE),
        total_questions=total,
        sources=sorted(sources, key=lambda source: source.info.kind != "model"),
        human=human.name if human else None,
    )
    return render_page(page)
