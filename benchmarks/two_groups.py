"""How often the intervals of an AUROC and of a difference between groups cover the truth, in simulation."""

import numpy as np
import pandas as pd
from scipy import special

from air_eval.analysis.two_groups import auroc, mean_difference
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown
from benchmarks.coverage import covered, rejected

STUDIES = 4000


def simulated(rng: np.random.Generator, n_images: int, shift: float) -> tuple[np.ndarray, ...]:
    """Values, groups and images. An image explains half of the variance, and sways its items' group."""
    images = np.repeat(np.arange(n_images), 1 + rng.poisson(2, n_images))

    def draw() -> np.ndarray:
        return (rng.normal(size=n_images)[images] + rng.normal(size=len(images))) / np.sqrt(2)

    is_first = draw() > special.ndtri(0.2)
    return draw() + shift * is_first, is_first, images


def simulate(n_images: int, studies: int) -> dict[str, float]:
    rng, shares = np.random.default_rng(n_images), {}
    for area in (0.9, 0.7, 0.5):
        samples = [simulated(rng, n_images, special.ndtri(area) * np.sqrt(2)) for _ in range(studies)]
        shares[f"AUROC {area}"] = covered(pd.DataFrame(auroc(*sample) for sample in samples), area)
    null = pd.DataFrame(mean_difference(*sample) for sample in samples)
    return shares | {"difference": covered(null, 0), "p rejects": rejected(null)}


if __name__ == "__main__":
    rows = {n_images: simulate(n_images, STUDIES) for n_images in (20, 50, 200, 1000)}
    frame = (100 * pd.DataFrame(rows).T).rename_axis("images").reset_index()
    print(to_markdown(table_from_frame(frame, f"Per cent of {STUDIES:,} studies.", digits=1)))
