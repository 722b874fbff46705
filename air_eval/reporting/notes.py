"""The sentences that stand beside numbers: what they are, who lacks them, and why to doubt them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.families import names
from air_eval.analysis.metrics import find_metric
from air_eval.analysis.results import Results, StepIndex
from air_eval.reporting.table import warning_about

_PERFORMANCE = {
    "share": "the share of all answers to a question that were right",
    "probability": "the probability given to the right answer",
    "correct": "1 for a right answer and 0 for a wrong one",
    "credit": "the answer's credit, from 0 to 1",
}
_POINTS = (
    f"r has one point per question. p is clustered by image, and there is none on under {MIN_IMAGES} images. "
    "A dash means under three points or no variance."
)
OWN_STEP_MEANING = "Own step is the AiR-E of a step's own map on the step's regions."
SPECIFICITY_MEANING = (
    "Specificity is own step minus the mean AiR-E there of the maps of the question's steps that share no "
    "region with it; without such a map there is none."
)
MAP_COLOURS = "Each map runs from its own minimum (dark) to its maximum (bright)."
STEP_MAP_LEGEND = (
    f"{OWN_STEP_MEANING} {SPECIFICITY_MEANING} Whole map is the question's map on the same regions."
)
_STEP_WORDS = {
    "question": "the question's words that name the step",
    "reply": "the reply's words that mention the step",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def performance_meaning(source: Results) -> str | None:
    is_credit = source.performance_kind == "correct" and source.has_part_credit
    return _PERFORMANCE.get("credit" if is_credit else source.performance_kind or "")


def human_meaning(source: Results) -> str:
    """What `H-Tot`, `H-Cor` and `H-Inc` stand for; empty for any other source."""
    if source.all_were_right is not None:
        how = "correctly" if source.all_were_right else "incorrectly"
        return f"{source.name} is the attention of the observers who answered {how}."
    is_total = source.info.kind == "human" and source.name.endswith("-Tot")
    return f"{source.name} is the attention of all observers." * is_total


def undefined_notes(index: StepIndex, sources: Iterable[Results], metric: str) -> list[str]:
    """Who has questions with an AiR-E but no value of a metric that refuses signed maps."""
    notes, found = [], find_metric(metric)
    for source in () if found.takes_signed else sources:
        lacks = index.has_region & np.isfinite(source.scores["air_e"]) & np.isnan(source.scores[metric])
        if count := index.questions_with(lacks).sum():
            notes.append(
                f"{found.label} is undefined for signed maps: {source.name} has no value for "
                f"{count:,} of {counted(source.questions.sum(), 'question')}."
            )
    return notes


def tag_notes(tag: pd.Series, shown: Sequence[str]) -> list[str]:
    """Which questions are in no column of a tag's table."""
    lacking, others = tag.isna().sum(), tag[tag.notna() & ~tag.isin(shown)]
    total = counted(len(tag), "question")
    notes = [f"Left out for lacking this tag: {lacking:,} of the study's {total}."] * bool(lacking)
    if len(others):
        notes.append(
            f"Only the {len(shown)} commonest values are shown. Left out: "
            f"{counted(others.nunique(), 'other value')}, on {len(others):,} of the study's {total}."
        )
    return notes


def warning_notes(sources: Iterable[Results]) -> list[str]:
    return [warning_about(source.name, text) for source in sources for text in source.info.warnings]


def lacking_notes(source: Results, values: np.ndarray, questions: np.ndarray, what: str) -> list[str]:
    """A note, if a row is on fewer questions than its table."""
    known, total = int(np.isfinite(values[questions]).sum()), int(questions.sum())
    return [f"{source.name} has {what} {known:,} of {counted(total, 'question')}."] * (known < total)


def unanswered_notes(sources: Sequence[Results]) -> list[str]:
    if not any(source.has_own_answers for source in sources):
        return ["No source here has answers of its own."]
    silent = [source for source in sources if source.info.kind == "model" and not source.performance_kind]
    return [f"No answers were given for {names(silent)}."] * bool(silent)


def correlation_notes(sources: Sequence[Results]) -> list[str]:
    """What each source's attention is correlated with."""
    notes = [
        f"For {names(alike)}, r is with {meaning}."
        for meaning in _PERFORMANCE.values()
        if (alike := [s for s in sources if performance_meaning(s) == meaning and s.has_own_answers])
    ]
    if groups := [s for s in sources if s.performance_kind and not s.has_own_answers]:
        notes.append(f"For {names(groups)}, r is with the share of all people who were right.")
    return [_POINTS, *notes] if notes else []


def origin_notes(sources: Sequence[Results]) -> list[str]:
    """Whose a baseline is, since it also stands beneath other sources."""
    return [
        f"{s.name} is {s.origin or f'equal weights on the boxes of {_some(s.made_from)}'}."
        for s in sources
        if s.made_from or s.baseline == "proposals"
    ]


def step_map_notes(sources: Sequence[Results]) -> list[str]:
    """Whose words the step maps are of, where they are of words."""
    return [
        f"For {names(alike)}, a step's map is that of {words}."
        for origin, words in _STEP_WORDS.items()
        if (alike := [source for source in sources if source.info.settings.get("step maps") == origin])
    ]


def _some(sources: Sequence[str]) -> str:
    return ", ".join(sources) if len(sources) <= 4 else f"{sources[0]} and {len(sources) - 1} other sources"
