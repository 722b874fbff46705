import random
from collections import Counter

import numpy as np
import pytest

from air_eval.synthetic.scenes import make_scene
from benchmarks import air_m_questions as asking
from tests.synthetic.test_world import execute


def asked(ask, scenes, seed=0):
    rng = random.Random(seed)
    made = (make_scene(number, rng) for number in range(scenes))
    return [(scene, draft) for scene in made for draft in ask(scene, rng)]


@pytest.mark.parametrize("ask", [asking.long, asking.comparing])
def test_answers_follow_from_the_scenes_and_are_balanced(ask):
    pairs = asked(ask, 150)
    assert all(execute(draft.steps, scene.graph()) == draft.answer for scene, draft in pairs)
    assert 0.43 < np.mean([draft.answer == "yes" for _, draft in pairs]) < 0.57


def test_long_programs_keep_their_steps_when_decomposed(tmp_path):
    data = asking.make_dataset(asking.long, 60, "0", tmp_path / "features.safetensors")
    lengths = np.diff(data.programs.step_offsets)[data.programs.program_of]
    assert len(lengths) == 60 and lengths.min() >= asking.FEWEST_LONG_STEPS


def test_the_commonest_answers_of_training_mislead_under_shifted_priors():
    training, validation = (
        [(draft.text, draft.answer) for _, draft in asked(ask, 150, seed) if "which side" in draft.text]
        for seed, ask in enumerate((asking.skewed(0.9, 0.1), asking.skewed(0.1, 0.9)))
    )
    commonest = dict(pair for pair, _ in reversed(Counter(training).most_common()))
    assert np.mean([commonest.get(text) == answer for text, answer in training]) > 0.8
    assert np.mean([commonest.get(text) == answer for text, answer in validation]) < 0.3
