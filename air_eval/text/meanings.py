"""When two words mean the same: inflections, and the lexicon made ready for look-up."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

from air_eval.text import lexicon
from air_eval.text.words import cut

_REMEMBERED = 1 << 16
_UNWRITTEN = re.compile(r"['’]s$|[-‐‑'’_\u00ad]")
_VERB_ENDING = re.compile(r"(?<=..)(?:(?<=(.))\1)?(?:ing|e)?$")


@lru_cache(_REMEMBERED)
def folded(word: str) -> str:
    """Without capitals, hyphens and a possessive ending."""
    return _UNWRITTEN.sub("", unicodedata.normalize("NFKC", word).casefold())


@lru_cache(_REMEMBERED)
def singular(word: str) -> str:
    """Of a folded word. Other endings stay, as `tied` is no tie and `training` no train."""
    if not word.endswith(("s", "men")) or len(word) < 3 or word in _unchanging():
        return word
    import simplemma

    # The dictionary keeps `pants`, and lacks `snowpants`.
    lemma = simplemma.lemmatize(word, "en").casefold()
    return lemma if lemma.endswith(("ss", "us", "as")) else lemma.removesuffix("s")


@lru_cache(_REMEMBERED)
def verb_stem(word: str) -> str:
    """The same for `sits`, `sat` and `sitting`. The dictionary keeps some participles, as nouns."""
    import simplemma

    return _VERB_ENDING.sub("", simplemma.lemmatize(word, "en").casefold(), count=1)


@lru_cache(_REMEMBERED)
def spelling(name: str) -> str:
    """The same for `Trash cans` and `trashcan`."""
    *first, last = list(map(folded, cut(name).pieces[1::2])) or [""]
    return "".join(first) + singular(last)


def entries(listed: str) -> list[list[str]]:
    """The entries of one of the lexicon's lists, each with its synonyms."""
    return [" ".join(entry.split()).split("/") for entry in listed.split(",")]


def beginnings(spellings: Iterable[str]) -> frozenset[str]:
    return frozenset(name[:end] for name in spellings for end in range(1, len(name)))


@cache
def _unchanging() -> frozenset[str]:
    return frozenset(folded(word) for (word,) in entries(f"{lexicon.PLURAL_ONLY}, {lexicon.FUNCTION_WORDS}"))


class English:
    """A meaning is the spelling of the first of some synonyms."""

    def __init__(self) -> None:
        things = ", ".join([*lexicon.KINDS, *lexicon.KINDS.values(), lexicon.OTHER_THINGS])
        others = [lexicon.FUNCTION_WORDS, lexicon.RELATIONS, lexicon.PHOTO]
        self.synonyms: dict[str, str] = {}
        for entry in entries(
            ", ".join([things, *others, *lexicon.QUALITIES.values(), *lexicon.TOPICS.values()])
        ):
            first = self.meaning(entry[0])
            self.synonyms |= {spelling(word): first for word in entry}
        self.beginnings = beginnings(self.synonyms)
        self.things = self.meanings(things)
        self.function_words = self.meanings(lexicon.FUNCTION_WORDS)
        self.qualities = self.meanings(", ".join(lexicon.QUALITIES.values()))
        self.nouns = self.things - self.qualities
        self.colors = self.meanings(lexicon.QUALITIES["color"])
        self.short_names = self.meanings(lexicon.SHORT_NAMES)
        self.also_adjectives = frozenset(spelling(word) for (word,) in entries(lexicon.ALSO_ADJECTIVES))
        self.photo = self.meaning(entries(lexicon.PHOTO)[0][0])
        self.topics = {spelling(name): self.meanings(words) for name, words in lexicon.TOPICS.items()}
        self.rewordings = {self.meaning(name): self.meanings(to) for name, to in lexicon.REWORDINGS.items()}
        self.solids = {
            self.meaning(word): (kind, frozenset(map(self.meaning, entry)))
            for kind, listed in lexicon.SOLIDS.items()
            for entry in entries(listed)
            for word in entry
        }
        """What each of CLEVR's words tells, and the words that tell the same."""
        self._parents: defaultdict[str, list[str]] = defaultdict(list)
        for parent, kinds in lexicon.KINDS.items():
            for kind in self.meanings(kinds):
                self._parents[kind].append(self.meaning(entries(parent)[0][0]))
        self._broader = {kind: self._ancestors(kind) for kind in self._parents}

    def meaning(self, name: str) -> str:
        spelt = spelling(name)
        return self.synonyms.get(spelt, spelt)

    def meanings(self, listed: str) -> frozenset[str]:
        return frozenset(self.meaning(entry[0]) for entry in entries(listed))

    def broader(self, meaning: str) -> tuple[str, ...]:
        """What it is a kind of, the nearest first."""
        return self._broader.get(meaning, ())

    def _ancestors(self, meaning: str) -> tuple[str, ...]:
        found = [meaning]
        for kind in found:
            found += [parent for parent in self._parents.get(kind, ()) if parent not in found]
        return tuple(found[1:])


english = cache(English)
