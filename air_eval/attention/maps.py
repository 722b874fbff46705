"""A block of attention maps of one shape, and what is known about their source."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import msgspec
import numpy as np

from air_eval.ragged import offsets_of, owners_of, ranges

WHOLE = -1
"""The frame number of a question's whole map, as against one time bin, glimpse or layer of it."""

Fit = Literal["stretch", "pad", "crop"]
"""How a photo was brought to the shape of its grid."""
FITS: tuple[Fit, ...] = get_args(Fit)
DONE_TO_PHOTOS = dict(zip(FITS, ("stretched", "padded", "cropped")))


@dataclass(frozen=True)
class StepMaps:
    """Maps for single steps of a block's questions, in the order of the questions and then of the steps."""

    owners: np.ndarray
    """(k,) rows of the block."""
    steps: np.ndarray
    """(k,) numbered within the question."""
    values: np.ndarray
    """(k, H, W) or (k, P), as the block's own."""

    def take(self, chosen: np.ndarray) -> "StepMaps":
        return StepMaps(self.owners[chosen], self.steps[chosen], self.values[chosen])

    def of_rows(self, rows: np.ndarray, total: int) -> "StepMaps":
        """Those of some of a block's `total` rows, for a block of just those rows."""
        counts = np.bincount(self.owners, minlength=total)
        taken = self.take(ranges(offsets_of(counts)[rows], counts[rows]))
        return replace(taken, owners=owners_of(counts[rows]))


@dataclass(frozen=True)
class Maps:
    """Attention for n questions: grids over the image, or weights on P boxes."""

    question_ids: list[str]
    values: np.ndarray
    """(n, H, W) grids or (n, P) weights."""
    boxes: np.ndarray | None = None
    """(u, P, 4) distinct sets of x0, y0, x1, y1 in the scene's pixels, for weights."""
    box_set: np.ndarray | None = None
    """(n,) which of those sets each question uses."""
    frame: int = WHOLE
    step: int | None = None
    """The only step that these maps are meant for, where each step has its own map."""
    centre_sigma: float | None = None
    """If set, each map is a centred Gaussian with σ this share of each side, and `values` is unused."""
    codes: np.ndarray | None = None
    """The questions' rows in the study, if the reader has looked them up already."""
    is_union: bool = False
    """Each map is 1 on its boxes, which do not overlap and may be thousands. `values` is unused."""
    of_steps: StepMaps | None = None
    """The maps that single steps have beside the whole ones. They lie on the same boxes."""
    fit: Fit = "stretch"
    of_heads: np.ndarray | None = None
    """(n, layers, heads, …) maps whose mean the whole ones are. They are scored, and not kept."""
    not_finite: tuple[str, ...] = ()
    """Questions that the reader took out of the block, as their maps hold NaN. It may now be empty."""
    token_grid: tuple[int, int] | None = None
    """The model's own resolution, in rows and columns, where the grids have more cells than that."""

    def take(self, rows: np.ndarray) -> "Maps":
        """Some of the maps, with only the sets of boxes that they use."""
        ids = [self.question_ids[row] for row in rows.tolist()]
        of_steps = self.of_steps and self.of_steps.of_rows(rows, len(self.values))
        of_heads = None if self.of_heads is None else self.of_heads[rows]
        taken = replace(
            self, question_ids=ids, values=self.values[rows], codes=None, of_steps=of_steps, of_heads=of_heads
        )
        if self.boxes is None or self.box_set is None:
            return taken
        used, box_set = np.unique(self.box_set[rows], return_inverse=True)
        return replace(taken, boxes=self.boxes[used], box_set=box_set)

    def step_block(self) -> "Maps":
        """`of_steps` as a block of its own, in which a question comes once for each of its maps."""
        assert self.of_steps is not None
        owners = self.of_steps.owners
        ids = [self.question_ids[row] for row in owners.tolist()]
        box_set = None if self.box_set is None else self.box_set[owners]
        return Maps(ids, self.of_steps.values, self.boxes, box_set, fit=self.fit)


class SourceInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the tables and figures must say about a source.

    Args:
        kind: `model`, `human` or `baseline`.
        frame_kind: What a frame is: `time`, `glimpse`, `step`, `iteration` or `layer`.
        frame_labels: Such as `0–1 s`. Left empty, frames are numbered from 1, and layers from 0.
        simulated: The attention was computed to stand for people's, and not recorded.
        supervised: The maps were chosen, weighted or trained by looking at regions.
        settings: How the maps were made, such as the model and the method.
        warnings: Why its numbers may not be what they seem, in whole sentences.
        map_warnings: Those of the warnings that also hold for a baseline made from its maps or boxes.
        all_were_right: True or False for people who were chosen by their answer. Their performance is
            everyone's.
        group: Sources of one group share a table. Left empty, the name decides.
    """

    kind: Literal["model", "human", "baseline"] = "model"
    frame_kind: str = "glimpse"
    frame_labels: tuple[str, ...] = ()
    simulated: bool = False
    supervised: bool = False
    settings: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    map_warnings: tuple[str, ...] = ()
    all_were_right: bool | None = None
    group: str = ""

    @property
    def marks(self) -> list[str]:
        """What must be said wherever the source's numbers are shown."""
        flags = {
            "baseline": self.kind == "baseline",
            "simulated": self.simulated,
            "supervised": self.supervised,
            "see warning": bool(self.warnings),
        }
        return [mark for mark, applies in flags.items() if applies]
