"""From the rows of a reply's tokens to the maps of its words."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.vlm.adapter import Encoded
from air_eval.vlm.decoder import Decoder, ImagePrompt
from air_eval.vlm.lens import through_lens
from air_eval.vlm.methods import Method
from air_eval.vlm.reading import Writing

Placing = Callable[[list[str], np.ndarray], np.ndarray]
"""From words and their (words, image tokens) to (words, H, W) on the photo."""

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


def placing(adapter: Decoder, image: Encoded[ImagePrompt], method: Method) -> Placing:
    if method.has_lens:
        return partial(through_lens, adapter, image)
    return lambda _, maps: image.layout.to_photo(maps)


def as_passage(writing: Writing, tokenizer: Any, place: Placing) -> Passage:
    """A word's map is the mean of the rows that write its tokens and the row that reads its last one."""
    text, tokens = decoded(writing.tokens, tokenizer), token_spans(writing.tokens, tokenizer)
    words = word_spans(text)
    firsts = np.searchsorted(np.maximum.accumulate(tokens[:, 1]), words[:, 0], side="right")
    stops = np.searchsorted(tokens[:, 0], words[:, 1]) + 1

    def by_word(rows: np.ndarray) -> np.ndarray:
        means = [rows[first:stop].mean(axis=0) for first, stop in zip(firsts, stops)]
        return np.array(means, np.float32).reshape(len(words), *rows.shape[1:])

    maps = place([text[start:end] for start, end in words], by_word(writing.rows))
    return Passage(text, words, maps, by_word(writing.on_image), writing.is_cut_off)
