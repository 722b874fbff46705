"""GQA's questions and scene graphs: JSON, gzipped, in the published zips, as Parquet or in shards."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from air_eval.datasets.gqa.cooccurrence import Cooccurrence, NameCounts
from air_eval.datasets.gqa.programs import GqaQuestion
from air_eval.datasets.gqa.scenes import SceneColumns, SceneGraph
from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.formats.json_stream import Run, convert_records, map_records
from air_eval.parallel import in_parallel

T = TypeVar("T")
R = TypeVar("R")
Records = PathLike | Mapping[str, Any]
"""A path, or the dictionary that the file would hold."""
Located = list[Path] | Mapping[str, Any]

IN_MEMORY = "the dictionary given"
QUESTIONS = "val_balanced_questions.json"
SCENE_GRAPHS = "val_sceneGraphs.json"
TRAINING_SCENE_GRAPHS = "train_sceneGraphs.json"


class _NamedObject(msgspec.Struct, gc=False):
    name: str


class _NamesOnly(msgspec.Struct, gc=False):
    objects: dict[str, _NamedObject]


def read_questions(source: Records | Located) -> Iterator[dict[str, GqaQuestion]]:
    """Yield the questions some thousands at a time."""
    return map_questions(source, dict, map)


def map_questions(
    source: Records | Located, function: Callable[[dict[str, GqaQuestion]], R], run: Run = in_parallel
) -> Iterator[R]:
    """Apply a function to each chunk of questions, in the worker that decodes it."""
    return _map(source, GqaQuestion, "GQA's questions", QUESTIONS, function, run)


def read_scene_graphs(source: Records | Located) -> Iterator[dict[str, SceneGraph]]:
    return _map(source, SceneGraph, "GQA's scene graphs", SCENE_GRAPHS, dict, map)


def read_scene_columns(source: Records | Located) -> Iterator[SceneColumns]:
    return _map(source, SceneGraph, "GQA's scene graphs", SCENE_GRAPHS, SceneColumns.of, in_parallel)


def read_cooccurrence(source: Records | Located) -> Cooccurrence:
    def count(graphs: dict[str, _NamesOnly]) -> NameCounts:
        return NameCounts.of([[o.name for o in graph.objects.values()] for graph in graphs.values()])

    return Cooccurrence(
        _map(source, _NamesOnly, "GQA's scene graphs", TRAINING_SCENE_GRAPHS, count, in_parallel)
    )


def locate(source: PathLike, usual: str) -> list[Path]:
    """The files behind a path. Of a zip or folder that holds several splits, `usual` is taken."""
    path = Path(source)
    archive = path if path.suffix.lower() == ".zip" else files.archive_of(path)
    if archive:
        members = [m for m in files.zip_members(archive) if m == path or path in m.parents]
    elif path.is_dir():
        members = [path / name for name in files.list_folder(path)]
    else:
        return [path]
    members = [m for m in members if m == path or files.suffix(m) in (".json", ".parquet")]
    if not members:
        raise AirError(f"{path}: holds no .json or .parquet file. Check the path.")
    chosen = [m for m in members if m.name.removesuffix(".gz") == usual][:1]
    if chosen and len(members) > 1:
        log.info(f"{path}: reading {chosen[0].name}. For another split, name its file within this path.")
    return chosen or members


def training_graphs_beside(scene_graphs: Path) -> Path | None:
    archive = files.archive_of(scene_graphs)
    for name in (TRAINING_SCENE_GRAPHS, f"{TRAINING_SCENE_GRAPHS}.gz"):
        path = scene_graphs.with_name(name)
        if path in files.zip_members(archive) if archive else path.is_file():
            return path
    return None


def _map(
    source: Records | Located,
    record: type[T],
    kind: str,
    usual: str,
    function: Callable[[dict[str, T]], R],
    run: Run,
) -> Iterator[R]:
    if isinstance(source, Mapping):
        with files.naming(IN_MEMORY):
            yield function(convert_records(dict(source), record, IN_MEMORY, kind))
        return
    for path in source if isinstance(source, list) else locate(source, usual):
        read = _map_parquet if files.suffix(path) == ".parquet" else map_records
        yield from read(path, record, kind, function, run)


def _map_parquet(
    path: Path, record: type[T], kind: str, function: Callable[[dict[str, T]], R], run: Run
) -> Iterator[R]:
    """The Hugging Face copy: a row a question, with an `id` column."""
    import pyarrow.parquet as pq

    def process(batch: Any) -> R:
        records: dict[str, Any] = {}
        for row in batch.to_pylist():
            if records.setdefault(row["id"], row) is not row:
                raise AirError(f"{path}: id {row['id']!r} is given twice. Keep one.")
        return function(convert_records(records, record, path, kind))

    with files.reading(path, kind), files.open_binary(path) as file:
        table = pq.ParquetFile(file)
        wanted = {"id", *(field.encode_name for field in msgspec.structs.fields(record))}  # type: ignore[arg-type]
        columns = [name for name in table.schema_arrow.names if name in wanted]
        if "id" not in columns:
            raise AirError(f"{path}: has no `id` column, so it does not hold {kind}.")
        yield from run(process, table.iter_batches(8192, columns=columns))
