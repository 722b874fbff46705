"""`decompose`: from GQA's questions and scene graphs to a study."""

import filecmp
import uuid
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import msgspec

from air_eval import __version__
from air_eval.datasets.gqa import files as gqa
from air_eval.datasets.gqa.files import Records
from air_eval.datasets.gqa.programs import Question
from air_eval.datasets.gqa.regions import NO_STAND_IN, UNKNOWN_CATEGORY, Corrected
from air_eval.datasets.gqa.released import Released
from air_eval.datasets.gqa.scenes import Scenes
from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.memory import without_garbage_collection
from air_eval.progress import track
from air_eval.steps.ids import few
from air_eval.study import revisions
from air_eval.study.decomposition_files import FILES, Chunk, DecompositionWriter, tabulate
from air_eval.study.folder import Change, changing
from air_eval.study.manifest import FORMAT_VERSION, InputFile, Manifest, Protocol
from air_eval.study.study import Study

NO_SCENE = "no scene graph for its image"
NO_PROGRAM = "no program"


@without_garbage_collection()
def decompose(
    study: PathLike | None,
    questions: Records,
    scene_graphs: Records,
    *,
    cooccurrence: Records | None = None,
    images: PathLike | None = None,
    protocol: Protocol = "corrected",
    replace: bool = False,
    synthetic: bool = False,
) -> Study:
    """Find every question's steps and regions, and keep them in the folder `study`.

    With `study=None` the result lives as long as the object returned. The inputs are paths, or the
    dictionaries that GQA's files hold. `cooccurrence` is the training scene graphs: by default a
    `train_sceneGraphs.json` beside `scene_graphs`, else `scene_graphs` itself. `replace` lets a
    different decomposition take the place of one that has scores, which are then deleted.
    """
    if protocol not in get_args(Protocol):
        raise AirError(f"{protocol!r} is not a protocol. Choose corrected or released.")
    if images is not None and not Path(images).is_dir():
        raise AirError(f"{images}: no such folder of photos. Check --images.")
    inputs = {
        "questions": _locate(questions, gqa.QUESTIONS),
        "scene_graphs": _locate(scene_graphs, gqa.SCENE_GRAPHS),
    }
    if cooccurrence is None and not isinstance(inputs["scene_graphs"], Mapping):
        cooccurrence = gqa.training_graphs_beside(inputs["scene_graphs"][0])
    has_training = cooccurrence is not None
    inputs["cooccurrence"] = (
        inputs["scene_graphs"] if cooccurrence is None else _locate(cooccurrence, gqa.TRAINING_SCENE_GRAPHS)
    )

    with files.reading(_describe(inputs["scene_graphs"]), "GQA's scene graphs"):
        scenes = Scenes(gqa.read_scene_graphs(inputs["scene_graphs"]), wraps=protocol == "released")
    counts = gqa.read_cooccurrence(inputs["cooccurrence"])
    rules = (Released if protocol == "released" else Corrected)(scenes, counts)

    temporary = None if study is not None else TemporaryDirectory(prefix="air-study-")
    root = Path(temporary.name if temporary else study)  # type: ignore[arg-type]
    asked_about: set[int] = set()
    with changing(root) as change:
        with DecompositionWriter(change.file, scenes) as writer:
            chunks = gqa.map_questions(inputs["questions"], partial(_ground, scenes=scenes, rules=rules))
            for chunk, own_scenes in track(chunks, "Decomposing"):
                writer.add(chunk)
                asked_about |= own_scenes
        with files.naming(_describe(inputs["scene_graphs"])):
            lost = scenes.count_lost(asked_about)
        if not writer.questions:
            raise _nothing_to_score(inputs["questions"], writer.left_out, scenes)
        writer.require_distinct_ids(_describe(inputs["questions"]))
        origin = Path(_describe(inputs["cooccurrence"])).name + ("" if has_training else " itself")
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            made_with=__version__,
            protocol=protocol,
            digest=writer.digest(protocol),
            cooccurrence=f"{origin} ({counts.scene_count} scenes)",
            inputs={role: _identify(source) for role, source in inputs.items()},
            summary=msgspec.structs.replace(writer.summary(), objects_left_out=lost),
            images=_photo_folder(images, root),
            synthetic=synthetic,
            stamp=uuid.uuid4().hex,
        )
        _commit(change, manifest, replace)
    if not has_training:
        _warn_of_own_scenes(manifest)
    return Study(root, temporary)


def _ground(questions: dict[str, Question], scenes: Scenes, rules: Corrected) -> tuple[Chunk, set[int]]:
    """The steps of some questions with a count of those that have none, and the numbers of their scenes."""
    kept, programs = {}, []
    left_out: Counter[str] = Counter()
    for question_id, question in questions.items():
        scene = scenes.by_image.get(question.image_id)
        if scene is None or not question.semantic:
            left_out[NO_PROGRAM if scene else NO_SCENE] += 1
        elif reason := rules.rejects(scene):
            left_out[reason] += 1
        else:
            try:
                programs.append(rules.ground(question, scene))
            except AirError as error:
                raise AirError(f"question {question_id!r}: {error}. Mend or remove it.") from error
            kept[question_id] = question
    images = {question.image_id for question in questions.values()} & scenes.by_image.keys()
    return tabulate(kept, programs, scenes, left_out), {scenes.by_image[image].number for image in images}


def _nothing_to_score(questions: gqa.Located, left_out: Counter[str], scenes: Scenes) -> AirError:
    origin = _describe(questions)
    if not left_out:
        return AirError(f"{origin}: holds no questions.")
    if set(left_out) != {NO_SCENE}:
        return AirError(f"{origin}: no question can be decomposed: {left_out.most_common(1)[0][0]}.")
    images = [question.image_id for question in next(gqa.read_questions(questions)).values()]
    return AirError(
        f"{origin}: none of its images ({few(list(dict.fromkeys(images)))}) has a scene graph "
        f"({few(list(scenes.by_image))}).\nGQA has scene graphs for train and val only, so testdev and test "
        "questions cannot be scored. Give both files of one split."
    )


def _commit(change: Change, manifest: Manifest, replace: bool) -> None:
    with revisions.last_look(change) as before:
        if before is None:
            if taken := [name for name in FILES if (change.root / name).exists()]:
                raise AirError(
                    f"{change.root}: is not a study, yet holds a {taken[0]}. Choose another folder."
                )
        elif before.digest == manifest.digest:
            manifest.sources, manifest.published = before.sources, before.published
            manifest.images = manifest.images or before.images
            if _looks_the_same(change, before, manifest):
                manifest.stamp = before.stamp
        elif before.sources and not replace:
            raise AirError(
                f"{change.root}: has scores ({few(list(before.sources))}) of a different decomposition.\n"
                "Choose another folder, or give --replace to delete them with their correlations and report."
            )
        revisions.commit(change, before, manifest)


def _looks_the_same(change: Change, before: Manifest, after: Manifest) -> bool:
    """Whether a report would be the same. The digest covers only what the scores depend on."""
    return all(
        getattr(before, name) == getattr(after, name) for name in ("cooccurrence", "synthetic", "summary")
    ) and all(
        (change.root / name).exists() and filecmp.cmp(change.file(name), change.root / name, shallow=False)
        for name in FILES
    )


def _warn_of_own_scenes(manifest: Manifest) -> None:
    summary = manifest.summary
    affected = sum(counts.stand_in for counts in summary.operations.values())
    affected += sum(summary.no_region.get(gap, 0) for gap in (UNKNOWN_CATEGORY, NO_STAND_IN))
    log.warning(
        f"No training scene graphs were found, so co-occurrence comes from the scene graphs themselves. This "
        f"affects {affected:,} steps about absent objects. Give --cooccurrence {gqa.TRAINING_SCENE_GRAPHS}."
    )


def _locate(source: Records, usual: str) -> gqa.Located:
    return source if isinstance(source, Mapping) else gqa.locate(source, usual)


def _describe(source: gqa.Located) -> str:
    if isinstance(source, Mapping):
        return gqa.IN_MEMORY
    return str(source[0] if len(source) == 1 else source[0].parent)


def _identify(source: gqa.Located) -> list[InputFile]:
    paths = [] if isinstance(source, Mapping) else source
    return [
        InputFile(str(path.absolute()), (files.archive_of(path) or path).stat().st_size) for path in paths
    ]


def _photo_folder(images: PathLike | None, root: Path) -> str | None:
    if images is None:
        return None
    folder = Path(images).resolve()
    return str(folder.relative_to(root.resolve()) if folder.is_relative_to(root.resolve()) else folder)
