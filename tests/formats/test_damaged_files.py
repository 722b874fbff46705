"""Damaged, zipped and oversized files are read, or refused by name. None ends in a traceback."""

import zipfile

import numpy as np
import pytest
from PIL import Image

import air_eval
from air_eval import AirError
from air_eval.sources.keyed import Request
from air_eval.workflow.attention_files import read_attention
from air_eval.workflow.score import study_steps
from tests.core.samples import QUESTIONS, SCENES
from tests.core.test_attention_files import WRITERS

GRIDS = {i: np.arange(49, dtype=np.float32).reshape(7, 7) for i in QUESTIONS}


@pytest.fixture(scope="module")
def study():
    return air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_a_changed_byte(study, tmp_path, name):
    path, rng, refusals = tmp_path / name, np.random.default_rng(0), []
    WRITERS[name](path, GRIDS)
    file = path if path.is_file() else next(path.glob("77.*"))
    whole = file.read_bytes()
    # Headers and indexes are at the two ends.
    for position in [0, *rng.integers(-200, 200, 60) % len(whole)]:
        file.write_bytes(whole[:position] + rng.bytes(1) + whole[position + 1 :])
        try:
            for shard in read_attention(path, Request(study.catalog, study_steps(study)))[0].shards:
                shard()
        except AirError as error:
            refusals.append(str(error))
    assert refusals and all(name in refusal for refusal in refusals)


def test_a_zip_with_a_password(tmp_path):
    with zipfile.ZipFile(tmp_path / "locked.zip", "w") as archive:
        archive.writestr("questions.json", "{}")
        archive.infolist()[0].flag_bits |= 1
    with pytest.raises(AirError, match=r"locked\.zip.*password"):
        air_eval.decompose(None, tmp_path / "locked.zip", SCENES)


@pytest.mark.parametrize("name", ["pickled.npy", "gqa.json.gz"])
def test_a_member_of_a_zip_reads_as_the_file(study, tmp_path, name):
    WRITERS[name](tmp_path / name, GRIDS)
    with zipfile.ZipFile(tmp_path / "runs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / name, name)
    plain, zipped = (air_eval.score(study, f / name, replace=True) for f in (tmp_path, tmp_path / "runs.zip"))
    assert plain.means[0]["all"] == zipped.means[0]["all"] != 0


def test_a_picture_and_boxes_over_their_limits(study, tmp_path):
    Image.new("1", (4097, 4096)).save(tmp_path / "77.png")
    with pytest.raises(AirError, match=r"77\.png.*limit"):
        air_eval.score(study, tmp_path)
    with pytest.raises(AirError, match="limit is 4,096"):
        air_eval.score(study, {"77": np.ones(4097)}, boxes={"1": np.tile([0, 0, 9, 9], (4097, 1))})
