"""Placing the parts of a question's steps among its terms."""

from collections.abc import Sequence
from functools import lru_cache

from air_eval.text.assignment import Place, cheapest
from air_eval.text.meanings import english, spelling, verb_stem
from air_eval.text.phrases import in_their_words, meanings_before, partial_matches, read_phrase, whole_matches
from air_eval.text.step_parts import AFTER, EITHER, Part, Role, StepName, earlier_steps, parts_of
from air_eval.text.terms import read_terms

# Costs, in words of distance. They only rank the readings of a question in which a word fits two parts.
_SYNONYM, _CATEGORY, _LOOSE = 3, 6, 12
_FARTHEST, _WRONG_SIDE, _ALONE, _DESCRIBING = 12, 6, 6, 2
_SHARED, _SHARED_TOPIC = 24, 3
_MISSING, _MISSING_SMALL_WORD = 60, 12
_NEGATIONS = ("not", "isnt", "arent")


class Naming:
    def __init__(self, question: str, steps: Sequence[StepName]) -> None:
        self._steps, self._parts, self._earlier = steps, parts_of(steps), earlier_steps(steps)
        self._names = names = frozenset(
            spelling(name)
            for part in self._parts
            if part.role in (Role.THING, Role.QUALITY)
            for name in ([part.name] if part.name else part.categories)
        )
        has_phrases = any(part.role is Role.PHRASE for part in self._parts)
        terms = read_terms(question, frozenset() if has_phrases else names, apart=names)
        self._terms = in_their_words(terms, self._parts)

    def rows(self) -> list[list[int]]:
        parts, named = self._parts, [set[int]() for _ in self._earlier]
        places = [self._places(part) for part in parts]
        for part, terms in zip(parts, self._choose(places)):
            if part.is_negated and terms and terms[0] and self._terms[terms[0] - 1].meaning in _NEGATIONS:
                terms = (terms[0] - 1, *terms)
            named[part.step].update(terms)
        for part, own in zip(parts, places):
            if part.role is Role.PHRASE:
                whole, taken = named[part.step], meanings_before(part.step, parts, self._earlier)
                new = {at for at in whole if self._terms[at].meaning not in taken}
                named[part.step] = (new or whole) if len(own) > 1 else self._pieces(part, taken, named)
        return [[row for at in sorted(terms) for row in self._terms[at].rows] for terms in named]

    def _choose(self, places: list[list[Place]]) -> list[tuple[int, ...]]:
        """A part on which the best readings disagree has no place, unless equal phrases only trade places."""
        beside: list[int | None] = []
        for part in self._parts:
            other = part.beside
            beside.append(beside[other] if other is not None and len(places[other]) == 1 else other)
        readings, are_all = cheapest(places, beside, self._link, self._clash)
        twins: dict[str, list[int]] = {}
        for number, part in enumerate(self._parts):
            if part.role is Role.PHRASE:
                twins.setdefault(part.name, []).append(number)
        chosen: list[tuple[int, ...]] = []
        for number, (part, own) in enumerate(zip(self._parts, places)):
            alike = twins[part.name] if part.role is Role.PHRASE else [number]
            choices = {frozenset(reading[one] for one in alike) for reading in readings}
            if len(choices) == 1 and (are_all or len(own) == 2):
                chosen.append(own[min(readings)[number]].terms)
            else:
                chosen.append(())
        return chosen

    def _places(self, part: Part) -> list[Place]:
        """Where it may stand. The last is nowhere."""
        terms, known = self._terms, english()
        if part.role is Role.PHRASE:
            found = [Place(match, 0) for match in whole_matches(read_phrase(part.name), terms)]
            return [*found, Place((), _MISSING)]
        if part.is_asked_for:
            return [Place((), 0)]
        spelt, costs = spelling(part.name), _costs(part.role, part.name, part.categories)
        is_verb = part.role in (Role.RELATION, Role.QUALITY) and part.name.endswith(("ing", "ed"))
        stem = verb_stem(part.name) if is_verb else None
        found = []
        for at, term in enumerate(terms):
            if term.meaning in costs:
                if not self._is_only_grammar(at):
                    cost = 0 if term.spelling == spelt else costs[term.meaning]
                    is_describing = (
                        part.role is Role.THING and term.runs_on and terms[at + 1].spelling in self._names
                    )
                    found.append(Place((at,), cost + _DESCRIBING * is_describing))
            elif stem and verb_stem(term.last_word) == stem:
                found.append(Place((at,), _SYNONYM))
            elif term.last_word == spelt and known.meaning(spelt) in known.broader(term.meaning):
                found.append(Place((at,), _CATEGORY))
        is_small = part.role is Role.RELATION and spelt in known.function_words
        return [*found, Place((), _MISSING_SMALL_WORD if is_small else _MISSING)]

    def _is_only_grammar(self, at: int) -> bool:
        """As in `the man who`, `on which side` and `in the photo`."""
        known, meaning = english(), self._terms[at].meaning
        if meaning == "who":
            return at > 0 and self._terms[at - 1].meaning in known.things
        following = [term.meaning for term in self._terms[at + 1 : at + 3]]
        return meaning in ("on", "in") and following in (
            ["which", "side"],
            ["which", "part"],
            ["the", known.photo],
        )

    def _link(self, number: int, own: Place, other: Place) -> int:
        if not own.terms:
            return 0
        if not other.terms:
            return _ALONE
        part, at, near = self._parts[number], own.terms[0], other.terms[0]
        if part.role is Role.RELATION and any(term.meaning == "it" for term in self._terms[at + 1 : at + 4]):
            return min(near, _FARTHEST)  # "There is a cube; what is left of it?"
        if part.role is Role.SOLID and part.side == AFTER:
            return _WRONG_SIDE * (at < near) if part.about == number else _FARTHEST * (at != near + 1)
        if part.role is Role.SOLID and at > near:
            return _FARTHEST + _WRONG_SIDE
        gap = min(abs(at - near) - 1, _FARTHEST)
        if self._steps[part.step].operation in ("verify", "query", "count"):
            gap //= 4  # All the clauses that describe a thing may stand between it and what is asked of it.
        return gap + (_WRONG_SIDE if part.side != EITHER and (at - near) * part.side <= 0 else 0)

    def _clash(self, first: int, second: int) -> int | None:
        """Branches may share a word, as in `red cups or plates`. A step and one that builds on it may not."""
        one, other = self._parts[first], self._parts[second]
        if Role.PHRASE in (one.role, other.role):
            return _SHARED
        if one.role is not other.role or one.step == other.step or one.name != other.name:
            return None
        if one.role is Role.TOPIC:
            return _SHARED_TOPIC
        is_parallel = one.step not in self._earlier[other.step] and one.categories == other.categories
        return _SHARED if is_parallel and one.role is not Role.SOLID else None

    def _pieces(self, part: Part, taken: set[str], named: list[set[int]]) -> set[int]:
        """Of words that the question does not have whole."""
        others = set().union(*named)
        runs = partial_matches(read_phrase(part.name), self._terms, taken)
        return {at for run in runs if others.isdisjoint(run) for at in run}


@lru_cache(1 << 14)
def _costs(role: Role, name: str, categories: tuple[str, ...]) -> dict[str, int]:
    """The meanings that may stand for a part, and how far each is from it."""
    known = english()
    meaning = known.meaning(name)
    if role is Role.TOPIC:
        return dict.fromkeys(known.topics.get(spelling(name), [meaning]), 0)
    if role is Role.SOLID:
        return dict.fromkeys(known.solids[meaning][1], 0)
    costs = dict.fromkeys(known.rewordings.get(meaning, ()), _LOOSE)
    if role is Role.THING:
        for own in filter(None, (name, *categories)):
            broader = known.broader(known.meaning(own))
            loose = [*broader, *known.rewordings.get(known.meaning(own), ())]
            if "person" in broader:
                loose.append("who")
            if " " in own.strip() and (known.meaning(own) not in known.things or own == name):
                loose.append(known.meaning(own.split()[-1]))
            costs |= dict.fromkeys(loose, _LOOSE)
        costs |= dict.fromkeys(map(known.meaning, categories), _CATEGORY)
    return costs | {meaning: _SYNONYM}
