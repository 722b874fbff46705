"""Tables 5 and 6 from the runs' results."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.datasets.gqa.programs import OPERATIONS
from air_eval.models.experiments.plan import BLIND, CONTROLS, TABLE_5, TABLE_6, Variant
from air_eval.models.experiments.runs import Result
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.study.study import Study

ATTENTION = {"air_e": "AiR-E, whole map", "own_step_air_e": "AiR-E, own step"}
ATTENTION_NOTE = (
    "AiR-E is the mean over the validation questions' steps: of the whole map, and of the map that the model"
    " made for that step (its last, where it stopped sooner)."
)


def thin_columns(study: Study) -> list[str]:
    steps = study.steps[study.steps["n_regions"] > 0]
    if steps["image_id"].nunique() < MIN_IMAGES:
        return ["val_accuracy", "test_accuracy", *ATTENTION, *OPERATIONS]
    images = steps.groupby("operation", observed=False)["image_id"].nunique()
    return images.index[images < MIN_IMAGES].tolist()


def runs_frame(results: Mapping[str, Result], seeds: Sequence[int]) -> pd.DataFrame:
    """A row for each run."""
    rows = {}
    for variant in TABLE_5 + TABLE_6:
        for seed in seeds:
            result = results[variant.run(seed)]
            measured = {name: getattr(result, name) for name in ("val_accuracy", "test_accuracy", *ATTENTION)}
            measured |= {operation: result.by_operation.get(operation) for operation in OPERATIONS}
            rows[variant.run(seed)] = {"model": variant.model, "seed": seed} | measured
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")
    return frame.astype(dict.fromkeys(frame.columns[2:], float))


@dataclass(frozen=True)
class Tables:
    runs: pd.DataFrame
    seeds: Sequence[int]
    notes: Sequence[str]
    """What holds for every table."""
    simulated_observers: bool
    signature: str
    thin: Collection[str] = ()
    """The columns that rest on too few images to have a best."""

    def all(self) -> dict[str, Table]:
        tested = self.runs["test_accuracy"].notna().any()
        validation = {"val_accuracy": "Accuracy (%), val"}
        accuracy = {"test_accuracy": "Accuracy (%), test"} if tested else validation
        seeing = [variant for variant in TABLE_5 if variant != BLIND]
        return {
            "table-5": self._table(
                "Table 5",
                "UpDown under each supervision.",
                "Method",
                TABLE_5,
                accuracy | ATTENTION,
                "test-dev",
            ),
            "table-5-operations": self._table(
                "Table 5, by operation",
                "AiR-E of the whole map, by operation.",
                "Method",
                seeing,
                {operation: operation for operation in OPERATIONS},
            ),
            "table-6": self._table(
                "Table 6",
                "AiR-M at each weight of the operation loss.",
                "φ",
                TABLE_6,
                validation | ATTENTION,
                "val",
            ),
        }

    def _table(
        self,
        title: str,
        caption: str,
        heading: str,
        variants: Sequence[Variant],
        columns: Mapping[str, str],
        published_on: str = "",
    ) -> Table:
        own = [
            self.runs.loc[[variant.run(seed) for seed in self.seeds], list(columns)] for variant in variants
        ]
        best = pd.DataFrame(
            [runs.mean() for variant, runs in zip(variants, own) if variant not in CONTROLS]
        ).max()
        best[best.index.isin(self.thin)] = float("nan")
        rows = []
        for variant, runs in zip(variants, own):
            cells = [_cell(runs[name], best[name], 1 if "accuracy" in name else 2) for name in columns]
            cells += [Cell(variant.published)] * bool(published_on)
            simulated = variant.model == "updown-han" and self.simulated_observers
            rows.append(
                Row(variant.label, cells, ["simulated observers"] * simulated, apart=variant in CONTROLS)
            )
        spread = (
            f"Mean ± standard deviation of {len(self.seeds)} seeds." if len(self.seeds) > 1 else "One seed."
        )
        notes = [*self.notes, f"{spread} Bold marks the highest mean, however close the next."]
        notes += ["The last rows are controls that the supplement lacks."] * any(row.apart for row in rows)
        notes += [ATTENTION_NOTE] * ("air_e" in columns)
        if any(row.marks for row in rows):
            notes.append("HAN learns from simulated observers, who know the regions. Real people do not.")
        headings = [*columns.values(), *[f"Paper's accuracy, GQA {published_on}"] * bool(published_on)]
        return Table(caption, heading, headings, [Block("", rows)], title, notes, self.signature, digits=2)


def _cell(values: pd.Series, best: float, digits: int) -> Cell:
    if values.isna().all():
        return Cell(None)
    spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    details = {"mean": values.mean(), "sd": values.std()}
    return Cell(f"{values.mean():z.{digits}f}{spread}", bold=values.mean() == best, details=details)
