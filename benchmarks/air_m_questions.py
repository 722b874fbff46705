"""The questions of benchmarks/air_m.py: the synthetic world's own, and three other ways of asking."""

import random
from collections.abc import Callable
from itertools import count
from pathlib import Path

import air_eval
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.features.writer import writing_features
from air_eval.models.data.dataset import Dataset
from air_eval.synthetic.drafts import YES_OR_NO, Draft
from air_eval.synthetic.features import describe_regions, propose
from air_eval.synthetic.pictures import draw_scene
from air_eval.synthetic.questions import ask_about, ask_to_compare
from air_eval.synthetic.scenes import Sketch, make_scene
from air_eval.synthetic.world import WorldSize

Asker = Callable[[Sketch, random.Random], list[Draft]]
DEMO = WorldSize()
FEWEST_LONG_STEPS = 5
"""The demo's programs have at most four steps with regions."""


def make_dataset(ask: Asker, questions: int, seed: str, store: Path) -> Dataset:
    """Draw scenes with the demo's object features until `ask` has given enough questions."""
    records, graphs, rng = {}, {}, random.Random(seed)
    with writing_features(store, settings={}) as writer:
        for number in count():
            scene = make_scene(number, rng)
            if drafts := ask(scene, rng)[: questions - len(records)]:
                picture = draw_scene(scene)
                boxes = propose(scene, DEMO.proposals, rng) / (picture.size * 2)
                writer.add(ImageFeatures(scene.id, describe_regions(picture, boxes), boxes))
                graphs[scene.id] = scene.graph()
                records |= {f"{scene.id}-{n}": draft.record(scene.id) for n, draft in enumerate(drafts)}
            if len(records) == questions:
                break
    return air_eval.load_dataset(records, store, scene_graphs=graphs, cooccurrence=graphs)


def usual(scene: Sketch, rng: random.Random) -> list[Draft]:
    return ask_about(scene, DEMO.questions_per_scene, rng)


def comparing(scene: Sketch, rng: random.Random) -> list[Draft]:
    # Repeats stay: a scene has fewer like pairs than unlike ones, so dropping them would favour "no".
    return [draft for _ in range(4) if (draft := ask_to_compare(scene, rng))]


def long(scene: Sketch, rng: random.Random) -> list[Draft]:
    """Pairs of the usual yes-or-no questions, joined by "and" or "or". A coin decides the answer."""
    parts = [
        draft for draft in ask_about(scene, 2 * DEMO.questions_per_scene, rng) if draft.answer in YES_OR_NO
    ]
    pairs = [(a, b) for a in parts for b in parts if a is not b]
    pairs = [(a, b) for a, b in pairs if len(a.looks) + len(b.looks) + 1 >= FEWEST_LONG_STEPS]
    drafts = []
    for _ in range(DEMO.questions_per_scene // 2):
        connective, holds = rng.choice(("and", "or")), rng.random() < 0.5
        combine = all if connective == "and" else any
        if fitting := [(a, b) for a, b in pairs if combine((a.answer == "yes", b.answer == "yes")) == holds]:
            drafts.append(_joined(*rng.choice(fitting), connective, holds))
    return drafts


def _joined(a: Draft, b: Draft, connective: str, holds: bool) -> Draft:
    shift = len(a.steps)
    moved = [step | {"dependencies": [n + shift for n in step["dependencies"]]} for step in b.steps]
    draft = Draft(a.steps + moved)
    draft.add(connective, "", None, shift - 1, len(draft.steps) - 1)
    return draft.asking_whether(f"{a.text[:-1]}, {connective} {b.text.lower()}", holds, "logical")


def usual_and_long(scene: Sketch, rng: random.Random) -> list[Draft]:
    return ask_about(scene, DEMO.questions_per_scene // 2, rng) + long(scene, rng)


def skewed(favoured: float, other: float) -> Asker:
    """Keep the usual questions with these chances, by whether their answer is one that their topic favours.

    A topic is a program's operations and the kind that it selects first. It favours half of its answers.
    """

    def chance(draft: Draft) -> float:
        topic = [step["operation"] for step in draft.steps], draft.steps[0]["argument"].split(" (")[0]
        options = sorted(draft.options)
        half = random.Random(str(topic)).sample(options, len(options) // 2)
        return favoured if draft.answer in half else other

    def ask(scene: Sketch, rng: random.Random) -> list[Draft]:
        return [draft for draft in usual(scene, rng) + usual(scene, rng) if rng.random() < chance(draft)]

    return ask
