"""How often replies name objects that are not in the photo, and whether attention gives those away.

`objects` has a row for each object that a reply names, with its `question` and the measures of its first
mention. `images` gives each question's image.
"""

import numpy as np
import pandas as pd

from air_eval.analysis.statistics import mean_intervals
from air_eval.analysis.two_groups import auroc

PREDICTORS = {"on_image": 1, "concentration": 1, "strength": 1, "word": -1}
"""Each with the sign that speaks for an object's being there. `word`, the place in the text, is a control."""
_STRATA = 5


def hallucination_rates(
    objects: pd.DataFrame, questions: np.ndarray, images: np.ndarray, seed: int
) -> pd.DataFrame:
    """CHAIR (Rohrbach et al. 2018) of the replies to `questions`, and the share among distinct objects."""
    asked, is_absent = objects["question"].to_numpy(), ~objects["is_present"].to_numpy()
    mentions = objects["mentions"].to_numpy()
    items = {
        "chair_s": (np.isin(questions, asked[is_absent]), questions),
        "chair_i": (is_absent.repeat(mentions), asked.repeat(mentions)),
        "distinct": (is_absent, asked),
    }
    rates = [mean_intervals(values, images[own], seed=seed) for values, own in items.values()]
    table = pd.concat(rates).set_axis(list(items)).rename(columns={"mean": "share"})
    return table.reset_index(names="rate")


def detection(objects: pd.DataFrame, images: np.ndarray, seed: int) -> pd.DataFrame:
    """Each predictor's AUROC for present against hallucinated objects, of all pairs and of nearby ones."""
    own, places = images[objects["question"]], objects["word"].to_numpy()
    edges = np.quantile(places, np.arange(1, _STRATA) / _STRATA) if len(places) else []
    rows = [
        {"predictor": name, "pairs": pairs}
        | auroc(sign * objects[name], objects["is_present"], own, strata, seed=seed)._asdict()
        for pairs, strata in (("all", None), ("nearby", np.searchsorted(edges, places)))
        for name, sign in PREDICTORS.items()
    ]
    return pd.DataFrame(rows).rename(columns={"n_first": "n_present", "n_second": "n_hallucinated"})
