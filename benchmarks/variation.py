"""How often the test of variation between strata rejects a true null, at the 5% level.

`python benchmarks/variation.py` simulates the differences. With `STUDY FIRST SECOND` it draws small studies
from that study's images, after taking each stratum's own mean off the two sources' differences.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from air_eval.analysis.variation import variation
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown
from air_eval.study.study import open_study
from air_eval.workflow.loading import load_index, load_named
from air_eval.workflow.stratifying import strata_of

STUDIES = 4000
Draw = Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray, pd.Categorical]]


def simulated(n_images: int, rng: np.random.Generator, strata: int, of_images: bool = False) -> tuple:
    """Images hold 1 + Poisson(2) values and explain half of their variance.

    Stratum k is 1/k as common as the first, and the rarest has three times its spread.
    """
    images, shares = owners_of(1 + rng.poisson(2, n_images)), 1 / np.arange(1, strata + 1)
    codes = rng.choice(strata, n_images if of_images else len(images), p=shares / shares.sum())
    codes = codes[images] if of_images else codes
    values = (rng.normal(size=n_images)[images] + rng.normal(size=len(images))) * np.linspace(1, 3, strata)[
        codes
    ]
    return values, images, pd.Categorical.from_codes(codes, range(strata))


def drawing_from(folder: str, names: list[str], by: str) -> Draw:
    study = open_study(folder)
    index = load_index(study)
    gaps = np.subtract(*(source.scores["air_e"] for source in load_named(study, index, names)))
    groups = strata_of(study, index, by, np.isfinite(gaps)).groups
    steps = pd.DataFrame({"image": index.image[index.question], "gap": gaps, "group": groups})
    steps = steps.dropna().sort_values("image")
    null = (steps["gap"] - steps.groupby("group", observed=True)["gap"].transform("mean")).to_numpy()
    counts, groups = steps.groupby("image").size().to_numpy(), pd.Categorical(steps["group"])

    def draw(n_images: int, rng: np.random.Generator) -> tuple:
        drawn = rng.integers(len(counts), size=n_images)
        rows = ranges(offsets_of(counts)[drawn], counts[drawn])
        return null[rows], owners_of(counts[drawn]), groups[rows]

    return draw


def rejected(draw: Draw, n_images: int, studies: int = STUDIES) -> float:
    """Among the studies that got a test."""
    rng = np.random.default_rng(n_images)
    p = pd.Series([variation(*draw(n_images, rng))["p"] for _ in range(studies)]).dropna()
    return float((p < 0.05).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?")
    parser.add_argument("sources", nargs="*")
    arguments = parser.parse_args()
    draws: dict[str, Draw] = {
        "4 strata of steps": partial(simulated, strata=4),
        "4 strata of images": partial(simulated, strata=4, of_images=True),
        "20 strata of steps": partial(simulated, strata=20),
    }
    if arguments.study:
        draws = {
            by: drawing_from(arguments.study, arguments.sources, by) for by in ("size", "position", "type")
        }
    rows = [
        {"images": n_images} | {name: 100 * rejected(draw, n_images) for name, draw in draws.items()}
        for n_images in (30, 100, 300, 1000)
    ]
    print(to_markdown(table_from_frame(pd.DataFrame(rows), f"Per cent of {STUDIES:,} studies.", digits=1)))
