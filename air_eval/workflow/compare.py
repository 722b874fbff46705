"""`air compare`: is one source's attention better than another's, on the same steps?"""

from pathlib import Path

import numpy as np
import pandas as pd

from air_eval.analysis.differences import MATCHED
from air_eval.analysis.metrics import STEP_METRICS
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.variation import variation
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, write_files
from air_eval.reporting.comparison import WRITERS
from air_eval.reporting.notes import origin_notes, undefined_notes, warning_notes
from air_eval.study.publishing import require_outside
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.loading import load_index, load_named, require_metric
from air_eval.workflow.matching import compare_pairs
from air_eval.workflow.result_frames import Comparison
from air_eval.workflow.stratifying import strata_of


def compare(
    study: StudyLike,
    first: str,
    second: str,
    *,
    metric: str = "air_e",
    by: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    replace: bool = False,
) -> pd.DataFrame:
    """The paired difference in `metric` of two sources of a `study`, on the steps that both score.

    `first` or `second` may be `center` or `proposals` without having been scored, and `proposals` is of the
    other's own boxes. For `own_step` and `specificity`, a source without step maps takes part with its whole
    map at every step. So does the second, if a source is named twice.

    There is a row for each `operation` and for `all`. With `by`, there is one for each `stratum` of `size`,
    `position`, `depth`, `operation`, `type` or a tag; `tag:size` is a tag named size. Its columns are `n`
    steps on so many `images`; the means `first` and `second`; their `difference` with its 95% interval `low`,
    `high`, from resamples that `seed` fixes; `p`, and `p_holm` adjusted over the rows. A stratum's interval
    and p allow for skew, and need ten images.

    Where the sources' resolutions differ, `matched_difference` and the other `matched_` columns give the same
    with the finer map area-averaged to the coarser one's grid. That needs the finer source's kept maps, so
    `matched_n` may be less than `n`: the `unmatched_` columns are as scored, on those very steps.

    `attrs` holds the names of the two, their marks, warnings, notes, the signature and, with `by`, the test
    of whether the difference varies: `variation` and `matched_variation`. `out` is a .csv, .md or .tex file
    for the table. A different file there is overwritten only with `replace`.
    """
    study = open_study(study)
    if out is not None:
        if Path(out).suffix.lower() not in WRITERS:
            raise AirError(
                f"{out}: is no kind of table that can be written. End `out=` in {', '.join(WRITERS)}."
            )
        require_outside(study, Path(out))
    seen, index = study.manifest, load_index(study)
    pair, notes, undefined = load_pair(study, index, [first, second], metric)
    gaps = pair[0].scores[metric] - pair[1].scores[metric]
    strata = None if by is None else strata_of(study, index, by, np.isfinite(gaps))
    groups = strata.groups if strata else index.operation
    [(table, matched)] = compare_pairs(
        study, index, [(pair[0], pair[1])], groups, metric, seed=seed, are_strata=bool(strata)
    )
    study.require_unchanged(seen)
    warnings = warning_notes(pair)
    for note in undefined + warnings:
        log.warning(note)
    if matched.lacks_maps:
        log.warning(
            "The study lacks maps that matching the resolutions needs. Score with a larger `keep_maps=`."
        )

    names = names_of(pair, metric)
    table = table.reset_index(names="stratum" if strata else "operation")
    table.attrs = {
        "first": names[0],
        "second": names[1],
        "metric": metric,
        "by": strata and strata.name,
        "seed": seed,
        "signature": study.signature,
        "marks": {name: source.marks for name, source in zip([first, second, *names], pair * 2)},
        "warnings": warnings,
        "notes": notes + undefined + (strata.notes if strata else []) + matched.notes,
        "path": None if out is None else str(out),
    }
    if strata:
        images = index.image[index.question]
        table.attrs["variation"] = variation(gaps, images, groups)
        if matched.scores is not None:
            table.attrs[f"{MATCHED}variation"] = variation(np.subtract(*matched.scores), images, groups)
    if out is not None:
        write_files({Path(out): WRITERS[Path(out).suffix.lower()](table).encode()}, replace)
    return Comparison.of(table, study)


def load_pair(
    study: Study, index: StepIndex, names: list[str], metric: str
) -> tuple[list[Results], list[str], list[str]]:
    """The two sources with the metric, notes on what they are, and notes on where it is undefined."""
    seen, pair = study.manifest, load_named(study, index, names)
    study.require_unchanged(seen)
    notes = origin_notes(pair)
    if metric in STEP_METRICS:
        pair = _with_step_maps(study, pair, metric, notes)
    for source in pair:
        if metric not in source.scores:
            require_metric(study, metric, [source.name])
    undefined = undefined_notes(index, pair, metric)
    if not np.isfinite(pair[0].scores[metric] - pair[1].scores[metric]).any():
        why = " ".join(undefined) or "Score both on the same questions."
        if metric == "specificity":
            why += " Specificity needs maps for two steps that share no region."
        raise AirError(f"{names[0]!r} and {names[1]!r} share no step with a score. {why}")
    return pair, notes, undefined


def names_of(pair: list[Results], metric: str) -> list[str]:
    first, second = (source.name for source in pair)
    return [first, second + "'s whole map" * (metric in STEP_METRICS and first == second)]


def _with_step_maps(study: Study, pair: list[Results], metric: str, notes: list[str]) -> list[Results]:
    """The pair, of which one may need its whole map to stand in. A note is added that says so."""
    having = require_metric(study, metric, [source.name for source in pair])
    if pair[0].name == pair[1].name:
        notes.append("The second is the first's whole map at every step, so its specificity is 0.")
        return [pair[0], pair[1].as_step_maps(pair[0])]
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
