"""A text as terms: its words, with those of a compound such as `hot dog` taken together."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

from air_eval.text.meanings import beginnings, english, folded, singular
from air_eval.text.words import cut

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
    alone, terms, done = _single_words(text), list[Term](), 0
    for first, word in enumerate([term.last_word for term in alone]):
        # Function words make no compound with their neighbours: "be an" is no bean, and "pick up" no pickup.
        if first < done or (word in known.function_words and word != "how"):
            continue
        at, joined, compound = first, word, None
        while (joined in known.beginnings or joined in starts) and alone[at].runs_on:
            at += 1
            following = alone[at].last_word
            longer = joined + singular(following)
            if longer in names or (
                longer in known.synonyms
                and following not in known.function_words
                and not all(singular(term.last_word) in apart for term in alone[first : at + 1])
            ):
                meaning = known.synonyms.get(longer, longer)
                compound = alone[at]._replace(rows=range(first, at + 1), spelling=longer, meaning=meaning)
            joined += following
        if compound:
            terms += *alone[done:first], compound
            done = compound.rows.stop
    return terms + alone[done:]


@lru_cache(4)
def _single_words(text: str) -> list[Term]:
    """Each word as a term of its own, which is the same whatever names are looked for."""
    (pieces, unspaced), terms, sentence = cut(text), [], 0
    words = pieces[1::2]
    for at, (word, gap) in enumerate(zip(words, [*pieces[2:-1:2], "."])):
        last_word, spelt, meaning, is_plural, runs_on = _read_word(word)
        if last_word == "can" and _is_verb(words, at):
            meaning = spelt = "could"
        runs_on = runs_on and (gap == " " or bool(_SPACE.fullmatch(gap)))
        terms.append(
            Term._make(
                (range(at, at + 1), last_word, spelt, meaning, is_plural, runs_on, sentence, at in unspaced)
            )
        )
        sentence += gap != " " and bool(_FULL_STOP.search(gap))
    return terms


@lru_cache(1 << 16)
def _read_word(written: str) -> tuple[str, str, str, bool, bool]:
    """The fields of its `Term` from `last_word` to `runs_on`, as far as the word alone decides them."""
    word = folded(written)
    spelt = singular(word)
    is_plural = spelt != word or word in ("people", "children")
    return word, spelt, english().synonyms.get(spelt, spelt), is_plural, not written.endswith(("'s", "’s"))


def _is_verb(words: list[str], at: int) -> bool:
    """`we can` and `can be`, but not `the can`."""
    is_after_subject = at > 0 and folded(words[at - 1]) in _SUBJECTS
    return is_after_subject or (at + 1 < len(words) and folded(words[at + 1]) in _AFTER_CAN)


_beginnings = lru_cache(256)(beginnings)
