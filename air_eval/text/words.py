"""Cutting a text into words."""

import re

import numpy as np

_WORD = re.compile(r"\w+(?:[-'’]\w+)*")


def word_spans(text: str) -> np.ndarray:
    """(words, 2): where each word starts and ends, in characters.

    >>> word_spans("A t-shirt, red.").tolist()
    [[0, 1], [2, 9], [11, 14]]
    """
    return np.array([word.span() for word in _WORD.finditer(text)], np.int32).reshape(-1, 2)
