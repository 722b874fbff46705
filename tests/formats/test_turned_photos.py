import numpy as np
import pytest
from PIL import ExifTags, Image

import air_eval
from tests.core.samples import question, thing


@pytest.mark.parametrize("regions_are_upright", [True, False])
def test_gqas_regions_lie_on_the_photo_that_has_their_shape(regions_are_upright, tmp_path):
    upright = np.zeros((40, 60, 3), np.uint8)
    upright[:10, :20] = 255
    stored, tag = np.rot90(upright), Image.Exif()
    tag[ExifTags.Base.Orientation] = 6
    (tmp_path / "photos").mkdir()
    Image.fromarray(stored).save(tmp_path / "photos" / "hall.png", exif=tag)
    expected = upright if regions_are_upright else stored
    height, width, _ = expected.shape
    scenes = {"hall": {"width": width, "height": height, "objects": {"1": thing("lamp", 0, 0, 20, 10)}}}
    questions = {"q": question("hall", ("select", "lamp (1)"))}
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes, images=tmp_path / "photos")
    np.testing.assert_array_equal(study.picture("hall"), expected)
    assert study.picture_size("hall") == (width, height)
