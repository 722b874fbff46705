"""Where does AiR-M raise accuracy on the synthetic world, and why are `compare` questions not learned?

    python benchmarks/air_m.py reports/air-m-effect

This set-up was committed before it was run. Each of the seeds 11 to 15 draws its own scenes and first
weights. Every model has the demo's recipe (`small`, 940 updates) and Eq. 4's scorer where it has a choice,
and is measured after its last update on 4,800 questions about other scenes.

The primary comparison is AiR-M's accuracy minus plain UpDown's, paired by seed, with few examples, longer
programs and shifted priors. AiR-M counts as helping in one of these if that gain's two-sided t test gives
p < 0.05 / 3, and its 95% interval against the same network without the attention loss is above 0 too.
All else is descriptive. The condition with 25 epochs was added after the others' results, to check why.

A pilot on other scenes ran the probes, both models on `compare` alone and on the usual questions, and only
the plain and blind models in the three primary conditions, to see that they leave room either way.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import air_m_questions as asking
import numpy as np
import pandas as pd
import torch
from held_out import write_table
from scipy import stats

import air_eval
from air_eval.models.data.dataset import Dataset
from air_eval.models.layers.fusions import LowRank
from air_eval.reporting.table import Block, Cell, Row, Table

SEEDS = (11, 12, 13, 14, 15)
VALIDATION = 4_800
AIR_M, PLAIN, NO_LOSS, BLIND, MUTAN = "AiR-M", "UpDown", "No attention loss", "Question only", "MUTAN"
MODELS = {
    BLIND: "question-only",
    MUTAN: "mutan-o-soft",
    PLAIN: "updown-o-soft",
    NO_LOSS: "updown-air-m-no-attention-loss",
    AIR_M: "updown-air-m",
}


class Condition(NamedTuple):
    training: asking.Asker
    validation: asking.Asker
    questions: int = 24_000
    epochs: int = 5
    others: tuple[str, ...] = ()
    """Models besides the three that every condition has."""


CONDITIONS = {
    "Few examples": Condition(asking.usual, asking.usual, questions=2_400, epochs=50),
    "Longer programs": Condition(asking.usual_and_long, asking.long),
    "Shifted priors": Condition(asking.skewed(0.9, 0.1), asking.skewed(0.1, 0.9), others=(BLIND,)),
    "Usual": Condition(asking.usual, asking.usual),
    "Compare alone": Condition(asking.comparing, asking.comparing, others=(MUTAN,)),
    "Usual, 25 epochs": Condition(asking.usual, asking.usual, epochs=25),
}
PROBES = {"1,500, 5 passes": (1_500, 60), "1,500, 80 passes": (1_500, 940), "24,000, 5 passes": (24_000, 940)}
"""Examples and updates. The first is what the demo has of `compare`."""


def measure(seed: int, folder: Path, shrink: int) -> Iterator[tuple[str, str, str, float]]:
    """The condition, the model, which questions, and the percentage of those that it gets right."""
    for name, condition in CONDITIONS.items():
        training, validation = (
            asking.make_dataset(
                ask, size // shrink, f"{seed} {split}", folder / f"{name} {split}.safetensors"
            )
            for split, ask, size in (
                ("training", condition.training, condition.questions),
                ("validation", condition.validation, VALIDATION),
            )
        )
        for model in (*condition.others, PLAIN, NO_LOSS, AIR_M):
            settings = {"epochs": condition.epochs} | (
                {} if model in (BLIND, MUTAN) else {"scorer": "bilinear"}
            )
            options = {"preset": "small", "settings": settings, "seed": seed, "device": "cpu", "quiet": True}
            run = air_eval.train(MODELS[model], training, folder / name / model, **options)
            answers = air_eval.predict(run.checkpoint, validation, device="cpu").answers
            yield name, model, "all", 100 * answers["credit"].mean()
            for kind, credit in answers.groupby("type")["credit"]:
                yield name, model, str(kind), 100 * credit.mean()
        if condition.training is asking.comparing:
            yield from probe(training, validation, seed)


def probe(training: Dataset, validation: Dataset, seed: int) -> Iterator[tuple[str, str, str, float]]:
    """UpDown's classifier alone, told what to compare, and given the attention that AiR-M is taught."""
    (views, asked, answers), (new_views, new_asked, new_answers) = ideal(training), ideal(validation)
    for view, seen in views.items():
        for name, (examples, updates) in PROBES.items():
            torch.manual_seed(seed)
            fusion, classify = LowRank(seen.shape[1], 2, 64), torch.nn.Linear(64, 2)
            optimiser = torch.optim.Adam([*fusion.parameters(), *classify.parameters()], 1e-2, fused=True)
            for rows in torch.randint(min(examples, len(seen)), (updates, 128)):
                logits = classify(fusion(seen[rows], asked[rows]))
                torch.nn.functional.cross_entropy(logits, answers[rows]).backward()
                optimiser.step()
                optimiser.zero_grad()
            right = classify(fusion(new_views[view], new_asked)).argmax(1) == new_answers
            yield name, view, "probe", 100 * right.float().mean().item()


def ideal(data: Dataset) -> tuple[dict[str, torch.Tensor], torch.Tensor, torch.Tensor]:
    assert data.programs is not None
    images = data.images.read(data.image_ids)
    _, _, targets = data.programs.take(np.arange(len(data)), torch.from_numpy(images.boxes))
    steps = targets @ torch.from_numpy(images.features)
    views = {
        "The first thing only": steps[:, 0],
        "Both things, side by side": steps[:, :2].flatten(1),
        "Both things in one glimpse": steps.mean(1),
    }
    asked = torch.tensor([["color" in text, "pattern" in text] for text in data.questions]).float()
    return views, asked, torch.tensor([answer == "yes" for answer in data.answers]).long()


def over_seeds(values: pd.Series) -> Cell:
    if values.isna().all():
        return Cell(None)
    margin = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return Cell(values.mean(), values.mean() - margin, values.mean() + margin)


def write_tables(runs: pd.DataFrame, out: Path) -> None:
    notes = [f"The data is synthetic. Means of {runs['seed'].nunique()} seeds, with 95% t intervals."]

    def write(stem: str, caption: str, heading: str, columns: list[str], rows: list[Row]) -> None:
        write_table(Table(caption, heading, columns, [Block("", rows)], notes=notes, digits=1), out, stem)

    wide = runs.pivot(
        index=["condition", "questions", "seed"], columns="model", values="accuracy"
    ).sort_index()
    parts = {name: wide.loc[name, "all"] for name in CONDITIONS}
    parts |= {f"{name}: compare": wide.loc[name, "compare"] for name in CONDITIONS if "Usual" in name}
    rows = [Row(name, [over_seeds(part[model]) for model in MODELS]) for name, part in parts.items()]
    write("accuracy", "Accuracy (%).", "Condition", list(MODELS), rows)

    rows = []
    for name, part in parts.items():
        gain, p = part[AIR_M] - part[PLAIN], stats.ttest_rel(part[AIR_M], part[PLAIN]).pvalue
        rows.append(Row(name, [over_seeds(gain), Cell(f"{p:.2g}"), over_seeds(part[AIR_M] - part[NO_LOSS])]))
    columns = ["Over UpDown", "p", "Over no attention loss"]
    write("gains", "AiR-M's gain in accuracy, in points, paired by seed.", "Condition", columns, rows)

    views = runs.loc[runs["questions"] == "probe", "model"].unique()
    rows = [Row(view, [over_seeds(wide.loc[name, "probe"][view]) for name in PROBES]) for view in views]
    caption = "Accuracy (%) on compare questions with ideal attention, by training examples."
    write("probes", caption, "The classifier sees", list(PROBES), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--shrink", type=int, default=1, help="divide the numbers of questions, for a trial")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    results = []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            results += [(seed, *result) for result in measure(seed, Path(scratch), arguments.shrink)]
        runs = pd.DataFrame(results, columns=["seed", "condition", "model", "questions", "accuracy"])
        runs.to_csv(arguments.out / "runs.csv", index=False, float_format="%.3f")
    write_tables(runs, arguments.out)
