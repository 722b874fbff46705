"""Does training SmolVLM-256M's step attention help, beside the same tuning on answers alone?

    python -m benchmarks.tuning GQA_FOLDER NEW_FOLDER WORK reports/tuning [--pilot]

The set-up was fixed before any tuned model ran on a photo with an odd id:

- The model sees one tile of 512 pixels, so maps are 8×8. All runs on a CPU in float32.
- `--pilot` trains on the even ids that 8 does not divide, and scores those that it does. `RECIPE` and
  `WEIGHT` were chosen there, and nowhere else.
- Both arms then train on all even ids, with the same seeds, and so the same start and the same batches.
- The main result is `own_step` under `contrast`, which `air evaluate` uses, on all odd ids. The target is
  twice the control's, with no loss of accuracy. `own_step` under `mean`, which is trained, is also given,
  and so are the odd ids that are not in GQA_FOLDER, on which no method was ever tried.
- The causal check runs on those last photos.
- An arm's value for a step or a question is its mean over seeds. Intervals resample photos, and not seeds.

WORK keeps every finished part, so that the command resumes. All runs share the cache of features.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import air_eval
from air_eval.analysis.statistics import mean_intervals, paired_differences
from air_eval.formats.photos import Photos
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import frame_to_csv
from air_eval.vlm.outputs import write_into
from benchmarks.held_out import SMOLVLM, gqa_photos, gqa_study, write_table

LOADING: dict[str, Any] = {"resolution": 512, "device": "cpu"}
RECIPE: dict[str, Any] = {"method": "mean", "epochs": 3, "batch_size": 4, "learning_rate": 1e-3, "rank": 8}
WEIGHT = 10.0
PILOTS: list[dict[str, Any]] = [
    dict(zip(("method", "weight", "learning_rate", "epochs"), values))
    for values in [
        ("contrast", 1.0, 3e-3, 2),
        ("contrast", 10.0, 3e-3, 2),
        ("contrast", 10.0, 1e-3, 3),
        ("relative", 10.0, 1e-3, 3),
        ("mean", 10.0, 1e-3, 3),
        ("mean", 30.0, 4e-4, 3),
    ]
]
UNTUNED, CONTROL, AIR_M = "untuned", "answers", "answers + steps"


def tuned(study: air_eval.Study, folder: Path, **options: Any) -> Path:
    if not (folder / "adapter_config.json").exists():
        air_eval.tune(SMOLVLM, study, folder, **LOADING, **RECIPE | options)
    return folder


def measured(model: Path | str, study: air_eval.Study, out: Path) -> dict[str, pd.Series]:
    """Each measure, by photo and then by question or step."""
    files = {method: out.with_name(f"{out.name}-{method}.npz") for method in ("contrast", "mean")}
    if not all(file.exists() for file in files.values()):
        air_eval.attend(model, study, out.with_name(f"{out.name}.npz"), method=list(files), **LOADING)
    for method, file in files.items():
        air_eval.score(study, file, name=method, replace=True)
        assert "training photos" not in study.sources[method].info.settings
    keys = ["image_id", "question_id"]
    questions = study.questions[keys]
    contrast, mean = (study.scores(one).merge(questions).set_index([*keys, "step"]) for one in files)
    answers = study.answers("contrast").merge(questions).set_index(keys)
    return {
        **{name: contrast[name] for name in ("own_step", "specificity", "air_e")},
        "own_step, mean": mean["own_step"],
        # A reply that holds no answer is wrong, so that all arms cover the same questions.
        "accuracy": answers["correct"].astype(float).fillna(0),
        "probability": answers["performance"],
    }


def causal(model: Path | str, study: air_eval.Study, out: Path) -> dict[str, pd.Series]:
    if not (file := out / "causal-steps.csv").exists():
        air_eval.causal_check(model, study, out, **LOADING)
    steps = pd.read_csv(file, dtype={"image_id": str, "question_id": str})
    steps = steps.set_index(["image_id", "question_id", "step"])
    effect = steps["elsewhere_hidden"] - steps["regions_hidden"]
    return dict(steps[["intact", "regions_hidden", "elsewhere_hidden"]].items()) | {"effect": effect}


def photos_of(values: pd.Series) -> Any:
    return values.index.get_level_values("image_id")


def arms_table(runs: Mapping[str, Sequence[Mapping[str, pd.Series]]], caption: str) -> Table:
    """A row for each measure, over the steps or questions for which every run has it."""
    rows = []
    for name in runs[UNTUNED][0]:
        means = {arm: pd.concat([run[name] for run in own], axis=1) for arm, own in runs.items()}
        values = pd.DataFrame({arm: own.mean(axis=1, skipna=False) for arm, own in means.items()}).dropna()
        images = photos_of(values)
        arms = [mean_intervals(values[arm], images).iloc[0] for arm in runs]
        gap = paired_differences(values[AIR_M], values[CONTROL], images).iloc[0]
        cells = [Cell(len(values)), Cell(images.nunique())]
        cells += [Cell(one["mean"], one["low"], one["high"]) for one in arms]
        rows.append(
            Row(name, [*cells, Cell(gap["difference"], gap["low"], gap["high"]), Cell(f"{gap.p:.2g}")])
        )
    note = f"Seeds of each tuned arm: {len(runs[AIR_M])}. The 95% intervals resample photos, and not seeds."
    columns = ["n", "Photos", *runs, "Steps minus answers alone", "p"]
    return Table(caption, "Measure", columns, [Block("", rows)], notes=[note])


def means_of(run: Mapping[str, pd.Series]) -> dict[str, float]:
    return {name: round(values.mean(), 4) for name, values in run.items()}


def pilot(arguments: argparse.Namespace, even: set[str]) -> None:
    held_out = {one for one in even if int(one) % 8 == 0}
    train, test = gqa_study(arguments, even - held_out), gqa_study(arguments, held_out)
    rows = [{"options": UNTUNED} | means_of(measured(SMOLVLM, test, arguments.work / "pilot-untuned"))]
    for options in PILOTS:
        name = " ".join(f"{key}={value}" for key, value in options.items())
        folder = tuned(train, arguments.work / f"pilot {name}", **options)
        rows.append({"options": name} | means_of(measured(folder, test, folder / "held-out")))
        print(pd.DataFrame(rows).to_string(), flush=True)
    write_into(arguments.out, {"pilot.csv": frame_to_csv(pd.DataFrame(rows)).encode()})


def experiment(arguments: argparse.Namespace, even: set[str], odd: set[str]) -> None:
    train, test, new = gqa_study(arguments, even), gqa_study(arguments, odd), gqa_photos(arguments)
    folders = {UNTUNED: [arguments.work / UNTUNED], CONTROL: [], AIR_M: []}
    models, runs = {folders[UNTUNED][0]: SMOLVLM}, {}
    for seed in range(arguments.seeds):
        for arm, weight in ((CONTROL, 0.0), (AIR_M, WEIGHT)):
            folder = tuned(train, arguments.work / f"weight-{weight}-seed-{seed}", weight=weight, seed=seed)
            folders[arm].append(folder)
            models[folder] = folder
    for arm, own in folders.items():
        runs[arm] = [measured(models[folder], test, folder / "odd") for folder in own]
    write_table(arms_table(runs, "All photos with odd ids."), arguments.out, "odd-photos")
    on_new = {
        arm: [{name: values[photos_of(values).isin(new)] for name, values in run.items()} for run in own]
        for arm, own in runs.items()
    }
    write_table(arms_table(on_new, "The odd ids on which no method was tried."), arguments.out, "new-photos")
    each = [{"arm": arm, "seed": n} | means_of(run) for arm, own in runs.items() for n, run in enumerate(own)]
    write_into(arguments.out, {"runs.csv": frame_to_csv(pd.DataFrame(each)).encode()})
    if arguments.causal_seeds:
        study = gqa_study(arguments, new)
        checks = {
            arm: [causal(models[one], study, one / "causal") for one in own[: arguments.causal_seeds]]
            for arm, own in folders.items()
        }
        caption = "The right answer's probability with a step's regions hidden, and with as much elsewhere."
        write_table(arms_table(checks, caption), arguments.out, "causal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path, help="the sample that `contrast` was chosen on")
    parser.add_argument("new", type=Path, help="questions.json, scene_graphs.json and images/")
    parser.add_argument("work", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pilot", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--causal-seeds", type=int, default=3, help="how many of them get the causal check")
    parser.set_defaults(even=False)
    arguments = parser.parse_args()
    photos = {path.stem for path in Photos(arguments.new / "images").paths()}
    even = {one for one in photos if int(one) % 2 == 0}
    if arguments.pilot:
        pilot(arguments, even)
    else:
        experiment(arguments, even, photos - even)


if __name__ == "__main__":
    main()
