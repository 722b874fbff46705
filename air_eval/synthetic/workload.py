"""A synthetic workload of any size with random attention, for timing. It is not for findings."""

import io
import math
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from air_eval.formats.files import PathLike
from air_eval.progress import track
from air_eval.synthetic.layout import World, encoded, new_world, write_json
from air_eval.synthetic.pictures import draw_scene
from air_eval.synthetic.questions import ask_about
from air_eval.synthetic.scenes import make_scene

_QUESTIONS_PER_SCENE = 13
_PROPOSALS = 36
_DISTINCT_PNGS = 200


def write_workload(
    folder: PathLike,
    *,
    questions: int = 132_062,
    train_graphs: int = 74_942,
    pngs: int = 13_192,
    seed: int = 0,
    images: bool = False,
) -> None:
    """Write validation questions and both splits' scene graphs in GQA's layout, and random attention.

    The default sizes are those of GQA and AiR-D.
    """
    rng = random.Random(seed)
    with new_world(folder) as world:
        ids, sizes = _write_validation(world, questions, images, rng)
        scenes = (make_scene(questions + number, rng) for number in range(train_graphs))
        graphs = {scene.id: encoded(scene.graph()) for scene in track(scenes, "Train scenes", train_graphs)}
        write_json(world.scene_graphs("train"), graphs)
        write_attention(world.folder, ids, sizes, pngs=pngs, seed=seed)


def write_attention(
    folder: Path, ids: Sequence[str], sizes: Mapping[str, Sequence[int]], *, pngs: int = 13_192, seed: int = 0
) -> None:
    """Write random attention as the AiR script takes it. `sizes` holds each image's width and height.

    `spatial.npy` and `object.npy` are pickled dicts of 49 and 36 weights, the latter on the proposals in
    `boxes/<image id>.npy`. `human/<id>.png` are 256×256 maps for the first `pngs` questions.
    """
    generator = np.random.default_rng(seed)
    for name, regions in (("spatial", 49), ("object", _PROPOSALS)):
        weights = generator.dirichlet(np.full(regions, 0.3), len(ids)).astype(np.float32)
        np.save(folder / f"{name}.npy", np.array(dict(zip(ids, weights))))
    for inner in ("boxes", "human"):
        (folder / inner).mkdir(exist_ok=True)
    for image_id, size in sizes.items():
        corners = np.sort(generator.random((_PROPOSALS, 2, 2)), axis=1) * size
        np.save(folder / "boxes" / f"{image_id}.npy", corners.reshape(-1, 4).astype(np.float32))
    maps = [_random_png(generator) for _ in range(min(pngs, _DISTINCT_PNGS))]
    for number, question_id in enumerate(ids[:pngs]):
        (folder / "human" / f"{question_id}.png").write_bytes(maps[number % len(maps)])


def _write_validation(
    world: World, count: int, images: bool, rng: random.Random
) -> tuple[list[str], dict[str, tuple[int, int]]]:
    graphs, sizes, records = {}, {}, []
    for number in track(range(math.ceil(count / _QUESTIONS_PER_SCENE)), "Validation scenes"):
        scene = make_scene(number, rng)
        graphs[scene.id] = encoded(scene.graph())
        records += [encoded(draft.record(scene.id)) for draft in ask_about(scene, _QUESTIONS_PER_SCENE, rng)]
        sizes[scene.id] = scene.width, scene.height
        if images:
            draw_scene(scene).save(world.images / f"{scene.id}.jpg")
    # GQA's questions are not grouped by image, and readers must not profit from it if ours are.
    rng.shuffle(records)
    ids = [f"{number:08d}" for number in range(count)]
    write_json(world.scene_graphs("val"), graphs)
    write_json(world.questions("val"), dict(zip(ids, records)))
    return ids, sizes


def _random_png(generator: np.random.Generator) -> bytes:
    """Blurred random points, which cost about as much to decode as a fixation map."""
    x, y = generator.normal(128, 40, (2, 40))
    blurred = gaussian_filter(np.histogram2d(y, x, bins=256, range=[[0, 256]] * 2)[0], sigma=9)
    file = io.BytesIO()
    Image.fromarray((blurred * 255 / blurred.max()).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()
