"""Finding the things of a vocabulary in a text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from air_eval.text.meanings import english, spelling
from air_eval.text.terms import Term, read_terms

_BEFORE_AN_ADJECTIVE = ("is", "are", "was", "were", "in", "bright", "dark", "light", "very")
_AFTER_A_FRUIT = ("slice", "slices", "half", "halves", "sits", "lies", "rests", "placed", "next", "near")
_DENIALS = ("no", "not", "without", "neither", "nor", "isnt", "arent", "dont", "doesnt", "cannot", "cant")
_AFTER_A_DENIAL = ("a", "an", "any", "other", "or", "visible", "see", "show", "contain", "have", "wearing")
_AFTER_A_LISTED_THING = ("or", "nor", "in", "visible", "present")
_REACH_OF_DENIAL = 12


class Mention(NamedTuple):
    name: int
    """Its position in the vocabulary."""
    rows: range
    """Of `word_spans(text)`."""


class Vocabulary:
    """Names of things, to be found through plurals, synonyms and kinds.

    >>> Vocabulary(["person", "dog", "hot dog"]).mentions("Two men eat hot dogs.")
    [Mention(name=0, rows=range(1, 2)), Mention(name=2, rows=range(3, 5))]
    """

    def __init__(self, names: Iterable[str]) -> None:
        known = english()
        self._named: defaultdict[str, list[str]] = defaultdict(list)
        self._shortened: defaultdict[str, list[str]] = defaultdict(list)
        self.names = list(names)
        distinct = [name for name in dict.fromkeys(self.names) if spelling(name)]
        for name in distinct:
            self._named[known.meaning(name)].append(name)
            for short in known.short_names.intersection(known.broader(known.meaning(name))):
                if spelling(name).endswith(short):
                    self._shortened[short].append(name)
        self.spellings = frozenset(map(spelling, distinct))

    def mentions(self, text: str) -> list[Mention]:
        """In the order of the text. A word mentions the closest name, if one is, and not if it is denied."""
        terms = read_terms(text, self.spellings)
        found = []
        for at, names in self.among(terms):
            closest = [name for name in names if spelling(name) == terms[at].spelling] or names
            if len({english().meaning(name) for name in closest}) == 1 and not _is_denied(terms, at):
                found.append(Mention(self.names.index(closest[0]), terms[at].rows))
        return found

    def among(self, terms: Sequence[Term]) -> Iterator[tuple[int, list[str]]]:
        """The position of each term that mentions something, with the names that fit it equally well."""
        known, fitting = english(), {}
        for meaning in {term.meaning for term in terms} - known.function_words:
            if meaning in self._named or meaning in known.things:
                named = (self._named[one] for one in (meaning, *known.broader(meaning)) if one in self._named)
                fitting[meaning] = next(named, None) or self._shortened.get(meaning)
        for at, term in enumerate(terms):
            if (names := fitting.get(term.meaning)) and not describes_another(terms, at):
                yield at, names


def describes_another(terms: Sequence[Term], at: int) -> bool:
    """Whether a noun is not itself meant, as in `bus driver`, `baby elephants` and `the cat is orange`."""
    known, term = english(), terms[at]
    if term.is_plural:
        return False
    following = terms[at + 1] if term.runs_on else None
    if term.meaning in known.colors and _is_color(terms, at):
        return True
    if following is None or following.meaning in known.function_words:
        return False
    if term.spelling in known.also_adjectives and following.meaning in known.things:
        return True
    # A plural may be a verb: "the man drinks".
    return following.meaning in known.nouns and not following.is_plural


def _is_denied(terms: Sequence[Term], at: int) -> bool:
    """As in `no people`, `without a hat` and `not any text, cars or dogs`."""
    known = english()
    may_be_listed = not terms[at].runs_on or terms[at + 1].meaning in _AFTER_A_LISTED_THING
    is_earlier_item = False
    for before in range(at - 1, max(at - _REACH_OF_DENIAL, 0) - 1, -1):
        term = terms[before]
        if term.sentence != terms[at].sentence or not (term.runs_on or may_be_listed):
            break
        if term.meaning in _DENIALS:
            return term.runs_on
        is_earlier_item |= not term.runs_on or term.meaning == "or"
        may_be_listed &= term.meaning not in ("a", "an")
        is_listed = is_earlier_item and term.meaning not in known.function_words
        if not (is_listed or term.meaning in _AFTER_A_DENIAL or term.meaning in known.qualities):
            break
    return False


def _is_color(terms: Sequence[Term], at: int) -> bool:
    known = english()
    before = [term.last_word for term in terms[max(at - 2, 0) : at]]
    after = [term.last_word for term in terms[at + 1 : at + 3] if term.sentence == terms[at].sentence]
    if before and before[-1] in _BEFORE_AN_ADJECTIVE:
        return True
    for neighbours in (before[::-1], after):
        if next((word for word in neighbours if word not in ("and", "or")), None) in known.colors:
            return True
    is_described = bool(after) and terms[at].runs_on and after[0] not in known.function_words
    return is_described and after[0] not in _AFTER_A_FRUIT and not after[0].endswith("ing")
