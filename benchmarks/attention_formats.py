"""Time `air score` on every attention format and on several shapes, each against its floor.

    python benchmarks/attention_formats.py FOLDER [--only TEXT]

FOLDER is a workload, as `main_job.py` takes it. The floor is a Python process that only reads and decodes the
same file with its usual library.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from main_job import Workload
from PIL import Image
from scipy.ndimage import zoom
from timing import air, measure

import air_eval

Arrays = dict[str, np.ndarray]


def write_hdf5(path: Path, maps: Arrays) -> None:
    with h5py.File(path, "w") as file:
        file.update(maps)


def write_torch(path: Path, maps: Arrays) -> None:
    import torch

    torch.save({key: torch.tensor(grid) for key, grid in maps.items()}, path)


def write_parquet(path: Path, maps: Arrays) -> None:
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(list(maps.values())))
    pq.write_table(pa.table({"question_id": list(maps), "attention": column}), path)


def write_json(path: Path, maps: Arrays) -> None:
    path.write_text(json.dumps([{"questionId": k, "attention": grid.tolist()} for k, grid in maps.items()]))


def write_folder(path: Path, maps: Arrays) -> None:
    path.mkdir()
    for key, grid in maps.items():
        np.save(path / key, grid)


def write_pictures(path: Path, maps: Arrays) -> None:
    path.mkdir()
    for key, grid in maps.items():
        Image.fromarray((grid * 255).astype(np.uint8)).resize((256, 256)).save(path / f"{key}.png")


class Format(NamedTuple):
    ending: str
    write: Callable[[Path, Arrays], object]
    floor: str
    """Code that decodes the file `p`."""


EACH_MEMBER = "f = np.load(p)\nfor k in f: f[k]"
FORMATS = {
    "pickled .npy": Format(".npy", np.save, "np.load(p, allow_pickle=True)"),
    ".npz": Format(".npz", lambda path, maps: np.savez(path, **maps), EACH_MEMBER),
    "compressed .npz": Format(".npz", lambda path, maps: np.savez_compressed(path, **maps), EACH_MEMBER),
    ".safetensors": Format(
        ".safetensors",
        lambda path, maps: safetensors.numpy.save_file(maps, path),
        "import safetensors.numpy; safetensors.numpy.load_file(p)",
    ),
    ".h5": Format(".h5", write_hdf5, "import h5py\nfor d in h5py.File(p).values(): d[()]"),
    ".pt": Format(".pt", write_torch, "import torch; torch.load(p)"),
    ".parquet": Format(".parquet", write_parquet, "import pyarrow.parquet as pq; pq.read_table(p)"),
    ".json": Format(".json", write_json, "import msgspec; msgspec.json.decode(open(p, 'rb').read())"),
    "folder of .npy": Format("", write_folder, "for f in os.scandir(p): np.load(f)"),
    "folder of .png": Format(
        "", write_pictures, "from PIL import Image\nfor f in os.scandir(p): np.asarray(Image.open(f))"
    ),
    "`air attend` .npz": Format(
        ".npz",
        lambda path, maps: air_eval.write_bundle(path, map(air_eval.Attended, maps, maps.values())),
        EACH_MEMBER,
    ),
}


class Case(NamedTuple):
    label: str
    format: str
    shapes: list[tuple[int, ...]]
    share: float = 1
    """Of the study's questions."""


CASES = [
    *(Case("7×7", name, [(7, 7)]) for name in FORMATS if name != "folder of .png"),
    Case("256×256", "folder of .png", [(16, 16)], 0.1),
    Case("24×24", ".safetensors", [(24, 24)]),
    Case("336×336", ".safetensors", [(336, 336)], 0.02),
    Case("mixed shapes", ".safetensors", [(h, w) for h in range(12, 25, 2) for w in range(12, 25, 2)]),
    Case("4 glimpses of 14×14", ".safetensors", [(4, 14, 14)]),
    Case("100 proposals", ".safetensors", [(100,)]),
]


def random_maps(case: Case, ids: list[str], rng: np.random.Generator) -> Arrays:
    def draw(shape: tuple[int, ...]) -> np.ndarray:
        # A model's large maps are smooth; noise would be the worst case of single precision.
        is_large = min(shape) > 100
        return zoom(draw((24, 24)), shape[0] / 24, order=1) if is_large else rng.random(shape, np.float32)

    chosen = ids[: max(1, int(case.share * len(ids)))]
    return {key: draw(case.shapes[number % len(case.shapes)]) for number, key in enumerate(chosen)}


def time_case(case: Case, study: air_eval.Study, work: Path, rng: np.random.Generator) -> str:
    form, catalog = FORMATS[case.format], study.catalog
    path, options = work / f"maps{form.ending}", []
    form.write(path, random_maps(case, catalog.ids, rng))
    if len(case.shapes[0]) == 1:
        corners = np.sort(rng.random((len(catalog.image_names), case.shapes[0][0], 2, 2)), axis=2)
        np.savez(work / "boxes.npz", **dict(zip(catalog.image_names, corners.reshape(len(corners), -1, 4))))
        options = ["--boxes", work / "boxes.npz"]
    code = f"import os, sys, numpy as np\np = sys.argv[1]\n{form.floor}"
    floor = measure([sys.executable, "-c", code, path]).seconds
    seconds, megabytes = measure(air("score", study.folder, path, "--replace", *options), repeats=2)
    count = air_eval.open_study(study.folder).source("maps").scored
    cells = f"{seconds:.2f} s", f"{megabytes:.0f} MB", f"{floor:.2f} s", f"{seconds / floor:.1f}×"
    return f"| {case.label} | {case.format} | {count:,} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="cases whose maps or format contain this text")
    arguments = parser.parse_args()
    rng = np.random.default_rng(1)
    with TemporaryDirectory() as temporary:
        workload = Workload.find(arguments.folder, Path(temporary))
        study = air_eval.decompose(Path(temporary, "study"), workload.questions, workload.scene_graphs)
        print(
            "| Maps | Format | Count | `air score` | Memory | Floor | Ratio |\n|---|---|--:|--:|--:|--:|--:|"
        )
        for case in CASES:
            if arguments.only in case.label or arguments.only in case.format:
                with TemporaryDirectory() as work:
                    print(time_case(case, study, Path(work), rng), flush=True)


if __name__ == "__main__":
    main()
