"""Cutting a text into words."""

import re
from functools import cache, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from regex import Pattern

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*"
_JOINT = r"[-‐‑'’_\u00ad\u200c\u200d]|(?<=\d)[.,:/](?=\d)"
_ASCII_WORD = re.compile(r"([A-Za-z0-9]+(?:(?:[-'_]|(?<=[0-9])[.,:/](?=[0-9]))[A-Za-z0-9]+)*)")
"""The same rule, which is three times as fast where it need not look up a letter's script."""


class Cut(NamedTuple):
    pieces: list[str]
    """By turns what stands between words, which may be empty, and a word. There is a gap at each end."""
    unspaced: frozenset[int]
    """The words, by number, that are of a script without spaces."""


@lru_cache(4)
def cut(text: str) -> Cut:
    """A reply is read several times over, one reading after the other."""
    if text.isascii():
        return Cut(_ASCII_WORD.split(text), frozenset())
    pieces = _word_pattern().split(text)
    unspaced = frozenset(number for number, letter in enumerate(pieces[2::3]) if letter)
    del pieces[2::3]
    return Cut(pieces, unspaced)


def word_spans(text: str) -> np.ndarray:
    """(words, 2): where each word starts and ends, in characters.

    In a script without spaces, such as Chinese or Thai, each letter with its marks is a word.

    >>> word_spans("A t-shirt, 3.5 m.").tolist()
    [[0, 1], [2, 9], [11, 14], [15, 16]]
    """
    return np.array(list(accumulate(map(len, cut(text).pieces[:-1]))), np.int32).reshape(-1, 2)


@cache
def _word_pattern() -> "Pattern[str]":
    """Its first group is the word, and its second matches in a script without spaces."""
    import regex

    return regex.compile(rf"(?V1)(({_UNSPACED}\p{{M}}*)|{_LETTER}(?:(?:{_JOINT})?{_LETTER})*)")
