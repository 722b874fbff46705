"""Columns out of CSV, TSV, workbooks, Parquet, JSON and DataFrames, as people really save them."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from air_eval import limits
from air_eval.errors import AirError
from air_eval.formats.cells import Columns, all_are, header_key, no_column
from air_eval.formats.files import check_rows, numbered_lines, read_bytes, reading, suffix

Wanted = Mapping[str, Sequence[str]]
"""For each role, such as `id`, the names that its column may have, best first."""

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
HEADER_SEARCH_LINES = 200

_VALUES_IN_A_ROW = 5
_SPACE = re.compile(r"\s*")


def _locate(header: Sequence[object], wanted: Wanted) -> dict[str, int]:
    keys = [header_key(name) for name in header]
    found = {}
    for role, names in wanted.items():
        key = next((key for key in map(header_key, names) if key in keys), None)
        if key is not None:
            found[role] = keys.index(key)
    return found


def _choose(header: Sequence[Any], wanted: Wanted, required: Iterable[str], origin: str) -> dict[str, int]:
    found = _locate(header, wanted)
    for role in required:
        if role not in found:
            raise no_column(origin, wanted[role], header)
    return found


def require_single(table: Columns, roles: Iterable[str]) -> None:
    keys = [header_key(name) for name in table.header]
    for name in (table.names[role] for role in roles):
        if keys.count(header_key(name)) > 1:
            raise AirError(f"{table.origin}: two columns are named {name!r}. Rename or remove one.")


def read_table(
    source: Any, wanted: Wanted, required: Sequence[str], origin: str = "", *, spare: Sequence[str] = ()
) -> Columns:
    """Read the wanted columns of a file, a DataFrame, a list of records or a mapping of columns.

    The `spare` roles may go unused, so they may be there twice. Call `require_single` before using one.
    """
    table = _read_columns(*load_json(source, origin), wanted, required)
    require_single(table, (role for role in table.names if role not in spare))
    return table


def _read_columns(source: Any, origin: str, wanted: Wanted, required: Sequence[str]) -> Columns:
    if not isinstance(source, Path):
        return _from_memory(source, wanted, required, origin)
    # Not .xls: EyeLink's Data Viewer gives that ending to its tab-separated text.
    if suffix(source) in (".xlsb", ".ods", ".numbers"):
        raise AirError(f"{source}: this kind of workbook is not read. Save it as CSV or .xlsx.")
    if suffix(source) in (".xlsx", ".xlsm"):
        with reading(source, "a workbook"):
            return _from_workbook(source, wanted, required)
    if suffix(source) in (".parquet", ".pq"):
        with reading(source, "Parquet"):
            return _from_parquet(source, wanted, required)
    with reading(source, "a table"):
        return _from_text(source, wanted, required)


class _RepeatedKeys(dict[str, Any]):
    """A JSON object that gives a key twice. `items` keeps both values, so that neither wins unnoticed."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def items(self) -> Any:
        return self.pairs


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    return content if len(content) == len(pairs) else _RepeatedKeys(pairs)


def load_json(source: Any, origin: str, *, all_repeats: bool = False) -> tuple[Any, str]:
    """The content of a JSON file, a `Path` for any other file, or data as it is; and its name in messages.

    With `all_repeats`, the `items` of every object keep a key that is given twice, and not only the first's.
    """
    if not isinstance(source, str | os.PathLike):
        return source, origin
    path = Path(source)
    return _read_documents(path, all_repeats) if suffix(path) in JSON_SUFFIXES else path, str(path)


def _read_documents(path: Path, all_repeats: bool) -> Any:
    """A JSON file's value, or the list of a JSON Lines file's. NaN is allowed, as Python writes it."""
    with reading(path, "JSON"):
        text = decoded(read_bytes(path, limits.MAX_TABLE_BYTES)).read().rstrip()
        # Each comma is a value to come, and a record has several.
        check_rows(max(text.count("{"), text.count("["), text.count(",") // _VALUES_IN_A_ROW))
        # Only the first value can be keyed by id; a hook on every record would double the time.
        plain, end = json.JSONDecoder(object_pairs_hook=_object if all_repeats else None), 0
        decoder = json.JSONDecoder(object_pairs_hook=_object) if text.lstrip().startswith("{") else plain
        documents: list[Any] = []
        while end < len(text) or not documents:
            start = _SPACE.match(text, end).end()  # type: ignore[union-attr]
            document, end = (plain if documents else decoder).raw_decode(text, start)
            documents.append(document)
    return documents[0] if len(documents) == 1 else documents


def decoded(content: bytes) -> IO[str]:
    from charset_normalizer import from_bytes

    # EyeLink's Data Viewer writes UTF-16, and Excel on Windows cp1252.
    match = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf).best()
    if match is None:
        raise ValueError("it is not text")
    return io.TextIOWrapper(io.BytesIO(content), {"utf_8": "utf_8_sig"}.get(match.encoding, match.encoding))


def _from_memory(source: Any, wanted: Wanted, required: Sequence[str], origin: str) -> Columns:
    column: Callable[[Any], Sequence[Any]]
    if hasattr(source, "reset_index"):
        frame = source.reset_index() if any(n and n not in source for n in source.index.names) else source
        header, column = list(frame), lambda name: frame[name].to_numpy(object, na_value=None).tolist()
    else:
        records = _records(source, origin)
        header = list(dict.fromkeys(chain.from_iterable(records)))
        column = lambda name: [record.get(name) for record in records]  # noqa: E731
    names = {role: header[i] for role, i in _choose(header, wanted, required, origin).items()}
    return Columns(origin, names, {role: column(name) for role, name in names.items()}, header=header)


def _records(source: Any, origin: str) -> Sequence[dict[Any, Any]]:
    if isinstance(source, Mapping):
        if not all(isinstance(cells, list | tuple | dict | np.ndarray) for cells in source.values()):
            return [dict(source)]
        # Columns: lists, or {row: cell} as pandas writes them.
        columns = [list(c.values()) if isinstance(c, dict) else np.array(c, object) for c in source.values()]
        if len(set(map(len, columns))) > 1:
            raise AirError(f"{origin}: its columns differ in length. Give each a value for every row.")
        return [dict(zip(source, cells)) for cells in zip(*columns)]
    if not isinstance(source, list | tuple) or not all_are(dict, source):
        raise AirError(f"{origin}: expected a list of records, each with named fields.")
    return source


def _from_parquet(path: Path, wanted: Wanted, required: Sequence[str]) -> Columns:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(io.BytesIO(read_bytes(path, limits.MAX_TABLE_BYTES)))
    check_rows(file.metadata.num_rows)
    header = file.schema_arrow.names
    names = {role: header[i] for role, i in _choose(header, wanted, required, str(path)).items()}
    table = file.read(list(set(names.values())))
    columns = {role: table[table.column_names.index(name)].to_pylist() for role, name in names.items()}
    return Columns(str(path), names, columns, unit="row", header=header)


def _from_workbook(path: Path, wanted: Wanted, required: Sequence[str]) -> Columns:
    from air_eval.formats.workbooks import read_sheets

    def named(cells: list[Any]) -> int:
        return len(_locate(cells, wanted))

    sheets = {name: rows for name, rows in read_sheets(path).items() if rows}
    headers = {name: max(rows[:HEADER_SEARCH_LINES], key=named) for name, rows in sheets.items()}
    fitting = [
        name for name, cells in headers.items() if named(cells) >= min(max(len(required), 2), len(wanted))
    ]
    if len(fitting) > 1:
        raise AirError(f"the sheets {fitting[0]!r} and {fitting[1]!r} could both be the table. Keep one.")
    sheet = next(iter(fitting or sheets), "")
    rows, header = sheets.get(sheet, []), headers.get(sheet, [])
    found = _choose(header, wanted, required, str(path))
    if not found:
        raise no_column(str(path), [names[0] for names in wanted.values()], header)
    kept, first = {}, next(iter(found.values()))
    for number, cells in islice(enumerate(rows, 1), rows.index(header) + 1, None):
        cells += [""] * (len(header) - len(cells))
        if cells[first] == header[first]:
            _require_same_header(cells, wanted, found, f"{path}, row {number}")
        elif any(str(cell).strip() for cell in cells):
            kept[number] = cells
    columns: dict[str, Sequence[Any]] = {
        role: [cells[i] for cells in kept.values()] for role, i in found.items()
    }
    names = {role: header[i] for role, i in found.items()}
    return Columns(str(path), names, columns, list(kept), "row", header, has_nulls=False)


def _require_same_header(cells: Sequence[Any], wanted: Wanted, found: dict[str, int], where: str) -> None:
    """Files joined end to end repeat their header."""
    if _locate(cells, wanted) != found:
        raise AirError(
            f"{where}: a second header has other columns, or another order. Give every part the same columns."
        )


def _find_header(text: str, wanted: Wanted) -> tuple[int, str, list[str]]:
    """The first of the lines that name most wanted columns: its number, its delimiter and its cells."""
    candidates = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for number, line in enumerate(islice(io.StringIO(text, None), HEADER_SEARCH_LINES))
        for delimiter in ",\t;|"
    ]
    # With no name found, the widest line is the best guess to show in the message.
    return max(
        candidates,
        key=lambda c: (len(_locate(c[2], wanted)), sum(any(map(str.isalpha, cell)) for cell in c[2])),
        default=(0, ",", []),
    )


def _from_text(path: Path, wanted: Wanted, required: Sequence[str]) -> Columns:
    content = read_bytes(path, limits.MAX_TABLE_BYTES)
    check_rows(content.count(b"\n") or content.count(b"\r"))
    text = decoded(content)
    try:
        above, delimiter, header = _find_header(text.read(2_000_000), wanted)
        text.seek(0)
        found = _choose(header, wanted, required, str(path))
        lines = islice(map(itemgetter(1), numbered_lines(text)), above + 1, None)
        # Strict, or a quote left open would swallow the rows after it.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        if not found:
            raise no_column(str(path), [names[0] for names in wanted.values()], header)
        width, names = len(header), [header[i] for i in found.values()]
        first, name = next(iter(found.values())), names[0]
        pick = itemgetter(*found.values()) if len(found) > 1 else itemgetter(slice(first, first + 1))
        kept: list[str] = []
        numbers = []
        for cells in reader:
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    raise AirError(
                        f"{path}, line {above + 1 + reader.line_num}: {len(cells)} cells under {width} "
                        f"names. Put quotes around a value that holds {delimiter!r}."
                    )
                cells += [""] * (width - len(cells))
            if cells[first] == name:
                _require_same_header(cells, wanted, found, f"{path}, line {above + 1 + reader.line_num}")
            elif cells[first].strip() or "".join(cells).strip():
                kept += pick(cells)
                numbers.append(above + 1 + reader.line_num)
    except csv.Error as error:
        raise AirError(f"{path}: cannot be read as a table ({error}). Is a quote left open?") from error
    columns: dict[str, Sequence[Any]] = {role: kept[i :: len(found)] for i, role in enumerate(found)}
    return Columns(str(path), dict(zip(found, names)), columns, numbers, "line", header, has_nulls=False)
