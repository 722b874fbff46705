"""The 96 changes of a SHAPES example that keep its answer: 8 of the grid × 6 of the colours × 2 wordings."""

from functools import cache
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from air_eval.datasets.shapes.world import COLOURS, GRID, RELATIONS, parse, phrase


class Symmetry(NamedTuple):
    """Cells move whole, so a triangle stays upright."""

    cells: np.ndarray
    """(9,) for each cell of the new image, row by row, the old cell that it shows."""
    channels: tuple[int, ...]
    """For each new colour channel, the old one."""
    converse: bool
    """Whether to ask from the other end: "is B below A" for "is A above B"."""

    def rewrite(self, query: str) -> str:
        """The query that asks the same of the new image."""
        centre = GRID * GRID // 2
        neighbours = {name: centre + GRID * down + right for name, (down, right) in RELATIONS.items()}
        names = {cell: name for name, cell in neighbours.items()}
        cells = self.cells[::-1] if self.converse else self.cells  # a half turn swaps opposite relations
        new = {names[cells[cell]]: name for name, cell in neighbours.items()}
        new |= {COLOURS[old]: colour for colour, old in zip(COLOURS, self.channels)}
        subject, relations, landmark = parse(query)
        if self.converse:
            subject, relations, landmark = landmark, relations[::-1], subject
        return phrase(new.get(subject, subject), [new[r] for r in relations], new.get(landmark, landmark))[0]


@cache
def meaning(query: str) -> frozenset[frozenset[tuple]]:
    """Every placing of the two nouns that makes a query true. Its other wordings have the same."""
    subject, relations, landmark = parse(query)
    path = np.cumsum([(0, 0), *(RELATIONS[relation] for relation in reversed(relations))], axis=0)
    walks = (path + start for start in np.ndindex(GRID, GRID))
    return frozenset(
        frozenset({(landmark, *walk[0].tolist()), (subject, *walk[-1].tolist())})
        for walk in walks
        if 0 <= walk.min() <= walk.max() < GRID
    )


_CELLS = np.arange(GRID * GRID).reshape(GRID, GRID)
SYMMETRIES = tuple(
    Symmetry(np.rot90(cells, turns).ravel(), channels, converse)
    for cells, turns, channels, converse in product(
        (_CELLS, _CELLS.T), range(4), permutations(range(3)), (False, True)
    )
)
"""The first changes nothing."""
