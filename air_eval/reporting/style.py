"""The look that all figures share. They are drawn without pyplot, so no window opens."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.textpath import text_to_path

from air_eval.reporting.escape import code_point, one_line

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""From Okabe and Ito's palette, which colour-blind readers can tell apart."""
MARKERS = "osD^vPX"
GREY = "#6B6B6B"
PAGE_WIDTH = 6.9
"""Inches across both columns of a conference page."""

_SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.labelsize": 8,
    "figure.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_UNDATED: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def paper_style() -> Iterator[None]:
    """The settings to draw under, as a `with` block or a decorator. In it, `$` is a dollar sign."""
    with matplotlib.style.context(["default", _SETTINGS]):
        yield


def blank_figure(width: float, height: float) -> Figure:
    """A figure of so many inches, on which everything is placed by hand."""
    return Figure(figsize=(width, height), layout="none")  # type: ignore[arg-type]


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())


def drawable(text: str) -> str:
    """A user's text on one line, with code points in place of the characters that the font lacks."""
    return "".join(c if ord(c) in _glyphs() else code_point(c) for c in one_line(text))


def shortened(text: str, longest: int = 36) -> str:
    """A drawable label that loses its middle if it is long, since names tend to differ at their ends."""
    text, half = drawable(text), longest // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[1 - half :]}"


def wrapped(text: str, width: int, lines: int | None = None) -> str:
    """A drawable text in lines of so many characters."""
    return textwrap.fill(drawable(text), width, max_lines=lines, placeholder=" …", break_on_hyphens=False)


def number(value: float) -> str:
    """Two decimals, with a true minus sign as on the axes."""
    return f"{value:z.2f}".replace("-", "−")


def text_width(text: str, points: float) -> float:
    """How wide one line of drawable text is, in inches."""
    font = font_manager.FontProperties(family="DejaVu Sans", size=points)
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]) / 72


@paper_style()
def figure_bytes(figure: Figure, file_format: str, dpi: int = 200) -> bytes:
    """The figure as a `png`, `pdf` or `svg` file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=dpi, metadata=_UNDATED.get(file_format))
    return buffer.getvalue()


def figure_files(stem: str, figure: Figure, dpi: int = 200) -> dict[str, bytes]:
    """`stem.png` and `stem.pdf`."""
    png = figure_bytes(figure, "png", dpi)
    figure.set_layout_engine("none")  # Laying out again would double the time and move nothing.
    return {f"{stem}.png": png, f"{stem}.pdf": figure_bytes(figure, "pdf", dpi)}
