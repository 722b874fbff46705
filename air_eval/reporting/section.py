"""A part of the report with a heading on the page, and a folder, of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from air_eval.reporting.table import Table


@dataclass(frozen=True)
class Section:
    """Its tables and figures are by their files' stems. No two tables of a report may share one."""

    folder: str
    title: str
    tables: Mapping[str, Table]
    about: str = ""
    """What the page says under the heading."""
    figures: Mapping[str, tuple[Figure, str]] = field(default_factory=dict)
    """Each with its caption."""
