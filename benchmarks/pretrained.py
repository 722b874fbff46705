"""Remake reports/pretrained: every method, the head sweep and the causal check of two real models.

    python benchmarks/pretrained.py GQA_FOLDER reports/pretrained

GQA_FOLDER holds questions.json, scene_graphs.json, val_scene_graphs.json.gz (for co-occurrence) and
images/. `--only` remakes one part. The models are downloaded from the Hugging Face hub. An interrupted
run resumes.
"""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from air_eval.analysis.statistics import mean_intervals, paired_differences
from air_eval.formats.answers import compare_answers
from air_eval.models.pretrained.adapter import Reading
from air_eval.models.pretrained.causal import causal_check
from air_eval.models.pretrained.heads import HeadRanking
from air_eval.models.pretrained.journal import open_journal
from air_eval.models.pretrained.loading import load_pretrained
from air_eval.models.pretrained.methods import METHODS
from air_eval.models.pretrained.photos import gather_photos, step_scores, with_regions
from air_eval.models.pretrained.results import describe, write_into
from air_eval.models.pretrained.sweep import Sweep, head_scores, summarise
from air_eval.progress import track
from air_eval.reporting.style import GREY, MARKERS, PAGE_WIDTH, figure_bytes, paper_style
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import to_csv, to_markdown
from air_eval.study.baselines import score_baseline
from air_eval.study.decompose import decompose
from air_eval.study.study import Study

MODELS = {"blip": "Salesforce/blip-vqa-base", "smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct"}
TITLES = {"blip": "BLIP", "smolvlm": "SmolVLM"}
FOR_METHODS: dict[str, dict[str, Any]] = {"blip": {}, "smolvlm": {"resolution": 1024, "precision": "mixed"}}
# The causal check encodes each photo several times, so it gets cheaper settings.
FOR_CAUSAL: dict[str, dict[str, Any]] = {
    "blip": {"precision": "mixed"},
    "smolvlm": {"resolution": 512, "precision": "mixed"},
}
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
            maps |= {name: ranking.maps(reading, photo.image_id) for name, ranking in rankings.items()}
            for name, (whole, layers) in maps.items() if question_id in scorable else ():
                steps = pd.DataFrame(step_scores(study, question_id, np.array([whole, *layers])))
                rows += [
                    (name, layer, question_id, photo.image_id, value)
                    for layer, value in enumerate(steps.mean(axis=1), WHOLE)
                ]
    said = [reading.answer for _, readings in read for reading in readings]
    right = compare_answers(said, [answer for photo in photos for answer in photo.answers])
    note = f"{TITLES[key]} answers {right.sum():.0f} of {len(right)} correctly; {describe(adapter.settings)}"
    return pd.DataFrame(rows, columns=["method", "layer", "question_id", "image_id", "air_e"]), note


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
        return [Cell(*one.iloc[0, 2:5], details={"n": int(one["n"].iloc[0])}) for one in estimates]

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
        [f"All {everything} questions", f"The {unseen} unseen", "All, minus center"],
        blocks,
        notes=[
            "The methods were developed on the photos with even ids; those with odd ids are unseen.",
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=["methods", *(f"causal-{key}" for key in MODELS)])
    arguments = parser.parse_args()
    gqa, out, only = arguments.gqa, arguments.out, arguments.only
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
