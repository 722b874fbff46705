"""Which words of a text name each step. reports/step-words/README.md gives the rules."""

from collections.abc import Sequence

from air_eval.text.mentioning import Mentioning, is_findable
from air_eval.text.naming import Naming
from air_eval.text.step_parts import StepName, parts_of


def naming_words(question: str, steps: Sequence[StepName]) -> list[list[int]]:
    """For each step, the words of its own question that name it, as rows of `word_spans(question)`.

    >>> steps = [StepName("select", "man"), StepName("relate", "man left of", "left of", after=(0,))]
    >>> naming_words("Are there men left of the other man?", steps)
    [[7], [2, 3]]
    """
    return Naming(question, steps).rows()


def mentioning_words(text: str, steps: Sequence[StepName]) -> list[list[int]]:
    """For each step, all words of a reply that mention it, as rows of `word_spans(text)`.

    >>> mentioning_words("A man and two boys.", [StepName("find", category="person")])
    [[1, 4]]
    """
    return Mentioning(text, steps).rows()


def can_be_mentioned(steps: Sequence[StepName]) -> list[bool]:
    """False for a step that no text could mention, such as an `and`."""
    findable = {part.step for part in parts_of(steps) if is_findable(part)}
    return [number in findable for number in range(len(steps))]
