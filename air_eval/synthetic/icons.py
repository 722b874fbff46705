"""The kinds of thing in the synthetic world, each a few flat shapes on a canvas about 100 wide."""

from dataclasses import dataclass
from typing import Literal

Paint = Literal["body", "ink", "glass"]
"""The thing's own colour, its kind's ink, or a pale window."""


@dataclass(frozen=True)
class Stroke:
    shape: Literal["ellipse", "rounded", "polygon", "dome", "hook"]
    points: tuple[int, ...]
    """x, y, x, y, ...: a polygon's corners, or two corners of the box around another shape."""
    paint: Paint = "body"


@dataclass(frozen=True)
class Icon:
    ink: str
    """The outline's colour. No two kinds share one, so that counting colours tells them apart."""
    width: int
    height: int
    parts: tuple[Stroke, ...]
    floats: bool = False
    """Whether it belongs above the horizon."""


def _ellipse(*points: int, paint: Paint = "body") -> Stroke:
    return Stroke("ellipse", points, paint)


def _rounded(*points: int, paint: Paint = "body") -> Stroke:
    return Stroke("rounded", points, paint)


def _polygon(*points: int, paint: Paint = "body") -> Stroke:
    return Stroke("polygon", points, paint)


# fmt: off
ICONS = {
    "ball": Icon("#141444", 88, 88, (_ellipse(0, 0, 88, 88), _ellipse(16, 14, 44, 40, paint="glass"))),
    "balloon": Icon("#641444", 70, 108, (
        _rounded(32, 76, 38, 108, paint="ink"), _polygon(35, 72, 44, 86, 26, 86, paint="ink"),
        _ellipse(0, 0, 70, 80),
    ), floats=True),
    "bird": Icon("#144464", 110, 76, (
        _polygon(3, 20, 34, 40, 18, 56), _polygon(92, 16, 107, 24, 92, 32, paint="ink"),
        _ellipse(12, 24, 86, 76), _ellipse(58, 0, 98, 42), _ellipse(77, 14, 86, 23, paint="ink"),
        _polygon(36, 45, 58, 47, 44, 58, paint="ink"),
    ), floats=True),
    "boat": Icon("#442404", 104, 98, (
        _rounded(47, 0, 53, 72, paint="ink"), _polygon(52, 5, 92, 60, 52, 60),
        _polygon(48, 20, 48, 60, 18, 60, paint="glass"), _polygon(3, 70, 101, 70, 84, 95, 20, 95),
    )),
    "bottle": Icon("#044424", 56, 112, (
        _rounded(14, 6, 42, 50), _rounded(0, 36, 56, 112), _rounded(13, 0, 43, 13, paint="ink"),
        _rounded(13, 62, 43, 86, paint="glass"),
    )),
    "car": Icon("#242424", 116, 74, (
        _polygon(22, 32, 36, 3, 78, 3, 94, 32, paint="glass"), _rounded(0, 26, 116, 62),
        _ellipse(16, 50, 40, 74, paint="ink"), _ellipse(76, 50, 100, 74, paint="ink"),
    )),
    "cup": Icon("#644424", 98, 80, (
        _ellipse(58, 14, 98, 56, paint="glass"), _rounded(6, 0, 74, 74), _rounded(0, 70, 84, 80, paint="ink"),
    )),
    "fish": Icon("#046464", 112, 68, (
        _polygon(3, 10, 38, 34, 3, 58), _ellipse(24, 0, 112, 68), _ellipse(84, 22, 95, 33, paint="ink"),
    )),
    "flower": Icon("#246414", 80, 110, (
        _rounded(36, 60, 44, 110, paint="ink"), _polygon(42, 102, 52, 88, 66, 86, 58, 98, paint="ink"),
        _ellipse(20, 0, 60, 40), _ellipse(0, 20, 40, 60), _ellipse(40, 20, 80, 60), _ellipse(20, 40, 60, 80),
        _ellipse(27, 27, 53, 53, paint="glass"),
    )),
    "house": Icon("#641414", 100, 100, (
        _rounded(10, 36, 90, 100), _polygon(50, 3, 97, 44, 3, 44), _rounded(22, 64, 44, 100, paint="ink"),
        _rounded(53, 56, 78, 80, paint="glass"),
    )),
    "kite": Icon("#441474", 80, 110, (
        _polygon(40, 88, 46, 100, 62, 107, 46, 100, paint="ink"), _polygon(40, 3, 77, 36, 40, 90, 3, 36),
        _rounded(38, 4, 42, 88, paint="ink"), _rounded(4, 34, 76, 38, paint="ink"),
    ), floats=True),
    "lamp": Icon("#545404", 100, 88, (
        _rounded(46, 0, 54, 24, paint="ink"), _ellipse(34, 56, 66, 88, paint="glass"),
        Stroke("dome", (0, 18, 100, 122)),
    ), floats=True),
    "teapot": Icon("#444464", 116, 84, (
        _ellipse(78, 26, 116, 66, paint="glass"), _polygon(3, 24, 32, 40, 30, 70, 16, 56),
        _ellipse(48, 0, 66, 18, paint="ink"), _ellipse(20, 12, 94, 84),
    )),
    "traffic light": Icon("#244444", 56, 116, (
        _rounded(23, 84, 33, 116, paint="ink"), _rounded(0, 0, 56, 90), _ellipse(18, 11, 38, 31, paint="ink"),
        _ellipse(18, 35, 38, 55, paint="ink"), _ellipse(16, 57, 40, 81, paint="glass"),
    )),
    "tree": Icon("#342414", 88, 110, (
        _rounded(36, 80, 52, 110, paint="ink"), _polygon(44, 24, 85, 88, 3, 88),
        _polygon(44, 3, 74, 52, 14, 52),
    )),
    "umbrella": Icon("#142474", 104, 100, (
        Stroke("hook", (26, 72, 56, 100), "ink"), _rounded(48, 0, 56, 88, paint="ink"),
        Stroke("dome", (0, 6, 104, 106)),
    )),
}
# fmt: on

COLORS = {
    "red": "#e4544c",
    "orange": "#f4943c",
    "yellow": "#fcd44c",
    "green": "#44ac64",
    "blue": "#448ce4",
    "purple": "#a46cd4",
}
STRIPE = "#fcfcfc"
GLASS = "#dcecf4"
