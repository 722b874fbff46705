import numpy as np
import pytest

import air_eval
from tests.replies.written import questions_and_replies, write


@pytest.fixture(scope="module")
def written():
    return questions_and_replies(np.random.default_rng(0))


@pytest.fixture(scope="module")
def study(written, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replies")
    study = air_eval.decompose(folder / "study", steps=written.questions)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("air_eval.formats.bundle.BATCH_BYTES", 8000)  # Many blocks.
        air_eval.score(study, write(folder / "Writer.npz", written.replies, written.answers))
    return study
