"""How often the tests of `air compare --by` reject at the 5% level, within strata and between them.

`python benchmarks/variation.py` simulates the differences. With `STUDY FIRST SECOND` it draws small studies
from that study's images, after taking each stratum's own mean off the two sources' differences.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import effective_images
from air_eval.analysis.statistics import clustered_p, image_sums
from air_eval.analysis.variation import variation, within_strata
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown
from air_eval.study.study import open_study
from air_eval.workflow.loading import load_index, load_named
from air_eval.workflow.stratifying import strata_of

STUDIES = 4000
Draw = Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray, pd.Categorical]]


def simulated(
    n_images: int, rng: np.random.Generator, strata: int = 4, of_images: bool = False, skewed: bool = True
) -> tuple:
    """Images hold 1 + Poisson(2) values. Skewed ones share a normal part and the square of another.

    Stratum k is 1/k as common as the first, and the rarest has three times its spread.
    """
    images, shares = owners_of(1 + rng.poisson(2, n_images)), 1 / np.arange(1, strata + 1)
    codes = rng.choice(strata, n_images if of_images else len(images), p=shares / shares.sum())
    codes = codes[images] if of_images else codes
    plain, other = (rng.normal(size=(2, n_images))[:, images] + rng.normal(size=(2, len(images)))) / np.sqrt(
        2
    )
    values = plain / 2 + other**2 - 1 if skewed else plain
    return values * np.linspace(1, 3, strata)[codes], images, pd.Categorical.from_codes(codes, range(strata))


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


def rejected(draw: Draw, n_images: int, studies: int = STUDIES, lift: float = 0) -> float:
    """By the test of variation, among the studies that got one. `lift` is added to the first stratum."""
    rng = np.random.default_rng(n_images)
    drawn = (draw(n_images, rng) for _ in range(studies))
    p = [variation(values + lift * (own.codes == 0), images, own)["p"] for values, images, own in drawn]
    return float((pd.Series(p).dropna() < 0.05).mean())


def rejected_within(draw: Draw, studies: int = STUDIES) -> pd.DataFrame:
    """By a stratum's own test and by the plain paired test, for strata of so many images."""
    rng, rows = np.random.default_rng(1), []
    for n_images in np.geomspace(15, 300, studies).astype(int):
        drawn = draw(n_images, rng)
        p = within_strata(*drawn)["p"]
        counts, sums = image_sums(*drawn, total=False)[1][:, p.index]
        rows += zip(np.count_nonzero(counts, axis=1), p, clustered_p(counts, sums, effective_images(counts)))
    table = pd.DataFrame(rows, columns=["images", "own", "plain"])
    sizes = pd.cut(table.pop("images"), [9, 19, 49, 300], labels=["10–19", "20–49", "50–300"])
    return (table < 0.05).groupby(sizes, observed=True).mean()


def show(columns: dict[str, pd.Series], caption: str) -> None:
    frame = (100 * pd.DataFrame(columns)).rename_axis("images").reset_index()
    print(to_markdown(table_from_frame(frame, f"{caption}, in per cent of {STUDIES:,} studies.", digits=1)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?")
    parser.add_argument("sources", nargs="*")
    arguments = parser.parse_args()
    draws: dict[str, Draw] = {
        "normal": partial(simulated, skewed=False),
        "skewed": simulated,
        "skewed, strata of images": partial(simulated, of_images=True),
        "skewed, 20 strata": partial(simulated, strata=20),
    }
    if arguments.study:
        draws = {
            by: drawing_from(arguments.study, arguments.sources, by) for by in ("size", "position", "type")
        }
    between = {
        name: pd.Series({n_images: rejected(draw, n_images) for n_images in (30, 100, 300, 1000)})
        for name, draw in draws.items()
    }
    show(between, "Between strata")
    within = {name: rejected_within(draw) for name, draw in draws.items()}
    show({f"{name}: {test}": own[test] for name, own in within.items() for test in own}, "Within a stratum")
