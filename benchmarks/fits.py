"""How often `air score` asks for `--fit`, on maps whose true fit is known.

Simulated maps lie on GQA's regions, or on made-up ones near the centre. Real maps are files of stretched
grids, which are framed anew as padded or cropped. The test was designed on the photos with even ids.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import air_eval
from air_eval import Question, Region, Step
from air_eval.analysis.fit_evidence import CLEAR_T, FitEvidence, Grouped, coarse, tells_fits_apart
from air_eval.attention.maps import DONE_TO_PHOTOS, FITS
from air_eval.reporting.table import table_from_frame
from air_eval.reporting.text import to_markdown
from air_eval.workflow.fits import MOST_IMAGES

SIDE = 24
Draw = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From questions to their stretched grids."""


def blobs(centres: np.ndarray, widths: np.ndarray | float) -> np.ndarray:
    """Gaussians at (n, 2) x, y. All lengths are shares of a side."""
    curves = np.exp(-0.5 * (((np.arange(SIDE)[:, None, None] + 0.5) / SIDE - centres) / widths) ** 2).T
    return curves[1][:, :, None] * curves[0][:, None, :]


def simulated(
    study: air_eval.Study,
    questions: np.ndarray,
    rng: np.random.Generator,
    *,
    width: float = 0.05,
    hits: float = 0.7,
    pull: float = 0,
    floor: float = 0,
) -> np.ndarray:
    """A noisy blob on one of the question's regions, or else anywhere, drawn by `pull` to the centre."""
    plan = study.plan
    chosen = plan.offsets["box_counts"][questions] + rng.integers(plan.box_counts[questions])
    centres = plan.bounds[chosen].reshape(-1, 2, 2).mean(axis=1) / study.catalog.sizes[questions]
    centres += rng.normal(0, 0.03, centres.shape)
    centres = np.where(rng.random((len(centres), 1)) < hits, centres, rng.random(centres.shape))
    grids = blobs(centres + pull * (0.5 - centres), width) + floor
    return grids * rng.gamma(4, size=grids.shape)


KINDS: dict[str, dict[str, float]] = {
    "sharp": {},
    "broad": {"width": 0.15},
    "on a floor": {"floor": 0.5},
    "drawn to the centre": {"pull": 0.2},
    "centre blob": {"width": 0.25, "pull": 1},
    "noise": {"width": 100},
}


def reframed(grids: np.ndarray, sizes: np.ndarray, fit: str) -> np.ndarray:
    """Square stretched grids, as they would be of a padded or cropped photo. Padding gets nothing."""
    if fit == "stretch":
        return grids
    cells = grids.shape[1]
    spans = (sizes.max(axis=1) if fit == "pad" else sizes.min(axis=1))[:, None] / sizes
    edges = cells / 2 + spans[:, :, None] * (np.arange(cells + 1) - cells / 2)
    overlaps = np.diff(np.clip(edges[..., None] - np.arange(cells), 0, 1), axis=2)
    return overlaps[:, 1] @ grids @ overlaps[:, 0].mT


def central_study(low: float, high: float, rng: np.random.Generator) -> air_eval.Study:
    """One region near the middle of each photo, whose sides are between two shares of the photo's."""
    questions = []
    for number in range(2000):
        width, height = (640, 480) if rng.random() < 0.75 else (480, 640)
        centre, half = 0.5 + 0.08 * rng.normal(size=2).clip(-2, 2), rng.uniform(low, high, 2) / 2
        box = np.r_[centre - half, centre + half].clip(0, 1) * (width, height, width, height)
        steps = [Step("find", regions=[Region(box=tuple(box.tolist()))])]
        questions.append(Question(f"q{number}", f"{number}.jpg", steps, width=width, height=height))
    return air_eval.decompose(None, steps=questions)


def gqa_study(folder: Path, parity: int) -> air_eval.Study:
    questions = json.loads((folder / "questions.json").read_bytes())
    chosen = {key: one for key, one in questions.items() if int(one["imageId"]) % 2 == parity}
    scenes = folder / "scene_graphs.json"
    return air_eval.decompose(None, chosen, scenes, cooccurrence=scenes)


def trials(
    study: air_eval.Study, pool: np.ndarray, draw: Draw, photos: int, count: int, threshold: float
) -> Iterator[dict[str, str]]:
    """For samples of so many photos with one question each, the fit that is favoured under each true one."""
    rng, catalog = np.random.default_rng(photos), study.catalog
    pool = pool[tells_fits_apart(catalog.sizes[pool], (1, 1)) & (study.plan.box_counts[pool] > 0)]
    for _ in range(count):
        order = rng.permutation(pool)
        questions = order[np.sort(np.unique(catalog.images[order], return_index=True)[1])[:photos]]
        grids = draw(questions, rng)
        outcome = {"photos": str(len(questions))}
        for fit in FITS:
            group = Grouped(
                grids.shape[1:], questions, coarse(reframed(grids, catalog.sizes[questions], fit))
            )
            outcome[fit] = FitEvidence([group], study.plan, catalog).favoured(threshold)
        yield outcome


def sources(arguments: argparse.Namespace) -> Iterator[tuple[str, air_eval.Study, np.ndarray, Draw]]:
    rng, parity = np.random.default_rng(int(arguments.even)), int(not arguments.even)
    for regions, study, kinds in [
        ("GQA's", gqa_study(arguments.gqa, parity), list(KINDS)),
        ("large central", central_study(0.4, 0.8, rng), ["broad"]),
        ("small central", central_study(0.05, 0.15, rng), ["broad"]),
    ] * (not arguments.maps):
        for kind in kinds:
            pool = np.arange(len(study.catalog.ids))
            yield (
                f"simulated, {kind}, on {regions} regions",
                study,
                pool,
                partial(simulated, study, **KINDS[kind]),
            )
    for path in arguments.maps:
        study = gqa_study(arguments.gqa, parity)
        (source,) = air_eval.score(study, path, fit="stretch").sources
        grids = {
            code: grid
            for maps in study.maps(source.name)
            for code, grid in zip(study.codes(maps.question_ids).tolist(), maps.values)
        }
        yield source.name, study, np.array(list(grids)), partial(_stored, grids)


def _stored(grids: dict[int, np.ndarray], questions: np.ndarray, _: np.random.Generator) -> np.ndarray:
    return np.array([grids[code] for code in questions.tolist()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path, help="a folder with questions.json and scene_graphs.json")
    parser.add_argument(
        "maps", type=Path, nargs="*", help="files of square grids, in place of simulated ones"
    )
    parser.add_argument("--even", action="store_true", help="run on the photos for design instead")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--photos", type=int, nargs="+", default=[25, 100, MOST_IMAGES])
    parser.add_argument("--threshold", type=float, default=CLEAR_T)
    arguments, rows = parser.parse_args(), []
    for name, *source in sources(arguments):
        for photos in arguments.photos:
            found = pd.DataFrame(trials(*source, photos, arguments.trials, arguments.threshold))
            counts = {f"{DONE_TO_PHOTOS[fit]} and stopped": found[fit] != "stretch" for fit in FITS}
            counts["pad for crop"] = found["crop"] == "pad"
            counts["crop for pad"] = found["pad"] == "crop"
            rows.append({"maps": name, "photos": found["photos"][0]} | pd.DataFrame(counts).sum().to_dict())
    print(to_markdown(table_from_frame(pd.DataFrame(rows), f"Of {arguments.trials:,} samples each.")))
