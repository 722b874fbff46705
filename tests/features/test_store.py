import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures, open_features
from air_eval.formats.features.writer import write_features


def proposals(image_id, count=3, channels=5, seed=0):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.random((count, 2, 2), np.float32), axis=1)
    return ImageFeatures(image_id, rng.normal(size=(count, channels)).astype("f4"), corners.reshape(-1, 4))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.dictionaries(st.text(max_size=6), st.integers(1, 9), min_size=1, max_size=6), st.integers(1, 7))
def test_proposals_come_back_padded_in_the_order_asked(tmp_path_factory, counts, channels):
    images = [proposals(name, count, channels, seed=count) for name, count in counts.items()]
    store = write_features(tmp_path_factory.mktemp("store") / "s", iter(images), dtype="float32")
    assert (store.kind, store.channels, store.regions) == ("object", channels, max(counts.values()))
    batch = store.read(list(counts)[::-1])
    for row, image in enumerate(images[::-1]):
        count = len(image.features)
        assert batch.counts[row] == count
        assert np.array_equal(batch.features[row, :count], image.features)
        assert np.array_equal(batch.boxes[row, :count], image.boxes)
        assert np.array_equal(store.boxes(image.image_id), image.boxes)
        assert not batch.features[row, count:].any() and not batch.boxes[row, count:].any()


def test_a_grid_is_read_row_by_row_with_its_cells(tmp_path):
    grid = np.arange(24.0).reshape(2, 3, 4)
    store = write_features(tmp_path / "s", [ImageFeatures("07", grid)], settings={"note": '"' * 9000})
    store = pickle.loads(pickle.dumps(store))
    assert (store.grid, store.settings) == ((2, 3), {"note": '"' * 9000})
    assert "07" in store and "7" not in store
    assert np.array_equal(store["07"].features, grid)
    batch = store.read(["07"])
    assert np.array_equal(batch.features[0, 4], grid[1, 1])
    assert batch.boxes[0, 4] == pytest.approx([1 / 3, 1 / 2, 2 / 3, 1])
    with pytest.raises(AirError, match="no features for image '7'"):
        store.read(["7"])


def test_the_safetensors_library_reads_a_store(tmp_path):
    image = proposals("a")
    write_features(tmp_path / "s", [image])
    tensors = safetensors.numpy.load_file(tmp_path / "s")
    assert np.array_equal(tensors["features"], image.features.astype("f2"))
    assert np.array_equal(tensors["boxes"], image.boxes)


BOX = np.array([[0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (proposals("a"), "twice"),
        (proposals(7), "are text"),
        (proposals("b", channels=6), "first image's"),
        (proposals("b", count=0), "expected features"),
        (ImageFeatures("b", np.ones((2, 2, 5))), "first image's"),
        (ImageFeatures("b", np.ones((2, 5)), BOX), r"expected \(2, 4\) boxes"),
        (ImageFeatures("b", np.ones((1, 5)), BOX * 300), "fractions"),
        (ImageFeatures("b", np.full((1, 5), np.nan), BOX), "NaN"),
        (ImageFeatures("b", np.full((1, 5), 1e6), BOX), "float32"),
    ],
)
def test_a_bad_image_leaves_the_old_store(tmp_path, second, message):
    write_features(tmp_path / "s", [proposals("old")])
    with pytest.raises(AirError, match=message):
        write_features(tmp_path / "s", [proposals("a"), second])
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    assert open_features(tmp_path / "s").image_ids == ["old"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-3],
        lambda data: b"",
        lambda data: b"some text" * 9,
        lambda _: safetensors.numpy.save({}),
    ],
    ids=["cut short", "empty", "text", "a checkpoint"],
)
def test_another_file_is_refused_by_name(tmp_path, damage):
    path = write_features(tmp_path / "s", [proposals("a")]).path
    (tmp_path / "other").write_bytes(damage(path.read_bytes()))
    with pytest.raises(AirError, match="other: cannot be read as a feature store"):
        open_features(tmp_path / "other")


PEAK_GROWTH = """
import re, sys, numpy as np
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.features.writer import write_features
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
grid, before = np.ones((7, 7, 2048), "f4"), peak()
store = write_features(sys.argv[1], (ImageFeatures(str(n), grid) for n in range(500)), dtype="float32")
assert all(store.read([image_id]).features.all() for image_id in store.image_ids)
print(peak() - before)
store.path.unlink()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's account of resident memory")
def test_writing_and_reading_200_mb_takes_under_20(tmp_path):
    assert float(subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, tmp_path / "s"])) < 20
