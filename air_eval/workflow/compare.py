"""`air compare`: is one source's attention better than another's, on the same steps?"""

import pandas as pd

from air_eval.analysis.statistics import ALL
from air_eval.analysis.summaries import Summaries
from air_eval.errors import AirError, log
from air_eval.reporting.notes import origin_notes, undefined_notes, warning_notes
from air_eval.study.study import StudyLike, open_study
from air_eval.workflow.loading import load_index, load_named, require_metric


def compare(
    study: StudyLike, first: str, second: str, *, metric: str = "air_e", seed: int = 0
) -> pd.DataFrame:
    """The paired difference of two sources for each operation and for `all`, on the steps that both score.

    Columns: `operation`; `n` steps on so many `images`; the means `first` and `second`; their `difference`
    with its 95% interval `low`, `high`; `p`, and `p_holm` adjusted over the operations. Either source
    may be `center` or `proposals` without having been scored, and `proposals` is of the other's own boxes.
    `attrs` holds the names of the two that were compared, their marks and warnings, and the signature.
    """
    study = open_study(study)
    seen, summaries = study.manifest, Summaries(load_index(study), seed)
    names = [first, second]
    pair = load_named(study, summaries.index, names)
    study.require_unchanged(seen)
    for source in pair:
        if metric not in source.scores:
            require_metric(study, metric, [source.name])
    undefined = undefined_notes(summaries.index, pair, metric)
    table = summaries.difference(pair[0], pair[1], metric)
    if not table.loc[ALL, "n"]:
        why = " ".join(undefined) or "Score both on the same questions."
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
        "notes": origin_notes(pair),
    }
    return table
