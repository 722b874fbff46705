"""A table with a row a box, as the records of a steps file."""

import math
import re
from collections.abc import Iterator
from typing import Any

from air_eval.errors import AirError
from air_eval.formats.cells import Columns, as_key, is_missing
from air_eval.formats.tables import header_key, read_table

_CORNERS = {
    "x0": ("x0", "xmin", "left"),
    "y0": ("y0", "ymin", "top"),
    "x1": ("x1", "xmax", "right"),
    "y1": ("y1", "ymax", "bottom"),
}
_OF_A_QUESTION = ("image", "image_id", "question", "answer", "width", "height")
_OF_A_STEP = ("operation", "words", "after")
_KNOWN = {name: (name,) for name in ("question_id", "step", *_OF_A_QUESTION, *_OF_A_STEP)} | _CORNERS
_REQUIRED = ("question_id", "image", *_CORNERS)


def read(source: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """A column `tags.NAME` is a tag, and so is `type`. Any other that is not known stays in the record."""
    origin, known = "the steps given", {header_key(name) for names in _KNOWN.values() for name in names}
    header = map(str, read_table(source, _KNOWN, _REQUIRED, origin).header)
    others = [name.strip() for name in header if header_key(name) not in (*known, "")]
    tags = {name: re.sub(r"(?i)^tags?[.:_]", "", name) for name in others}
    tags = {name: tag for name, tag in tags.items() if tag != name or tag == "type"}
    table = read_table(source, _KNOWN | {name: (name,) for name in tags}, _REQUIRED, origin)
    cells = {role: table.text(role) for role in table.columns if role not in _CORNERS}
    boxes = list(zip(*(table.numbers(corner).tolist() for corner in _CORNERS)))
    rows_of: dict[str, list[int]] = {}
    for row, question_id in enumerate(table.labels("question_id")):
        rows_of.setdefault(question_id if isinstance(question_id, str) else as_key(question_id), []).append(
            row
        )

    def one(role: str, rows: list[int]) -> str | None:
        """The value of some rows, of which all but one may leave it blank."""
        given = {text: row for row in rows if role in cells and (text := cells[role][row])}
        if len(given) > 1:
            (first, _), (second, row), *_ = given.items()
            raise AirError(
                f"{table.where(row)}: {role} is {second!r}, but {first!r} in an earlier row of its own."
            )
        # NA may be the right answer, or a photo's name.
        return next((text for text in given if role in ("answer", "image") or not is_missing(text)), None)

    for question_id, rows in rows_of.items():
        steps: dict[Any, list[int]] = {}
        for row in rows:
            key = one("step", [row]) if "step" in table else (one("operation", [row]), one("words", [row]))
            steps.setdefault(as_key(key) if isinstance(key, str) else key, []).append(row)
        if all(isinstance(key, str) and key.isdecimal() for key in steps):
            steps = dict(sorted(steps.items(), key=lambda item: int(item[0])))
        record: dict[str, Any] = {role: one(role, rows) for role in _OF_A_QUESTION}
        record["tags"] = {tag: one(name, rows) for name, tag in tags.items()}
        record["steps"] = [
            {
                "operation": one("operation", own) or "evidence",
                "words": one("words", own),
                "after": _places(one("after", own), list(steps), table, own[0]),
                "regions": [{"box": boxes[row]} for row in own if not all(map(math.isnan, boxes[row]))],
            }
            for own in steps.values()
        ]
        where = table.where(rows[0]).removeprefix(f"{table.origin}, ")
        yield where, dict.fromkeys(set(others) - set(tags), "") | record | {"question_id": question_id}


def _places(after: str | None, names: list[Any], table: Columns, row: int) -> list[int]:
    """`after` holds values of the column `step`."""
    wanted = [as_key(name) for name in re.findall(r"[^\s,;|\[\]]+", after or "")]
    if unknown := [name for name in wanted if name not in names]:
        raise AirError(
            f"{table.where(row)}: `after` names {unknown[0]!r}, but its question has no such `step`."
        )
    return list(map(names.index, wanted))
