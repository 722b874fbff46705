"""Questions, steps and regions as a user or a data set gives them: the records of the steps file."""

from typing import Any, Literal

import msgspec

Point = tuple[float, float]
EVIDENCE = "evidence"
"""The operation of a question's only step, where none is named."""


class _Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Rle(_Record):
    """COCO's run-length encoding, compressed or not."""

    size: tuple[int, int]
    """Height and width."""
    counts: str | list[int]


class Region(_Record):
    """Some pixels of the photo as a viewer shows it. Give one of the four fields."""

    box: tuple[float, float, float, float] | None = None
    """x0, y0, x1, y1, which are rounded to whole pixels."""
    polygon: list[float | list[float | Point]] | None = None
    """Points `[[x, y], …]`, flat `[x, y, x, y, …]`, or a list of either for a region in several parts."""
    rle: Rle | None = None
    mask: Any = None
    """The path of a picture that is black outside the region; in Python also an array or an image."""


class Term(_Record):
    """A part of a step's score, for rules that `regions` and `after` cannot state. Give one field."""

    best_of: list[int] | None = None
    """Positions in the step's `regions`."""
    mean_of: list[int] | None = None
    step: int | None = None
    """The score of an earlier step."""
    constant: float | None = None


class Step(_Record):
    """A step scores the best of its `regions` or, if it has none, the mean of the steps in `after`."""

    operation: str
    words: str = ""
    """The words that name what it is about."""
    regions: list[Region] = []
    after: list[int] = []
    """The positions of the earlier steps that it builds on, counted from 0."""
    terms: list[Term] | None = None
    """If given, these are the parts of its score."""
    combine: Literal["mean", "max"] = "mean"
    """How the parts of its score become one."""
    depth: int | None = None
    """By default, one more than that of the deepest step in `after`."""
    attribute: str = ""
    category: str = ""
    stand_in: bool = False
    """Its regions stand in for something that is absent."""
    no_region: str | None = None
    """Why it has no region, if it has none."""


class Conventions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What holds for a whole data set."""

    grading: str = "vqa"
    """The rule by which answers are compared."""
    turn_photos: bool = True
    """Regions lie on the photo as its EXIF tag turns it. If false, they lie on the pixels as stored."""
    zero_map_is_flat: bool = False
    """A map that is zero everywhere scores as a flat one does. If false, it has no score."""
    synthetic: bool = False
    vocabulary: tuple[str, ...] = ()
    """Kinds of object that are all annotated: an image holds one only if a step has it as its `category`."""


class Question(msgspec.Struct, omit_defaults=True):
    """A question on an image, with `steps` or else with the `regions` of its one step, `evidence`."""

    question_id: str | int
    image: str
    """The photo's path within the folder of photos. The ending and leading folders may be left out."""
    steps: list[Step] | None = None
    regions: list[Region] | None = None
    question: str | None = None
    answer: str | list[str] | None = None
    """The right answer, or all that are accepted."""
    width: int | None = None
    """With `height`, the size that the regions refer to. By default it is the photo's."""
    height: int | None = None
    tags: dict[str, str] = {}
    """Each tag becomes a breakdown in the report. The tag `type` is the question's type."""
    image_id: str | None = None
    """What files of boxes and features call the image. By default, `image` without its ending."""
    conventions: Conventions | None = None
    """All questions of a study must have the same. By default they are the data set's."""
