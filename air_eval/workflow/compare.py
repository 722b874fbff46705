"""`air compare`: is one source's attention better than another's, on the same steps?"""

from dataclasses import replace

import pandas as pd

from air_eval.analysis.differences import difference
from air_eval.analysis.metrics import STEP_METRICS
from air_eval.analysis.results import Results
from air_eval.analysis.statistics import ALL
from air_eval.errors import AirError, log
from air_eval.reporting.notes import origin_notes, undefined_notes, warning_notes
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.loading import load_index, load_named, require_metric


def compare(
    study: StudyLike, first: str, second: str, *, metric: str = "air_e", seed: int = 0
) -> pd.DataFrame:
    """The paired difference of two sources for each operation and for `all`, on the steps that both score.

    Columns: `operation`; `n` steps on so many `images`; the means `first` and `second`; their `difference`
    with its 95% interval `low`, `high`; `p`, and `p_holm` adjusted over the operations. Either source
    may be `center` or `proposals` without having been scored, and `proposals` is of the other's own boxes.
    `attrs` holds the names of the two that were compared, their marks and warnings, and the signature.

    For `own_step` and `specificity`, a source without step maps takes part with its whole map at every step.
    So does the second, if a source is named twice.
    """
    study = open_study(study)
    seen, index = study.manifest, load_index(study)
    names = [first, second]
    pair = load_named(study, index, names)
    study.require_unchanged(seen)
    notes = origin_notes(pair)
    if metric in STEP_METRICS:
        pair = _with_step_maps(study, pair, metric, notes)
    for source in pair:
        if metric not in source.scores:
            require_metric(study, metric, [source.name])
    undefined = undefined_notes(index, pair, metric)
    table = difference(index, pair[0], pair[1], metric, seed)
    if not table.loc[ALL, "n"]:
        why = " ".join(undefined) or "Score both on the same questions."
        if metric == "specificity":
            why += " Specificity needs maps for two steps that share no region."
        raise AirError(f"{first!r} and {second!r} share no step with a score. {why}")
    warnings = warning_notes(pair)
    for note in undefined + warnings:
        log.warning(note)
    table = table.rename_axis("operation").reset_index()
    table.attrs = {
        "first": pair[0].name,
        "second": pair[1].name,
        "signature": study.signature,
        "marks": {name: source.marks for source, asked in zip(pair, names) for name in (asked, source.name)},
        "warnings": warnings,
        "notes": notes,
    }
    return table


def _with_step_maps(study: Study, pair: list[Results], metric: str, notes: list[str]) -> list[Results]:
    """The pair, of which one may need its whole map to stand in. A note is added that says so."""
    having = require_metric(study, metric, [source.name for source in pair])
    if pair[0].name == pair[1].name:
        whole = replace(pair[1].as_step_maps(pair[0]), name=f"{pair[1].name}'s whole map")
        notes.append("The second is the first's whole map at every step, so its specificity is 0.")
        return [pair[0], whole]
    if len(having) == 2:
        return pair
    plain, stepped = sorted(pair, key=lambda source: source.name in having)
    stand_in = plain.as_step_maps(stepped)
    if metric not in stand_in.scores:
        raise AirError(
            f'{plain.name} is scored on each step alone, so has no {metric}. Give `metric="own_step"`.'
        )
    if plain.baseline != "oracle":
        notes.append(
            f"{plain.name} has no step maps. Its whole map stands for each step's, so its specificity is 0."
        )
    return [stand_in if source is plain else source for source in pair]
