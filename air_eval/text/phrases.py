"""Finding a step's free words, which may be a name, a phrase or a whole sentence."""

from collections.abc import Container, Sequence
from functools import lru_cache
from typing import NamedTuple

from air_eval.text.meanings import english, verb_stem
from air_eval.text.step_parts import Part, Role
from air_eval.text.terms import Term, read_terms


class Phrase(NamedTuple):
    meanings: tuple[str, ...]
    """From its first telling term to its last."""
    telling: frozenset[str]
    """All but the function words."""
    standalone: frozenset[str]
    """Those that count away from the others: nouns, but not `red` or an unknown word before a noun."""


@lru_cache(4096)
def read_phrase(words: str) -> Phrase:
    known, terms = english(), read_terms(words)
    telling = [at for at, term in enumerate(terms) if term.meaning not in known.function_words]
    if len(telling) > 1:
        telling = [at for at in telling if terms[at].meaning != known.photo] or telling
    standalone = set()
    for at in telling:
        term = terms[at]
        ends_group = not term.runs_on or terms[at + 1].meaning in known.function_words
        is_quality = term.meaning in known.qualities and not (term.is_plural and term.meaning in known.things)
        if not term.is_unspaced and not is_quality and (ends_group or term.meaning in known.things):
            standalone.add(term.meaning)
    whole = terms[telling[0] : telling[-1] + 1] if telling else terms
    meanings = frozenset(terms[at].meaning for at in telling)
    return Phrase(tuple(term.meaning for term in whole), meanings, frozenset(standalone))


def in_their_words(terms: Sequence[Term], parts: Sequence[Part], *, kinds: bool = False) -> list[Term]:
    """The terms, with the meaning that a phrase has where they are another form of its verb.

    With `kinds`, also where they are a kind of its thing, as a man is a person.
    """
    known, phrases = english(), [read_phrase(part.name) for part in parts if part.role is Role.PHRASE]
    if not (wanted := {word for phrase in phrases for word in phrase.telling}):
        return list(terms)
    verbs = {verb_stem(word): word for word in sorted(wanted - known.things)}

    def reworded(term: Term) -> Term:
        if term.meaning in wanted or term.meaning in known.function_words:
            return term
        if term.meaning in known.things:
            meaning = next((word for word in known.broader(term.meaning) if kinds and word in wanted), None)
        else:
            meaning = verbs.get(verb_stem(term.meaning))
            meaning = (
                meaning if meaning and (meaning.endswith("ing") or term.meaning.endswith("ing")) else None
            )
        return term._replace(meaning=meaning) if meaning else term

    return list(map(reworded, terms))


def meanings_before(step: int, parts: Sequence[Part], earlier: Sequence[set[int]]) -> set[str]:
    """What the steps before it have brought up: after `the jar`, `the lid of the jar` is about a lid."""
    return {word for part in parts if part.step in earlier[step] for word in read_phrase(part.name).telling}


def whole_matches(phrase: Phrase, terms: Sequence[Term]) -> list[tuple[int, ...]]:
    """The telling terms of each place where all of it stands, or all its terms if none is telling."""
    size = len(phrase.meanings)
    return [
        tuple(
            at
            for at in range(start, start + size)
            if not phrase.telling or terms[at].meaning in phrase.telling
        )
        for start in range(len(terms) - size + 1 if size else 0)
        if all(terms[start + offset].meaning == meaning for offset, meaning in enumerate(phrase.meanings))
    ]


def partial_matches(phrase: Phrase, terms: Sequence[Term], taken: Container[str]) -> list[tuple[int, ...]]:
    """Each run of its terms that has one that stands alone. Meanings in `taken` are another step's."""
    runs: list[list[int]] = []
    for at, term in enumerate(terms):
        if term.meaning in phrase.telling and term.meaning not in taken:
            if runs and runs[-1][-1] == at - 1 and terms[at - 1].runs_on:
                runs[-1].append(at)
            else:
                runs.append([at])
    return [tuple(run) for run in runs if any(terms[at].meaning in phrase.standalone for at in run)]
