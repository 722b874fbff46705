"""A table's columns, and their cells as ids, text, numbers or flags."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from air_eval.errors import AirError

T = TypeVar("T")

_BLANKS = frozenset(("", ".", "-"))
"""Empty cells. EyeLink and SAS write a full stop."""
_MISSING = frozenset(
    (
        *("na", "n/a", "<na>", "na_character_", "nan", "-nan", "nat", "1.#ind", "-1.#ind", "1.#qnan"),
        *("-1.#qnan", "null", "(null)", "[null]", "<null>", "\\n", "#n/a", "#n/a n/a", "#na", "#nv", "#n/d"),
        *("#n/b", "#value!", "#ref!", "#name?", "#null!", "#num!", "#div/0!"),
    )
)
"""How R, pandas, databases and spreadsheets write that they have no value."""
_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "correct", "right", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "incorrect", "wrong", "falsch", "faux", "falso"), 0.0),
}
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ",."}
_COMMA = re.compile(r"\s*[+-]?\d+,\d+([eE][+-]?\d+)?\s*%?")
_FLOATS = (float, np.floating)


@dataclass(frozen=True)
class Columns:
    """The wanted columns of a table, by role. Cells are as the file has them: text, in a CSV."""

    origin: str
    names: dict[str, str]
    columns: dict[str, Sequence[Any]]
    lines: Sequence[int] | None = None
    unit: str = "record"
    """What `lines` counts."""
    header: Sequence[Any] = ()
    has_nulls: bool = True
    """If not, as in a CSV or a workbook, an empty cell stands for one."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __bool__(self) -> bool:
        return True

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {row + 1 if self.lines is None else self.lines[row]}"

    def lacks(self, names: Sequence[str]) -> AirError:
        return no_column(self.origin, names, self.header)

    def take(self, rows: Sequence[int]) -> "Columns":
        columns: dict[str, Sequence[Any]] = {
            role: list(map(cells.__getitem__, rows)) for role, cells in self.columns.items()
        }
        lines = range(1, len(self) + 1) if self.lines is None else self.lines
        return replace(self, columns=columns, lines=list(map(lines.__getitem__, rows)))

    def keys(self, role: str, *, blank: bool = False) -> list[str]:
        """Text to join rows by. If allowed, a blank is `""`."""
        cells = self.columns[role] if all_are(str, self.columns[role]) else self.text(role)
        forms = {cell: "" if cell is None or cell.strip() == "." else as_key(cell) for cell in set(cells)}
        if blank:
            # Not where a value is required: NA may be a person's initials.
            forms = {cell: "" if is_missing(cell) else form for cell, form in forms.items()}
        if not blank and "" in forms.values():
            self.labels(role)  # Names the row that lacks a value.
        return list(map(forms.__getitem__, cells))

    def text(self, role: str) -> list[str | None]:
        cells = self.columns[role]
        return list(map(str.strip, cells)) if all_are(str, cells) else self._convert(role, _text, "text")

    def labels(self, role: str) -> list[Any]:
        """Ids, which no row may lack. Numbers stay numbers, so that lost zeros can be noticed."""
        if all_are(str, self.columns[role]) and all(texts := self.text(role)):
            return texts
        cells = [cell.strip() if isinstance(cell, str) else cell for cell in self.columns[role]]
        for row, cell in enumerate(cells):
            if not np.isscalar(cell) or cell == "" or is_null(cell):
                raise AirError(
                    f"{self.where(row)}: no value for {self.names[role]!r}. Add it, or drop the row."
                )
        return cells

    def numbers(self, role: str) -> np.ndarray:
        """Floats, with NaN for a blank. A decimal comma is read unless it could mark thousands."""
        cells = self.columns[role]
        try:
            values = np.fromiter(map(float, cells), float, len(cells))
        except (ValueError, TypeError):
            self._refuse_thousands(role)
            values = np.array(self._convert(role, _number, "a number"), float)
        self._refuse_thousands_points(role, values)
        return values

    def flags(self, role: str) -> np.ndarray:
        """1.0 and 0.0 for the usual ways to write true and false, with NaN for a blank."""
        return np.array(self._convert(role, _flag, "true or false (1 or 0)"), float)

    def _convert(self, role: str, convert: Callable[[Any], T], expected: str) -> list[T]:
        values = []
        for row, cell in enumerate(self.columns[role]):
            try:
                values.append(convert(cell))
            except (ValueError, TypeError):
                raise AirError(
                    f"{self.where(row)}: {self.names[role]!r} is {cell!r:.60}, which is not {expected}."
                ) from None
        return values

    def _refuse_thousands(self, role: str) -> None:
        """`1,250` is a decimal only beside a plainer decimal comma, and then `1.250` is unsure."""
        cells = [cell.strip() if isinstance(cell, str) else "" for cell in self.columns[role]]
        if not any("," in cell for cell in cells):
            return
        everything = (c for c in chain.from_iterable(self.columns.values()) if isinstance(c, str))
        has_decimal_comma = any(_COMMA.fullmatch(c) and not _THOUSANDS[","].fullmatch(c) for c in everything)
        unsure = _THOUSANDS["." if has_decimal_comma else ","]
        if (row := next((row for row, cell in enumerate(cells) if unsure.fullmatch(cell)), None)) is not None:
            raise self._unsure_mark(role, row)

    def _refuse_thousands_points(self, role: str, values: np.ndarray) -> None:
        """`1.250` beside `980`, with no plainer decimal in the column, may be 1250."""
        cells, large = self.columns[role], values[values >= 100]
        if not len(large) or (large != large.round()).any():
            return
        pointed = [row for row, cell in enumerate(cells) if isinstance(cell, str) and "." in cell.strip(" .")]
        if pointed and all(
            values[row] < 100 and _THOUSANDS["."].fullmatch(cells[row].strip()) for row in pointed
        ):
            raise self._unsure_mark(role, pointed[0])

    def _unsure_mark(self, role: str, row: int) -> AirError:
        return AirError(
            f"{self.where(row)}: the mark in {self.columns[role][row].strip()!r} could be for thousands or "
            f"decimals. Save {self.names[role]!r} with a decimal point and no thousands separator."
        )


@lru_cache(maxsize=4096, typed=True)
def header_key(name: object) -> str:
    """What is left of a column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def as_key(cell: Any) -> str:
    """One text for 7, 7.0 and ` 7`, and for Unicode's ways to write one letter."""
    return unicodedata.normalize("NFKC", str(cell)).strip().removesuffix(".0")


def is_null(cell: Any) -> bool:
    if isinstance(cell, _FLOATS):
        return math.isnan(cell)
    # By name, since importing pandas takes longer than reading most files.
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def is_missing(cell: Any, *, blanks: bool = True) -> bool:
    """Whether a cell is null, a word such as NA or, with `blanks`, empty. `none` is a value."""
    if not isinstance(cell, str):
        return is_null(cell)
    text = cell.strip().lower()
    return text in _MISSING or (blanks and text in _BLANKS)


def all_are(kind: type, cells: Iterable[Any]) -> bool:
    return all(issubclass(found, kind) for found in set(map(type, cells)))


def _text(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell.strip()
    if is_null(cell):
        return None
    if not np.isscalar(cell):
        raise TypeError(cell)
    if isinstance(cell, bytes):
        return cell.decode().strip()
    # One missing value makes pandas turn a column of counts into floats.
    return str(cell).removesuffix(".0")


def _number(cell: Any) -> float:
    if not isinstance(cell, str):
        return math.nan if is_null(cell) else float(cell)
    text = cell.strip().lower().replace(",", ".").replace("−", "-")
    if text == "none" or is_missing(text):
        return math.nan
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _flag(cell: Any) -> float:
    value = _FLAGS.get(cell.strip().lower()) if isinstance(cell, str) else None
    value = _number(cell) if value is None else value
    if value not in (0, 1) and not math.isnan(value):
        raise ValueError(cell)
    return value


def no_column(origin: str, names: Sequence[str], header: Sequence[Any]) -> AirError:
    shown = ", ".join(str(name)[:40] for name in header[:30]) or "none"
    return AirError(f"{origin}: no column named {' or '.join(names[:3])}. Its columns: {shown}.")
