"""From a format's records to the columns of a `Dataset`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from air_eval.errors import AirError, log
from air_eval.models.data.dataset import Images, rows_with_images

COLUMNS = ("question_ids", "image_ids", "questions", "answers", "types")


def columns_with_images(
    records: Sequence[tuple], images: Images, paths: Sequence[object], names: Sequence[str] = COLUMNS
) -> tuple[dict[str, Any], dict[str, int]]:
    """The records whose image is there, as lists by name, and a count of the others."""
    origin = ", ".join(map(str, paths))
    for question_id, count in Counter(record[0] for record in records).most_common(1):
        if count > 1:
            raise AirError(f"{origin}: question {question_id!r} is given twice. Give each split once.")
    rows, left_out = rows_with_images([record[1] for record in records], images, origin)
    return dict(zip(names, map(list, zip(*(records[row] for row in rows))))), left_out


def checked_columns(
    records: Iterable[tuple], images: Images, origin: object
) -> tuple[dict[str, Any], dict[str, int]]:
    """The same from records of `COLUMNS` in which an empty text stands for none."""
    rows = [
        (own, image, text or "", answer or None, kind or None) for own, image, text, answer, kind in records
    ]
    columns, left_out = columns_with_images(rows, images, [origin])
    if wordless := columns["questions"].count(""):
        log.warning(f"{origin}: {wordless:,} questions have no text, so a model can only guess at them.")
    return columns, left_out
