"""`air decompose`, `air score`, `air export`, `air group` and `air remove`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.terms import in_our_terms

if TYPE_CHECKING:
    from air_eval.workflow.adding import Scored

app = typer.Typer()

# Spelt out again so that --help need not import the library. mypy checks them against its own.
Protocol = Literal["corrected", "released"]
Baseline = Literal["uniform", "center", "proposals", "shuffled", "oracle"]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
Fit = Literal["stretch", "pad", "crop"]
ExportFormat = Literal["att-score", "csv", "steps"]
StudyFolder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.")]
Group = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Sources of one group share a table.", show_default="as before"),
]


@app.command()
def decompose(
    study: StudyFolder,
    steps: Annotated[
        list[Path] | None, typer.Option(help="Your own steps or evidence: JSON Lines, JSON, Parquet or CSV.")
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="gqa, clevr, shapes, coco, visual-cot or mm-gcot.", show_default="gqa"
        ),
    ] = None,
    questions: Annotated[
        list[Path] | None,
        typer.Option(
            help="The data set's questions. For GQA: JSON, gzipped or not; Parquet; a folder of shards; a "
            "zip; or a file within one, as in questions1.2.zip/train_balanced_questions.json. Where there "
            "are several splits, balanced val is read."
        ),
    ] = None,
    scene_graphs: Annotated[
        list[Path] | None, typer.Option(help="For GQA and CLEVR, the same split's scenes.")
    ] = None,
    images: Annotated[
        Path | None,
        typer.Option(help="The folder of photos, which may have subfolders. Nothing is copied from it."),
    ] = None,
    only: Annotated[
        list[Path] | None,
        typer.Option(
            help="A file of the question ids to keep: one on each line, a JSON list, a JSON object's keys, "
            "or a table with the column question_id."
        ),
    ] = None,
    exclude: Annotated[
        list[Path] | None,
        typer.Option(help="A file of the question ids to leave out, written as for --only."),
    ] = None,
    cooccurrence: Annotated[
        Path | None,
        typer.Option(
            help="GQA's training scene graphs, which decide what stands in for an absent object. If there "
            "are none, --scene-graphs is used, with a warning.",
            show_default="train_sceneGraphs.json beside the others",
        ),
    ] = None,
    protocol: Annotated[
        Protocol | None,
        typer.Option(help="For GQA. `released` gives the AiR authors' numbers.", show_default="corrected"),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete scores of another decomposition.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a study: find each question's reasoning steps and their regions.

    Decomposing the same inputs again keeps the study's scores. Other inputs are refused while the study has
    scores, unless --replace deletes them.
    """
    import air_eval

    made = air_eval.decompose(
        study,
        _once("--questions", questions),
        _once("--scene-graphs", scene_graphs),
        steps=_once("--steps", steps),
        dataset=dataset,
        only=_once("--only", only),
        exclude=_once("--exclude", exclude),
        cooccurrence=cooccurrence,
        images=images,
        protocol=protocol,
        replace=replace,
    )
    summary = made.manifest.summary
    if as_json:
        return print_json({"study": study, "signature": made.signature, "summary": summary})
    rows: list[dict[str, Any]] = [
        {
            "operation": name,
            "steps": counts.steps,
            "with stand-ins": counts.stand_in,
            "no region": counts.no_region,
        }
        for name, counts in summary.operations.items()
    ]
    rows.append(
        {"operation": "all"} | {column: sum(row[column] for row in rows) for column in list(rows[0])[1:]}
    )
    if not rows[-1]["with stand-ins"]:
        rows = [{name: cell for name, cell in row.items() if name != "with stand-ins"} for row in rows]
    print_table(rows, f"{summary.questions:,} questions decomposed into {study}")
    _print_counts("Steps with no region", summary.no_region)
    _print_counts("Questions left out", summary.left_out)
    _print_counts("Regions left out, as they cover no pixel", summary.objects_left_out)
    print(made.signature)


@app.command()
def score(
    study: StudyFolder,
    attention: Annotated[
        list[Path] | None, typer.Argument(help="Files or folders of attention. Each becomes a source.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The source's name.", show_default="the file's stem")
    ] = None,
    group: Group = None,
    boxes: Annotated[
        Path | None,
        typer.Option(
            help="Each image's boxes, for attention that is a weight on each box: arrays by image id, "
            "bottom-up TSV, GQA's object features, or a store from `air features`."
        ),
    ] = None,
    box_format: Annotated[BoxFormat, typer.Option(help="The four numbers of a box.")] = "xyxy",
    box_size: Annotated[
        str | None,
        typer.Option(
            metavar="WxH|photo|scene",
            help="What arrays of boxes are measured in: a model's input, such as 448x448; the pixels of the "
            "photo's file; or those of the image at the study's size, with no check of scale.",
            show_default="0–1, or else the study's size",
        ),
    ] = None,
    grid: Annotated[
        str | None,
        typer.Option(
            metavar="HxW|aspect|stored",
            help="The rows and columns of flat arrays. `aspect` finds them from each image's shape, as for "
            "Qwen. `stored` takes each array as it is.",
        ),
    ] = None,
    fit: Annotated[
        Fit | None,
        typer.Option(
            help="How the photo was brought to the grid's shape.",
            show_default="stretch, unless the maps clearly say otherwise",
        ),
    ] = None,
    frames: Annotated[
        str | None,
        typer.Option(
            metavar="AXES",
            help="The axes before each map, in order, as in `steps,layers,heads`. Beside `layers` and "
            "`heads` there may be one of `steps`, `time`, `glimpses`, `iterations` and `tokens`.",
        ),
    ] = None,
    log_density: Annotated[
        bool,
        typer.Option(
            "--log-density", help="The values are logarithms, as DeepGaze's are: score their exp()."
        ),
    ] = False,
    answers: Annotated[
        Path | None,
        typer.Option(
            help="Its answers or probabilities. For several files, a folder of files with their stems."
        ),
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(help="Also score normalised, mass, pointing, pointing@15 or grounding. Repeatable."),
    ] = None,
    baseline: Annotated[Baseline | None, typer.Option(help="Score a baseline instead of a file.")] = None,
    source: Annotated[str | None, typer.Option(help="The source behind shuffled or proposals.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For shuffled.")] = 0,
    keep_maps: Annotated[
        float,
        typer.Option(
            min=0,
            help="Megabytes of each source's maps that the study keeps, for pictures, `shuffled`, "
            "`air similarity` and matched differences. Scores do not depend on it.",
        ),
    ] = 512,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Score on a Dask cluster.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace another source of this name.")] = False,
    as_json: Json = False,
) -> None:
    """Score attention on every reasoning step.

    Several files are scored in one pass, and either all are stored or none. Each source is named after its
    file's stem, which follows --name if that is given.

    Scoring a file again replaces its source, and deletes the baselines and results that were made from it.
    --replace is needed for another file under the same name, and for a run that would lose the source's
    answers, metrics, step maps, --fit or --log-density.
    """
    import air_eval

    if boxes is None and (box_size or box_format != "xyxy"):
        raise air_eval.AirError("--box-format and --box-size describe --boxes. Give that too.")
    box_file = boxes and air_eval.BoxFile(boxes, box_format, box_size)
    shared: dict[str, Any] = {"name": name, "boxes": box_file, "metrics": metric or (), "replace": replace}
    if baseline:
        if attention or answers or grid or fit or frames or log_density or scheduler or group:
            raise air_eval.AirError(
                "A --baseline takes no attention file, option that describes one, --answers, --group or "
                "--scheduler."
            )
        scored = air_eval.score_baseline(study, baseline, source=source, seed=seed, **shared)
    elif source:
        raise air_eval.AirError("--source goes with --baseline. To name a source, give --name.")
    else:
        shared |= {"grid": grid, "fit": fit, "frames": frames, "answers": answers, "keep_maps": keep_maps}
        scored = air_eval.score(
            study, attention or [], group=group, log_density=log_density, scheduler=scheduler, **shared
        )
    print_scored(scored, as_json)


@app.command()
def export(
    study: StudyFolder,
    out: Annotated[Path, typer.Option(help="The file to write.")],
    source: Annotated[str | None, typer.Argument(help="The source's name; none for `steps`.")] = None,
    file_format: Annotated[
        ExportFormat | None,
        typer.Option("--format", help="`att-score` is the AiR authors' JSON.", show_default="by the ending"),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a different file.")] = False,
    as_json: Json = False,
) -> None:
    """Write a source's step scores to a file, or the study as a steps file.

    `csv` has a row for each step, with its scores and the source's performance. `att-score` holds
    {question id: [[operation, depth, "score"]]}, with three decimals and "nan" for no score.
    """
    import air_eval

    steps = air_eval.export(study, source, out, format=file_format, replace=replace)
    result = {"out": out, "questions": steps["question_id"].nunique(), "steps": len(steps)}
    if as_json:
        return print_json(result)
    print(f"Wrote {result['steps']:,} steps of {result['questions']:,} questions to {out}")


@app.command()
def group(
    study: StudyFolder,
    name: Annotated[str, typer.Argument(help='The group, or "" for none.')],
    sources: Annotated[list[str], typer.Argument(help="Their names.")],
) -> None:
    """Put sources in one table of the next report. Nothing is scored again."""
    import air_eval

    air_eval.group(study, name, *sources)
    print(f"Put {', '.join(sources)} in {f'the group {name}' if name else 'no group'}.")


@app.command()
def remove(study: StudyFolder, sources: Annotated[list[str], typer.Argument(help="Their names.")]) -> None:
    """Delete sources, and all that was made from them. The files that they came from stay."""
    import air_eval

    air_eval.remove(study, *sources)
    print(f"Removed {', '.join(sources)}.")


def _once(option: str, paths: list[Path] | None) -> Path | None:
    """Of a repeated option, all but the last would be dropped unnoticed."""
    from air_eval.errors import AirError

    if paths and len(paths) > 1:
        raise AirError(f"{option} is given {len(paths)} times. Join the files, or make a study of each.")
    return paths[0] if paths else None


def print_scored(scored: "Scored", as_json: bool) -> None:
    if as_json:
        return print_json(
            {"signature": scored.study.signature, "sources": scored.sources, "means": scored.means}
        )
    marks = {record.name: ", ".join(record.info.marks) for record in scored.sources}
    print_table(
        [
            row | {"source": f"{row['source']} ({marks[row['source']]})".removesuffix(" ()")}
            for row in scored.means
        ],
        "Mean over scored steps",
    )
    for record in scored.sources:
        shape = f" as {record.read_as}" if record.read_as else ""
        frames = f", in {record.frames} frames" if record.frames else ""
        grouped = f", in the group {record.info.group}" if record.info.group else ""
        print(f"{record.name}{grouped}: {record.scored:,} questions scored{shape}{frames}.")
        if record.step_maps:
            print(
                f"{record.step_maps:,} steps have a map of their own. "
                "Compare own_step with air_e_on_own_steps, which is on the same steps."
            )
        if record.graded and record.all_were_right is None:
            print(f"Accuracy on the {record.graded:,} that have an answer: {record.accuracy:.3f}.")
        if record.answered and record.performance == "probability":
            mean = record.mean_performance
            print(f"Mean probability of the right answer, on {record.answered:,}: {mean:.3f}.")
        for warning in record.info.warnings:
            print(f"Warning: {in_our_terms(warning)}")
        _print_counts("Left out or without a value", record.left_out)


def _print_counts(title: str, counts: dict[str, int]) -> None:
    if counts:
        print(f"{title}:", *(f"{count:>10,}  {reason}" for reason, count in counts.items()), sep="\n")
