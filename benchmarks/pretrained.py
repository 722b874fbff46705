"""Remake reports/pretrained: two real models on new photos, every method, the sweep and the causal check.

    python benchmarks/pretrained.py GQA_FOLDER reports/pretrained --new NEW_FOLDER

GQA_FOLDER holds the sample that the default method was chosen on: questions.json, scene_graphs.json,
val_scene_graphs.json.gz (for co-occurrence) and images/. NEW_FOLDER holds other questions.json,
scene_graphs.json and images/; its photos that the sample has too are left out. `--only` remakes one part.
The models are downloaded from the Hugging Face hub. An interrupted run of a model resumes.
"""

import argparse
import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from air_eval.analysis.statistics import mean_intervals, paired_differences
from air_eval.attending import attend
from air_eval.formats.journal import open_journal
from air_eval.formats.photos import Photos
from air_eval.progress import track
from air_eval.reporting.style import GREY, MARKERS, PAGE_WIDTH, figure_bytes, paper_style
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import to_csv, to_markdown
from air_eval.study.study import Study
from air_eval.vlm.causal import causal_check
from air_eval.vlm.heads import HeadRanking
from air_eval.vlm.loading import load_pretrained
from air_eval.vlm.methods import METHODS
from air_eval.vlm.outputs import count_steps, describe, write_into
from air_eval.vlm.photos import gather_photos, step_scores, with_regions
from air_eval.vlm.reading import Reading
from air_eval.vlm.sweep import Sweep, head_scores, summarise
from air_eval.workflow.baselines import score_baseline
from air_eval.workflow.decompose import decompose
from air_eval.workflow.score import score

MODELS = {"blip": "Salesforce/blip-vqa-base", "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct"}
TITLES = {"blip": "BLIP", "smolvlm": "SmolVLM"}
FOR_NEW: dict[str, dict[str, Any]] = {"blip": {}, "smolvlm": {"resolution": 1024}}
FOR_METHODS: dict[str, dict[str, Any]] = {"blip": {}, "smolvlm": {"resolution": 1024, "precision": "mixed"}}
# The causal check encodes each photo several times, so it gets cheaper settings.
FOR_CAUSAL: dict[str, dict[str, Any]] = {"blip": {}, "smolvlm": {"resolution": 512}}
HEAD_COUNTS = {f"heads, best {count}": count for count in (1, 3)}
EXTRAS = {extra for method in METHODS.values() for extra in method.extras}
WHOLE = -1


def measure(key: str, study: Study, out: Path, journals: ExitStack) -> tuple[pd.DataFrame, str]:
    """Each question's mean step score by method and layer, and a note on the run. Writes the sweep."""
    adapter = load_pretrained(MODELS[key], **FOR_METHODS[key])
    photos, left_out = gather_photos(study)
    journal = journals.enter_context(open_journal(out / key / "readings", adapter.settings))
    read = [
        (photo, journal.remember(photo.key, list[Reading], partial(photo.read, adapter, EXTRAS)))
        for photo in track(photos, key)
    ]
    scores = (head_scores(study, *pair) for pair in read)
    sweep = Sweep(*summarise(study, photos, scores), left_out, adapter.settings, study.signature)
    write_into(out / key, sweep.files())
    rankings = {name: HeadRanking(study, read, count) for name, count in HEAD_COUNTS.items()}
    rows, scorable = [], with_regions(study)
    for photo, readings in read:
        for question_id, reading in zip(photo.question_ids, readings):
            maps = {name: method.maps(reading) for name, method in METHODS.items()}
            maps |= {name: ranking.method(photo.image_id).maps(reading) for name, ranking in rankings.items()}
            for name, (whole, layers) in maps.items() if question_id in scorable else ():
                steps = pd.DataFrame(step_scores(study, question_id, np.array([whole, *layers])))
                rows += [
                    (name, layer, question_id, photo.image_id, value)
                    for layer, value in enumerate(steps.mean(axis=1), WHOLE)
                ]
    note = f"{TITLES[key]} is {describe(adapter.settings)}"
    return pd.DataFrame(rows, columns=["method", "layer", "question_id", "image_id", "air_e"]), note


def estimate_cell(estimate: pd.DataFrame) -> Cell:
    return Cell(*estimate.iloc[0, 2:5], details={"n": int(estimate["n"].iloc[0])})


def methods_table(
    scores: dict[str, pd.DataFrame], center: pd.Series, notes: list[str], study: Study
) -> Table:
    def cells(rows: pd.DataFrame) -> list[Cell]:
        unseen = rows[rows["image_id"].astype(int) % 2 == 1]
        estimates = [
            mean_intervals(rows["air_e"], rows["image_id"]),
            mean_intervals(unseen["air_e"], unseen["image_id"]),
            paired_differences(rows["air_e"], center[rows["question_id"]], rows["image_id"]),
        ]
        return list(map(estimate_cell, estimates))

    blocks = []
    for key, frame in scores.items():
        rows = [
            Row(str(name), cells(group), marks=("supervised",) * (name in HEAD_COUNTS))
            for name, group in frame[frame["layer"] == WHOLE].groupby("method", sort=False)
        ]
        layers = frame[(frame["method"] == "mean") & (frame["layer"] != WHOLE)]
        best = layers.groupby("layer")["air_e"].mean().idxmax()
        rows.append(
            Row(f"mean of layer {best}", cells(layers[layers["layer"] == best]), ("best in hindsight",))
        )
        blocks.append(Block(TITLES[key], rows))
    questions = frame.drop_duplicates("question_id")
    baseline = cells(questions.assign(air_e=center[questions["question_id"]].to_numpy()))
    blocks.append(Block("Baseline", [Row("center", [*baseline[:2], Cell(None)], apart=True)]))
    everything, unseen = (int(cell.details["n"]) for cell in baseline[:2])
    return Table(
        "AiR-E by method: the mean over questions of their mean step score, with 95% intervals that "
        "resample photos.",
        "Method",
        [f"All {everything} questions", f"The {unseen} on odd ids", "All, minus center"],
        blocks,
        notes=[
            "The methods were developed and chosen on the photos with even ids, which the first and last "
            "columns include.",
            *notes,
        ],
        signature=study.signature,
        digits=2,
    )


@paper_style()
def methods_figure(scores: dict[str, pd.DataFrame], center: float) -> Figure:
    figure = Figure(figsize=(PAGE_WIDTH, 4.6))
    panels = figure.subplots(2, len(scores), squeeze=False, sharey="row")
    for (key, frame), whole, by_layer in zip(scores.items(), *panels):
        for place, (name, rows) in enumerate(frame.groupby("method", sort=False)):
            means = mean_intervals(rows["air_e"], rows["image_id"], rows["layer"])
            style = {"color": f"C{place}", "marker": MARKERS[place]}
            label = f"{name} (supervised)" if name in HEAD_COUNTS else str(name)
            whole.plot([means.loc[WHOLE, "mean"]], [label], **style)
            whole.hlines(label, *means.loc[WHOLE, ["low", "high"]], color=style["color"])
            if name in METHODS:
                by_layer.plot(means["mean"].drop(WHOLE), label=name, **style)
        whole.axvline(center, color=GREY, linestyle="--")
        by_layer.axhline(center, color=GREY, linestyle="--", label="center")
        whole.set(title=TITLES[key], xlabel="AiR-E, with its 95% interval", xlim=(-0.3, 3.5))
        by_layer.set(xlabel="Layer")
    panels[0, 0].invert_yaxis()
    panels[1, 0].set_ylabel("AiR-E of one layer")
    figure.legend(*by_layer.get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS) + 1)
    return figure


def report_methods(study: Study, out: Path) -> None:
    with ExitStack() as journals:
        measured = {key: measure(key, study, out, journals) for key in MODELS}
    scores = {key: frame for key, (frame, _) in measured.items()}
    score_baseline(study, "center")
    center = study.scores("center").groupby("question_id")["air_e"].mean()
    center = center[scores["blip"]["question_id"].unique()]
    table = methods_table(scores, center, [note for _, note in measured.values()], study)
    figure = figure_bytes(methods_figure(scores, center.mean()), "png")
    texts = {"methods.md": to_markdown(table, intervals=True), "methods.csv": to_csv(table)}
    write_into(out, {name: text.encode() for name, text in texts.items()} | {"methods.png": figure})


def new_table(study: Study) -> Table:
    def by_step(name: str) -> pd.DataFrame:
        steps = study.steps[["question_id", "image_id", "step"]]
        return steps.merge(study.scores(name)[["question_id", "step", "air_e"]].dropna())

    def by_question(name: str) -> pd.Series:
        return by_step(name).groupby(["question_id", "image_id"])["air_e"].mean()

    def cells(name: str) -> list[Cell]:
        steps, means = by_step(name), by_question(name)
        images = means.index.get_level_values("image_id")
        gain = paired_differences(means, by_question("center")[means.index], images)
        return [
            estimate_cell(mean_intervals(means, images)),
            Cell(None) if name == "center" else estimate_cell(gain),
            estimate_cell(mean_intervals(steps["air_e"], steps["image_id"])),
        ]

    (scored,) = {count_steps(by_step(name)) for name in (*MODELS, "center")}
    rows = [Row(TITLES[key], cells(key)) for key in MODELS]
    return Table(
        f"AiR-E of the default method on photos that played no part in choosing it: {scored}.",
        "Source",
        ["Mean over questions", "Minus center", "Mean over steps"],
        [Block("", [*rows, Row("center", cells("center"), apart=True)])],
        notes=[
            "A question's score is the mean of its steps'. The 95% intervals resample photos.",
            *(describe(study.sources[key].info.settings) for key in MODELS),
        ],
        signature=study.signature,
        digits=2,
    )


def write_new(study: Study, out: Path) -> None:
    table = new_table(study)
    texts = {"new-photos.md": to_markdown(table, intervals=True), "new-photos.csv": to_csv(table)}
    write_into(out, {name: text.encode() for name, text in texts.items()})


def report_new(gqa: Path, new: Path, out: Path) -> None:
    """As `air attend` and `air score` would. No accuracy, as the questions are no fair sample."""
    photos, chosen_on = ({path.stem for path in Photos(one / "images").paths()} for one in (new, gqa))
    photos -= chosen_on
    questions = json.loads((new / "questions.json").read_bytes())
    study = decompose(
        None,
        {key: one for key, one in questions.items() if one["imageId"] in photos},
        new / "scene_graphs.json",
        cooccurrence=gqa / "val_scene_graphs.json.gz",
        images=new / "images",
    )
    for key, model in MODELS.items():
        maps = attend(model, study, out / f"{key}.npz", **FOR_NEW[key]).path
        score(study, maps)
        maps.unlink()
    score_baseline(study, "center")
    write_new(study, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--new", type=Path)
    parser.add_argument("--only", choices=["new", "methods", *(f"causal-{key}" for key in MODELS)])
    arguments = parser.parse_args()
    gqa, out, only = arguments.gqa, arguments.out, arguments.only
    if only == "new" and not arguments.new:
        parser.error("--only new needs --new.")
    if arguments.new and only in (None, "new"):
        report_new(gqa, arguments.new, out)
    study = decompose(
        None,
        gqa / "questions.json",
        gqa / "scene_graphs.json",
        cooccurrence=gqa / "val_scene_graphs.json.gz",
        images=gqa / "images",
    )
    if only in (None, "methods"):
        report_methods(study, out)
    for key, model in MODELS.items():
        if only in (None, f"causal-{key}"):
            causal_check(model, study, out / key, replace=True, **FOR_CAUSAL[key])


if __name__ == "__main__":
    main()
