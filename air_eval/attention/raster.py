"""Laying a block of maps over their images, to be measured or drawn."""

import numpy as np

from air_eval.attention.centre import Centre
from air_eval.attention.covered import Covered
from air_eval.attention.field import Field
from air_eval.attention.fits import Cropped, Padded, canvases
from air_eval.attention.grids import Grids
from air_eval.attention.maps import Maps
from air_eval.attention.painted import Painted


def lay_over(maps: Maps, rows: np.ndarray, sizes: np.ndarray) -> Field:
    """Some rows of a block, on images of `sizes` = width, height."""
    if maps.centre_sigma is not None:
        return Centre(maps.centre_sigma, sizes)
    values = _rows_of(maps.values, rows)
    if maps.fit == "pad":
        return Padded(values, sizes, canvases(sizes, values.shape[1:], np.maximum))
    if maps.fit == "crop":
        return Cropped(values, sizes, canvases(sizes, values.shape[1:], np.minimum))
    if maps.boxes is None or maps.box_set is None:
        return Grids(values, sizes)
    if maps.is_union:
        return Covered(maps.boxes[maps.box_set[rows]], sizes)
    return Painted(values, maps.boxes, maps.box_set[rows], sizes)


def _rows_of(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Neighbouring rows are not copied, so nothing may change them."""
    if not (len(rows) and values.flags.c_contiguous and (np.diff(rows) == 1).all()):
        return values.take(rows, axis=0)
    view = values[rows[0] : rows[-1] + 1]
    view.flags.writeable = False
    return view


def render(maps: Maps, index: int, scene_size: tuple[int, int], out_size: tuple[int, int]) -> np.ndarray:
    """One map as a (height, width) picture. Both sizes are width, height."""
    return lay_over(maps, np.array([index]), np.array([scene_size], np.int64)).picture(0, *out_size)
