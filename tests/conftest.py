import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real GQA, AiR-D and SHAPES samples."""
    if not os.environ.get("AIR_TEST_DATA"):
        pytest.skip("AIR_TEST_DATA does not name the folder of real data")
    return Path(os.environ["AIR_TEST_DATA"]).resolve()
