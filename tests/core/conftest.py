import gzip
import json

import numpy as np
import pytest

import air_eval
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores


@pytest.fixture
def study(tmp_path):
    return air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES, cooccurrence=SCENES)


@pytest.fixture
def grids():
    """Whole numbers, so that every file type holds them exactly."""
    rng = np.random.default_rng(0)
    return {i: rng.integers(0, 128, (7, 7)).astype(np.float32) for i in QUESTIONS}


@pytest.fixture
def expected(grids):
    return dense_scores(QUESTIONS, SCENES, lambda i, *size: dense.stretch(grids[i], *size))


@pytest.fixture(scope="session")
def real(data, tmp_path_factory):
    """The real sample under each protocol."""
    inputs = data / "gqa/questions.json", data / "gqa/scene_graphs.json"
    training = data / "gqa/val_scene_graphs.json.gz"
    return {
        protocol: air_eval.decompose(
            tmp_path_factory.mktemp(protocol), *inputs, cooccurrence=training, protocol=protocol
        )
        for protocol in ("corrected", "released")
    }


@pytest.fixture(scope="session")
def gqa(data):
    """The real sample's questions, scenes and co-occurrence scenes."""
    texts = [(data / "gqa" / name).read_bytes() for name in ("questions.json", "scene_graphs.json")]
    return [
        *map(json.loads, texts),
        json.loads(gzip.decompress((data / "gqa/val_scene_graphs.json.gz").read_bytes())),
    ]
