"""Simulated observers. They know each step's things, and answer better the more of them they saw.

So those who are right have the higher AiR-E by construction: it says nothing about people.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from air_eval.synthetic.drafts import Draft
from air_eval.synthetic.scenes import Sketch, Thing

VIEWING_MS = 3000
OBSERVERS = 20
OBSERVERS_PER_QUESTION = 10
_SACCADE_MS = 30
_SCATTER = 0.2
"""The standard deviation of a fixation around its target, as a fraction of the target's size."""


@dataclass(frozen=True)
class _Fixation:
    x: float
    y: float
    start: int
    end: int
    on_task: bool


def observe(question_id: str, scene: Sketch, draft: Draft, rng: random.Random) -> list[dict[str, Any]]:
    """One scanpath record for each observer who is shown the question."""
    difficulty = rng.uniform(0, 0.45)
    records = []
    for observer in sorted(rng.sample(range(OBSERVERS), OBSERVERS_PER_QUESTION)):
        focus = 0.7 + 0.25 * observer / OBSERVERS - difficulty + rng.uniform(-0.2, 0.2)
        fixations = _scanpath(scene, draft.looks, focus, rng)
        on_task = sum(fixation.on_task for fixation in fixations) / len(fixations)
        right = rng.random() < 0.3 + on_task
        mistake = rng.choice([option for option in draft.options if option != draft.answer])
        records.append(
            {
                "question_id": question_id,
                "image_id": scene.id,
                "subject": f"simulated-{observer + 1:02d}",
                "X": [fixation.x for fixation in fixations],
                "Y": [fixation.y for fixation in fixations],
                "T_start": [fixation.start for fixation in fixations],
                "T_end": [fixation.end for fixation in fixations],
                "width": scene.width,
                "height": scene.height,
                "answer": draft.answer,
                "subject_answer": draft.answer if right else mistake,
            }
        )
    return records


def _scanpath(
    scene: Sketch, looks: Sequence[Sequence[Thing]], focus: float, rng: random.Random
) -> list[_Fixation]:
    """Start at the centre, then share the time evenly among the steps, straying now and then."""
    fixations: list[_Fixation] = []
    start, on_task = 0, False
    x0, y0, x1, y1 = scene.width / 3, scene.height / 3, scene.width * 2 / 3, scene.height * 2 / 3
    while start < VIEWING_MS:
        if fixations:
            on_task = rng.random() < focus
            needed = looks[start * len(looks) // VIEWING_MS]
            x0, y0, x1, y1 = rng.choice(needed if on_task and needed else scene.things).box
        x = min(max(rng.gauss((x0 + x1) / 2, _SCATTER * (x1 - x0)), 0), scene.width - 1)
        y = min(max(rng.gauss((y0 + y1) / 2, _SCATTER * (y1 - y0)), 0), scene.height - 1)
        end = min(start + rng.randint(160, 380), VIEWING_MS)
        fixations.append(_Fixation(round(x, 1), round(y, 1), start, end, on_task))
        start = end + _SACCADE_MS
    return fixations
