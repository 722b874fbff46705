"""Where GQA and its photos are published, and what is needed of them."""

import re
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from air_eval.datasets.air_d.maps import MAPS_FOLDER
from air_eval.downloads.archives import fetch_members
from air_eval.downloads.fetched import Fetched, address
from air_eval.downloads.transfer import Absent, download, staging
from air_eval.errors import AirError
from air_eval.formats.files import PathLike, list_folder, read_json, reading
from air_eval.progress import track
from air_eval.steps.ids import few

GQA = "https://downloads.cs.stanford.edu/nlp/data/gqa"
VISUAL_GENOME = "https://cs.stanford.edu/people/rak248"
SCENE_GRAPHS = "sceneGraphs.zip"
IMAGE_THREADS = 4


class _Asked(msgspec.Struct, rename="camel", gc=False):
    image_id: str


def fetch_gqa(
    folder: PathLike,
    *,
    splits: Sequence[str] = ("val",),
    images: PathLike | Sequence[str] = (),
    mirror: str | None = None,
) -> Fetched:
    """Fetch the scene graphs, the balanced questions of `splits`, and only the images asked for.

    `images` is `air-d` (those of the AiR-D in `folder`), `all` (those of the questions), a text
    file of image ids, or the ids.

    `mirror` is the address of another server that has the files.
    """
    folder = Path(folder)
    if not splits or not set(splits) <= {"val", "train"}:
        raise AirError(
            "`splits=` must be val or train: GQA's other splits have no scene graphs to score with."
        )
    wanted = _requested_images(images, folder)
    questions = {f"{split} questions": folder / f"{split}_balanced_questions.json" for split in splits}
    paths = {"scene graphs": folder / SCENE_GRAPHS, **questions}
    with staging(folder, "gqa") as stage:
        download(f"{address(mirror, GQA)}/{SCENE_GRAPHS}", folder / SCENE_GRAPHS, stage)
        names = [path.name for path in questions.values()]
        fetch_members(f"{address(mirror, GQA)}/questions1.2.zip", names, folder, stage)
        if images in ("all", "air-d"):
            asked = [read_json(path, dict[str, _Asked], "GQA's questions") for path in questions.values()]
            chosen = set(wanted)
            wanted = [q.image_id for a in asked for key, q in a.items() if images == "all" or key in chosen]
            if not wanted:
                raise AirError(
                    f'`images="{images}"` matches no question. For those of AiR-D, give `splits=["val"]`.'
                )
        if wanted:
            paths["images"] = folder / "images"
            _fetch_images(wanted, paths["images"], address(mirror, VISUAL_GENOME), stage)
    return Fetched(paths, next_commands(folder, "val" if "val" in splits else splits[0], mirror))


def _requested_images(images: PathLike | Sequence[str], folder: Path) -> list[str]:
    """Image ids; or for `air-d`, the ids of the questions whose images are wanted."""
    if images == "all":
        return []
    if images == "air-d":
        maps = folder / MAPS_FOLDER / "aggregated_maps" / "fixmaps"
        if not maps.is_dir():
            raise AirError(f'`images="air-d"` needs AiR-D. Run `air_eval.fetch_air_d()` on {folder} first.')
        return [Path(name).stem for name in list_folder(maps)]
    if isinstance(images, list | tuple):
        return _image_ids(images)
    text = str(images)
    if not re.fullmatch(r"[\d,\s]+", text):
        with reading(text, "a list of image ids"):
            text = Path(text).read_text("utf-8-sig")
    return _image_ids(text.replace(",", " ").split())


def _image_ids(names: Sequence[Any]) -> list[str]:
    ids = [str(name).removesuffix(".jpg") for name in names]
    if odd := [image_id for image_id in ids if not re.fullmatch(r"[0-9]+", image_id)]:
        raise AirError(
            f"`images=` has {few(odd)}, which is not the id of a Visual Genome image, such as 2354786."
        )
    return ids


def _fetch_images(ids: list[str], folder: Path, host: str, stage: Path) -> None:
    def is_absent(image_id: str) -> bool:
        for part in ("VG_100K", "VG_100K_2"):
            try:
                download(f"{host}/{part}/{image_id}.jpg", folder / f"{image_id}.jpg", stage, bar=False)
            except Absent:
                continue
            return False
        return True

    ids = list(dict.fromkeys(_image_ids(ids)))
    pool = ThreadPoolExecutor(IMAGE_THREADS)
    try:
        outcomes = list(track(pool.map(is_absent, ids), "Images", len(ids)))
    finally:
        pool.shutdown(cancel_futures=True)
    if absent := [image_id for image_id, outcome in zip(ids, outcomes) if outcome]:
        raise Absent(
            f"{host} lacks {len(absent):,} of the {len(ids):,} images: {few(absent)}. The rest are here.\n"
            f"Check the ids, or take those from GQA's images.zip by hand and save them as {folder}/ID.jpg."
        )


def next_commands(folder: Path, split: str, mirror: str | None) -> list[str]:
    """The commands that lead from what `folder` holds to a study, and with AiR-D to its report."""
    source = ["--mirror", mirror] if mirror else []
    questions = folder / f"{split}_balanced_questions.json"
    if not questions.exists():
        return [shlex.join(["air", "fetch", "gqa", str(folder), *source])]
    images = ["--images", folder / "images"] if (folder / "images").is_dir() else []
    # The zip alone stands for its val scenes.
    scenes = folder / SCENE_GRAPHS / ("" if split == "val" else f"{split}_sceneGraphs.json")
    commands: list[list[Any]] = [
        ["decompose", "study", "--questions", questions, "--scene-graphs", scenes, *images]
    ]
    if split == "val" and (folder / MAPS_FOLDER).is_dir():
        commands += [["score", "study", folder / MAPS_FOLDER], ["correlate", "study"], ["report", "study"]]
    elif split == "val":
        commands.insert(0, ["fetch", "air-d", folder, *source])
    return [shlex.join(["air", *map(str, command)]) for command in commands]
