"""A text as terms: its words, with those of a compound such as `hot dog` taken together."""

import re
from collections.abc import Container
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from air_eval.text.meanings import beginnings, english, folded, singular
from air_eval.text.words import word_pattern

_FULL_STOP = re.compile(r"[.!?;\n。！？]")
_SPACE = re.compile(r"[^\S\n]*|[*_]* [*_]*")  # Markdown's emphasis parts no words.
_SUBJECTS = ("i", "you", "he", "she", "it", "we", "they", "who", "which", "what")
_AFTER_CAN = (*_SUBJECTS[:6], "be", "see", "also", "not")


class Term(NamedTuple):
    rows: range
    """Of `word_spans`."""
    last_word: str
    spelling: str
    meaning: str
    is_plural: bool
    runs_on: bool
    """The next term follows with no punctuation or possessive ending between."""
    sentence: int
    is_unspaced: bool


def read_terms(text: str, names: frozenset[str] = frozenset(), apart: Container[str] = ()) -> list[Term]:
    """The longest match comes first, among the lexicon and the spellings in `names`.

    A compound of the lexicon is left in pieces if all their spellings are in `apart`.
    """
    known, starts = english(), _beginnings(names)
    matches = list(word_pattern().finditer(text))
    words = [folded(match[0]) for match in matches]
    gaps = [text[one.end() : following.start()] for one, following in pairwise(matches)] + ["."]
    runs_on = [
        (gap == " " or bool(_SPACE.fullmatch(gap))) and not match[0].endswith(("'s", "’s"))
        for match, gap in zip(matches, gaps)
    ]
    terms: list[Term] = []
    first = sentence = 0
    while first < len(words):
        last = at = first
        joined, spelt = words[first], singular(words[first])
        # Function words make no compound with their neighbours: "be an" is no bean, and "pick up" no pickup.
        may_grow = joined not in known.function_words or joined == "how"
        while may_grow and runs_on[at] and (joined in known.beginnings or joined in starts):
            at += 1
            longer = joined + singular(words[at])
            if longer in names or (
                longer in known.synonyms
                and words[at] not in known.function_words
                and not all(singular(word) in apart for word in words[first : at + 1])
            ):
                last, spelt = at, longer
            joined += words[at]
        word, meaning = words[last], known.synonyms.get(spelt, spelt)
        if word == spelt == "can" and _is_verb(words, first):
            meaning = spelt = "could"
        is_plural = singular(word) != word or word in ("people", "children")
        is_unspaced = matches[last].lastindex is not None
        terms.append(
            Term(
                range(first, last + 1), word, spelt, meaning, is_plural, runs_on[last], sentence, is_unspaced
            )
        )
        sentence += gaps[last] != " " and bool(_FULL_STOP.search(gaps[last]))
        first = last + 1
    return terms


def _is_verb(words: list[str], at: int) -> bool:
    """`we can` and `can be`, but not `the can`."""
    return (at > 0 and words[at - 1] in _SUBJECTS) or (at + 1 < len(words) and words[at + 1] in _AFTER_CAN)


_beginnings = lru_cache(256)(beginnings)
