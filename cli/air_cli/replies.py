"""`air replies`."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from air_cli.output import Json, Rows, print_json, print_table
from air_cli.statistics import Seed, p_value
from air_cli.study import StudyFolder

app = typer.Typer()


@app.command()
def replies(
    study: StudyFolder,
    source: Annotated[
        list[str] | None, typer.Option(help="A source. Repeatable.", show_default="all that have replies")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Analyse what a model wrote: steps mentioned, attention along the text, and hallucinated objects."""
    import air_eval
    from air_eval.analysis.replies import Findings
    from air_eval.reporting.notes import counted
    from air_eval.reporting.table import marked

    found = air_eval.replies(study, sources=source, seed=seed)
    tables = {key: getattr(found, key).to_dict("records") for key in Findings.__annotations__}
    if as_json:
        return print_json(tables | {"notes": found.notes, "signature": found.signature})
    for about in tables["summary"]:
        name = about["source"]
        print(
            f"{marked(name, [about['marks']] if about['marks'] else ())}: replies to "
            f"{counted(about['replies'], 'question')} on {counted(about['images'], 'image')}, of "
            f"{about['mean_words']:.1f} words on average; {about['cut_off']:,} cut off.\n"
        )
        own = {key: [row for row in rows if row["source"] == name] for key, rows in tables.items()}
        for title, rows, caption in _printed(own):
            if rows:
                print_table(rows, title, caption + "\n" * bool(caption))
    print("Brackets hold 95% intervals, from resampling images.", *found.notes, found.signature, sep="\n")


def _estimate(row: Mapping[Any, Any], column: str, bounds: str = "") -> str:
    value, low, high = row[column], row[f"{bounds}low"], row[f"{bounds}high"]
    return (
        "–" if math.isnan(value) else f"{value: z.3f}" + f" [{low:z.3f}, {high:z.3f}]" * (not math.isnan(low))
    )


def _positions(positions: Rows, scale: str) -> Rows:
    cell = {(row["measure"], row["position"]): row for row in positions if row["scale"] == scale}
    return [
        {
            scale: position.removesuffix(" fifth"),
            "n": row["n"],
            "evidence": _estimate(row, "mean"),
            "change": _estimate(row, "change", "change_"),
            "p": p_value(row["change_p"]),
            "shuffled": cell["shuffled", position]["mean"],
            "on image": cell["on_image", position]["mean"],
        }
        for (measure, position), row in cell.items()
        if measure == "evidence" and (row["n"] or cell["on_image", position]["n"])
    ]


def _printed(own: Mapping[str, Rows]) -> Iterator[tuple[str, Rows, str]]:
    """Each table of one source, with its title and caption."""
    from air_eval.reporting import reply_labels as labels

    rows: Rows = [
        {"operation": row["operation"], "n": row["n"], "share": _estimate(row, "share")}
        for row in (own["mentioned"] if len(own["mentioned"]) > 2 else own["mentioned"][:1])
        if row["n"]
    ]
    yield "Steps mentioned", rows, labels.MENTIONED
    yield "Attention along the reply", _positions(own["positions"], "fifth"), labels.POSITIONS["fifth"]
    caption = f"{labels.POSITIONS['word']}\n{labels.EVIDENCE}"
    yield "Attention by word number", _positions(own["positions"], "word"), caption
    rows = [
        {"measure": labels.MEASURES[row["measure"]], "n": f"{row['n_right']:,} + {row['n_wrong']:,}"}
        | {"right": row["right"], "wrong": row["wrong"], "difference": _estimate(row, "difference")}
        | {"p": p_value(row["p"]), "Holm p": p_value(row["p_holm"])}
        for row in own["outcomes"]
        if row["images"]
    ]
    yield "Right against wrong answers", rows, labels.OUTCOMES
    rows = [
        {"rate": labels.RATES[row["rate"]], "n": row["n"], "share": _estimate(row, "share")}
        for row in own["hallucination"]
    ]
    yield "Hallucination", rows, labels.HALLUCINATION
    nearby = {row["predictor"]: row for row in own["detection"] if row["pairs"] == "nearby"}
    rows = [
        {
            "predictor": labels.PREDICTORS[row["predictor"]],
            "n": f"{row['n_present']:,} + {row['n_hallucinated']:,}",
        }
        | {"AUROC": _estimate(row, "auroc"), "of nearby pairs": _estimate(nearby[row["predictor"]], "auroc")}
        for row in own["detection"]
        if row["pairs"] == "all"
    ]
    yield "Present against hallucinated objects", rows, labels.DETECTION
    yield "Left out", [{key: row[key] for key in ("table", "what", "count")} for row in own["left_out"]], ""
