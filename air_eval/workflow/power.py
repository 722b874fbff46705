"""`air power`: how many images does a study need to find a difference between two sources?"""

import math

import numpy as np
import pandas as pd

from air_eval.analysis.power import images_needed
from air_eval.errors import AirError, log
from air_eval.reporting.notes import warning_notes
from air_eval.study.study import StudyLike, open_study
from air_eval.workflow.compare import load_pair, names_of
from air_eval.workflow.loading import load_index

_SMALL_PILOT = 100
"""On fewer images, the interval of real scores' spread is too narrow: see reports/statistics/README.md."""


def power(
    study: StudyLike,
    first: str,
    second: str,
    *,
    difference: float,
    metric: str = "air_e",
    power: float = 0.8,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """How many images `air_eval.compare()` needs to find a true `difference`, with `study` as the pilot.

    It then finds it with the chance `power`, at the two-sided level `alpha`. `first`, `second` and `metric`
    are as for `compare`.

    A row is an `operation`, or `all`: the pilot's `n` steps on so many `images`, with the mean difference
    `observed`; `detectable`, the least true difference that the pilot itself has that power for; and
    `needed`, with its 95% interval `needed_low`, `needed_high`. These count all images of a study like the
    pilot, which has `attrs["images"]`, and not only those that have the operation.
    """
    if not 0 < abs(difference) < math.inf:
        raise AirError(
            f"A difference of {difference:g} cannot be detected. Give one such as `difference=0.1`."
        )
    if not 0.5 <= power < 1:
        raise AirError(f"The power must be at least 0.5 and under 1, as in `power=0.8`, not {power:g}.")
    if not 0 < alpha < 0.5:
        raise AirError(f"The level must be between 0 and 0.5, as in `alpha=0.05`, not {alpha:g}.")
    study = open_study(study)
    index = load_index(study)
    pair, notes, undefined = load_pair(study, index, [first, second], metric)
    gaps = pair[0].scores[metric] - pair[1].scores[metric]
    steps = np.flatnonzero(np.isfinite(gaps))
    images, groups = index.image[index.question[steps]], index.operation[steps]
    table = images_needed(
        gaps[steps], images, groups, difference=difference, power=power, alpha=alpha, total=True
    )
    warnings = warning_notes(pair)
    for note in undefined + warnings:
        log.warning(note)
    if small := table.index[table["needed"].notna() & (table["images"] < _SMALL_PILOT)].tolist():
        notes.append(
            f"On under {_SMALL_PILOT} images a pilot may miss the rare, large differences, and the "
            f"need may then lie above its interval: {', '.join(small)}."
        )
    names = names_of(pair, metric)
    table = table.reset_index(names="operation")
    table.attrs = {
        "first": names[0],
        "second": names[1],
        "metric": metric,
        "difference": difference,
        "power": power,
        "alpha": alpha,
        "images": int(table["images"].iloc[-1]),
        "signature": study.signature,
        "marks": {name: source.marks for name, source in zip(names, pair)},
        "warnings": warnings,
        "notes": notes + undefined,
    }
    return table
