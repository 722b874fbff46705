"""Columns of millions of values, made small for a page. `templates/explorer-data.js` unpacks them."""

import base64
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pandas as pd

Packed = dict[str, Any]
_EFFORT = 1
"""Harder compression takes seconds, to save a tenth."""


class Stream:
    """Bytes that are compressed as they come, so that their size in the page is known all along."""

    def __init__(self) -> None:
        self._compressor, self._done, self.length = zlib.compressobj(4), bytearray(), 0

    def add(self, content: bytes) -> None:
        self.length += len(content)
        self._done += self._compressor.compress(content)

    @property
    def page_bytes(self) -> int:
        """So far, but for some kilobytes that the compressor holds back."""
        return len(self._done) * 4 // 3

    def finish(self, kind: str) -> Packed:
        """As `bytes`, or as `json`."""
        return _packed(kind, bytes(self._done) + self._compressor.flush())


def _packed(kind: str, deflated: bytes) -> Packed:
    return {"packed": kind, "deflated": base64.b64encode(deflated).decode()}


def packed_json(value: Any) -> Packed:
    return _packed("json", zlib.compress(msgspec.json.encode(value), _EFFORT))


def packed_integers(values: np.ndarray) -> Packed:
    """From 0 up. All first bytes come first, then all second ones, as those are mostly alike."""
    width = max((int(values.max(initial=0)).bit_length() + 7) // 8, 1)
    planes = values.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :width].T
    compressor = zlib.compressobj(_EFFORT, strategy=zlib.Z_RLE)
    return _packed("integers", compressor.compress(planes.tobytes()) + compressor.flush()) | {"width": width}


def hundredths(values: np.ndarray) -> np.ndarray:
    """Rounded once, to the digits that `f"{value:.2f}"` shows.

    >>> hundredths(np.array([0.12499, 0.125, 0.375, 2.675, -1.005, np.nan])).tolist()
    [12.0, 12.0, 38.0, 267.0, -100.0, nan]
    """
    rounded = np.rint(scaled := np.asarray(values, np.float64) * 100)
    # The product is itself rounded, and may have become a tie.
    ties = np.abs(scaled - rounded) == 0.5
    rounded[ties] = [round(round(value, 2) * 100) for value in values[ties].tolist()]
    return rounded


def packed_scores(values: np.ndarray) -> Packed:
    """To two decimals, as the page shows them. NaN is no score."""
    rounded = hundredths(values.ravel())
    known = np.isfinite(rounded)
    below = int(rounded.min(initial=0, where=known)) - 1
    return packed_integers(np.where(known, rounded - below, 0)) | {"packed": "scores", "below": below}


def packed_labels(label: Callable[..., str], *columns: Any) -> Packed:
    """A text for each row, made of its values in the columns. It is made once for rows that are alike."""
    distinct = [pd.factorize(column, use_na_sentinel=False) for column in columns]
    codes = distinct[0][0]
    for own, values in distinct[1:]:
        codes = pd.factorize(codes * len(values) + own)[0] if len(values) > 1 else codes
    example = np.empty(codes.max(initial=-1) + 1, np.int64)
    example[codes] = np.arange(len(codes))
    labels = list(
        map(label, *(np.asarray(values, object)[own[example]].tolist() for own, values in distinct))
    )
    return {"labels": packed_json(labels), "codes": packed_integers(codes)}
