"""How often the 95% intervals cover the truth, and the tests reject a true null.

`python benchmarks/coverage.py` simulates the values. With `STUDY FIRST SECOND` it draws small studies
from that study's images instead, so the values are as skewed as two real sources' scores.
`--check adjusted` is of the adjusted r, and `--check power` of the number of images that a study needs.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from air_eval.analysis.confounds import size_terms
from air_eval.analysis.partial import Adjustment
from air_eval.analysis.power import images_needed
from air_eval.analysis.statistics import correlations, mean_intervals, paired_differences
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown
from air_eval.study.study import open_study
from air_eval.workflow.loading import load_index, load_named

TRUE_R = 0.4
SKEW = 0.6
BATCH, BATCHES = 400, 10
SMALL_R = 0.2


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


def half_by_image(rng: np.random.Generator, sizes: np.ndarray) -> np.ndarray:
    """Standard normal values, of whose variance the images explain half."""
    return (np.repeat(rng.normal(size=len(sizes)), sizes) + rng.normal(size=sizes.sum())) / np.sqrt(2)


def simulate(n_images: int, studies: int, seed: int) -> dict[str, float]:
    """Shares of `studies` in which images hold 1 + Poisson(2) values and explain half of their variance."""
    rng = np.random.default_rng(seed)
    sizes = 1 + rng.poisson(2, studies * n_images)
    image, study = layout(sizes, n_images, seed)
    x, unrelated = half_by_image(rng, sizes), half_by_image(rng, sizes)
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


def simulate_adjusted(n_images: int, studies: int, seed: int) -> dict[str, float]:
    """Score and performance both follow size, centre and type. The score is far from linear in log area."""
    rng = np.random.default_rng(seed)
    sizes = 1 + rng.poisson(2, studies * n_images)
    study, image = np.divmod(owners_of(sizes), n_images)
    size, center, own, unrelated = (half_by_image(rng, sizes) for _ in range(4))
    covariates = {"size": size_terms(np.exp(size - 4)), "center": center}
    shares = {}
    for name, n_types in (("5 types", 5), ("100 types", 100)):
        types = rng.integers(n_types, size=len(image))
        common = (center + rng.normal(size=(studies, n_types))[study, types]) / 2
        x, y = 3 / (1 + np.exp(2 * size)) + common + own, common - np.tanh(size)
        adjusted = partial(Adjustment(image, study, covariates=covariates, types=types).correlations, x)
        shares |= {
            f"{name}: covers": covered(
                adjusted(y + TRUE_R * own + np.sqrt(1 - TRUE_R**2) * unrelated), TRUE_R
            ),
            f"{name}: rejects": rejected(adjusted(y + unrelated)),
            f"{name}: rejects with 0/1": rejected(adjusted(y + unrelated > -0.5)),
            f"{name}: power": rejected(adjusted(y + SMALL_R * own + np.sqrt(1 - SMALL_R**2) * unrelated)),
        }
    return shares | {"plain r rejects": rejected(correlations(x, y + unrelated, image, study, seed=seed))}


def steps_of(folder: str, names: list[str], operation: str | None = None) -> pd.DataFrame:
    """The steps that two sources score, sorted by image. Only those of `operation` have a gap."""
    study = open_study(folder)
    index = load_index(study)
    first, second = (source.scores["air_e"] for source in load_named(study, index, names))
    steps = pd.DataFrame({"image": index.image[index.question], "score": first, "gap": first - second})
    steps = steps.dropna().sort_values("image")
    if operation:
        steps.loc[index.operation[steps.index] != operation, "gap"] = np.nan
    return steps


def simulated_steps(n_images: int = 20_000) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    sizes = 1 + rng.poisson(2, n_images)
    return pd.DataFrame({"image": owners_of(sizes), "gap": half_by_image(rng, sizes)})


def draw_steps(steps: pd.DataFrame, n_images: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The steps of images drawn with replacement, and how many each has."""
    counts = steps.groupby("image").size().to_numpy()
    drawn = np.random.default_rng(seed).integers(len(counts), size=n_images)
    return steps.iloc[ranges(offsets_of(counts)[drawn], counts[drawn])], counts[drawn]


def resample(steps: pd.DataFrame, n_images: int, studies: int, seed: int) -> dict[str, float]:
    """Like `simulate`, with the steps' images as the population and their means as the truth."""
    values, sizes = draw_steps(steps, studies * n_images, seed)
    image, group = layout(sizes, n_images, seed)
    null = paired_differences(values["gap"], steps["gap"].mean(), image, group, seed=seed)
    return {
        "mean": covered(mean_intervals(values["score"], image, group, seed=seed), steps["score"].mean()),
        "difference": covered(null, 0),
        "paired test rejects": rejected(null),
    }


def check_power(steps: pd.DataFrame, n_images: int, studies: int, seed: int) -> dict[str, float]:
    """With the steps' images as the population, and a difference for which it calls for about `n_images`.

    Gives the paired test's power at the number called for, and how often pilots of `n_images` bound that of
    a difference a tenth as large.
    """
    gaps, images = steps["gap"] - steps["gap"].mean(), steps["image"]

    def of_population(difference: float) -> pd.Series:
        return images_needed(gaps, images, difference=difference).iloc[0]

    def draw(size: int) -> tuple[pd.Series, np.ndarray, np.ndarray]:
        values, sizes = draw_steps(steps.assign(gap=gaps), studies * size, seed)
        return values["gap"], *layout(sizes, size, 0)

    difference = of_population(1)["detectable"] * np.sqrt(images.nunique() / n_images)
    values, image, study = draw(int(of_population(difference)["needed"]))
    shares = {}
    for name, sign in (("power, first is better", 1), ("power, second is better", -1)):
        found = paired_differences(values, -sign * difference, image, study, seed=seed)
        shares[name] = float(((found["p"] < 0.05) & (sign * found["difference"] > 0)).mean())
    pilots = images_needed(*draw(n_images), difference=difference / 10).dropna().astype(float)
    truth = of_population(difference / 10)["needed"]
    return shares | {
        "pilot's interval covers": covered(pilots.rename(columns=lambda c: c.removeprefix("needed_")), truth),
        "its upper end suffices": (pilots["needed_high"] >= truth).mean(),
    }


def chosen(arguments: argparse.Namespace) -> Callable[[int, int, int], dict[str, float]]:
    if arguments.check == "adjusted":
        return simulate_adjusted
    if arguments.study:
        steps = steps_of(arguments.study, arguments.sources, arguments.operation)
        return partial(check_power if arguments.check == "power" else resample, steps)
    return partial(check_power, simulated_steps()) if arguments.check == "power" else simulate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?")
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--check", choices=["adjusted", "power"])
    parser.add_argument("--operation", help="Of the study's differences, take only this operation's.")
    parser.add_argument("--images", type=int, nargs="+", default=[5, 10, 30, 100, 300, 1000])
    arguments = parser.parse_args()
    run = chosen(arguments)
    rows = {
        n_images: 100 * pd.DataFrame([run(n_images, BATCH, seed) for seed in range(BATCHES)]).mean()
        for n_images in arguments.images
    }
    frame = pd.DataFrame(rows).T.rename_axis("images").reset_index()
    print(to_markdown(table_from_frame(frame, f"Per cent of {BATCH * BATCHES:,} studies.", digits=1)))
