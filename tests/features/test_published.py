import base64
import csv
import gzip
import json
import zipfile

import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from air_cli.main import app
from air_eval.errors import AirError
from air_eval.formats.features.store import open_features
from air_eval.models.features.make import make_features
from air_eval.models.features.settings import Extractor

BOXES = np.array([[0, 0, 200, 100], [50, 25, 150, 50]], "f4")
FRACTIONS = [[0, 0, 1, 1], [0.25, 0.25, 0.75, 0.5]]
VALUES = np.arange(6, dtype="f4").reshape(2, 3)


def line(image_id, layout="lxmert", count=2, size=(200, 100)):
    arrays = [base64.b64encode(array.tobytes()).decode() for array in (BOXES, VALUES)]
    middle = [size[1], size[0], "AA==", "AA==", "AA==", "AA=="] if layout == "lxmert" else size
    return "\t".join(map(str, [image_id, *middle, count, *arrays]))


def tsv(folder, *lines, name="f.tsv"):
    (folder / name).write_text("\n".join(lines))
    return folder / name


@pytest.mark.parametrize("layout", ["lxmert", "original"])
@pytest.mark.parametrize("packing", ["plain", "gzip", "zip", "parts", "windows"])
def test_bottom_up_files_as_they_are_published(tmp_path, layout, packing):
    path = tsv(tmp_path, line("007", layout), line("7", layout))
    if packing == "gzip":
        (path := tmp_path / "f.tsv.gz").write_bytes(gzip.compress((tmp_path / "f.tsv").read_bytes()))
    elif packing == "zip":
        with zipfile.ZipFile(path := tmp_path / "f.zip", "w") as archive:
            archive.write(tmp_path / "f.tsv", "inner/f.tsv")
    elif packing == "parts":
        (path := tmp_path / "parts").mkdir()
        tsv(path, line("007", layout), name="f.tsv.0"), tsv(path, line("7", layout), name="f.tsv.1")
    elif packing == "windows":
        path.write_text(f"img_id\tfeatures\n{path.read_text()}\n\n", encoding="utf-8-sig", newline="\r\n")
    store = make_features(path, tmp_path / "store").store
    assert store.image_ids == ["007", "7"]
    assert store["7"].features.tolist() == VALUES.tolist() and store["7"].boxes.tolist() == FRACTIONS


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (line("b")[:-5], "line 2: .*cut short"),
        (line("b", count=3), "line 2: 3 boxes"),
        (line("b", size=(100, 200)), "line 2: its boxes run far over"),
        ("b,100,200", "line 2: expected 10 or 6"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_written(tmp_path, second, message):
    with pytest.raises(AirError, match=message):
        make_features(tsv(tmp_path, line("a"), second), tmp_path / "store")
    assert [path.name for path in tmp_path.iterdir()] == ["f.tsv"]


def test_the_command_counts_what_it_leaves_out(tmp_path, caplog):
    questions = {n: {"imageId": n, "question": "?", "answer": "no", "semantic": []} for n in "az"}
    (tmp_path / "q.json").write_text(json.dumps(questions))
    path = tsv(tmp_path, line("a"), line("b"), line("c"), line("a"))
    arguments = ["features", path, "--out", tmp_path / "s", "--questions", tmp_path / "q.json", "--json"]
    result = json.loads(CliRunner().invoke(app, list(map(str, arguments))).stdout)
    assert (result["images"], result["regions"], result["channels"]) == (1, 2, 3)
    assert sorted(result["left_out"].values()) == [1, 2]
    assert "lacks 1 images of the questions, such as 'z'" in caplog.text


def test_mistaken_arguments_leave_the_files_alone(tmp_path):
    path = tsv(tmp_path, line("a"))
    for arguments, message in [
        ((path, path), "exists"),
        ((path, tmp_path), "is a folder"),
        ((path, tmp_path / "s", Extractor(size=448)), "finished features"),
        ((tmp_path / "none.npy", tmp_path / "s"), "no such file"),
    ]:
        with pytest.raises(AirError, match=message):
            make_features(*arguments)
    with pytest.raises(AirError, match="is an input"):
        make_features(path, path, replace=True)
    assert path.read_text() == line("a")


def write_shards(folder, kind, features, index, boxes=None):
    for number, values in enumerate(features):
        with h5py.File(folder / f"gqa_{kind}_{number}.h5", "w") as file:
            file["features"] = values
            if boxes is not None:
                file["bboxes"] = boxes[number]
    (folder / f"gqa_{kind}_info.json").write_text(json.dumps(index))


def test_gqa_objects_lose_their_padding(tmp_path):
    features = np.random.default_rng(0).random((2, 3, 5, 4), np.float32)
    boxes = np.zeros((2, 3, 5, 4), "f4")
    boxes[:, :, :2] = BOXES
    size = {"width": 200, "height": 100}
    index = {
        "n1": {"file": 1, "idx": 2, "objectsNum": 2, **size},
        "2": {"file": 0, "idx": 1, "objectsNum": 1, **size},
    }
    write_shards(tmp_path, "objects", features, index, boxes)
    store = make_features(tmp_path, tmp_path / "store", dtype="float32").store
    assert (
        np.array_equal(store["n1"].features, features[1, 2, :2]) and store["n1"].boxes.tolist() == FRACTIONS
    )
    assert np.array_equal(store["2"].features, features[0, 1, :1])

    index["2"]["idx"] = 3
    write_shards(tmp_path, "objects", features, index, boxes)
    with pytest.raises(AirError, match="image '2' does not fit"):
        make_features(tmp_path, tmp_path / "other")
    (tmp_path / "gqa_objects_1.h5").unlink()
    with pytest.raises(AirError, match="1 of its 2 shards"):
        make_features(tmp_path, tmp_path / "other")


def test_gqa_grids_have_their_channels_first(tmp_path):
    features = np.random.default_rng(0).random((1, 2, 5, 3, 4), np.float32)
    write_shards(tmp_path, "spatial", features, {"9": {"file": 0, "idx": 1}})
    store = make_features(tmp_path / "gqa_spatial_info.json", tmp_path / "store", dtype="float32").store
    assert store.grid == (3, 4)
    assert np.array_equal(store.read(["9"]).features[0, 1 * 4 + 2], features[0, 1, :, 1, 2])


def test_real_bottom_up_features(data, tmp_path):
    make_features(data / "gqa/bottom_up.tsv.gz", tmp_path / "store")
    store = open_features(tmp_path / "store")
    assert (len(store), store.regions, store.channels) == (10, 36, 2048)
    boxes = json.loads((data / "gqa/boxes36.json").read_text())
    csv.field_size_limit(1 << 24)
    with gzip.open(data / "gqa/bottom_up.tsv.gz", "rt") as file:
        for image_id, height, width, *_, features in csv.reader(file, delimiter="\t"):
            expected = np.frombuffer(base64.b64decode(features), "f4").reshape(36, 2048)
            assert np.allclose(store[image_id].features, expected, rtol=1e-3, atol=1e-7)
            assert np.allclose(
                store.boxes(image_id) * ((int(width), int(height)) * 2), boxes[image_id], atol=0.1
            )
