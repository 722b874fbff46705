"""Words and answers as numbers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

PADDING, UNKNOWN = 0, 1
SPECIAL_WORDS = ("<pad>", "<unk>")

_WORD = re.compile(r"\w+")


def tokenize(text: str) -> list[str]:
    return _WORD.findall(text.lower())


class Vocabulary:
    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = list(entries)
        self.codes = {entry: code for code, entry in enumerate(self.entries)}

    def __len__(self) -> int:
        return len(self.entries)

    @classmethod
    def of_words(cls, texts: Iterable[str]) -> Self:
        return cls([*SPECIAL_WORDS, *sorted({word for text in set(texts) for word in tokenize(text)})])

    @classmethod
    def of_answers(cls, counts: Counter[str], most: int) -> Self:
        """The commonest answers. Ties go alphabetically, so the order of the questions does not matter."""
        return cls(sorted(counts, key=lambda answer: (-counts[answer], answer))[:most])

    def encode(self, text: str) -> list[int]:
        """A question's words. One without any becomes a single unknown word."""
        return [self.codes.get(word, UNKNOWN) for word in tokenize(text)] or [UNKNOWN]

    def look_up(self, answers: Iterable[str | None]) -> np.ndarray:
        """Answers' codes, -1 for those outside the vocabulary."""
        return np.array([-1 if a is None else self.codes.get(a, -1) for a in answers], dtype=np.int64)
