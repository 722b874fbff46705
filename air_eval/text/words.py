"""Cutting a text into words."""

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from regex import Pattern

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*"
_JOINT = r"[-‐‑'’_\u00ad\u200c\u200d]|(?<=\d)[.,:/](?=\d)"


def word_spans(text: str) -> np.ndarray:
    """(words, 2): where each word starts and ends, in characters.

    In a script without spaces, such as Chinese or Thai, each letter with its marks is a word.

    >>> word_spans("A t-shirt, 3.5 m.").tolist()
    [[0, 1], [2, 9], [11, 14], [15, 16]]
    """
    return np.array([word.span() for word in word_pattern().finditer(text)], np.int32).reshape(-1, 2)


@cache
def word_pattern() -> "Pattern[str]":
    """Its one group matches in a script without spaces."""
    import regex

    return regex.compile(rf"(?V1)({_UNSPACED}\p{{M}}*)|{_LETTER}(?:(?:{_JOINT})?{_LETTER})*")
