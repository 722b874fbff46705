"""`air features`: one store from bottom-up TSV files, GQA's HDF5 shards or folders of photos."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from air_eval.datasets.gqa.files import read_questions
from air_eval.errors import AirError, log
from air_eval.formats.features.gqa_shards import INDEX_ENDING
from air_eval.formats.features.published import find_published, read_published
from air_eval.formats.features.store import FeatureStore, ImageFeatures
from air_eval.formats.features.writer import Precision, write_features
from air_eval.formats.files import PathLike, list_folder, require_free
from air_eval.formats.photos import PHOTO_SUFFIXES, list_photos
from air_eval.models.features.settings import Extractor
from air_eval.progress import track

_UNASKED = "in none of the questions"


@dataclass(frozen=True)
class MadeFeatures:
    store: FeatureStore
    left_out: dict[str, int]
    """Counts of images, by reason."""


def make_features(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    extraction: Extractor | None = None,
    *,
    questions: Sequence[PathLike] = (),
    dtype: Precision = "float16",
    device: str = "auto",
    replace: bool = False,
) -> MadeFeatures:
    """Convert published features, or extract them from photos as `extraction` says.

    With `questions`, files of GQA's questions, only their images are kept.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = [found for path in given for found in _locate(Path(path))]
    _check_target(Path(out), [*paths, *map(Path, questions)], replace)
    wanted = {q.image_id for path in questions for chunk in read_questions(path) for q in chunk.values()}
    left_out: Counter[str] = Counter()
    settings, total = {"source": ", ".join(path.resolve().name for path in paths)[:1000]}, None
    if all(path.is_dir() for path in paths):
        from air_eval.models.features.extract import extract

        photos, extraction = _photos(paths, wanted, left_out), extraction or Extractor()
        images: Iterable[ImageFeatures] = extract(photos, extraction, device, left_out)
        settings, total = settings | extraction.describe(), len(photos)
    elif extraction or any(path.is_dir() for path in paths):
        file = next(path for path in paths if not path.is_dir())
        raise AirError(f"{file}: it holds finished features. Leave out the photos and their options.")
    else:
        images = chain.from_iterable(map(read_published, paths))
        settings["format"] = "GQA's HDF5" if paths[0].name.endswith(INDEX_ENDING) else "bottom-up TSV"
    kept = _select(track(images, "Storing features", total), wanted, left_out)
    store = write_features(out, kept, settings=settings, dtype=dtype)
    if extraction and extraction.proposals and store.regions < extraction.proposals:
        log.warning(f"{extraction.detector} proposes only {store.regions} boxes, not {extraction.proposals}.")
    if missing := sorted(wanted.difference(store.image_ids)):
        log.warning(f"The input lacks {len(missing):,} images of the questions, such as {missing[0]!r}.")
    return MadeFeatures(store, dict(left_out))


def _locate(path: Path) -> list[Path]:
    """The feature files that a path stands for, or the path itself for a folder of photos."""
    if path.is_dir() and any(name.lower().endswith(PHOTO_SUFFIXES) for name in list_folder(path)):
        return [path]
    found = find_published(path)
    if not found:
        problem = "found no features or photos" if path.exists() else "no such file or folder"
        raise AirError(
            f"{path}: {problem}. Give a bottom-up .tsv, the unpacked folder of GQA's shards with their"
            f" …{INDEX_ENDING}, or the folder that the photos lie in."
        )
    return found


def _check_target(out: Path, inputs: list[Path], replace: bool) -> None:
    if out.resolve() in (path.resolve() for path in inputs):
        raise AirError(f"{out}: it exists and is an input. Name a new file for the store.")
    require_free(out, replace)


def _photos(folders: list[Path], wanted: set[str], left_out: Counter[str]) -> dict[str, Path]:
    photos: dict[str, Path] = {}
    for image_id, path in chain.from_iterable(list_photos(folder).items() for folder in folders):
        if wanted and image_id not in wanted:
            left_out[_UNASKED] += 1
        elif photos.setdefault(image_id, path) != path:
            raise AirError(f"{photos[image_id]} and {path} share an id. Make a store for each folder.")
    return photos


def _select(
    images: Iterable[ImageFeatures], wanted: set[str], left_out: Counter[str]
) -> Iterator[ImageFeatures]:
    seen: set[str] = set()
    for image in images:
        if wanted and image.image_id not in wanted:
            left_out[_UNASKED] += 1
        elif image.image_id in seen:
            left_out["repeats an earlier id, whose features were kept"] += 1
        else:
            seen.add(image.image_id)
            yield image
    if not seen and left_out[_UNASKED]:
        raise AirError(
            f"No image of the input is one of the questions', whose ids look like {min(wanted)!r}."
            " Give the images of these questions."
        )
