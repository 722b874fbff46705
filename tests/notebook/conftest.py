import pytest

import air_eval
from tests.core.samples import QUESTIONS, SCENES


@pytest.fixture
def study(tmp_path):
    return air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES, cooccurrence=SCENES)
