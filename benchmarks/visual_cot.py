"""Remake reports/visual-cot: BLIP and SmolVLM on Visual CoT's evidence boxes, through the ordinary commands.

    python benchmarks/visual_cot.py FOLDER WORK reports/visual-cot

FOLDER holds textvqa.jsonl and visual7w.jsonl, each with its _answers.json, and images/. WORK gets the study
and the models' maps. The models are downloaded from the Hugging Face hub; one whose maps are in WORK is not
run again.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import typer

from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import to_csv, to_markdown

PARTS = ("textvqa", "visual7w")
MODELS = {
    "BLIP": ["Salesforce/blip-vqa-base"],
    "SmolVLM": ["HuggingFaceTB/SmolVLM-256M-Instruct", "--resolution", "1024"],
}
METRICS = {"air_e": "AiR-E", "pointing@15": "Pointing"}
PAIRS = [
    *((model, other) for model in MODELS for other in ("center", f"{model}-shuffled", "oracle")),
    ("SmolVLM", "BLIP"),
]
TABLES = {
    "scores.md": "intervals/all-sources-intervals.md",
    "scores.csv": "tables/all-sources.csv",
    "pointing.md": "intervals/metric-pointing@15-intervals.md",
    "by-type.md": "breakdowns/by-type-intervals.md",
    "by-outcome.md": "breakdowns/by-outcome-intervals.md",
    "sources.md": "sources/sources.md",
}


def air(*arguments: object) -> Any:
    words = list(map(str, arguments))
    print("air", *words, flush=True)
    return json.loads(subprocess.check_output([sys.executable, "-m", "air_cli", *words, "--json"]))


def score_sources(folder: Path, work: Path) -> Path:
    study, ids = work / "study", work / "ids.txt"
    lines = [(part, line) for part in PARTS for line in (folder / f"{part}.jsonl").read_bytes().splitlines()]
    ids.write_text("".join(f"{part}-{json.loads(line)['question_id']}\n" for part, line in lines))
    data = ("--dataset", "visual-cot", "--questions", folder, "--images", folder / "images")
    air("decompose", study, *data, "--only", ids, "--replace")
    score = ("score", study, "--metric", "pointing@15", "--replace")
    for name, (model, *options) in MODELS.items():
        if not (maps := work / f"{name}.npz").exists():
            air("attend", model, study, "--out", maps, *options)
        air(*score, maps)
        air(*score, "--baseline", "shuffled", "--source", name, "--name", f"{name}-shuffled")
    for baseline in ("center", "oracle"):
        air(*score, "--baseline", baseline)
    return study


def comparisons(study: Path) -> Table:
    blocks = []
    for metric, label in METRICS.items():
        rows = []
        for first, second in PAIRS:
            result = air("compare", study, first, second, "--metric", metric)
            row = result["operations"][-1]
            difference = Cell(row["difference"], row["low"], row["high"], details={"p": row["p"]})
            p = Cell("< 0.001" if row["p"] < 0.001 else f"{row['p']:.3f}")
            rows.append(
                Row(
                    f"{first} − {second}",
                    [*(Cell(row[key]) for key in ("n", "first", "second")), difference, p],
                )
            )
        blocks.append(Block(label, rows))
    return Table(
        "Paired differences on the questions that both score, with 95% intervals that resample photos.",
        "Pair",
        ["Questions", "First", "Second", "Difference", "p"],
        blocks,
        notes=["Pointing is the share of maps whose peak is under 15 pixels from the box. No p is adjusted."],
        signature=result["signature"],
        digits=2,
    )


def main(folder: Path, work: Path, out: Path) -> None:
    for made in (work, out):
        made.mkdir(parents=True, exist_ok=True)
    study = score_sources(folder, work)
    air("report", study)
    for name, table in TABLES.items():
        shutil.copyfile(study / "report" / table, out / name)
    paired = comparisons(study)
    (out / "comparisons.md").write_text(to_markdown(paired, intervals=True), encoding="utf-8")
    (out / "comparisons.csv").write_text(to_csv(paired), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
