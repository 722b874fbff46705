"""Bottom-up attention features as tab-separated text, an image a line, with arrays in base64."""

import base64
import codecs
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.files import numbered_lines, open_binary, reading

T = TypeVar("T")

_SIZE_COLUMNS = {10: (2, 1), 6: (1, 2)}
"""Where the width and the height stand, by the number of columns: LXMERT's files, then the original's.

Both start with the image id and end with the number of boxes, the boxes and the features.
"""


def read_bottom_up(path: Path) -> Iterator[ImageFeatures]:
    return _parse_lines(path, _image)


def read_bottom_up_boxes(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    return _parse_lines(path, _boxes)


def _parse_lines(path: Path, parse: Callable[[list[bytes]], T]) -> Iterator[T]:
    with reading(path, "bottom-up features"), open_binary(path) as file:
        for number, line in numbered_lines(file):
            fields = line.removeprefix(codecs.BOM_UTF8).strip().split(b"\t")
            if fields == [b""] or fields[-1] == b"features":
                continue
            try:
                yield parse(fields)
            except ValueError as error:
                raise AirError(
                    f"{path}, line {number}: {error}. Is it cut short, or not a bottom-up TSV?"
                ) from error


def _image(fields: list[bytes]) -> ImageFeatures:
    image_id, boxes = _boxes(fields)
    return ImageFeatures(image_id, _floats(fields[-1]).reshape(len(boxes), -1), boxes)


def _boxes(fields: list[bytes]) -> tuple[str, np.ndarray]:
    if len(fields) not in _SIZE_COLUMNS:
        raise ValueError(f"expected 10 or 6 tab-separated columns, found {len(fields)}")
    width, height = (int(fields[column]) for column in _SIZE_COLUMNS[len(fields)])
    count, boxes = int(fields[-3]), _floats(fields[-2])
    feature_bytes = len(fields[-1]) * 3 / 4 - fields[-1][-2:].count(b"=")
    if min(count, width, height) < 1 or boxes.size != 4 * count or feature_bytes % (4 * count):
        raise ValueError(
            f"{count} boxes on {width}×{height} pixels do not fit its {boxes.size} coordinates"
            f" and {feature_bytes // 4:.0f} feature values"
        )
    boxes = boxes.reshape(count, 4) / (width, height, width, height)
    # Width and height in each other's place would misplace every box without another sign.
    if boxes.max() > 1.05:
        raise ValueError(f"its boxes run far over its width and height, {width}×{height}")
    return fields[0].decode(), boxes


def _floats(text: bytes) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4")
