"""The DataFrames of `compare` and `correlate`, which show and plot themselves until they are changed."""

from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from pandas.plotting import PlotAccessor

from air_eval.analysis.metrics import find_metric
from air_eval.reporting.comparison import comparison_table
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.study.study import Study
from air_eval.workflow.inventory import synthetic_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Plots(PlotAccessor):
    """Draw the estimates with their 95% intervals, and return the axes.

    It takes `ax`, `figsize` and `title`. With any other argument, or once the frame has been changed, it is
    pandas' own `plot`.
    """

    def __call__(self, *args: Any, **options: Any) -> Any:
        from matplotlib.axes import Axes

        from air_eval.reporting.plots import axes_or_new

        if len(args) == 1 and isinstance(args[0], Axes | None):
            options, args = {"ax": args[0]} | options, args[1:]
        if args or options.keys() - {"ax", "figsize", "title"} or not self._parent._is_as_made():
            return super().__call__(*args, **options)
        ax, size = options.get("ax"), options.get("figsize")
        return self._parent._plot(axes_or_new(ax, *size) if size else ax, options.get("title"))


class ResultFrame(pd.DataFrame):
    """A slice or a copy is a plain DataFrame. One that was changed in place is shown and plotted as such."""

    _metadata = ["_as_made", "_about_data"]  # noqa: RUF012 (pandas asks for a list)
    _as_made: pd.DataFrame | None = None
    _about_data: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, study: Study) -> Self:
        result = cls(frame.copy())
        result.attrs, result._as_made = deepcopy(frame.attrs), frame
        result._about_data = tuple(synthetic_notes(study))
        return result

    def _is_as_made(self) -> bool:
        made = self._as_made
        # Compared as text, since a NaN in `attrs` is not equal to itself.
        return (
            made is not None and len(made) > 0 and made.equals(self) and repr(made.attrs) == repr(self.attrs)
        )

    @property
    def plot(self) -> _Plots:
        """Draws the estimates with their intervals, or as pandas does when given `x`, `y` or the like."""
        return _Plots(self)

    def _repr_html_(self) -> str | None:
        if not self._is_as_made():
            return super()._repr_html_()
        from air_eval.reporting.notebook import fragment

        table, warnings = self._table(), [*self._about_data, *self.attrs.get("warnings", ())]
        notes = [note for note in table.notes if note not in warnings]
        return fragment(
            table.caption, table.signature, [replace(table, caption="", notes=notes)], warnings=warnings
        )

    def _table(self) -> Table:
        raise NotImplementedError

    def _plot(self, ax: "Axes | None", title: str | None) -> "Axes":
        raise NotImplementedError


class Comparison(ResultFrame):
    def _table(self) -> Table:
        return comparison_table(self)

    def _plot(self, ax: "Axes | None", title: str | None) -> "Axes":
        from air_eval.reporting.plots import plot_rows

        table = self._table()
        place = table.columns.index("difference")
        rows = [
            Row(own.label or "Difference", [row.cells[place] for row in own.rows]) for own in table.blocks
        ]
        columns = [row.label for row in table.blocks[0].rows]
        notes = [
            # The caption has the sources' marks.
            table.caption if title else "",
            " ".join([*self._about_data, *self.attrs["warnings"], *self.attrs["notes"]]),
            table.signature,
        ]
        return plot_rows(ax, rows, columns, title or table.caption, "Difference", notes)


class Correlations(ResultFrame):
    def _table(self) -> Table:
        used = self[
            self["operation"].isin(self.loc[self["n"] > 0, "operation"]) | (self["operation"] == "all")
        ]
        columns = list(dict.fromkeys(used["operation"]))

        def row(own: pd.DataFrame, prefix: str) -> Row:
            cells = [
                Cell(
                    record[f"{prefix}r"],
                    record[f"{prefix}low"],
                    record[f"{prefix}high"],
                    details={name: record[prefix + name] for name in ("n", "p", "p_holm")},
                )
                for record in own.to_dict("records")
            ]
            source, marks, warnings = own.iloc[0][["source", "marks", "warnings"]]
            return Row(
                source, cells, marks.split(", ") if marks else (), warnings=[warnings] * bool(warnings)
            )

        blocks = [
            Block(label, [row(own, prefix) for _, own in used.groupby("source", sort=False)])
            for prefix, label in {"": "Pearson's r", "adjusted_": "Adjusted r"}.items()
        ]
        meanings = pd.Series(self.attrs["performance"])
        notes = [f"For {', '.join(own.index)}, r is with {what}." for what, own in meanings.groupby(meanings)]
        notes += [
            "n counts questions. The 95% intervals and p allow for questions that share an image. The "
            "adjusted r holds fixed the regions' size, the center score and the question's type, "
            "where they vary."
        ]
        caption = f"{find_metric(self['metric'].iloc[0]).label} against task performance"
        return Table(caption, "Source", columns, blocks, notes=notes, signature=self["signature"].iloc[0])

    def _plot(self, ax: "Axes | None", title: str | None) -> "Axes":
        from air_eval.reporting.plots import plot_rows

        table = self._table()
        plain, notes = table.blocks[0], [" ".join([*self._about_data, *table.notes[:-1]]), table.signature]
        return plot_rows(ax, plain.rows, table.columns, title or table.caption, plain.label, notes)
