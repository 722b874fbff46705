"""From the rows of a reply's tokens to the maps of its words."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.vlm.reading import Writing

_TAG = re.compile(r"</?(think(ing)?|answer)>")
_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_CONTEXT = 32
"""How many tokens are decoded together before starting afresh, which keeps the time linear."""


def token_spans(tokens: Sequence[int], tokenizer: Any) -> np.ndarray:
    """(tokens, 2): each one's characters in the decoded text. Those that share a character all span it."""
    spans, first, offset, done = np.zeros((len(tokens), 2), np.int64), 0, 0, 0
    for row in range(len(tokens)):
        text = decoded(tokens[first : row + 1], tokenizer)
        whole = text.rstrip(_PART_OF_A_CHARACTER)
        start, done = done, max(done, offset + len(whole))
        spans[row] = start, done + (whole != text)
        if row - first > _CONTEXT and (last := decoded(tokens[row : row + 1], tokenizer)).strip().isalpha():
            first, offset = row, done - len(last)
    return spans


def decoded(tokens: Sequence[int], tokenizer: Any) -> str:
    return tokenizer.backend_tokenizer.decode(list(tokens), skip_special_tokens=True)


def as_passage(writing: Writing, tokenizer: Any) -> Passage:
    """A word's map is the mean of the rows that write its tokens and the row that reads its last one."""
    text, tokens = decoded(writing.tokens, tokenizer), token_spans(writing.tokens, tokenizer)
    words = word_spans(_TAG.sub(lambda tag: " " * len(tag[0]), text))
    firsts = np.searchsorted(np.maximum.accumulate(tokens[:, 1]), words[:, 0], side="right")
    stops = np.searchsorted(tokens[:, 0], words[:, 1]) + 1

    def by_word(rows: np.ndarray) -> np.ndarray:
        means = [rows[first:stop].mean(axis=0) for first, stop in zip(firsts, stops)]
        return np.array(means, np.float32).reshape(len(words), *rows.shape[1:])

    maps = writing.layout.to_photo(by_word(writing.rows))
    return Passage(text, words, maps, by_word(writing.on_image), writing.is_cut_off)
