"""Scenes of the synthetic world: which things stand where, and GQA's scene graph of them."""

import random
from dataclasses import dataclass
from typing import Any

from air_eval.synthetic.icons import COLORS, ICONS

PLACES = {
    "park": ("tree", "flower", "kite", "bird", "ball", "balloon"),
    "beach": ("boat", "fish", "umbrella", "ball", "kite", "bird"),
    "street": ("house", "car", "traffic light", "tree", "balloon", "umbrella"),
    "kitchen": ("cup", "bottle", "teapot", "lamp", "flower", "ball"),
}
"""The kinds that occur together."""

ATTRIBUTES = {"color": tuple(COLORS), "size": ("small", "large"), "pattern": ("plain", "striped")}
OPPOSITES = {
    "to the left of": "to the right of",
    "to the right of": "to the left of",
    "above": "below",
    "below": "above",
}
HORIZON = 0.42
"""Where the ground starts, as a fraction of the height."""

_CANVASES = ((400, 300), (420, 280), (448, 256), (380, 304), (300, 400), (280, 420))
_SCALES = {"small": (0.52, 0.6), "large": (0.88, 1.0)}
"""Pixels per unit of an icon's canvas."""
_GAP = 6
_FEWEST_KINDS = 3
_MOST_THINGS = 7


@dataclass(frozen=True, slots=True)
class Thing:
    id: str
    name: str
    color: str
    size: str
    pattern: str
    box: tuple[int, int, int, int]
    """x0, y0, x1, y1 in pixels."""

    def attribute(self, kind: str) -> str:
        return getattr(self, kind)

    def relations_to(self, other: "Thing") -> list[str]:
        """One thing is left of another when all of it is, and so on."""
        (x0, y0, x1, y1), (u0, v0, u1, v1) = self.box, other.box
        return [name for name, holds in zip(OPPOSITES, (x1 <= u0, x0 >= u1, y1 <= v0, y0 >= v1)) if holds]


@dataclass(frozen=True, slots=True)
class Sketch:
    id: str
    place: str
    width: int
    height: int
    things: tuple[Thing, ...]

    def named(self, name: str) -> list[Thing]:
        return [thing for thing in self.things if thing.name == name]

    def graph(self) -> dict[str, Any]:
        """The scene as GQA writes one."""
        objects = {}
        for thing in self.things:
            x0, y0, x1, y1 = thing.box
            objects[thing.id] = {
                "name": thing.name,
                "x": x0,
                "y": y0,
                "w": x1 - x0,
                "h": y1 - y0,
                "attributes": [thing.attribute(kind) for kind in ATTRIBUTES],
                "relations": [
                    {"object": other.id, "name": name}
                    for other in self.things
                    for name in thing.relations_to(other)
                ],
            }
        return {"width": self.width, "height": self.height, "location": self.place, "objects": objects}


def make_scene(number: int, rng: random.Random) -> Sketch:
    """Three to five of a place's six kinds, up to two of them twice, none overlapping."""
    place, (width, height) = rng.choice(list(PLACES)), rng.choice(_CANVASES)
    kinds = rng.sample(PLACES[place], rng.randint(_FEWEST_KINDS, 5))
    things: list[Thing] = []
    for name in kinds + rng.sample(kinds, rng.randint(1, 2)):
        color, size, pattern = (rng.choice(values) for values in ATTRIBUTES.values())
        box = _find_room(name, rng.choice(_SCALES[size]), width, height, things, rng)
        if box:
            thing_id = str(1_000_000 + number * _MOST_THINGS + len(things))
            things.append(Thing(thing_id, name, color, size, pattern, box))
    if len({thing.name for thing in things}) < _FEWEST_KINDS:
        return make_scene(number, rng)
    return Sketch(f"{number:07d}", place, width, height, tuple(things))


def _find_room(
    name: str, scale: float, width: int, height: int, things: list[Thing], rng: random.Random
) -> tuple[int, int, int, int] | None:
    icon = ICONS[name]
    w, h = round(icon.width * scale), round(icon.height * scale)
    horizon = round(HORIZON * height)
    top, bottom = (_GAP, max(_GAP, horizon - h)) if icon.floats else (horizon + 24 - h, height - h - _GAP)
    for _ in range(30):
        x, y = rng.randint(_GAP, width - w - _GAP), rng.randint(top, bottom)
        if all(
            x + w + _GAP <= x0 or x >= x1 + _GAP or y + h + _GAP <= y0 or y >= y1 + _GAP
            for x0, y0, x1, y1 in (thing.box for thing in things)
        ):
            return x, y, x + w, y + h
    return None
