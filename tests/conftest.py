import os
from pathlib import Path

import pytest

# With a thread for every core in each of pytest's workers, PyTorch spends most of its time waiting.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def cache_of_the_tests(tmp_path_factory):
    """Never the user's own, also in the commands that tests start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real GQA, AiR-D and SHAPES samples."""
    if not os.environ.get("AIR_TEST_DATA"):
        pytest.skip("AIR_TEST_DATA does not name the folder of real data")
    return Path(os.environ["AIR_TEST_DATA"]).resolve()


@pytest.fixture
def gpu():
    """Within `with gpu:`, models run on a simulated GPU. The test fails if nothing ran there."""
    pytest.importorskip("transformers")
    from tests.simulated_gpu import SimulatedGpu

    yield (simulated := SimulatedGpu())
    assert simulated.calls.total()
