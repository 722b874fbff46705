"""GloVe's text format: a word and its numbers on each line."""

import io
import math
from collections.abc import Container
from pathlib import Path

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.files import numbered_lines, open_binary, reading, suffix, zip_members


def read_glove(path: Path, words: Container[str]) -> dict[str, np.ndarray]:
    """The vectors of `words`. The file is streamed, and may be gzipped or inside a zip."""
    if suffix(path) == ".zip":
        members = zip_members(path)
        if len(members) != 1:
            raise AirError(
                f"{path}: holds {len(members)} files. Name one, as in {path / 'glove.6B.300d.txt'}."
            )
        path = members[0]
    vectors: dict[str, np.ndarray] = {}
    width = None
    with reading(path, "GloVe vectors in UTF-8"), open_binary(path) as file:
        for number, line in numbered_lines(io.TextIOWrapper(file, "utf-8-sig")):
            word, *_ = line.split(None, 1) or [""]
            if word not in words or word in vectors:
                continue
            values = line.split()[1:]
            # The 840B file has entries with spaces in them, such as "at name@domain.com".
            if width is not None and len(values) > width and not _is_number(values[0]):
                continue
            if number == 1 and len(values) == 1:
                continue  # word2vec's and fastText's header: two counts
            width = width or len(values)
            if len(values) != width or not all(map(_is_number, values)) or not values:
                raise AirError(
                    f"{path}, line {number}: {word!r} does not have {width} numbers. Is it cut short?"
                )
            vectors[word] = np.array(values, np.float32)
    if not vectors:
        raise AirError(f"{path}: has a vector for none of the questions' words. Is it GloVe's text format?")
    return vectors


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
