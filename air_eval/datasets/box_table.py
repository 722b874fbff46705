"""A table with a row a box, as the records of a steps file."""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from air_eval.errors import AirError, log
from air_eval.formats.cells import Columns, as_key, header_key, is_missing, is_null
from air_eval.formats.tables import read_table
from air_eval.steps.question import EVIDENCE

_CORNERS = {
    "x0": ("x0", "xmin", "left"),
    "y0": ("y0", "ymin", "top"),
    "x1": ("x1", "xmax", "right"),
    "y1": ("y1", "ymax", "bottom"),
}
_COUNTED_FROM_1 = {"x0": ("x1",), "y0": ("y1",), "x1": ("x2",), "y1": ("y2",)}
_OF_A_QUESTION = ("image", "image_id", "question", "width", "height")
_OTHERS = {
    name: (name,)
    for name in ("question_id", *_OF_A_QUESTION, "answer", "step", "operation", "words", "after")
}
_ORIGIN = "the steps given"


def read(source: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """A column `tags.NAME` is a tag, and so is `type`. Any other that is not known stays in the record."""
    first = read_table(source, _OTHERS, ["question_id", "image"], _ORIGIN)
    header = [str(name).strip() for name in first.header]
    keys = set(map(header_key, header))
    if keys & {"steps", "regions"}:
        raise AirError(f"{first.origin}: a table has a row for each box. Save nested steps as JSON Lines.")
    wanted = _OTHERS | (_COUNTED_FROM_1 if "x2" in keys and "x0" not in keys else _CORNERS)
    known = {header_key(name) for names in wanted.values() for name in names} | {""}
    others = {name: re.sub(r"(?i)^tags?[.:_]", "", name) for name in header if header_key(name) not in known}
    tags = {name: tag for name, tag in others.items() if tag != name or tag == "type"}
    # A column named as a field that is nested would be taken for that field.
    unread = {
        f"{name} " if name in ("tags", "conventions") else name: "" for name in others if name not in tags
    }
    rows = _Rows(read_table(source, wanted | {name: (name,) for name in tags}, list(_CORNERS), _ORIGIN))

    for question_id, own in rows.by_question().items():
        record: dict[str, Any] = {role: rows.one(role, own) for role in _OF_A_QUESTION}
        record |= {"question_id": question_id, "answer": rows.answer(own), "steps": rows.steps(own)}
        record["tags"] = {tag: rows.one(name, own) for name, tag in tags.items()}
        yield rows.table.where(own[0]).removeprefix(f"{first.origin}, "), unread | record
    if rows.missing_answers:
        log.warning(
            f"{first.origin}: {rows.missing_answers:,} answers are NA or the like, and count as unknown."
        )


class _Rows:
    def __init__(self, table: Columns) -> None:
        self.table, self.missing_answers = table, 0
        self._cells = {role: table.text(role) for role in table.columns if role not in (*_CORNERS, "answer")}
        self._cells["answer"] = _answer_texts(table)
        self._boxes = list(zip(*(table.numbers(corner).tolist() for corner in _CORNERS)))
        if "width" in table and "height" in table:
            sizes = zip(self._boxes, table.numbers("width").tolist(), table.numbers("height").tolist())
            moved = [(x1 - x0, y1 - y0, w, h) for (x0, y0, x1, y1), w, h in sizes if x0 + y0 > 2 and w > 0]
            if moved and all(abs(dx - w) + abs(dy - h) <= 2 for dx, dy, w, h in moved):
                raise AirError(
                    f"{table.origin}: `width` and `height` are the boxes'. Give the images', or none."
                )

    def _refuse(self, row: int, fault: str) -> AirError:
        return AirError(f"{self.table.where(row)}: {fault}")

    def by_question(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, label in enumerate(self.table.labels("question_id")):
            if re.fullmatch(r"\d([.,]\d+)?E\+\d+", str(label)):
                raise self._refuse(row, f"a spreadsheet has rounded the id {label}. Save the ids as text.")
            rows.setdefault(label if isinstance(label, str) else as_key(label), []).append(row)
        return rows

    def one(self, role: str, rows: list[int]) -> str | None:
        """The value of some rows, of which all but one may leave it blank."""
        given = {text: row for row in rows if role in self._cells and (text := self._cells[role][row])}
        if len(given) > 1:
            (first, _), (second, row), *_ = given.items()
            raise self._refuse(row, f"{role} is {second!r}, but {first!r} in an earlier row of its own.")
        return next((text for text in given if role in ("answer", "image") or not is_missing(text)), None)

    def answer(self, rows: list[int]) -> Any:
        """With the type that it had before it was saved as text."""
        if (text := self.one("answer", rows)) is None:
            return None
        if is_missing(text):
            self.missing_answers += 1
            return None
        if not (text.startswith("[") and text.endswith("]")):
            return {"true": True, "false": False}.get(text.lower(), text)
        with suppress(ValueError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError):
            # NumPy prints no commas, and Python would join its words.
            if repr(answers := ast.literal_eval(text)).replace(" ", "") == text.replace(" ", ""):
                return answers
        raise self._refuse(rows[0], f'{text!r:.60} is no list of answers. Write it as ["one", "another"].')

    def steps(self, rows: list[int]) -> list[dict[str, Any]]:
        roles = ["step"] if "step" in self.table else ["operation", "words"]
        keys = {row: tuple(as_key(self.one(role, [row]) or "") for role in roles) for row in rows}
        names = list(dict.fromkeys(keys.values()))
        for row, key in keys.items():
            for at, role in enumerate(roles):
                if not key[at] and any(other[:at] == key[:at] and other[at] for other in names):
                    raise self._refuse(row, f"`{role}` is blank, so its step is unclear. Fill it in.")
        if roles == ["step"] and all(name.isdecimal() for (name,) in names):
            names.sort(key=lambda name: int(name[0]))
        groups = ([row for row in rows if keys[row] == name] for name in names)
        return [
            {
                "operation": self.one("operation", own) or EVIDENCE,
                "words": self.one("words", own),
                "after": self._places(own, names),
                "regions": [{"box": self._boxes[row]} for row in own if self._has_box(row)],
            }
            for own in groups
        ]

    def _has_box(self, row: int) -> bool:
        if 0 < (blank := sum(map(math.isnan, self._boxes[row]))) < 4:
            raise self._refuse(row, "a corner of its box is blank. Give all four, or none.")
        return not blank

    def _places(self, rows: list[int], names: list[tuple[str, ...]]) -> list[int]:
        """`after` holds values of the column `step`."""
        wanted = [(as_key(name),) for name in re.findall(r"[^\s,;|\[\]]+", self.one("after", rows) or "")]
        if unknown := [name for name in wanted if name not in names]:
            raise self._refuse(
                rows[0], f"`after` names {unknown[0][0]!r}, but its question has no such `step`."
            )
        return list(map(names.index, wanted))


def _answer_texts(table: Columns) -> list[str | None]:
    if "answer" not in table:
        return [None] * len(table)
    cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in table.columns["answer"]]
    texts = [
        json.dumps(cell) if isinstance(cell, list | tuple) else None if is_null(cell) else str(cell).strip()
        for cell in cells
    ]
    # One missing value makes pandas turn a column of counts into floats.
    if all(re.fullmatch(r"-?\d+\.\d+", text) for text in texts if text and not is_missing(text)):
        return [text and text.removesuffix(".0") for text in texts]
    return texts
