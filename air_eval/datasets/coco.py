"""COCO's instance annotations (Lin et al. 2014): a question an image, and a step for each category in it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from air_eval.datasets.registry import DATASETS, LeftOut
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, read_json
from air_eval.steps.question import Question, Region, Rle, Step

REQUEST = "Describe this image."
_SEGMENTATION = msgspec.json.Decoder(list[list[float]] | Rle | None)


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None  # Some labelling tools write 640.0.
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    id: int | str | None = None
    bbox: list[float] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    """Decoded one image at a time: as Python's floats, train2017's outlines would take gigabytes."""


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read(questions: PathLike) -> Iterator[Question | LeftOut]:
    """`questions` is a file such as `instances_val2017.json`."""
    content = read_json(Path(questions), _File, "COCO's instances")
    names = {category.id: category.name for category in content.categories}
    if len(names) < len(content.categories):
        raise AirError(f"{questions}: two of its `categories` have the same id. Give each its own.")
    on_image: dict[int | str, list[_Annotation]] = {image.id: [] for image in content.images}
    for annotation in content.annotations:
        if annotation.category_id not in names:
            raise AirError(
                f"{questions}: annotation {annotation.id} is of category {annotation.category_id!r}, which "
                "`categories` lacks. Add it."
            )
        on_image.get(annotation.image_id, []).append(annotation)
    if strays := len(content.annotations) - sum(map(len, on_image.values())):
        log.warning(f"{questions}: {strays:,} annotations are left out, as `images` lacks their image.")

    vocabulary = tuple(sorted(set(names.values())))
    conventions = msgspec.structs.replace(DATASETS.find("coco").conventions, vocabulary=vocabulary)
    as_boxes = 0
    for image in content.images:
        regions = defaultdict(list)
        for annotation in on_image[image.id]:
            region = _region(annotation, questions)
            regions[names[annotation.category_id]].append(region)
            as_boxes += region.box is not None
        if not regions:
            yield LeftOut("no annotations", image.id)
            continue
        yield Question(
            image.id,
            image.file_name,
            [Step("find", name, regions[name], category=name) for name in sorted(regions)],
            question=REQUEST,
            width=round(image.width) if image.width else None,
            height=round(image.height) if image.height else None,
            tags={"type": _type(len(regions))},
            conventions=conventions,
        )
    if as_boxes:
        log.warning(f"{questions}: {as_boxes:,} annotations have no mask, so their boxes are used.")


def _region(annotation: _Annotation, path: PathLike) -> Region:
    place = f"{path}, annotation {annotation.id}"
    try:
        segmentation = _SEGMENTATION.decode(annotation.segmentation)
    except msgspec.ValidationError as error:
        raise AirError(
            f"{place}: `segmentation` is neither a list of polygons nor an RLE ({error})."
        ) from error
    if isinstance(segmentation, Rle):
        return Region(rle=segmentation)
    # A part with under three points has no area.
    if parts := [part for part in segmentation or () if len(part) >= 6]:
        return Region(polygon=parts)
    if annotation.bbox is None or len(annotation.bbox) != 4:
        raise AirError(f"{place}: has neither a `segmentation` nor a `bbox` of four numbers. Give it one.")
    x, y, width, height = annotation.bbox
    return Region((x, y, x + width, y + height))


def _type(categories: int) -> str:
    return "1 category" if categories == 1 else "2–3 categories" if categories < 4 else "4+ categories"
