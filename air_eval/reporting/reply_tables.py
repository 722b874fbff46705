"""The findings about replies as the report's tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from air_eval.analysis.replies import FIFTHS, Findings
from air_eval.analysis.results import Results
from air_eval.reporting import reply_labels as labels
from air_eval.reporting.result_tables import ResultTables, mean_cells, source_row
from air_eval.reporting.table import Block, Cell, Row, Table

_SMALL_P = "A p of 0.000 is under 0.0005."


@dataclass(frozen=True)
class ReplyTables:
    layout: ResultTables
    sources: Sequence[Results]
    found: Findings

    def by_stem(self) -> dict[str, Table]:
        """Those that have a row."""
        tables = {
            "reply-mentions": self._mentions(),
            "reply-fifths": self._fifths(),
            "reply-words": self._stretches(),
            "reply-outcomes": self._outcomes(),
            "reply-hallucination": self._rates(),
            "reply-detection": self._detection(),
            "reply-left-out": self._left_out(),
        }
        return {stem: table for stem, table in tables.items() if table.rows}

    def _each(self, frame: pd.DataFrame, **equal: str) -> Iterator[tuple[Results, pd.DataFrame]]:
        """The sources that have rows with these values, with those rows."""
        for source in self.sources if len(frame) else ():
            wanted = pd.Series({"source": source.name} | equal)
            if len(own := frame[(frame[wanted.index] == wanted).all(axis=1)]):
                yield source, own

    def _mentions(self) -> Table:
        mentioned, summary = self.found.mentioned, self.found.summary.set_index("source")
        named = set(mentioned["operation"][mentioned["n"] > 0])
        columns = [operation for operation in self.layout.with_total if operation in named]
        rows = []
        for source, own in self._each(mentioned):
            about = [
                Cell(summary[column][source.name].item()) for column in ("replies", "cut_off", "mean_words")
            ]
            rows.append(source_row(source, [*about, *_share_cells(own.set_index("operation"), columns)]))
        caption = "The replies, and the share of their questions' steps that they mention."
        headings = ["replies", "cut off", "mean words", *columns]
        return self.layout.table("Steps mentioned", caption, headings, [Block("", rows)], [labels.MENTIONED])

    def _positions(self, scale: str, measure: str) -> Iterator[tuple[Results, pd.DataFrame]]:
        for source, own in self._each(self.found.positions, scale=scale, measure=measure):
            if own["n"].any():
                yield source, own.set_index("position")

    def _fifths(self) -> Table:
        blocks = []
        for measure in self.found.positions["measure"].unique():
            rows = []
            for source, own in self._positions("fifth", measure):
                last = own.iloc[-1]
                cells = [*mean_cells(own, FIFTHS), _change_cell(last), Cell(last["change_p"])]
                rows.append(source_row(source, cells))
            blocks.append(Block(labels.MEASURES[measure], rows))
        caption = "The mean attention of the words in each fifth of a reply."
        notes = [labels.EVIDENCE, labels.POSITIONS["fifth"], _SMALL_P]
        return self.layout.table("Along the reply", caption, [*FIFTHS, "last − first", "p"], blocks, notes)

    def _stretches(self) -> Table:
        positions = self.found.positions
        columns = list(positions["position"][positions["scale"] == "word"].unique())

        def row(source: Results, cells: list[Cell]) -> Row:
            return source_row(source, cells + [Cell(None)] * (len(columns) - len(cells)))

        blocks = [
            Block(
                labels.MEASURES[measure],
                [row(s, mean_cells(own, list(own.index))) for s, own in self._positions("word", measure)],
            )
            for measure in positions["measure"].unique()
        ]
        changes = [
            row(source, [_change_cell(stretch) for _, stretch in own.iterrows()])
            for source, own in self._positions("word", "evidence")
        ]
        blocks.insert(1, Block("Change on the evidence", changes * (len(columns) > 1)))
        caption = "The mean attention of words by their number in the reply, cut-off replies included."
        notes = [labels.EVIDENCE, labels.POSITIONS["word"]]
        return self.layout.table("By word number", caption, columns, blocks, notes)

    def _outcomes(self) -> Table:
        blocks = []
        for measure, label in labels.MEASURES.items():
            rows = []
            for source, own in self._each(self.found.outcomes, measure=measure):
                (row,) = own.to_dict("records")
                cells = [Cell(row[name]) for name in ("n_right", "n_wrong", "right", "wrong")]
                cells += [
                    Cell(row["difference"], row["low"], row["high"]),
                    Cell(row["p"]),
                    Cell(row["p_holm"]),
                ]
                rows += [source_row(source, cells)] * bool(row["images"])
            blocks.append(Block(label, rows))
        columns = ["n right", "n wrong", "right", "wrong", "difference", "p", "Holm p"]
        caption = "The replies that gave a right answer, against those that gave a wrong one."
        return self.layout.table("Right and wrong", caption, columns, blocks, [labels.OUTCOMES, _SMALL_P])

    def _rates(self) -> Table:
        rows = [
            source_row(source, _share_cells(own.set_index("rate"), list(labels.RATES)))
            for source, own in self._each(self.found.hallucination)
        ]
        caption = "How often the replies name an object that is not in the image."
        columns = list(labels.RATES.values())
        return self.layout.table("Hallucination", caption, columns, [Block("", rows)], [labels.HALLUCINATION])

    def _detection(self) -> Table:
        blocks = []
        for pairs, label in labels.PAIRS.items():
            rows = []
            for source, own in self._each(self.found.detection, pairs=pairs):
                records = own.set_index("predictor").to_dict("index")
                cells = [Cell(records["word"][name]) for name in ("n_present", "n_hallucinated")]
                cells += [_auroc_cell(records[predictor]) for predictor in labels.PREDICTORS]
                rows.append(source_row(source, cells))
            blocks.append(Block(label, rows))
        caption = "AUROC of a word's attention for objects that are in the image against hallucinated ones."
        columns = ["present", "hallucinated", *labels.PREDICTORS.values()]
        table = self.layout.table("Telling hallucinations", caption, columns, blocks, [labels.DETECTION])
        return replace(table, folds=False)

    def _left_out(self) -> Table:
        rows = [
            Row(row["source"], [Cell(row["table"]), Cell(row["what"]), Cell(row["count"])])
            for row in self.found.left_out.to_dict("records")
        ]
        caption, columns = "What the tables of replies leave out.", ["table", "what", "count"]
        table = self.layout.table("Replies left out", caption, columns, [Block("", rows)], [])
        return replace(table, folds=False)


def _share_cells(shares: pd.DataFrame, columns: Sequence[str]) -> list[Cell]:
    return mean_cells(shares.rename(columns={"share": "mean"}), columns)


def _change_cell(position: pd.Series) -> Cell:
    return Cell(position["change"], position["change_low"], position["change_high"])


def _auroc_cell(row: dict[Any, Any]) -> Cell:
    details = {"n": row["n_present"] + row["n_hallucinated"], "images": row["images"]}
    return Cell(row["auroc"], row["low"], row["high"], details=details)
