"""The steps file: JSON Lines, JSON, Parquet, a table with a row a box, or the same records in memory."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from air_eval.datasets import box_table
from air_eval.datasets.from_questions import FromQuestions
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.formats.photos import Photos
from air_eval.formats.tables import load_json
from air_eval.steps.question import Conventions, Question

Steps = PathLike | Iterable[Question | Mapping[str, Any]]
_NESTED = {"steps", "regions"}


def read_steps(steps: Any, photos: Photos | None) -> FromQuestions:
    path = Path(steps) if isinstance(steps, str | os.PathLike) else None
    return FromQuestions(
        origin=str(path or "the steps given"),
        conventions=Conventions(),
        inputs={"steps": [path] if path else []},
        settings={"steps": path.name if path else "in memory"},
        records=_in_file(path) if path else _in_memory(steps),
        photos=photos,
        beside=Photos(path.parent) if path else None,
        is_own=True,
    )


def _in_file(path: Path) -> Iterator[tuple[str, Any]]:
    with files.reading(path, "a steps file"):
        if (suffix := files.suffix(path)) in (".jsonl", ".ndjson"):
            with files.open_binary(path) as file:
                lines = files.numbered_lines(io.TextIOWrapper(file, "utf-8-sig"))
                yield from ((f"line {number}", line) for number, line in lines if line.strip())
        elif suffix == ".json":
            yield from _in_memory(load_json(path, "", all_repeats=True)[0])
        elif suffix in (".parquet", ".pq"):
            yield from _in_parquet(path)
        else:
            yield from box_table.read(path)


def _in_parquet(path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet as pq

    with files.open_binary(path) as file:
        table = pq.ParquetFile(file)
        if _NESTED.isdisjoint(table.schema_arrow.names):
            yield from box_table.read(path)
        else:
            batches = table.iter_batches(1024, use_threads=False)
            yield from _numbered(_with_tags(row) for batch in batches for row in batch.to_pylist())


def _with_tags(row: dict[str, Any]) -> dict[str, Any]:
    """Arrow gives a map as a list of pairs."""
    tags = row.get("tags")
    is_map = isinstance(tags, list) and all(isinstance(pair, tuple) for pair in tags)
    return row | {"tags": dict(row["tags"])} if is_map else row


def _in_memory(content: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(content, "columns") and hasattr(content, "to_dict"):
        if _NESTED.isdisjoint(content.columns):
            return box_table.read(content)
        content = content.to_dict("records")
    if isinstance(content, Mapping) and isinstance(content.get("question_id"), dict | list):
        import pandas as pd

        return _in_memory(pd.DataFrame(content, dtype=object))
    if isinstance(content, Question) or (isinstance(content, Mapping) and "image" in content):
        content = [content]
    if isinstance(content, Mapping) and all(isinstance(record, Mapping) for record in content.values()):
        content = [{"question_id": key, **record} for key, record in content.items()]
    if isinstance(content, Mapping | str) or not isinstance(content, Iterable):
        raise AirError("the steps must be a list of questions, or an object of questions by id.")
    # Records are read a thousand at a time, and a generator may fill the same array for each.
    return _numbered(map(deepcopy, content) if isinstance(content, Iterator) else content)


def _numbered(records: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"record {number}", record) for number, record in enumerate(records, 1))
