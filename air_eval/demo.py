"""The demo: the whole job, from pictures to the report, on a synthetic world."""

import shutil
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import loky
import msgspec
import pandas as pd

from air_eval import __version__
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, list_folder, read_json, write_whole
from air_eval.formats.locks import locked
from air_eval.parallel import watching_workers
from air_eval.progress import track
from air_eval.study.study import Study, open_study
from air_eval.synthetic.world import World, WorldSize, write_world
from air_eval.workflow.correlate import correlate
from air_eval.workflow.decompose import decompose
from air_eval.workflow.gaze import score_gaze
from air_eval.workflow.report import report
from air_eval.workflow.score import score

MODELS = tuple(
    f"{family}-{regions}-{attention}"
    for family in ("MFB", "MUTAN")
    for regions in ("O", "S")
    for attention in ("Soft", "Trans")
)
_MARKER = "demo.json"
_GENERATED = ("world", "checkpoints", "attention")


@dataclass(frozen=True)
class DemoSize:
    world: WorldSize
    recipe: dict[str, float]
    """What differs from the models' small presets."""
    processes: int
    """The most models that train at once. Each process holds its own PyTorch."""


SIZES = {
    "tiny": DemoSize(WorldSize(train_scenes=40, val_scenes=10, observed=30), {"epochs": 1}, processes=1),
    "full": DemoSize(WorldSize(), {"epochs": 5}, processes=4),
}


@dataclass(frozen=True)
class Demo:
    study: Study
    report: Path
    """The report's `index.html`."""
    sources: pd.DataFrame
    """`source`, `questions`, and the means of `air_e`, `accuracy` and `performance` on its own questions."""


class _Marker(msgspec.Struct):
    """Tells a demo's folder from anyone else's."""

    version: str
    size: str
    seed: int


def run_demo(
    study: PathLike = "air-demo", *, size: str = "full", seed: int = 0, replace: bool = False
) -> Demo:
    """Draw a world, simulate its observers, train eight models on it, score them all, and report.

    `study` is the folder, `size` is `full` or `tiny`, and `seed` decides the world and the training. Run
    again in the same folder, it keeps what is finished. `replace` starts a demo's folder afresh.
    """
    if size not in SIZES:
        raise AirError(f"There is no demo of size {size!r}. Choose from: {', '.join(SIZES)}.")
    folder, chosen = Path(study).resolve(), SIZES[size]
    world = World(folder / "world")
    with _claimed(folder, _Marker(__version__, size, seed), replace), _trainers(chosen.processes) as pool:
        if not world.folder.exists():
            scenes = chosen.world.train_scenes + chosen.world.val_scenes
            log.info(f"Drawing a synthetic world of {scenes:,} scenes.")
            write_world(world.folder, chosen.world, seed=seed)
        opened = decompose(
            folder,
            world.questions("val"),
            world.scene_graphs("val"),
            images=world.images,
            synthetic=True,
            replace=replace,
        )
        log.info(f"Training {len(MODELS)} models, and scoring them beside simulated observers.")
        # Grids take longest, so they start first.
        jobs = {
            name: pool.submit(train_and_attend, name, folder, folder, chosen.recipe, seed)
            for name in sorted(MODELS, key=lambda name: feature_kind(name) != "grid")
        }
        score_gaze(opened, world.scanpaths("val"), simulated=True, replace=True)
        for name in track(MODELS, "Training"):
            score(opened, jobs[name].result(), name=name, replace=True)
        log.info("Writing the report.")
        correlate(folder)
        page = report(folder).path
        assert page is not None
    opened = open_study(folder)
    return Demo(opened, page, summarise(opened))


def feature_kind(name: str) -> str:
    return "grid" if "-S-" in name else "object"


def train_and_attend(name: str, study: Path, out: Path, recipe: dict[str, float], seed: int) -> Path:
    """Train one of `MODELS` on the world in `study`, below `out`. Returns its attention file."""
    from air_eval.models.attend import attend_checkpoint
    from air_eval.models.data.loading import load_dataset
    from air_eval.models.train import train

    world, model = World(study / "world"), name.lower()
    data = load_dataset(world.questions("train"), world.features(feature_kind(name)))
    folder, attention = out / "checkpoints" / model, out / "attention" / f"{model}.npz"
    run = train(
        model, data, folder, preset="small", settings=recipe, seed=seed, device="cpu", resume=True, quiet=True
    )
    return attend_checkpoint(run.checkpoint, study, attention, device="cpu", replace=True, quiet=True).path


def summarise(study: Study) -> pd.DataFrame:
    rows = []
    for name, record in study.sources.items():
        scores = study.scores(name).dropna(subset="air_e")
        rows.append(
            {
                "source": name,
                "questions": scores["question"].nunique(),
                "air_e": scores["air_e"].mean(),
                "accuracy": record.accuracy if record.all_were_right is None else None,
                "performance": record.mean_performance,
            }
        )
    return pd.DataFrame(rows)


@contextmanager
def _claimed(folder: Path, marker: _Marker, replace: bool) -> Iterator[None]:
    """Mark a new or empty folder as this demo's, or find it marked, and keep other demos out of it."""
    path = folder / _MARKER
    if path.is_file():
        before = read_json(path, _Marker, "the record of a demo")
        if before != marker and not replace:
            raise AirError(
                f"{folder}: it holds another demo (size {before.size}, seed {before.seed}, version"
                f" {before.version}).\nName a new folder, or give `replace=True` to delete what it made."
            )
    elif folder.is_file() or (folder.is_dir() and list_folder(folder)):
        raise AirError(f"{folder}: it holds files that a demo did not make. Name a new folder.")
    with locked(folder / ".demo.lock", busy=f"{folder}: another demo is running there. Wait for it to end."):
        for name in _GENERATED:
            if replace and (folder / name).exists():
                shutil.rmtree(folder / name)
        write_whole(path, msgspec.json.encode(marker))
        yield


@contextmanager
def _trainers(most: int) -> Iterator[Executor]:
    """Processes of one thread each: models this small gain nothing from more."""
    count = min(most, loky.cpu_count())
    # Without a timeout, the workers of a killed demo would wait for ever.
    pool = loky.ProcessPoolExecutor(count, timeout=60, env={"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"})
    try:
        with watching_workers():
            for _ in range(count):
                pool.submit(_import_training)
            yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _import_training() -> None:
    """PyTorch takes seconds to load, which can pass while the world is drawn."""
    import_module("air_eval.models.train")
