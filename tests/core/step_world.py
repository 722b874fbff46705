"""Random questions with step maps, and their scores the slow and plain way."""

import numpy as np

from tests.core import dense

WIDTH, HEIGHT = 24, 18
PROPOSALS = np.array([[0, 0, 12, 9], [6, 3, 24, 18], [2, 8, 10, 18], [14, 0, 22, 7], [0, 0, 24, 18]])


def _region(rng, masks):
    x0, y0 = rng.integers(0, 14), rng.integers(0, 10)
    box = [int(side) for side in (x0, y0, x0 + rng.integers(2, 10), y0 + rng.integers(2, 8))]
    pixels = dense.paint([1], [box], WIDTH, HEIGHT) > 0
    if not masks or rng.random() < 0.3:
        return {"box": box}
    pixels[y0, x0] = rng.random() < 0.3
    return {"mask": pixels}


def _pixels(region):
    return region["mask"] if "mask" in region else dense.paint([1], [region["box"]], WIDTH, HEIGHT) > 0


def random_questions(rng, count=12, masks=False):
    """Steps share regions, build on each other, and may have none. Some masks are boxes in disguise."""
    questions = []
    for number in range(count):
        pool, steps = [_region(rng, masks) for _ in range(4)], []
        pool += [{"mask": _pixels(pool[0])}] * masks
        for position in range(rng.integers(1, 6)):
            kind = rng.random()
            if position and kind < 0.25:
                after = rng.choice(position, min(position, 2), replace=False).tolist()
                steps.append(
                    {"operation": "join", "after": after, "combine": str(rng.choice(["mean", "max"]))}
                )
            else:
                chosen = rng.choice(len(pool), 0 if position and kind < 0.35 else rng.integers(1, 3))
                steps.append({"operation": "find", "regions": [pool[n] for n in chosen]})
        size = {"width": WIDTH, "height": HEIGHT}
        questions.append({"question_id": f"q{number}", "image": f"i{number // 2}", "steps": steps} | size)
    return questions


def random_maps(rng, questions, shape, missing=0.25):
    """For each question, a map or None for each step."""
    return {
        question["question_id"]: [
            None if rng.random() < missing else rng.random(shape) ** 3 for _ in question["steps"]
        ]
        for question in questions
    }


def stacked(maps, shape, blank=0.0, slots=None):
    """As arrays, with `blank` for a missing map and, up to so many `slots`, for padding."""
    return {
        i: np.array(
            [
                np.full(shape, blank) if one is None else one
                for one in own + [None] * ((slots or 0) - len(own))
            ]
        )
        for i, own in maps.items()
    }


def on_steps(steps, values):
    """One map's score on each of a question's steps."""
    is_grid = np.ndim(values) == 2
    picture = (
        dense.stretch(values, WIDTH, HEIGHT) if is_grid else dense.paint(values, PROPOSALS, WIDTH, HEIGHT)
    )
    z, scores = dense.standardise(picture), []
    for step in steps:
        if "after" in step:
            combine = max if step["combine"] == "max" else np.mean
            scores.append(dense.combine(combine, [scores[earlier] for earlier in step["after"]]))
        else:
            scores.append(max((z[_pixels(region)].mean() for region in step["regions"]), default=np.nan))
    return scores


def expected_scores(questions, maps):
    """(steps, 3): the AiR-E of the mean map, own_step and specificity."""
    rows = []
    for question in questions:
        steps, own = question["steps"], maps[question["question_id"]]
        regions = []
        for step in steps:
            above = [regions[earlier] for earlier in step.get("after", ())]
            regions.append({_pixels(region).tobytes() for region in step.get("regions", ())}.union(*above))
        crossed = {t: on_steps(steps, one) for t, one in enumerate(own) if one is not None}
        whole = on_steps(steps, np.mean([own[t] for t in crossed], axis=0)) if crossed else None
        for s in range(len(steps)):
            mine = crossed[s][s] if s in crossed else np.nan
            others = [crossed[t][s] for t in crossed if regions[t] and regions[t].isdisjoint(regions[s])]
            rows.append([whole[s] if whole else np.nan, mine, mine - np.mean(others) if others else np.nan])
    return np.array(rows)
