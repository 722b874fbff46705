"""Which words of a text name each step."""

from collections.abc import Sequence
from dataclasses import dataclass

from air_eval.text.words import word_spans


@dataclass(frozen=True)
class StepName:
    """What a step is called. It holds nothing of the step's regions."""

    operation: str
    words: str = ""
    attribute: str = ""
    category: str = ""
    after: tuple[int, ...] = ()


def naming_words(question: str, steps: Sequence[StepName]) -> list[list[int]]:
    """For each step, the words of its own question that name it, as rows of `word_spans(question)`."""
    return mentioning_words(question, steps)


def mentioning_words(text: str, steps: Sequence[StepName]) -> list[list[int]]:
    """For each step, all words of a reply that mention it, as rows of `word_spans(text)`."""
    words = [text[start:end].casefold() for start, end in word_spans(text).tolist()]
    names = [(step.words or step.category).casefold().split() for step in steps]
    return [[row for row, word in enumerate(words) if word in name] for name in names]
