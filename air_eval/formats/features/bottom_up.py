"""Bottom-up attention features as tab-separated text, an image a line, with arrays in base64."""

import base64
import codecs
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.files import open_binary, reading

_SIZE_COLUMNS = {10: (2, 1), 6: (1, 2)}
"""Where the width and the height stand, by the number of columns: LXMERT's files, then the original's.

Both start with the image id and end with the number of boxes, the boxes and the features.
"""


def read_bottom_up(path: Path) -> Iterator[ImageFeatures]:
    with reading(path, "bottom-up features"), open_binary(path) as file:
        for number, line in enumerate(file, 1):
            fields = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            if fields == [b""] or fields[-1] == b"features":
                continue
            try:
                yield _parse(fields)
            except ValueError as error:
                raise AirError(
                    f"{path}, line {number}: {error}. Is it cut short, or not a bottom-up TSV?"
                ) from error


def _parse(fields: list[bytes]) -> ImageFeatures:
    if len(fields) not in _SIZE_COLUMNS:
        raise ValueError(f"expected 10 or 6 tab-separated columns, found {len(fields)}")
    width, height = (int(fields[column]) for column in _SIZE_COLUMNS[len(fields)])
    count = int(fields[-3])
    boxes, features = (np.frombuffer(base64.b64decode(text, validate=True), "<f4") for text in fields[-2:])
    if min(count, width, height) < 1 or boxes.size != 4 * count or features.size % count:
        raise ValueError(
            f"{count} boxes on {width}×{height} pixels do not fit its {boxes.size} coordinates"
            f" and {features.size} feature values"
        )
    boxes = boxes.reshape(count, 4) / (width, height, width, height)
    # Width and height in each other's place would misplace every box without another sign.
    if boxes.max() > 1.05:
        raise ValueError(f"its boxes run far over its width and height, {width}×{height}")
    return ImageFeatures(fields[0].decode(), features.reshape(count, -1), boxes)
