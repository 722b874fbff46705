"""`decompose`: from a steps file or a data set to a study."""

import filecmp
import inspect
import os
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval import __version__
from air_eval.datasets.producer import Producer
from air_eval.datasets.registry import DATASETS
from air_eval.datasets.subsets import Ids, Subset
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.formats.photos import Photos
from air_eval.memory import without_garbage_collection
from air_eval.progress import track
from air_eval.steps.ids import few
from air_eval.study import revisions
from air_eval.study.decomposition_files import FILES, PHOTOS, STEPS, joined_texts, tabulate
from air_eval.study.decomposition_writer import DecompositionWriter, Digest
from air_eval.study.folder import Change, changing
from air_eval.study.manifest import FORMAT_VERSION, InputFile, Manifest
from air_eval.study.reply_files import REPLIES
from air_eval.study.source_files import table_file
from air_eval.study.study import Study

if TYPE_CHECKING:
    from PIL.Image import Image

    from air_eval.datasets.gqa.files import Records
    from air_eval.datasets.gqa.steps import Protocol
    from air_eval.datasets.steps_file import Steps


@without_garbage_collection()
def decompose(
    study: PathLike | None,
    questions: "Records | None" = None,
    scene_graphs: "Records | None" = None,
    *,
    steps: "Steps | None" = None,
    dataset: str | None = None,
    images: PathLike | None = None,
    only: Ids | None = None,
    exclude: Ids | None = None,
    cooccurrence: "Records | None" = None,
    protocol: "Protocol | None" = None,
    replace: bool = False,
    synthetic: bool = False,
) -> Study:
    """Find every question's steps and regions, and keep them in the folder `study`.

    Args:
        study: With None, the result lives as long as the object returned.
        questions, scene_graphs: The files of `dataset`. For GQA they may be the dictionaries that those hold.
        steps: In place of a data set, a steps file, or its records as dictionaries or `Question`s.
        dataset: A data set's name; by default `gqa`.
        images: The folder of photos. For a steps file it is by default the file's own.
        only, exclude: Question ids, or a file of them.
        cooccurrence: GQA's training scene graphs: by default a `train_sceneGraphs.json` beside
            `scene_graphs`, else `scene_graphs` itself.
        protocol: For GQA, `corrected` (the default) or `released`.
        replace: Let a different decomposition take the place of one that has scores, which are deleted.
        synthetic: Have every result say that the data are made up.
    """
    named = {"questions": questions, "scene_graphs": scene_graphs, "cooccurrence": cooccurrence}
    given = {name: value for name, value in (named | {"protocol": protocol}).items() if value is not None}
    if (steps is None and questions is None) or (steps is not None and (given or dataset)):
        raise AirError("Give either `steps=` alone, or a data set's `questions=` with what else it needs.")
    if images is not None and not Path(images).is_dir():
        raise AirError(f"{images}: no such folder of photos. Check `images=`.")
    dataset, subset = "steps" if steps is not None else (dataset or "gqa").lower(), Subset(only, exclude)
    temporary = None if study is not None else TemporaryDirectory(prefix="air-study-")
    root = Path(temporary.name if temporary else study)  # type: ignore[arg-type]

    with changing(root) as change:
        if steps is None:
            producer = _open_dataset(dataset, given, images, change)
        else:
            from air_eval.datasets.steps_file import read_steps

            producer = read_steps(steps, None if images is None else Photos(images))
        with DecompositionWriter(change.file, producer.operations, producer.images) as writer:
            for chunk in track(producer.run(tabulate, subset), "Decomposing"):
                with files.naming(producer.origin):
                    writer.add(chunk)
            subset.conclude()
            summary = writer.summary(producer.conclude())
            if not writer.questions:
                raise AirError(f"{producer.origin}: {producer.explain_nothing(writer.left_out)}")
            writer.write_images()
        with files.naming(producer.origin):
            writer.require_distinct_ids()
        conventions = producer.conventions
        photos = root / PHOTOS if change.file(PHOTOS).exists() else images or producer.photo_folder
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            made_with=__version__,
            dataset=dataset,
            settings=producer.settings,
            conventions=msgspec.structs.replace(conventions, synthetic=synthetic or conventions.synthetic),
            digest=writer.digest.of(list(summary.operations), conventions),
            inputs={role: list(map(_identify, paths)) for role, paths in producer.inputs.items()},
            summary=summary,
            images=_photo_folder(photos, root),
            stamp=uuid.uuid4().hex,
        )
        _commit(change, manifest, replace)
    return Study(root, temporary)


def _open_dataset(name: str, given: dict[str, Any], images: PathLike | None, change: Change) -> Producer:
    """Call a data set's reader with what its parameters ask for."""

    def save_photo(file: str, picture: "Image") -> None:
        picture.save(change.file(f"{PHOTOS}/{Path(file).name}"))

    benchmark = DATASETS.find(name)
    read, parameters = benchmark.read, inspect.signature(benchmark.read).parameters
    if unfit := [option for option in given if option not in parameters]:
        raise AirError(f"The data set {name} takes no `{unfit[0]}=`.")
    photos = None if images is None else Photos(images, turn=benchmark.conventions.turn_photos)
    paths = {key: Path(value) for key, value in given.items() if key != "protocol" and _is_path(value)}
    offered = given | paths | {"save_photo": save_photo} | ({"photos": photos} if photos else {})
    for option, parameter in parameters.items():
        if option not in offered and parameter.default is parameter.empty:
            raise AirError(f"The data set {name} needs `{'images' if option == 'photos' else option}=`.")
    made = read(**{option: value for option, value in offered.items() if option in parameters})
    if isinstance(made, Producer):
        return made
    from air_eval.datasets.from_questions import FromQuestions

    return FromQuestions(
        origin=str(paths.get("questions", "the questions given")),
        conventions=benchmark.conventions,
        inputs={role: [path] for role, path in paths.items()},
        settings={"dataset": name},
        records=(("", question) for question in made),
        photos=photos,
    )


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _commit(change: Change, manifest: Manifest, replace: bool) -> None:
    root = change.root
    with revisions.last_look(change) as before:
        stored_photos = [f"{PHOTOS}/{path.name}" for path in (root / PHOTOS).glob("*")]
        if before is None:
            if taken := [name for name in (*FILES, *stored_photos) if (root / name).exists()]:
                raise AirError(f"{root}: is not a study, yet holds a {taken[0]}. Choose another folder.")
        elif _keeps_scores(change, before, manifest, replace):
            manifest.digest, manifest.sources, manifest.published = (
                before.digest,
                before.sources,
                before.published,
            )
            manifest.images = manifest.images or before.images
            if _looks_the_same(change, before, manifest):
                manifest.stamp = before.stamp
        elif before.sources and not replace:
            raise AirError(
                f"{root}: has scores ({few(list(before.sources))}) of a different decomposition.\n"
                "Choose another folder, or give `replace=True` to delete them and what was made of them."
            )
        outdated = [
            *FILES,
            *(stored_photos if manifest.images != PHOTOS or change.file(PHOTOS).exists() else ()),
        ]
        revisions.commit(change, before, manifest, outdated)


def _keeps_scores(change: Change, before: Manifest, after: Manifest, replace: bool) -> bool:
    if before.digest != after.digest and not (before.sources and _digest_now(change.root) == after.digest):
        return False
    from_words = [
        name
        for name, source in before.sources.items()
        if "step maps" in source.info.settings or table_file(name, REPLIES) in source.files
    ]
    if not from_words or _names_of_steps(change.file(STEPS)) == _names_of_steps(change.root / STEPS):
        return True
    if replace:
        return False
    raise AirError(
        f"{change.root}: the steps' words have changed, and {few(from_words)} had its steps found by them.\n"
        "Take it out with `air_eval.remove()` first, or give `replace=True` to delete all scores."
    )


def _names_of_steps(path: Path) -> pa.Table:
    with files.reading(path, "a table of a study"), pq.ParquetFile(path) as file:
        return file.read(
            [one for one in ("words", "attribute", "category") if one in file.schema_arrow.names]
        )


def _digest_now(root: Path) -> str | None:
    """The digest that this version would give a stored decomposition. Format 1 gave another."""
    try:
        study, digest = Study(root), Digest()
        plan, catalog = study.plan, study.catalog
        answers = [
            list(own) if len(own) > 1 else first for own, first in zip(catalog.accepted, catalog.answers)
        ]
    except AirError:
        return None
    digest.add(
        plan, plan.masks, catalog.images, catalog.sizes, joined_texts(catalog.ids, catalog.image_ids, answers)
    )
    return digest.of(study.operations, study.manifest.conventions)


def _looks_the_same(change: Change, before: Manifest, after: Manifest) -> bool:
    """Whether a report would be the same. The digest covers only what the scores depend on."""
    return all(
        getattr(before, name) == getattr(after, name) for name in ("settings", "conventions", "summary")
    ) and all(
        (change.root / name).exists() and filecmp.cmp(change.file(name), change.root / name, shallow=False)
        for name in FILES
        if change.file(name).exists()
    )


def _identify(path: Path) -> InputFile:
    stored = files.archive_of(path) or path
    return InputFile(str(path.absolute()), stored.stat().st_size if stored.is_file() else 0)


def _photo_folder(images: PathLike | None, root: Path) -> str | None:
    if images is None:
        return None
    folder = Path(images).resolve()
    return str(folder.relative_to(root.resolve()) if folder.is_relative_to(root.resolve()) else folder)
