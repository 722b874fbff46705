"""The cells of an Excel workbook. No formula is run: its cell has the value that was saved with it."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from air_eval import limits
from air_eval.formats.files import check_bytes, check_rows, read_bytes


def read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    """Each visible sheet's rows, from its first. An empty cell is `""`."""
    file = io.BytesIO(read_bytes(path, limits.MAX_TABLE_BYTES))
    with zipfile.ZipFile(file) as archive:
        check_bytes(sum(part.file_size for part in archive.infolist()), limits.MAX_TABLE_BYTES, "its content")
    try:
        # openpyxl warns of styles and extensions, which say nothing of values.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            return {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except (TypeError, IndexError) as error:
        raise ValueError(str(error)) from error


def _rows(sheet: Any) -> list[list[Any]]:
    sheet.reset_dimensions()  # Some programs record a wrong size, at which openpyxl would stop.
    rows = []
    for cells in sheet.iter_rows(values_only=True):
        rows.append(
            [unescape(cell) if isinstance(cell, str) else "" if cell is None else cell for cell in cells]
        )
        check_rows(len(rows))
    return rows
