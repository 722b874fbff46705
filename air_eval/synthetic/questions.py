"""Questions about a scene. Each template returns None where the scene gives it no clear question.

A yes-or-no template tosses a coin for its answer, so the wording says little about it.
"""

import random
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import TypeVar

from air_eval.synthetic.drafts import Draft, id_list
from air_eval.synthetic.icons import COLORS, ICONS
from air_eval.synthetic.scenes import ATTRIBUTES, OPPOSITES, PLACES, Sketch, Thing

T = TypeVar("T")
_STRANGERS = 0.2
"""The share of absent kinds that are drawn from all places, not from the scene's own."""


def ask_about(scene: Sketch, count: int, rng: random.Random) -> list[Draft]:
    """`count` questions, on different topics as far as the scene allows."""
    drafts: list[Draft] = []
    topics, repeats = set(), 0
    while len(drafts) < count:
        (template,) = rng.choices(list(_TEMPLATES), list(_TEMPLATES.values()))
        if not (draft := template(scene, rng)):
            continue
        # Refusing only repeated texts would favour "no": a scene has fewer true claims than false ones.
        topic = template, draft.steps[0]["argument"]
        if topic in topics and repeats < 3 * count:
            repeats += 1
        else:
            topics.add(topic)
            drafts.append(draft)
    return drafts


def _query_attribute(scene: Sketch, rng: random.Random) -> Draft | None:
    thing, draft = _pick(_singles(scene), rng), Draft()
    if not thing:
        return None
    selected = draft.select(thing.name, [thing])
    kind = rng.choices(list(ATTRIBUTES), (4, 1, 1))[0]
    if kind == "color":
        draft.add("query", kind, [thing], selected)
        return draft.asking(f"What color is the {thing.name}?", thing.color, ATTRIBUTES[kind])
    options = rng.sample(ATTRIBUTES[kind], 2)
    draft.add(f"choose {kind}", "|".join(options), [thing], selected)
    return draft.asking(
        f"Is the {thing.name} {' or '.join(options)}?", thing.attribute(kind), options, "choose"
    )


def _query_side(scene: Sketch, rng: random.Random) -> Draft | None:
    middle, draft = scene.width / 2, Draft()
    thing = _pick([thing for thing in _singles(scene) if not thing.box[0] < middle < thing.box[2]], rng)
    if not thing:
        return None
    draft.add("query", "hposition", [thing], draft.select(thing.name, [thing]))
    side = "left" if thing.box[0] < middle else "right"
    return draft.asking(f"On which side is the {thing.name}?", side, ("left", "right"))


def _query_name(scene: Sketch, rng: random.Random) -> Draft | None:
    colors, draft = [thing.color for thing in scene.things], Draft()
    thing = _pick([thing for thing in scene.things if colors.count(thing.color) == 1], rng)
    if not thing:
        return None
    filtered = draft.add("filter color", thing.color, [thing], draft.select("object", [thing]))
    draft.add("query", "name", [thing], filtered)
    return draft.asking(f"What is the {thing.color} object?", thing.name, PLACES[scene.place])


def _query_filtered(scene: Sketch, rng: random.Random) -> Draft | None:
    kind, draft = rng.choice(("size", "pattern")), Draft()
    pairs = permutations(scene.things, 2)
    thing = _pick([a for a, b in pairs if a.name == b.name and a.attribute(kind) != b.attribute(kind)], rng)
    if not thing:
        return None
    value, selected = thing.attribute(kind), draft.select(thing.name, scene.named(thing.name))
    draft.add("query", "color", [thing], draft.add(f"filter {kind}", value, [thing], selected))
    return draft.asking(f"What color is the {value} {thing.name}?", thing.color, ATTRIBUTES["color"])


def _query_related(scene: Sketch, rng: random.Random) -> Draft | None:
    anchor, thing, draft = _pick(_singles(scene), rng), rng.choice(scene.things), Draft()
    if not anchor:
        return None
    relations = [name for name in OPPOSITES if _related(scene, thing.name, name, anchor) == [thing]]
    relation = _pick(relations, rng)
    if not relation:
        return None
    argument, selected = f"{thing.name},{relation},s {id_list([thing])}", draft.select(anchor.name, [anchor])
    draft.add("query", "color", [thing], draft.add("relate", argument, [anchor, thing], selected))
    text = f"What color is the {thing.name} {relation} the {anchor.name}?"
    return draft.asking(text, thing.color, ATTRIBUTES["color"])


def _verify_attributes(scene: Sketch, rng: random.Random) -> Draft | None:
    thing, draft = _pick(_singles(scene), rng), Draft()
    if not thing:
        return None
    kinds, holds = rng.sample(list(ATTRIBUTES), rng.choice((1, 1, 2))), _toss(rng)
    claims = {kind: thing.attribute(kind) for kind in kinds}
    if not holds:
        wrong = rng.choice(kinds)
        claims[wrong] = rng.choice([value for value in ATTRIBUTES[wrong] if value != claims[wrong]])
    selected = draft.select(thing.name, [thing])
    checks = [draft.add(f"verify {kind}", value, [thing], selected) for kind, value in claims.items()]
    if len(checks) > 1:
        draft.add("and", "", [thing], *checks)
    text = f"Is the {thing.name} {' and '.join(claims.values())}?"
    return draft.asking_whether(text, holds, "logical" if len(checks) > 1 else "verify")


def _verify_relation(scene: Sketch, rng: random.Random) -> Draft | None:
    pair = _pick(list(permutations(_singles(scene), 2)), rng)
    if not pair:
        return None
    (a, b), holds, draft = pair, _toss(rng), Draft()
    relation = rng.choice(a.relations_to(b))
    claim = relation if holds else OPPOSITES[relation]
    draft.add("verify rel", f"{b.name},{claim},o {id_list([b])}", [a, b], draft.select(a.name, [a]))
    return draft.asking_whether(f"Is the {a.name} {claim} the {b.name}?", holds)


def ask_to_compare(scene: Sketch, rng: random.Random) -> Draft | None:
    kind, draft = rng.choice(("color", "pattern")), Draft()
    pairs = list(permutations(_singles(scene), 2))
    pair = _balanced(pairs, lambda pair: pair[0].attribute(kind) == pair[1].attribute(kind), rng)
    if not pair:
        return None
    a, b = pair
    operation = ("same color", "") if kind == "color" else ("same", kind)  # GQA has no `same pattern`
    draft.add(*operation, pair, draft.select(a.name, [a]), draft.select(b.name, [b]))
    text = f"Do the {a.name} and the {b.name} have the same {kind}?"
    return draft.asking_whether(text, a.attribute(kind) == b.attribute(kind), "compare")


def _exist(scene: Sketch, rng: random.Random) -> Draft | None:
    name, draft = _some_kind(scene, _toss(rng), rng), Draft()
    draft.exist(draft.select(name, scene.named(name)))
    return draft.asking_whether(f"Is there {_article(name)}?", bool(scene.named(name)))


def _exist_filtered(scene: Sketch, rng: random.Random) -> Draft | None:
    holds, draft = _toss(rng), Draft()
    name = _some_kind(scene, holds or rng.random() > 0.25, rng)
    things = scene.named(name)
    color = rng.choice([color for color in COLORS if any(thing.color == color for thing in things) == holds])
    matches = [thing for thing in things if thing.color == color]
    draft.exist(draft.add("filter color", color, matches or things, draft.select(name, things)))
    return draft.asking_whether(f"Is there {_article(f'{color} {name}')}?", holds)


def _exist_related(scene: Sketch, rng: random.Random) -> Draft | None:
    anchor, relation, draft = _pick(_singles(scene), rng), rng.choice(list(OPPOSITES)), Draft()
    if not anchor:
        return None
    names = [name for name in PLACES[scene.place] if name != anchor.name]
    name = _balanced(names, lambda name: bool(_related(scene, name, relation, anchor)), rng)
    if not name:
        return None
    things, selected = _related(scene, name, relation, anchor), draft.select(anchor.name, [anchor])
    draft.exist(draft.add("relate", f"{name},{relation},s {id_list(things)}", [anchor, *things], selected))
    return draft.asking_whether(f"Is there {_article(name)} {relation} the {anchor.name}?", bool(things))


def _exist_two(scene: Sketch, rng: random.Random) -> Draft | None:
    connective, holds, draft = rng.choice(("and", "or", "or")), _toss(rng), Draft()
    present = [holds, holds] if (connective == "and") == holds else rng.sample([True, False], 2)
    a = _some_kind(scene, present[0], rng)
    b = _some_kind(scene, present[1], rng, besides=a)
    found = [draft.exist(draft.select(name, scene.named(name))) for name in (a, b)]
    draft.add(connective, "", scene.named(a) + scene.named(b), *found)
    text = f"Do you see {_article(a)} {connective} {_article(b)}?"
    return draft.asking_whether(text, holds, "logical")


_TEMPLATES: dict[Callable[[Sketch, random.Random], Draft | None], float] = {
    _query_attribute: 4,
    _query_side: 1,
    _query_name: 2,
    _query_filtered: 2,
    _query_related: 4,
    _verify_attributes: 3,
    _verify_relation: 1,
    ask_to_compare: 4,
    _exist: 1,
    _exist_filtered: 1,
    _exist_related: 1,
    _exist_two: 3,
}
"""How often each is tried. Those that often find no question are tried more."""


def _singles(scene: Sketch) -> list[Thing]:
    """The things that "the cup" can mean."""
    names = [thing.name for thing in scene.things]
    return [thing for thing in scene.things if names.count(thing.name) == 1]


def _related(scene: Sketch, name: str, relation: str, anchor: Thing) -> list[Thing]:
    return [thing for thing in scene.named(name) if relation in thing.relations_to(anchor)]


def _some_kind(scene: Sketch, present: bool, rng: random.Random, besides: str = "") -> str:
    names = {thing.name for thing in scene.things}
    fitting = [name for name in ICONS if (name in names) == present and name != besides]
    local = [name for name in fitting if name in PLACES[scene.place]]
    return rng.choice(local if local and rng.random() > _STRANGERS else fitting)


def _balanced(items: Sequence[T], test: Callable[[T], bool], rng: random.Random) -> T | None:
    """An item that is as likely to pass the test as to fail it."""
    groups: tuple[list[T], list[T]] = [], []
    for item in items:
        groups[test(item)].append(item)
    return rng.choice(rng.choice(groups)) if all(groups) else None


def _pick(items: Sequence[T], rng: random.Random) -> T | None:
    return rng.choice(items) if items else None


def _toss(rng: random.Random) -> bool:
    return rng.random() < 0.5


def _article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
