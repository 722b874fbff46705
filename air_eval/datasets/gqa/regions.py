"""The regions of each step, and how their scores combine: the `corrected` protocol.

A rule takes `rows`: the steps of many questions that have one operation, and whose earlier steps are done.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from air_eval.datasets.gqa.lookup import MISSING, numbers_in, paired
from air_eval.datasets.gqa.object_sets import EMPTY, ObjectSets, either
from air_eval.datasets.gqa.programs import OPERATIONS, GqaQuestion, Programs
from air_eval.datasets.gqa.scenes import Scenes
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.steps.plan import MAX, MEAN, NOTHING_ABOVE, STEP, GroundedSteps, lengths

WHOLE_SCENE = "about the whole scene"
UNKNOWN_CATEGORY = "absent category that the co-occurrence scenes never show"
NO_STAND_IN = "absent category with no stand-in in the scene"
NO_TERM = -1

Partners = Callable[[str], Sequence[int] | None]
"""From a name to the numbers of those that usually come with it. None for a name that was never seen."""


class Categories:
    """What each select or relate is about, in its scene, and the term that scores it. A row for each step."""

    def __init__(self, names: Sequence[str]) -> None:
        self.labels = np.array(names, object)
        self.objects, self.regions, self.group_counts = np.zeros((3, len(names)), np.int64)
        """`objects` is empty for an absent category, whose `regions` are its stand-ins."""
        self.groups = np.zeros(0, np.int32)
        """One for each name of each present category, joined."""
        self.kinds, self.constants = np.full(len(names), NO_TERM), np.zeros(len(names))
        self.gaps = np.full(len(names), NOTHING_ABOVE, object)
        """Why a step about it has no region, if it has none."""

    def groups_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups of some categories, behind the position of each one's category."""
        counts = self.group_counts[rows]
        return owners_of(counts), self.groups[ranges(offsets_of(self.group_counts)[rows], counts)]


class Corrected:
    """Grounds the programs of some questions, each in the scene of the given number."""

    latest_partners_first = False

    def __init__(
        self, questions: Mapping[str, GqaQuestion], numbers: np.ndarray, scenes: Scenes, partners: Partners
    ) -> None:
        self.programs, self.scenes, self.partners = self.read(questions), scenes, partners
        counts = self.programs.step_counts
        self.scene_of, self.numbers = np.repeat(numbers, counts), ranges(0, counts)
        self.sets, self.categories = ObjectSets(), Categories(self.programs.names)
        self.category = np.arange(len(self.numbers))
        """For each step, the select or relate whose category it is about."""
        self.handed_on, self.regions = np.full((2, len(self.numbers)), EMPTY)
        self.has_term, self.stand_in = np.zeros((2, len(self.numbers)), bool)
        self._terms = [np.zeros((4, 0))]
        self._after_starts = offsets_of(self.programs.after_counts)
        self.find_categories(np.flatnonzero(self.are("select") | self.are("relate")))
        self.labels, self.gaps = self.categories.labels.copy(), self.categories.gaps.copy()

    @staticmethod
    def rejections(scenes: Scenes) -> dict[int, str]:
        """The scenes whose questions are left out, and why."""
        return {}

    def read(self, questions: Mapping[str, GqaQuestion]) -> Programs:
        return Programs.of(questions)

    def ground(self) -> GroundedSteps:
        programs = self.programs
        rules = {
            "select": self.select,
            "relate": self.relate,
            "filter": self.filter,
            "query": self.inspect,
            "verify": self.inspect,
            "compare": self.compare,
            "and": self.combine,
            "or": self.combine,
        }
        turns = self.numbers * len(OPERATIONS) + programs.operations
        for turn in np.flatnonzero(np.bincount(turns)).tolist():
            rules[OPERATIONS[turn % len(OPERATIONS)]](np.flatnonzero(turns == turn))
        terms = np.concatenate(self._terms, axis=1)
        terms = terms[:, np.argsort(terms[0], kind="stable")]
        (rows, kinds, sets), values = terms[:3].astype(np.int64), terms[3]
        members = np.where(kinds <= MEAN, sets, EMPTY)
        return GroundedSteps(
            step_counts=programs.step_counts,
            operation_names=OPERATIONS,
            operations=programs.operations,
            takes_max=self.are("or"),
            terms_per_step=np.bincount(rows, minlength=len(turns)),
            term_kinds=kinds,
            term_values=values,
            members_per_term=self.sets.sizes(members),
            members=self.sets.members(members)[1],
            regions_per_step=self.sets.sizes(self.regions),
            regions=self.sets.members(self.regions)[1],
            depths=programs.depths,
            after_counts=programs.after_counts,
            after=programs.after,
            attributes=programs.attributes,
            words=programs.words,
            labels=self.labels.tolist(),
            stand_in=self.stand_in,
            gaps=np.where(self.regions == EMPTY, self.gaps, np.array(None)).tolist(),
        )

    def find_categories(self, rows: np.ndarray) -> None:
        owners, groups = self.groups_by_ids(rows)
        rest = np.delete(rows, owners)
        names = self.categories.labels[rest]
        self.categories.gaps[rest[names == "scene"]] = WHOLE_SCENE
        rest, names = rest[names != "scene"], names[names != "scene"]
        named = self.scenes.groups_named(self.scene_of[rest], numbers_in(self.scenes.name_number, names))
        is_there = named != MISSING
        self.present(np.append(rows[owners], rest[is_there]), np.append(groups, named[is_there]))
        self.absent(rest[~is_there], names[~is_there].tolist())

    def groups_by_ids(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups of the objects that the steps give by id, behind the position of each one's step."""
        ids = list(map(self.programs.object_ids.__getitem__, rows.tolist()))
        owners = owners_of(lengths(ids))
        groups = self.scenes.groups_with_ids(self.scene_of[rows[owners]], chain.from_iterable(ids))
        return owners[groups != MISSING], groups[groups != MISSING]

    def present(self, rows: np.ndarray, groups: np.ndarray) -> None:
        """Categories of every object that has one of some names. A row comes once for each name."""
        _, firsts = np.unique(paired(rows, groups), return_index=True)
        firsts = firsts[np.lexsort((firsts, rows[firsts]))]
        rows, groups, categories = rows[firsts], groups[firsts], self.categories
        categories.groups, categories.group_counts = groups, np.bincount(rows, minlength=len(self.numbers))
        categories.objects = self.sets_of(rows, groups, len(self.numbers))
        categories.regions[rows], categories.kinds[rows] = categories.objects[rows], MAX
        names, is_first = self.scenes.group_names[groups], np.diff(rows, prepend=-1) > 0
        categories.labels[rows[is_first]] = names[is_first]
        np.add.at(categories.labels, rows[~is_first], ", " + names[~is_first])

    def absent(self, rows: np.ndarray, names: list[str]) -> None:
        """Categories that their scenes lack, scored by the mean of what usually comes with `names`."""
        partners, categories = list(map(self.partners, names)), self.categories
        is_known = np.array([own is not None for own in partners], bool)
        known = [own for own in partners if own is not None]
        owners = np.flatnonzero(is_known)[owners_of(lengths(known))]
        wanted = np.fromiter(chain.from_iterable(known), np.int32)
        groups = self.scenes.groups_named(self.scene_of[rows[owners]], wanted)
        categories.regions[rows] = self.sets_of(
            owners[groups != MISSING], groups[groups != MISSING], len(rows)
        )
        has_stand_in = categories.regions[rows] != EMPTY
        categories.kinds[rows[has_stand_in]] = MEAN
        categories.gaps[rows[~is_known]] = UNKNOWN_CATEGORY
        categories.gaps[rows[is_known & ~has_stand_in]] = NO_STAND_IN

    def select(self, rows: np.ndarray) -> None:
        self.handed_on[rows] = self.categories.objects[rows]
        self.add_category(rows)

    def relate(self, rows: np.ndarray) -> None:
        self.gather(rows)
        self.handed_on[rows] = self.sets.union(self.handed_on[rows], self.categories.objects[rows])
        self.add_maxima(rows)
        self.add_category(rows)

    def filter(self, rows: np.ndarray) -> None:
        rows, pools = self.pools(rows)
        self.handed_on[rows] = either(self.having(rows, pools), pools)
        self.add_terms(rows, MAX, self.handed_on[rows])

    def inspect(self, rows: np.ndarray) -> None:
        """A query or a verify."""
        rows, pools = self.pools(rows)
        self.add_terms(rows, MAX, pools)

    def compare(self, rows: np.ndarray) -> None:
        """Of two steps or, with one above it, of the names in that step's category."""
        self.join(rows)
        is_of_names = (self.programs.after_counts[rows] == 1) & (self.objects_of(rows) != EMPTY)
        self.add_maxima(rows[~is_of_names])
        rows = rows[is_of_names]
        owners, groups = self.categories.groups_of(self.category[rows])
        named = self.sets_of(np.arange(len(groups)), groups, len(groups))
        pools = self.sets.within(self.handed_on[rows[owners]], named)
        places = ranges(0, np.bincount(owners))
        for place in range(places.max(initial=-1) + 1):
            own = (places == place) & (pools != EMPTY)
            self.add_terms(rows[owners[own]], MAX, pools[own])

    def combine(self, rows: np.ndarray) -> None:
        """An `and` or an `or`."""
        self.join(rows)
        for own, above in self.dependencies(rows):
            self.add_scores(own[self.has_term[above]], above[self.has_term[above]])

    def pools(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Stay on the category above, and score those rows for which it is absent.

        Returns the other rows, and which of its objects were handed on to each.
        """
        self.stay(rows)
        is_present = self.objects_of(rows) != EMPTY
        self.add_category(rows[~is_present])
        rows = rows[is_present]
        return rows, self.sets.within(self.handed_on[rows], self.objects_of(rows))

    def stay(self, rows: np.ndarray) -> None:
        """Take over the category and the objects of the first step above."""
        above = self.above(rows)
        self.category[rows] = category = self.category[above]
        self.labels[rows], self.gaps[rows] = self.categories.labels[category], self.categories.gaps[category]
        self.handed_on[rows] = self.handed_on[above]

    def join(self, rows: np.ndarray) -> None:
        """The same, with the objects and the labels of all steps above."""
        self.stay(rows)
        self.gather(rows)
        for place, (own, above) in enumerate(self.dependencies(rows)):
            self.labels[own] = (
                self.labels[own] + " and " + self.labels[above] if place else self.labels[above]
            )

    def gather(self, rows: np.ndarray) -> None:
        for own, above in self.dependencies(rows):
            self.handed_on[own] = self.sets.union(self.handed_on[own], self.handed_on[above])

    def having(self, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        """The objects of each pool that have its step's attribute or, for `not(a)`, lack it."""
        written = [self.programs.attributes[row] for row in rows.tolist()]
        negated = np.array([text.startswith("not(") and text.endswith(")") for text in written], bool)
        attributes = np.array([a[4:-1].strip() if no else a for a, no in zip(written, negated)], object)
        return self.sets.those(
            pools, lambda own, objects: self.have(objects, attributes[own]) != negated[own]
        )

    def have(self, objects: np.ndarray, attributes: np.ndarray) -> np.ndarray:
        """Whether each object has an attribute. A place in the image is measured, and not looked up."""
        scenes = self.scenes
        sizes = scenes.sizes[scenes.scene_of[objects]]
        left, top = (scenes.corners[objects] + scenes.extents[objects] / 2 <= sizes / 2).T
        middle = (np.abs(self.middles(objects) - sizes / 2) <= sizes / 4).all(axis=1)
        places = {"left": left, "right": ~left, "top": top, "bottom": ~top, "middle": middle}
        have = scenes.have(objects, attributes)
        for place, is_there in places.items():
            np.copyto(have, is_there, where=attributes == place)
        return have

    def middles(self, objects: np.ndarray) -> np.ndarray:
        """The point of each object that must lie in the image's `middle`."""
        return self.scenes.corners[objects] + self.scenes.extents[objects] / 2

    def add_terms(
        self, rows: np.ndarray, kinds: np.ndarray | int, sets: np.ndarray, values: np.ndarray | float = 0
    ) -> None:
        """One more term for each row: its kind, the regions behind it, and a constant or a step's number."""
        if len(rows):
            terms = np.empty((4, len(rows)))
            terms[0], terms[1], terms[2], terms[3] = rows, kinds, sets, values
            self._terms.append(terms)
            self.regions[rows] = self.sets.union(self.regions[rows], sets)
            self.has_term[rows] = True
            self.stand_in[rows] |= kinds == MEAN

    def add_category(self, rows: np.ndarray) -> None:
        """The term of each step's category, if it has one."""
        categories = self.categories
        rows = rows[categories.kinds[self.category[rows]] != NO_TERM]
        own = self.category[rows]
        self.add_terms(rows, categories.kinds[own], categories.regions[own], categories.constants[own])

    def add_scores(self, rows: np.ndarray, above: np.ndarray) -> None:
        """The score of an earlier step."""
        self.add_terms(rows, STEP, self.regions[above], self.numbers[above])
        self.stand_in[rows] |= self.stand_in[above]

    def add_maxima(self, rows: np.ndarray) -> None:
        """The max over each dependency's objects or, where it hands on none, its score."""
        for own, above in self.dependencies(rows):
            own, above = own[self.has_term[above]], above[self.has_term[above]]
            hands_on = self.handed_on[above] != EMPTY
            self.add_terms(own[hands_on], MAX, self.handed_on[above[hands_on]])
            self.add_scores(own[~hands_on], above[~hands_on])

    def are(self, operation: str) -> np.ndarray:
        return self.programs.operations == OPERATIONS.index(operation)

    def above(self, rows: np.ndarray, place: int = 0) -> np.ndarray:
        """The row of each step's first dependency, or of a later one."""
        return rows - self.numbers[rows] + self.programs.after[self._after_starts[rows] + place]

    def dependencies(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows that have a first dependency, with that one's row; then those with a second, and so on."""
        for place in range(self.programs.after_counts[rows].max(initial=0)):
            rows = rows[self.programs.after_counts[rows] > place]
            yield rows, self.above(rows, place)

    def objects_of(self, rows: np.ndarray) -> np.ndarray:
        """All the objects of each step's category."""
        return self.categories.objects[self.category[rows]]

    def sets_of(self, owners: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
        """So many sets, each of the objects of the groups that it owns."""
        positions, objects = self.scenes.members(groups)
        return self.sets.add(owners[positions], objects, count)
