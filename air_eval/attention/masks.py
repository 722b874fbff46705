"""Sets of pixels, held as upright runs: as cheap as their outlines, whatever their area."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from air_eval.ragged import offsets_of, owners_of, ranges, reduce_rows

BITS = 15
"""A coordinate fits so many."""


@dataclass(frozen=True)
class Masks:
    counts: np.ndarray
    """The number of runs of each mask."""
    runs: np.ndarray
    """(3, runs) int16: the column x, and the rows from y0 to before y1. No two runs of a mask overlap."""
    areas: np.ndarray

    @classmethod
    def of(cls, owners: np.ndarray, runs: np.ndarray, count: int) -> Self:
        """From runs that are sorted by mask, column and row.

        They are put in the order in which the outline passes them, which is each column's first run, then
        each one's second, and so on. Neighbours then mostly fall into the same cell of a grid.
        """
        starts = np.flatnonzero(np.diff(owners << BITS | runs[0], prepend=-1))
        ranks = ranges(0, np.diff(starts, append=len(owners)))
        runs = runs.astype(np.int16).take(np.argsort(owners << BITS | ranks, kind="stable"), axis=1)
        counts = np.bincount(owners, minlength=count)
        return cls(counts, runs, reduce_rows(np.add, runs[2].astype(np.int64) - runs[1], counts, 0))

    @cached_property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.counts)

    def take(self, rows: np.ndarray) -> Self:
        counts = self.counts[rows]
        # Neighbours, such as the masks of one question, are copied in one go.
        is_cut = np.diff(rows, prepend=-2, append=-2) != 1
        starts, stops = self.offsets[rows[is_cut[:-1]]].tolist(), self.offsets[rows[is_cut[1:]] + 1].tolist()
        stretches = [self.runs[:, start:stop] for start, stop in zip([0, *starts], [0, *stops])]
        return type(self)(counts, np.concatenate(stretches, axis=1), self.areas[rows])

    def bounds(self) -> np.ndarray:
        """(masks, 4) x0, y0, x1, y1."""
        x, y0, y1 = self.runs
        sides = (np.minimum, x), (np.minimum, y0), (np.maximum, x + 1), (np.maximum, y1)
        return np.column_stack([reduce_rows(pick, side, self.counts, 0) for pick, side in sides]).astype(
            np.int32
        )


NO_MASKS = Masks(np.zeros(0, np.int64), np.zeros((3, 0), np.int16), np.zeros(0))


def spans(owners: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column of each box as a stretch of one long line, on which the owners' columns follow each other.

    Returns each box's number of columns, and where their stretches start and stop.
    """
    x0, y0, x1, y1 = boxes.astype(np.int64).T
    widths = x1 - x0
    columns = ranges(owners << BITS | x0, widths) << BITS
    return widths, columns + np.repeat(y0, widths), columns + np.repeat(y1, widths)


def merged(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The union of stretches, in order. A stretch ends where the next start lies past as many stops."""
    starts, stops = np.sort(starts), np.sort(stops)
    is_gap = np.ones(len(starts) + 1, bool)
    is_gap[1:-1] = starts[1:] > stops[:-1]
    return starts[is_gap[:-1]], stops[is_gap[1:]]


def united(owners: np.ndarray, boxes: np.ndarray, count: int) -> Masks:
    """The pixels of each owner's boxes, as one mask."""
    starts, stops = merged(*spans(owners, boxes)[1:])
    low = (1 << BITS) - 1
    return Masks.of(starts >> 2 * BITS, np.stack([starts >> BITS & low, starts & low, stops & low]), count)


def from_run_lengths(lengths: np.ndarray, counts: np.ndarray, heights: np.ndarray) -> Masks:
    """Masks given as COCO does: by turns so many pixels outside and inside, going down each column."""
    owners = owners_of(counts)
    ends = offsets_of(lengths)
    inside = np.flatnonzero((ranges(0, counts) % 2 == 1) & (lengths > 0))
    owners = owners[inside]
    starts = ends[inside] - ends[offsets_of(counts)[owners]]
    stops, heights = starts + lengths[inside], heights[owners]
    first = starts // heights
    columns = (stops - 1) // heights - first + 1
    x, heights = ranges(first, columns), np.repeat(heights, columns)
    y0, y1 = (np.clip(np.repeat(end, columns) - x * heights, 0, heights) for end in (starts, stops))
    return Masks.of(np.repeat(owners, columns), np.stack([x, y0, y1]), len(counts))


def run_lengths(runs: np.ndarray, width: int, height: int) -> list[int]:
    """The reverse, for the runs of one mask."""
    x, y0, y1 = runs.astype(np.int64)
    edges = np.column_stack(merged(x * height + y0, x * height + y1)).ravel()
    return np.trim_zeros(np.diff(edges, prepend=0, append=width * height), "b").tolist()
