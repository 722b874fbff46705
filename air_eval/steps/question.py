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
    """Some pixels of the photo as a viewer shows it. Give one of the four fields.

    Args:
        box: x0, y0, x1, y1, which are rounded to whole pixels.
        polygon: Points `[[x, y], …]`, flat `[x, y, x, y, …]`, or a list of either for a region in several
            parts.
        rle: COCO's run-length encoding, with `size` and `counts`.
        mask: The path of a picture that is black outside the region; in Python also an array or an image.
    """

    box: tuple[float, float, float, float] | None = None
    polygon: list[float | list[float | Point]] | None = None
    rle: Rle | None = None
    mask: Any = None


class Term(_Record):
    """A part of a step's score, for rules that `regions` and `after` cannot state. Give one field.

    Args:
        best_of: The best score of these positions in the step's `regions`.
        mean_of: The mean score of such positions.
        step: The score of an earlier step.
        constant: A fixed score.
    """

    best_of: list[int] | None = None
    mean_of: list[int] | None = None
    step: int | None = None
    constant: float | None = None


class Step(_Record):
    """A step scores the best of its `regions` or, if it has none, the mean of the steps in `after`.

    Args:
        operation: Any name. Tables have a column for each.
        words: The words that name what it is about.
        regions: Where attention should fall.
        after: The positions of the earlier steps that it builds on, counted from 0.
        terms: If given, these are the parts of its score.
        combine: How the parts of its score become one.
        depth: By default, one more than that of the deepest step in `after`.
        attribute: The property that it asks for or filters by.
        category: The kind of object that it is about.
        stand_in: Its regions stand in for something that is absent.
        no_region: Why it has no region, if it has none.
    """

    operation: str
    words: str = ""
    regions: list[Region] = []
    after: list[int] = []
    terms: list[Term] | None = None
    combine: Literal["mean", "max"] = "mean"
    depth: int | None = None
    attribute: str = ""
    category: str = ""
    stand_in: bool = False
    no_region: str | None = None


class Conventions(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What holds for a whole data set.

    Args:
        grading: The rule by which answers are compared.
        turn_photos: Regions lie on the photo as its EXIF tag turns it. If false, they lie on the pixels as
            stored.
        zero_map_is_flat: A map that is zero everywhere scores as a flat one does. If false, it has no score.
        synthetic: The data are made up, and every result says so.
        vocabulary: Kinds of object that are all annotated: an image holds one only if a step has it as its
            `category`.
    """

    grading: str = "vqa"
    turn_photos: bool = True
    zero_map_is_flat: bool = False
    synthetic: bool = False
    vocabulary: tuple[str, ...] = ()


class Question(msgspec.Struct, omit_defaults=True):
    """A question on an image, with `steps` or else with the `regions` of its one step, `evidence`.

    Args:
        question_id: Unique within the study. A number is kept as text.
        image: The photo's path within the folder of photos. The ending and leading folders may be left out.
        steps: In the order of the reasoning.
        regions: The evidence, in place of `steps`.
        question: Its text.
        answer: The right answer, or all that are accepted.
        width: With `height`, the size that the regions refer to. By default it is the photo's.
        height: See `width`.
        tags: Each tag becomes a breakdown in the report. The tag `type` is the question's type.
        image_id: What files of boxes and features call the image. By default, `image` without its ending.
        conventions: All questions of a study must have the same. By default they are the data set's.
    """

    question_id: str | int
    image: str
    steps: list[Step] | None = None
    regions: list[Region] | None = None
    question: str | None = None
    answer: str | list[str] | None = None
    width: int | None = None
    height: int | None = None
    tags: dict[str, str] = {}
    image_id: str | None = None
    conventions: Conventions | None = None
