"""How often the 95% intervals cover the truth, and the paired test rejects a true null, on simulated studies.

Run as `python benchmarks/coverage.py`.
"""

import numpy as np
import pandas as pd

from air_eval.analysis.statistics import correlations, mean_intervals, paired_differences
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown

TRUE_R = 0.4
SKEW = 0.6


def simulate(n_images: int, studies: int, seed: int) -> dict[str, float]:
    """Shares of `studies` in which images hold 1 + Poisson(2) values and explain half of their variance."""
    rng = np.random.default_rng(seed)
    sizes = 1 + rng.poisson(2, studies * n_images)
    study, image = np.divmod(np.repeat(np.arange(len(sizes)), sizes), n_images)

    def normal() -> np.ndarray:
        return (np.repeat(rng.normal(size=len(sizes)), sizes) + rng.normal(size=len(image))) / np.sqrt(2)

    def covered(table: pd.DataFrame, truth: float) -> float:
        given = table.dropna(subset="low")
        return float(((given["low"] <= truth) & (truth <= given["high"])).mean())

    x = normal()
    y = TRUE_R * x + np.sqrt(1 - TRUE_R**2) * normal()
    by_question = pd.Series(x).groupby(study).agg(["mean", "sem"])
    return {
        "mean": covered(mean_intervals(x, image, study, seed=seed), 0),
        "skewed mean": covered(
            mean_intervals(np.exp(SKEW * x), image, study, seed=seed), np.exp(SKEW**2 / 2)
        ),
        "r": covered(correlations(x, y, image, study, seed=seed), TRUE_R),
        "r with 0/1": covered(correlations(x, y > 0, image, study, seed=seed), TRUE_R * np.sqrt(2 / np.pi)),
        "mean, images ignored": float((by_question["mean"].abs() <= 1.96 * by_question["sem"]).mean()),
        "false rejections": float(
            (paired_differences(x, normal(), image, study, seed=seed)["p"] < 0.05).mean()
        ),
    }


if __name__ == "__main__":
    rows = {
        n_images: 100 * pd.DataFrame([simulate(n_images, 500, seed) for seed in range(8)]).mean()
        for n_images in (5, 10, 30, 100, 300)
    }
    frame = pd.DataFrame(rows).T.rename_axis("images").reset_index()
    print(to_markdown(table_from_frame(frame, "Per cent of 4,000 simulated studies.", digits=1)))
