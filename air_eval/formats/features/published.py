"""Finding the published kinds of feature file behind a path, and the boxes in any file of features."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from air_eval.formats import files
from air_eval.formats.features.bottom_up import read_bottom_up, read_bottom_up_boxes
from air_eval.formats.features.gqa_shards import INDEX_ENDING, read_shard_boxes, read_shards
from air_eval.formats.features.store import ImageFeatures, is_feature_store, open_features


def find_published(path: Path) -> list[Path]:
    """The bottom-up TSV files and the indexes of GQA's shards that a file, folder or zip stands for."""
    if path.is_dir():
        return [path / name for name in files.list_folder(path) if _is_tsv(name) or _is_index(name)]
    if files.suffix(path) == ".zip":
        return [member for member in files.zip_members(path) if _is_tsv(member.name)]
    if files.suffix(path) == ".h5":
        index = path.with_name(path.name.rpartition("_")[0] + INDEX_ENDING)
        return [index] if index.is_file() else []
    return [path] if _is_tsv(path.name) or _is_index(path.name) else []


def read_published(path: Path) -> Iterator[ImageFeatures]:
    return read_shards(path) if _is_index(path.name) else read_bottom_up(path)


def boxes_of_features(path: Path) -> Iterator[tuple[str, np.ndarray]] | None:
    """Each image's boxes as fractions, with no feature decoded. None if the path holds no features."""
    if files.suffix(path) == ".safetensors" and is_feature_store(path):
        return open_features(path).all_boxes()
    found = find_published(path)
    return chain.from_iterable(map(_read_boxes, found)) if found else None


def _read_boxes(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    return read_shard_boxes(path) if _is_index(path.name) else read_bottom_up_boxes(path)


def _is_tsv(name: str) -> bool:
    """The original's files come in parts named `….tsv.0`, `….tsv.1`."""
    return ".tsv." in f"{name.lower()}."


def _is_index(name: str) -> bool:
    return name.endswith(INDEX_ENDING)
