"""How often the 95% intervals cover the truth, and the tests reject a true null.

`python benchmarks/coverage.py` simulates the values. With `STUDY FIRST SECOND` it draws small studies
from that study's images instead, so the values are as skewed as two real sources' scores.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from air_eval.analysis.statistics import correlations, mean_intervals, paired_differences
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown
from air_eval.study.study import open_study
from air_eval.workflow.loading import load_index, load_named

TRUE_R = 0.4
SKEW = 0.6
BATCH, BATCHES = 400, 10


def covered(table: pd.DataFrame, truth: float) -> float:
    given = table.dropna(subset="low")
    return float(((given["low"] <= truth) & (truth <= given["high"])).mean())


def rejected(table: pd.DataFrame, column: str = "p") -> float:
    return float((table[column].dropna() < 0.05).mean())


def layout(sizes: np.ndarray, n_images: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each value's image and study. Studies are groups, so that one call gives all their intervals.

    With an odd seed a study has a tenth of the images that are resampled, as a rare operation has.
    """
    study, image = np.divmod(owners_of(sizes), n_images)
    return image + seed % 2 * (study % 10) * n_images, study


def simulate(n_images: int, studies: int, seed: int) -> dict[str, float]:
    """Shares of `studies` in which images hold 1 + Poisson(2) values and explain half of their variance."""
    rng = np.random.default_rng(seed)
    sizes = 1 + rng.poisson(2, studies * n_images)
    image, study = layout(sizes, n_images, seed)

    def normal() -> np.ndarray:
        return (np.repeat(rng.normal(size=len(sizes)), sizes) + rng.normal(size=len(image))) / np.sqrt(2)

    x, unrelated = normal(), normal()
    y = TRUE_R * x + np.sqrt(1 - TRUE_R**2) * unrelated
    means, correlate, differ = (
        partial(function, images=image, groups=study, seed=seed)
        for function in (mean_intervals, correlations, paired_differences)
    )
    null = correlate(x, unrelated)
    naive = pd.Series(x).groupby(study).agg(["mean", "sem"])
    return {
        "mean": covered(means(x), 0),
        "skewed mean": covered(means(np.exp(SKEW * x)), np.exp(SKEW**2 / 2)),
        "accuracy": covered(means(x > 0), 0.5),
        "r": covered(correlate(x, y), TRUE_R),
        "r with 0/1": covered(correlate(x, y > 0), TRUE_R * np.sqrt(2 / np.pi)),
        "mean, images ignored": float((naive["mean"].abs() <= 1.96 * naive["sem"]).mean()),
        "paired test rejects": rejected(differ(x, unrelated)),
        "r rejects": rejected(null),
        "r with 0/1 rejects": rejected(correlate(x, unrelated > 0)),
        "rho rejects": rejected(null, "rho_p"),
        "p_independent rejects": rejected(null, "p_independent"),
    }


def drawing_from(folder: str, names: list[str]) -> Callable[[int, int, int], dict[str, float]]:
    """Like `simulate`, with the study's images as the population and its means as the truth."""
    study = open_study(folder)
    index = load_index(study)
    first, second = (source.scores["air_e"] for source in load_named(study, index, names))
    steps = pd.DataFrame({"image": index.image[index.question], "score": first, "gap": first - second})
    steps = steps.dropna().sort_values("image")
    counts = steps.groupby("image").size().to_numpy()

    def draw(n_images: int, studies: int, seed: int) -> dict[str, float]:
        drawn = np.random.default_rng(seed).integers(len(counts), size=studies * n_images)
        image, group = layout(counts[drawn], n_images, seed)
        values = steps.iloc[ranges(offsets_of(counts)[drawn], counts[drawn])]
        null = paired_differences(values["gap"], steps["gap"].mean(), image, group, seed=seed)
        return {
            "mean": covered(mean_intervals(values["score"], image, group, seed=seed), steps["score"].mean()),
            "difference": covered(null, 0),
            "paired test rejects": rejected(null),
        }

    return draw


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?")
    parser.add_argument("sources", nargs="*")
    arguments = parser.parse_args()
    run = drawing_from(arguments.study, arguments.sources) if arguments.study else simulate
    rows = {
        n_images: 100 * pd.DataFrame([run(n_images, BATCH, seed) for seed in range(BATCHES)]).mean()
        for n_images in (5, 10, 30, 100, 300, 1000)
    }
    frame = pd.DataFrame(rows).T.rename_axis("images").reset_index()
    print(to_markdown(table_from_frame(frame, f"Per cent of {BATCH * BATCHES:,} studies.", digits=1)))
