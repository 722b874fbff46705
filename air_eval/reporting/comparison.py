"""What `compare` returns, as a table for reading and as files."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.differences import MATCHED, UNMATCHED
from air_eval.analysis.metrics import find_metric
from air_eval.analysis.variation import MIN_STRATUM_IMAGES
from air_eval.reporting.table import Block, Cell, Row, Table, marked
from air_eval.reporting.text import frame_to_csv, to_latex, to_markdown

_COLUMNS = ("n", "first", "second", "difference", "p", "Holm p")
_MEANING = (
    "n counts the steps that both score. The 95% intervals and p allow for steps that share an image. "
    f"There are none on under {MIN_IMAGES} images, or where all are alike."
)
_OF_STRATA = f"A stratum needs {MIN_STRATUM_IMAGES} images, and its interval and p also allow for skew."


def _p(value: float) -> str | None:
    return None if pd.isna(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def _row(label: str, record: Mapping[Any, Any], prefix: str) -> Row:
    own = {name.removeprefix(prefix): value for name, value in record.items() if name.startswith(prefix)}
    cells = [
        Cell(record[f"{MATCHED}n" if prefix else "n"]),
        Cell(own["first"]),
        Cell(own["second"]),
        Cell(own["difference"], own["low"], own["high"]),
        *(Cell(_p(own[name])) for name in ("p", "p_holm")),
    ]
    return Row(label, cells)


def _variation_notes(about: Mapping[Any, Any], strata: int) -> list[str]:
    notes = []
    for prefix, what in {"": "difference", MATCHED: "matched difference"}.items():
        if (test := about.get(f"{prefix}variation")) is None:
            continue
        if pd.isna(test["p"]):
            notes.append(
                f"There is no test of whether the {what} varies with {about['by']}. It needs two strata "
                "with an interval, and more images than strata."
            )
            continue
        among = f", among the {test['strata']} strata that have an interval" * (test["strata"] < strata)
        p = "< 0.001" if test["p"] < 0.001 else f"= {test['p']:.3f}"
        notes.append(
            f"Test that the {what} varies with {about['by']}{among}: "
            f"F({test['df1']}, {test['df2']:.1f}) = {test['f']:.2f}, p {p}."
        )
    return notes


def comparison_table(frame: pd.DataFrame) -> Table:
    """A block as scored and, where resolutions differ, a matched one. Operations with no step have no row."""
    about, heading = frame.attrs, frame.columns[0]
    records = frame[frame["n"] > 0].to_dict("records")
    strata = len(records) - 1
    if strata == 1 and not about["by"]:  # The total would repeat the row.
        del records[1]
    labels = {"": ""}
    if f"{MATCHED}n" in frame:
        labels = {"": "As scored", MATCHED: "Matched in resolution"}
        if not frame[f"{MATCHED}n"].equals(frame["n"]):
            every, some = frame["n"].iloc[-1], frame[f"{MATCHED}n"].iloc[-1]
            labels = {
                "": f"As scored, on all {every:,} steps",
                UNMATCHED: f"As scored, on {some:,} of them",
                MATCHED: f"Matched, on those {some:,}",
            }
    blocks = [
        Block(label, [_row(record[heading], record, prefix) for record in records])
        for prefix, label in labels.items()
    ]
    first, second = (marked(about[side], about["marks"][about[side]]) for side in ("first", "second"))
    caption = f"{find_metric(about['metric']).label} of {first} minus {second}"
    meaning = f"{_MEANING} {_OF_STRATA}" if about["by"] else _MEANING
    return Table(
        f"{caption}, by {about['by']}" if about["by"] else caption,
        about["by"] or heading,
        _COLUMNS,
        blocks,
        notes=[*_variation_notes(about, strata), *about["warnings"], *about["notes"], meaning],
        signature=about["signature"],
    )


def _csv(frame: pd.DataFrame) -> str:
    """Every row also says what was compared, so that several files can be joined."""
    about = frame.attrs
    columns = {"by": about["by"]} if about["by"] else {}
    columns |= {
        f"{name}_p": about[name]["p"] for name in ("variation", f"{MATCHED}variation") if name in about
    }
    for side in ("first", "second"):
        columns |= {f"{side}_source": about[side], f"{side}_marks": ", ".join(about["marks"][about[side]])}
    columns |= {name: about[name] for name in ("metric", "seed", "signature")}
    return frame_to_csv(
        frame.assign(**columns, **{name: " ".join(about[name]) for name in ("warnings", "notes")})
    )


def with_interval_column(table: Table, minus: str = "-") -> Table:
    """A `comparison_table` with the intervals beside the differences, so that a row takes one line."""
    at = _COLUMNS.index("difference") + 1

    def widen(row: Row) -> Row:
        interval = Cell(table.interval(row.cells[at - 1]).replace("-", minus) or None)
        return replace(row, cells=[*row.cells[:at], interval, *row.cells[at:]])

    blocks = [replace(block, rows=list(map(widen, block.rows))) for block in table.blocks]
    return replace(table, columns=[*_COLUMNS[:at], "95% interval", *_COLUMNS[at:]], blocks=blocks)


def _for_a_paper(frame: pd.DataFrame, minus: str) -> Table:
    table = with_interval_column(comparison_table(frame), minus)
    names = {side: frame.attrs[side] for side in ("first", "second")}
    return replace(table, columns=[names.get(column, column) for column in table.columns])


WRITERS: dict[str, Callable[[pd.DataFrame], str]] = {
    ".csv": _csv,
    ".md": lambda frame: to_markdown(_for_a_paper(frame, "-")),
    ".tex": lambda frame: to_latex(_for_a_paper(frame, "−")),
}
