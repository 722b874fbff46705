"""One store from bottom-up TSV files, GQA's HDF5 shards, folders of photos or studies."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from air_eval.datasets.gqa.files import read_questions
from air_eval.errors import AirError, log
from air_eval.formats.features.gqa_shards import INDEX_ENDING
from air_eval.formats.features.published import find_published, read_published
from air_eval.formats.features.store import TURNED, FeatureStore, ImageFeatures
from air_eval.formats.features.writer import Precision, write_features
from air_eval.formats.files import PathLike, list_folder, require_free
from air_eval.formats.photos import PHOTO_SUFFIXES, Photos
from air_eval.models.features.settings import Extractor
from air_eval.progress import track
from air_eval.runtime.spreading import spread, this_crew
from air_eval.study.manifest import MANIFEST
from air_eval.study.study import Study, open_study

_UNASKED = "in none of the questions"


@dataclass(frozen=True)
class MadeFeatures:
    path: Path
    left_out: dict[str, int]
    """Counts of images, by reason."""

    @cached_property
    def store(self) -> FeatureStore:
        """Opened when it is asked for, as under torchrun the file may be on another machine."""
        return FeatureStore(self.path)


@spread
def make_features(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    extractor: Extractor | None = None,
    *,
    questions: Sequence[PathLike] = (),
    dtype: Precision = "float16",
    device: str = "auto",
    replace: bool = False,
) -> MadeFeatures:
    """Write the store `out` from `inputs`: published features, or photos that `extractor` describes.

    A study stands for its photos, under its image ids and turned as its regions are. A plain folder's
    photos are read as stored. With `questions`, files of GQA's questions, only their images are kept.
    `dtype` is `float16` or `float32`, and `replace` overwrites `out`. `device` is `auto`, `cpu`, `cuda`,
    `cuda:N` or `mps`. Under torchrun, the processes share the photos.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = [found for path in given for found in _locate(Path(path))]
    crew = this_crew()
    crew.lead(_check_target, Path(out), [*paths, *map(Path, questions)], replace)
    wanted = {q.image_id for path in questions for chunk in read_questions(path) for q in chunk.values()}
    left_out: Counter[str] = Counter()
    settings, total = {"source": ", ".join(path.resolve().name for path in paths)[:1000]}, None
    crew.agree(lambda: {"folders as inputs": [path.is_dir() for path in paths]})
    if all(path.is_dir() for path in paths):
        from air_eval.models.features.extract import extract

        (photos, turn), extractor = _photos(paths, wanted, left_out), extractor or Extractor()
        crew.agree(extractor.describe)
        images: Iterable[ImageFeatures] = extract(photos, extractor, device, left_out)
        settings, total = settings | extractor.describe() | {TURNED: "yes" if turn else "no"}, len(photos)
    elif extractor or any(path.is_dir() for path in paths):
        file = next(path for path in paths if not path.is_dir())
        raise AirError(f"{file}: it holds finished features. Leave out the photos and their options.")
    else:
        images = chain.from_iterable(map(read_published, paths))
        settings["format"] = "GQA's HDF5" if paths[0].name.endswith(INDEX_ENDING) else "bottom-up TSV"
    if not crew.leads:
        return crew.told()
    kept = _select(track(images, "Storing features", total), wanted, left_out)
    store = write_features(out, kept, settings=settings, dtype=dtype)
    if extractor and extractor.proposals and store.regions < extractor.proposals:
        log.warning(f"{extractor.detector} proposes only {store.regions} boxes, not {extractor.proposals}.")
    if missing := sorted(wanted.difference(store.image_ids)):
        log.warning(f"The input lacks {len(missing):,} images of the questions, such as {missing[0]!r}.")
    return crew.tell(MadeFeatures(Path(out).absolute(), dict(left_out)))


def _locate(path: Path) -> list[Path]:
    """The feature files that a path stands for, or the path itself for a study or a folder of photos."""
    if _is_study(path):
        return [path]
    if path.is_dir() and any(name.lower().endswith(PHOTO_SUFFIXES) for name in list_folder(path)):
        return [path]
    found = find_published(path)
    if not found and path.is_dir() and Photos(path).paths():
        return [path]
    if not found:
        problem = "found no features or photos" if path.exists() else "no such file or folder"
        raise AirError(
            f"{path}: {problem}. Give a bottom-up .tsv, the unpacked folder of GQA's shards with their"
            f" …{INDEX_ENDING}, the folder that the photos lie in, or a study."
        )
    return found


def _check_target(out: Path, inputs: list[Path], replace: bool) -> None:
    if out.resolve() in (path.resolve() for path in inputs):
        raise AirError(f"{out}: it exists and is an input. Name a new file for the store.")
    require_free(out, replace)


def _photos(
    folders: list[Path], wanted: set[str], left_out: Counter[str]
) -> tuple[dict[str, tuple[Path, Study | None]], bool]:
    """The photos and their studies by image id, and whether tags turn them. In a plain folder they do not."""
    photos: dict[str, tuple[Path, Study | None]] = {}
    turns = set()
    for folder in folders:
        study = open_study(folder) if _is_study(folder) else None
        turns.add(study is not None and study.manifest.conventions.turn_photos)
        for image_id, path in _of_study(study) if study else _of_folder(folder):
            if wanted and image_id not in wanted:
                left_out[_UNASKED] += 1
            elif path is None:
                left_out["the study has no photo of it"] += 1
            elif (first := photos.setdefault(image_id, (path, study))[0]) != path:
                raise AirError(f"{first} and {path} share an id. Remove one, or make two stores.")
    if len(turns) > 1:
        raise AirError("Only some of the inputs turn photos by their EXIF tags. Make a store for each.")
    return photos, turns.pop()


def _of_study(study: Study) -> list[tuple[str, Path | None]]:
    photos = [(image_id, study.photo(image_id)) for image_id in study.catalog.image_names]
    if not any(path for _, path in photos):
        raise AirError(f"{study.path}: the study has no photos. Decompose it again with `images=`.")
    return photos


def _of_folder(folder: Path) -> list[tuple[str, Path]]:
    """An id is the file's stem. Where stems repeat, it starts with the subfolders."""
    photos = Photos(folder)
    stems = Counter(path.stem for path in photos.paths())
    names = ((path.relative_to(photos.folder).with_suffix("").as_posix(), path) for path in photos.paths())
    return [(path.stem if stems[path.stem] == 1 else name, path) for name, path in names]


def _is_study(path: Path) -> bool:
    return (path / MANIFEST).is_file()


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
