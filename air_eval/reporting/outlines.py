"""The outlines of masks as lines to draw, in no more detail than a picture can show."""

from collections import defaultdict

import numpy as np

from air_eval.attention.shapes import Shapes

Corner = tuple[int, int]


def mask_outlines(shapes: Shapes, least_cell: int, most_edges: int) -> tuple[int, list[np.ndarray]]:
    """(n, 2) lines around every part and hole of the masks, on a grid of cells of so many pixels.

    The cells are doubled until the lines have at most `most_edges`. Their size is returned with the lines.
    """
    exact = [shapes.outline(i) for i in np.flatnonzero(shapes.is_mask).tolist()]
    if not exact:
        return least_cell, []
    cell, edges = least_cell, np.concatenate(exact)
    # Ends that meet are rounded alike, so an outline stays closed.
    while len(rounded := np.unique((edges + cell // 2) // cell, axis=0)) > most_edges:
        cell *= 2
    return cell, _joined(rounded)


def _joined(edges: np.ndarray) -> list[np.ndarray]:
    """Edges that meet become one line. A part that has shrunk to a point stays, as a dot."""
    neighbours: defaultdict[Corner, list[Corner]] = defaultdict(list)
    for x0, y0, x1, y1 in edges.tolist():
        neighbours[x0, y0] += [(x1, y1)] * ((x0, y0) != (x1, y1))
        neighbours[x1, y1] += [(x0, y0)] * ((x0, y0) != (x1, y1))
    lines = [[corner, corner] for corner, others in neighbours.items() if not others]
    for start, others in neighbours.items():
        while others:
            lines.append(line := [start])
            while neighbours[line[-1]]:
                line.append(neighbours[line[-1]].pop())
                neighbours[line[-1]].remove(line[-2])
    return [np.array(line) for line in lines]
