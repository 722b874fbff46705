"""The regions of each step, and how their scores combine: the `corrected` protocol."""

from collections.abc import Callable, Sequence

import msgspec

from air_eval.datasets.gqa.cooccurrence import Cooccurrence
from air_eval.datasets.gqa.programs import GqaQuestion, ProgramStep, parse
from air_eval.datasets.gqa.scenes import Scene, SceneObject, Scenes
from air_eval.steps.plan import MAX, MEAN, NOTHING_ABOVE, STEP, Grounded, Objects, Part

WHOLE_SCENE = "about the whole scene"
UNKNOWN_CATEGORY = "absent category that the co-occurrence scenes never show"
NO_STAND_IN = "absent category with no stand-in in the scene"


class Category(msgspec.Struct, gc=False):
    """What a select or relate is about, in one scene."""

    label: str
    names: tuple[str, ...] = ()
    objects: Objects = ()
    """Empty for an absent category."""
    terms: tuple[Part, ...] = ()
    gap: str | None = None
    """Why there is no region, if there is none."""


class InScene(Grounded, gc=False):
    step: ProgramStep  # type: ignore[assignment]
    category: Category
    handed_on: Objects


def union(first: Objects, second: Objects) -> Objects:
    return tuple(dict.fromkeys(first + second)) if first and second else first or second


class Corrected:
    """Grounds programs in scenes."""

    def __init__(self, scenes: Scenes, cooccurrence: Cooccurrence) -> None:
        self.objects = scenes.objects
        self.cooccurrence = cooccurrence
        self._partners: dict[str, list[str]] = {}
        self._rules: dict[str, Callable[[ProgramStep, Scene, list[InScene]], InScene]] = {
            "select": self.select,
            "relate": self.relate,
            "filter": self.filter,
            "query": self.inspect,
            "verify": self.inspect,
            "compare": self.compare,
            "and": self.combine,
            "or": self.combine,
        }

    def rejects(self, scene: Scene) -> str | None:
        """Why questions on this scene are left out, if they are."""
        return None

    def steps(self, question: GqaQuestion) -> list[ProgramStep]:
        return parse(question.semantic or ())

    def ground(self, question: GqaQuestion, scene: Scene) -> list[InScene]:
        done: list[InScene] = []
        for step in self.steps(question):
            done.append(self._rules[step.operation](step, scene, done))
        return done

    def category(self, step: ProgramStep, scene: Scene) -> Category:
        names = [scene.name_of[i] for i in step.object_ids if i in scene.name_of]
        if names:
            return present(names, scene)
        if step.name == "scene":
            return Category("scene", gap=WHOLE_SCENE)
        if step.name in scene.named:
            return present([step.name], scene)
        return self.absent(step.name, step.name, scene)

    def absent(self, label: str, name: str, scene: Scene, *, latest_first: bool = False) -> Category:
        """A category that the scene lacks, scored by the mean of what usually comes with `name`."""
        if name not in self.cooccurrence:
            return Category(label, gap=UNKNOWN_CATEGORY)
        if name not in self._partners:
            self._partners[name] = self.cooccurrence.top(name, latest_first=latest_first)
        named = scene.named
        stand_ins = tuple([o for partner in self._partners[name] if partner in named for o in named[partner]])
        if not stand_ins:
            return Category(label, gap=NO_STAND_IN)
        return Category(label, terms=(Part(MEAN, stand_ins),))

    def select(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        category = self.category(step, scene)
        return about(step, category, category.objects, category.terms)

    def relate(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        return self.join(step, self.category(step, scene), done, maxima(step, done))

    def filter(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        above = done[step.after[0]]
        if not above.category.objects:
            return about(step, above.category, above.handed_on, above.category.terms)
        pool = of_category(above.handed_on, above.category.objects)
        kept = self.having(step.attribute, pool, scene) or pool
        return about(step, above.category, kept, (Part(MAX, kept),))

    def inspect(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        """A query or a verify."""
        above = done[step.after[0]]
        category = above.category
        if above.handed_on is category.objects or not category.objects:
            return about(step, category, above.handed_on, category.terms)
        pool = of_category(above.handed_on, category.objects)
        return about(step, category, above.handed_on, (Part(MAX, pool),))

    def compare(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        above = done[step.after[0]]
        if len(step.after) > 1 or not above.category.objects:
            return self.join(step, None, done, maxima(step, done))
        pools = [of_category(above.handed_on, scene.named[name]) for name in above.category.names]
        return self.join(step, None, done, tuple(Part(MAX, pool) for pool in pools if pool))

    def combine(self, step: ProgramStep, scene: Scene, done: list[InScene]) -> InScene:
        """An `and` or an `or`."""
        terms = tuple([Part(STEP, done[d].regions, d) for d in step.after if done[d].terms])
        return self.join(step, None, done, terms)

    def join(
        self, step: ProgramStep, category: Category | None, done: list[InScene], terms: tuple[Part, ...]
    ) -> InScene:
        """A step that gathers the regions of its dependencies, and of its own category if it has one."""
        handed_on: Objects = ()
        for number in step.after:
            handed_on = union(handed_on, done[number].handed_on)
        if category is None:
            category = done[step.after[0]].category
            label = " and ".join([done[number].label for number in step.after])
        else:
            handed_on, terms, label = (
                union(handed_on, category.objects),
                terms + category.terms,
                category.label,
            )
        regions: Objects = ()
        stand_in = False
        for term in terms:
            regions = union(regions, term.objects)
            stand_in |= term.kind == MEAN or (term.kind == STEP and done[int(term.value)].stand_in)
        gap = None if regions else category.gap or NOTHING_ABOVE
        return InScene(step, terms, label, regions, stand_in, gap, category, handed_on)

    def having(self, attribute: str, pool: Objects, scene: Scene) -> Objects:
        """The objects of `pool` that have an attribute or, for `not(a)`, lack it."""
        negated = attribute.startswith("not(") and attribute.endswith(")")
        if negated:
            attribute = attribute[4:-1].strip()
        return tuple([o for o in pool if self.has(self.objects[o], attribute, scene) != negated])

    def has(self, thing: SceneObject, attribute: str, scene: Scene) -> bool:
        if attribute not in ("left", "right", "top", "bottom", "middle"):
            return attribute in thing.attributes
        x, y = thing.x + thing.w / 2, thing.y + thing.h / 2
        if attribute == "middle":
            return is_in_middle(x, y, scene)
        is_before = x <= scene.width / 2 if attribute in ("left", "right") else y <= scene.height / 2
        return is_before == (attribute in ("left", "top"))


def is_in_middle(x: float, y: float, scene: Scene) -> bool:
    return abs(x - scene.width / 2) <= scene.width / 4 and abs(y - scene.height / 2) <= scene.height / 4


def present(names: Sequence[str], scene: Scene) -> Category:
    """Every object of the scene that has one of the names."""
    if len(names) == 1:
        objects = scene.named[names[0]]
    else:
        names = list(dict.fromkeys(names))
        objects = tuple(o for name in names for o in scene.named[name])
    return Category(", ".join(names), tuple(names), objects, (Part(MAX, objects),))


def about(step: ProgramStep, category: Category, handed_on: Objects, terms: tuple[Part, ...]) -> InScene:
    """A step that looks at one category, with one term at most."""
    regions = terms[0].objects if terms else ()
    gap = None if regions else category.gap or NOTHING_ABOVE
    stand_in = bool(regions) and terms[0].kind == MEAN
    return InScene(step, terms, category.label, regions, stand_in, gap, category, handed_on)


def maxima(step: ProgramStep, done: list[InScene]) -> tuple[Part, ...]:
    """The max over each dependency's regions or, where it hands on none, its score."""
    return tuple(
        [
            Part(MAX, done[d].handed_on) if done[d].handed_on else Part(STEP, done[d].regions, d)
            for d in step.after
            if done[d].terms
        ]
    )


def of_category(objects: Objects, members: Objects) -> Objects:
    return objects if objects is members else tuple([o for o in objects if o in members])
