"""Any container of arrays by question id. The arrays' shapes and the user's options give the geometry."""

from pathlib import Path

from air_eval.attention.maps import Fit
from air_eval.formats import files
from air_eval.formats.arrays import read_arrays
from air_eval.formats.arrays.base import Arrays
from air_eval.sources.keyed import Request, keyed_shards
from air_eval.sources.source import Source


def read(path: Path, request: Request) -> list[Source]:
    return [from_arrays(read_arrays(path), request.name or files.stem(path), str(path), request)]


def from_arrays(arrays: Arrays, name: str, origin: str, request: Request) -> Source:
    shards, left_out, ids = keyed_shards(arrays, origin, request)
    fit: Fit | None = "stretch" if request.proposals or request.grid == "aspect" else None
    return Source(
        name,
        origin,
        shards,
        request.declared.info,
        left_out=left_out,
        left_out_ids=ids,
        fit=fit,
        answer_columns=arrays.answers,
    )
