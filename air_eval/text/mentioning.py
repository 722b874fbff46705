"""Finding the parts of a question's steps all through a reply."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from air_eval.text.meanings import english, spelling, verb_stem
from air_eval.text.phrases import in_their_words, meanings_before, partial_matches, read_phrase, whole_matches
from air_eval.text.step_parts import Part, Role, StepName, earlier_steps, parts_of
from air_eval.text.terms import read_terms
from air_eval.text.vocabulary import Vocabulary, describes_another

_LONGEST_GROUP = 5
"""Of adjectives with their noun."""
_SAID_OF_ANYTHING = {"side", "part", "made", "make", "doing", "kind", "type", "name", "called"}


class Mentioning:
    def __init__(self, text: str, steps: Sequence[StepName]) -> None:
        self._parts, self._earlier = parts_of(steps), earlier_steps(steps)
        self._names = {number: names for number, part in enumerate(self._parts) if (names := _names(part))}
        vocabulary = Vocabulary(name for names in self._names.values() for name in names)
        qualities = {spelling(part.name) for part in self._parts if part.role is Role.QUALITY}
        self._terms = terms = read_terms(text, vocabulary.spellings | qualities)
        self._things: defaultdict[int, set[int]] = defaultdict(set)
        for at, closest in vocabulary.among(terms):
            for number, names in self._names.items():
                if any(name in closest for name in names):
                    self._things[number].add(at)
        self._nouns = english().nouns
        self._with_things = {term.sentence for term in terms if term.meaning in self._nouns}

    def rows(self) -> list[list[int]]:
        found = [set[int]() for _ in self._earlier]
        for number, part in enumerate(self._parts):
            if number in self._names:
                found[part.step] |= self._things[number]
            elif part.role is Role.SOLID:
                found[part.step].update(self._solids(part))
            elif part.role not in (Role.PHRASE, Role.THING):
                found[part.step].update(self._said_of_its_thing(part))
        for step, terms in self._phrases():
            found[step].update(terms)
        return [[row for at in sorted(terms) for row in self._terms[at].rows] for terms in found]

    def _said_of_its_thing(self, part: Part) -> Iterator[int]:
        """A quality, relation or topic counts unless its noun or its sentence is about other things."""
        terms = self._terms
        if not (meanings := _telling(part)):
            return
        stem = verb_stem(part.name) if part.role is not Role.TOPIC and part.name.endswith("ing") else None
        subjects = [n for n in self._names if n == part.about or self._parts[n].step == part.step]
        own = set().union(*(self._things[number] for number in subjects))
        sentences = {terms[at].sentence for at in own}
        for at, term in enumerate(terms):
            if term.meaning not in meanings and not (stem and verb_stem(term.last_word) == stem):
                continue
            if part.role is Role.QUALITY and term.meaning in self._nouns and not term.runs_on:
                yield at  # One of the things that the question offers.
            elif not subjects or term.sentence in sentences or term.sentence not in self._with_things:
                noun = self._noun_after(at) if part.role is Role.QUALITY and subjects and not stem else None
                if noun is None or noun in own:
                    yield at

    def _noun_after(self, at: int) -> int | None:
        """The noun that an adjective stands before."""
        for following in range(at + 1, at + _LONGEST_GROUP):
            if not self._terms[following - 1].runs_on:
                break
            meaning = self._terms[following].meaning
            if meaning in self._nouns and not describes_another(self._terms, following):
                return following
            if meaning not in english().qualities and meaning not in self._nouns:
                break
        return None

    def _solids(self, part: Part) -> Iterator[int]:
        """`cube` in `the red cube` is no mention of the filter that finds the blue cube."""
        known, terms = english(), self._terms
        own = dict(known.solids[known.meaning(one.name)] for one in self._parts if _is_beside(one, part))
        meanings = known.solids[known.meaning(part.name)][1]
        for at, term in enumerate(terms):
            if term.meaning in meanings:
                group = [terms[one].meaning for one in self._group(at)]
                if all(word in own.get(known.solids[word][0], [word]) for word in group):
                    yield at

    def _group(self, at: int) -> range:
        terms, solids, first, last = self._terms, english().solids, at, at
        while at - first < _LONGEST_GROUP and first and terms[first - 1].runs_on:
            if terms[first - 1].meaning not in solids:
                break
            first -= 1
        while last - at < _LONGEST_GROUP and terms[last].runs_on and terms[last + 1].meaning in solids:
            last += 1
        return range(first, last + 1)

    def _phrases(self) -> Iterator[tuple[int, Sequence[int]]]:
        """One step's whole phrase holds no piece of another: `red cup` is no mention of the blue cup."""
        phrases = {part.step: read_phrase(part.name) for part in self._parts if part.role is Role.PHRASE}
        terms = in_their_words(self._terms, self._parts, kinds=True)
        whole = {step: whole_matches(phrase, terms) for step, phrase in phrases.items() if phrase.telling}
        covered = {at for matches in whole.values() for match in matches if len(match) > 1 for at in match}
        for step, matches in whole.items():
            taken = meanings_before(step, self._parts, self._earlier)
            pieces = [run for run in partial_matches(phrases[step], terms, taken) if covered.isdisjoint(run)]
            for run in (*matches, *pieces):
                if not (terms[run[-1]].meaning in self._nouns and describes_another(self._terms, run[-1])):
                    yield step, [at for at in run if terms[at].meaning not in taken] or run


def is_findable(part: Part) -> bool:
    if part.role is Role.PHRASE:
        return bool(read_phrase(part.name).telling)
    return bool(_names(part) or (part.role is not Role.THING and _telling(part)))


def _telling(part: Part) -> set[str]:
    """The meanings of a quality, relation or topic that are more than a manner of speaking."""
    known = english()
    meanings = {known.meaning(part.name)}
    if part.role is Role.TOPIC:
        meanings = set(known.topics.get(spelling(part.name), meanings))
    return meanings - known.function_words - _SAID_OF_ANYTHING


def _names(part: Part) -> tuple[str, ...]:
    """The question's word for a thing, if it has one.

    What the scene calls it is often the right answer, so only right replies would mention the step.
    """
    if part.role is not Role.THING or part.is_asked_for:
        return ()
    if not part.name:
        return part.categories
    return () if english().meaning(part.name) in english().function_words else (part.name,)


def _is_beside(one: Part, other: Part) -> bool:
    return one.role is Role.SOLID and one.about == other.about
