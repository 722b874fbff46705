"""Every head of every layer, scored per operation: which heads select, relate or verify?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from air_eval.analysis.heads import rank_heads
from air_eval.formats.files import PathLike
from air_eval.reporting.heads import best_heads_table, heads_figure
from air_eval.reporting.style import figure_files
from air_eval.reporting.text import frame_to_csv, to_latex, to_markdown
from air_eval.runtime.outputs import leaders_journal, refuse_existing
from air_eval.runtime.spreading import spread, this_crew
from air_eval.sources.source import list_reasons
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter, Encoded
from air_eval.vlm.doubts import warn_of_overlap
from air_eval.vlm.feed import Feed, stored_result
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.outputs import count_steps, describe, write_into
from air_eval.vlm.photos import Photo, gather_photos, read_photos, step_scores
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
    warnings: tuple[str, ...] = ()

    def files(self) -> dict[str, bytes]:
        notes = [
            *self.warnings,
            f"Questions left out: {list_reasons(self.left_out)}.",
            f"Steps of the others with no region or no attention: {self.steps_left_out:,}.",
            describe(self.settings),
        ]
        table = best_heads_table(self.best, self.scored, notes, self.signature)
        texts = {
            "sweep.csv": frame_to_csv(self.heads),
            "sweep-best.csv": frame_to_csv(self.best),
            "sweep-best.md": to_markdown(table, intervals=True),
            "sweep-best.tex": to_latex(table, intervals=True),
        }
        figure = heads_figure(self.heads, self.best, self.settings["model"])
        return {name: text.encode() for name, text in texts.items()} | figure_files("sweep", figure)


@spread
def sweep_heads(
    model: Adapter | PathLike,
    study: StudyLike,
    out: PathLike | None = None,
    *,
    batch_size: int | None = None,
    cache: float | None = None,
    limit: int | None = None,
    replace: bool = False,
    **loading: Any,
) -> Sweep:
    """Score each head's attention from the question to the image. `loading` goes to `load_pretrained`.

    With `out`, the tables and the heat map are written to that folder, and an interrupted run resumes.
    `model`, `study`, `batch_size`, `cache`, `limit` and `replace` are as in `attend_pretrained`.
    Under torchrun, the processes share the photos.
    """
    study, folder = open_study(study), None if out is None else Path(out)
    crew = this_crew()
    crew.lead(refuse_existing, [folder / name for name in FILES] if folder else [], replace)
    photos, left_out = gather_photos(study, limit, need_regions=True)
    adapter = as_adapter(model, **loading)
    settings, overlap = adapter.settings, warn_of_overlap(adapter, photos)

    def compute(some: list[Photo], images: list[Encoded]) -> list[np.ndarray]:
        return list(
            map(partial(head_scores, study), some, read_photos(adapter, some, images, (), feed.batch_size))
        )

    with leaders_journal(folder and folder / "sweep", settings, replace) as journal:
        with Feed(adapter, batch_size, cache) as feed:
            feed.finish(journal, photos, lambda photo: photo.key_with_regions, compute, "Sweeping")
        if not crew.leads:
            return crew.told()
        scores = (stored_result(journal, photo.key_with_regions, np.ndarray) for photo in photos)
        summary = summarise(study, photos, scores, adapter.layers)
        sweep = Sweep(*summary, left_out, settings, study.signature, overlap.warnings)
        if folder:
            write_into(folder, sweep.files())
    return crew.tell(sweep)


def head_scores(study: Study, photo: Photo, readings: list[Reading]) -> np.ndarray:
    """(layers, heads, steps): the scores of all steps of the photo's questions."""
    scores = [
        step_scores(study, question_id, reading.layout.to_photo(reading.heads))
        for question_id, reading in zip(photo.question_ids, readings)
    ]
    return np.concatenate(scores, axis=-1, dtype=np.float32)


def summarise(
    study: Study, photos: list[Photo], by_photo: Iterable[np.ndarray], layers: Sequence[int] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, str, int]:
    """The first four fields of `Sweep`, from each photo's `head_scores` and the `Adapter.layers`."""
    scores = np.concatenate(list(by_photo), axis=-1)
    steps = study.steps.set_index("question_id").loc[[one for photo in photos for one in photo.question_ids]]
    heads, best = rank_heads(scores, steps["image_id"].to_numpy(), steps["operation"].array)
    for table in (heads, best) if layers else ():
        table["layer"] = np.take(layers, table["layer"])
    scored = steps[np.isfinite(scores).any(axis=(0, 1))].reset_index()
    return heads, best, count_steps(scored), len(steps) - len(scored)
