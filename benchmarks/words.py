"""Remake reports/words: real models' step maps, reasoning and descriptions, on held-out photos.

    python -m benchmarks.words GQA_FOLDER NEW_FOLDER COCO_FOLDER reports/words --maps FOLDER

The models' maps are kept in FOLDER, and those that are there already are used again.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

import air_eval
from air_eval.analysis.statistics import mean_intervals, paired_differences
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.vlm.outputs import count_steps, describe, write_into
from benchmarks.held_out import SMOLVLM, coco_study, gqa_photos, gqa_study, parser_for, write_table
from benchmarks.pretrained import MODELS, estimate_cell

ANSWERING: dict[str, tuple[str, dict[str, Any]]] = {
    "BLIP": (MODELS["blip"], {}),
    "SmolVLM-256M": (SMOLVLM, {"resolution": 512}),
}
MAX_TOKENS = {"descriptions": 512, "reasoning": 200}


def add(study: air_eval.Study, file: Path, model: str, **options: Any) -> None:
    if not file.exists():
        air_eval.attend(model, study, file, **options)
    air_eval.score(study, file)


def steps_table(study: air_eval.Study) -> Table:
    def row(name: str, steps: pd.DataFrame) -> Row:
        means = [mean_intervals(steps[one], steps["image_id"]) for one in ("air_e", "own_step")]
        gain = paired_differences(steps["own_step"], steps["air_e"], steps["image_id"])
        specific = steps.dropna(subset="specificity")
        cells = [*means, gain, mean_intervals(specific["specificity"], specific["image_id"])]
        ratio = Cell(steps["own_step"].mean() / steps["air_e"].mean())
        return Row(name, [*map(estimate_cell, cells), ratio])

    mapped = {}
    for name in ANSWERING:
        scores = study.scores(name).dropna(subset="own_step")
        mapped[name] = scores.assign(image_id=study.steps["image_id"].to_numpy()[scores["row"]])
    selects = study.steps.query("operation == 'select'").groupby("question_id").size()
    two = set(selects.index[selects == 2])
    subsets = {
        "The two select steps of questions that have two": "operation == 'select' and question_id in @two "
        "and specificity.notna()",
        "Steps beside one with other regions": "specificity.notna()",
        "All steps that have a map and a region": "own_step.notna()",
    }
    blocks = []
    for title, condition in subsets.items():
        chosen = {name: steps.query(condition, local_dict={"two": two}) for name, steps in mapped.items()}
        (count,) = set(map(count_steps, chosen.values()))
        blocks.append(Block(f"{title}: {count}", [row(*pair) for pair in chosen.items()]))
    sources = [study.sources[name] for name in ANSWERING]
    return Table(
        "The maps of the words that name each step, against the whole question's map.",
        "Model",
        ["air_e", "own_step", "own_step − air_e", "specificity", "own_step ÷ air_e"],
        blocks,
        notes=[
            f"{sources[0].step_maps:,} of {count_steps(study.steps)} have a map.",
            "Means are over steps, and the 95% intervals resample photos.",
            *(describe(source.info.settings) for source in sources),
        ],
        signature=study.signature,
        digits=2,
    )


def keep_reply_tables(study: air_eval.Study, out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        air_eval.report(study, out=Path(folder, "report"), questions=1)
        found = Path(folder, "report", "replies").iterdir()
        kept = [path for path in found if path.name.endswith(("intervals.md", "left-out.md", ".png"))]
        write_into(out, {path.name.replace("-intervals", ""): path.read_bytes() for path in kept})


def run(part: str, arguments: argparse.Namespace) -> None:
    maps, out = arguments.maps / part, arguments.out
    study = coco_study(arguments) if part == "descriptions" else gqa_study(arguments, gqa_photos(arguments))
    if part == "steps":
        for name, (model, options) in ANSWERING.items():
            add(study, maps / f"{name}.npz", model, **options)
        write_table(steps_table(study), out, "steps")
    else:
        add(
            study,
            maps / "SmolVLM-256M.npz",
            SMOLVLM,
            resolution=512,
            generate=True,
            max_tokens=MAX_TOKENS[part],
        )
        keep_reply_tables(study, out / part)


def main() -> None:
    parser, parts = parser_for(__doc__), ["steps", "descriptions", "reasoning"]
    parser.add_argument("--maps", type=Path, required=True)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for part in [arguments.only] if arguments.only else parts:
        run(part, arguments)


if __name__ == "__main__":
    main()
