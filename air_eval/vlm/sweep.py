"""Every head of every layer, scored per operation: which heads select, relate or verify?"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.statistics import ALL, mean_intervals
from air_eval.formats.files import PathLike
from air_eval.formats.journal import open_journal
from air_eval.progress import track
from air_eval.reporting.style import figure_files
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import frame_to_csv, to_latex, to_markdown
from air_eval.runtime.outputs import refuse_existing
from air_eval.sources.source import list_reasons
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.figures import sweep_figure
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.outputs import count_steps, describe, write_into
from air_eval.vlm.photos import Photo, gather_photos, step_scores
from air_eval.vlm.reading import Reading

FILES = ("sweep.csv", "sweep.png", "sweep.pdf", "sweep-best.csv", "sweep-best.md", "sweep-best.tex")


@dataclass(frozen=True)
class Sweep:
    heads: pd.DataFrame
    """layer, head, operation, n (steps), images, air_e, low, high."""
    best: pd.DataFrame
    """Per operation n, images, the best head and its `air_e`, which picking it has inflated; and `held_out`,
    `low`, `high`: the score when each photo gets the head that is best on the others."""
    scored: str
    """How many steps, questions and photos have a score, in words."""
    steps_left_out: int
    """Steps of the questions asked that have none."""
    left_out: dict[str, int]
    settings: dict[str, str]
    signature: str

    def files(self) -> dict[str, bytes]:
        rows = [
            Row(
                best.operation,
                [*map(Cell, (best.n, best.images, best.layer, best.head, best.air_e)), Cell(*held_out)],
            )
            for best, held_out in zip(
                self.best.itertuples(), self.best[["held_out", "low", "high"]].to_numpy()
            )
        ]
        table = Table(
            f"The head with the highest mean AiR-E for each operation, over {self.scored}. "
            "Layers and heads count from 0.",
            "Operation",
            ["Steps", "Photos", "Layer", "Head", "AiR-E", "Held out"],
            [Block("", rows)],
            notes=[
                "Picking the best head inflates its AiR-E. Held out, each photo is scored with the head that "
                "is best on the others; its 95% interval resamples photos. "
                f"Under {MIN_IMAGES} photos there is no interval, and the best head may be chance.",
                f"Questions left out: {list_reasons(self.left_out)}.",
                f"Steps of the others with no region or no attention: {self.steps_left_out:,}.",
                describe(self.settings),
            ],
            signature=self.signature,
            digits=2,
        )
        texts = {
            "sweep.csv": frame_to_csv(self.heads),
            "sweep-best.csv": frame_to_csv(self.best),
            "sweep-best.md": to_markdown(table, intervals=True),
            "sweep-best.tex": to_latex(table, intervals=True),
        }
        figure = sweep_figure(self.heads, self.best, self.settings["model"])
        return {name: text.encode() for name, text in texts.items()} | figure_files("sweep", figure)


def sweep_heads(
    model: Adapter | PathLike,
    study: StudyLike,
    out: PathLike | None = None,
    *,
    batch_size: int | None = None,
    limit: int | None = None,
    replace: bool = False,
    **loading: Any,
) -> Sweep:
    """Score each head's attention from the question to the image. `loading` goes to `load_pretrained`.

    With `out`, the tables and the heat map are written to that folder, and an interrupted run resumes.
    """
    study, folder = open_study(study), None if out is None else Path(out)
    refuse_existing([folder / name for name in FILES] if folder else [], replace)
    photos, left_out = gather_photos(study, limit, need_regions=True)
    adapter = as_adapter(model, **loading)
    settings = adapter.settings

    def compute(photo: Photo) -> np.ndarray:
        return head_scores(study, photo, photo.read(adapter, (), batch_size))

    with open_journal(folder and folder / "sweep", settings, replace) as journal:
        scores = (
            journal.remember(photo.key_with_regions, np.ndarray, partial(compute, photo))
            for photo in track(photos, "Sweeping")
        )
        sweep = Sweep(*summarise(study, photos, scores), left_out, settings, study.signature)
        if folder:
            write_into(folder, sweep.files())
    return sweep


def head_scores(study: Study, photo: Photo, readings: list[Reading]) -> np.ndarray:
    """(layers, heads, steps): the scores of all steps of the photo's questions."""
    scores = [
        step_scores(study, question_id, reading.layout.to_photo(reading.heads))
        for question_id, reading in zip(photo.question_ids, readings)
    ]
    return np.concatenate(scores, axis=-1, dtype=np.float32)


def summarise(
    study: Study, photos: list[Photo], by_photo: Iterable[np.ndarray]
) -> tuple[pd.DataFrame, pd.DataFrame, str, int]:
    """The first four fields of `Sweep`, from each photo's `head_scores`."""
    scores = np.concatenate(list(by_photo), axis=-1)
    steps = study.steps.set_index("question_id").loc[[one for photo in photos for one in photo.question_ids]]
    images, operations = steps["image_id"].to_numpy(), steps["operation"].array
    tables = {
        head: mean_intervals(scores[head], images, operations, total=True).rename_axis("operation")
        for head in np.ndindex(scores.shape[:2])
    }
    heads = pd.concat(tables, names=["layer", "head"]).rename(columns={"mean": "air_e"}).reset_index()
    heads = heads[heads["n"] > 0].reset_index(drop=True)
    # A head whose attention has underflowed to 0 has fewer steps, and must not win on a lucky few.
    totals = (heads["air_e"] * heads["n"]).groupby(heads["operation"], sort=False)
    best = heads.loc[totals.idxmax()].reset_index(drop=True)
    flat = scores.reshape(-1, len(steps))
    members = [np.asarray(operations == name) | (name == ALL) for name in best["operation"]]
    held_out = pd.concat([_held_out(flat[:, kept], images[kept]) for kept in members], ignore_index=True)
    best = best[["operation", "n", "images", "layer", "head", "air_e"]].join(held_out)
    scored = steps[np.isfinite(flat).any(axis=0)].reset_index()
    return heads, best, count_steps(scored), len(steps) - len(scored)


def _held_out(scores: np.ndarray, images: np.ndarray) -> pd.DataFrame:
    by_image = pd.DataFrame(scores.T).groupby(images).sum(min_count=1).dropna(how="all").fillna(0)
    chosen = (by_image.sum() - by_image).idxmax(axis=1).reindex(images, fill_value=0).to_numpy()
    values = scores[chosen, np.arange(len(images))] if len(by_image) > 1 else np.full(len(images), np.nan)
    return mean_intervals(values, images)[["mean", "low", "high"]].rename(columns={"mean": "held_out"})
