"""Past a limit, a file is refused by name in one line. Below it, what is held at once stays small."""

import gzip
import io
import json
import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import air_eval
from air_eval import AirError, limits
from air_eval.datasets.clevr.questions import read_clevr
from air_eval.datasets.gqa import files as gqa
from air_eval.formats import files, json_stream
from air_eval.formats.arrays import base, json_lists, read_arrays
from air_eval.formats.features.published import read_published
from air_eval.formats.glove import read_glove
from air_eval.formats.photos import read_photo
from air_eval.formats.tables import read_table
from tests.core.samples import QUESTIONS, SCENES, write_json
from tests.core.test_attention_files import WRITERS

MIB = 1 << 20


def table(path):
    return read_table(path, {"id": ["id"]}, ["id"])


def questions(path):
    return [key for chunk in gqa.read_questions(path) for key in chunk]


def batches(path):
    arrays = read_arrays(path)
    return (load() for _, load in arrays.batches(np.arange(len(arrays.ids))))


READERS = {
    "answers.csv": table,
    "answers.json": table,
    "answers.parquet": table,
    "questions.json": questions,
    "scenes.json": lambda path: list(gqa.read_scene_graphs(path)),
    "clevr.json": read_clevr,
    "maps.json": read_arrays,
    "maps.pkl": read_arrays,
    "glove.txt": lambda path: read_glove(path, {"a"}),
    "features.tsv": lambda path: list(read_published(path)),
}


def stored(path, content, packing):
    if packing == "zip":
        with zipfile.ZipFile(path.with_name("a.zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(path.name, content)
        return path.with_name("a.zip") / path.name
    path = path.with_name(path.name + packing)
    path.write_bytes(gzip.compress(content, 1) if packing else content)
    return path


@pytest.fixture
def low_limits(monkeypatch):
    for name in ("MAX_FILE_BYTES", "MAX_TABLE_BYTES", "MAX_RECORD_BYTES"):
        monkeypatch.setattr(limits, name, MIB)
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    monkeypatch.setattr(files, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 1000)


@pytest.mark.parametrize("packing", ["", ".gz", "zip"])
@pytest.mark.parametrize("name", READERS)
def test_an_endless_record_is_refused_without_being_held(tmp_path, low_limits, name, packing):
    if "parquet" in name and packing == ".gz":
        packing = ""
    path = stored(tmp_path / name, b'{"1": {"imageId": "' + b"a" * 24 * MIB, packing)
    read_arrays(write_json(tmp_path / "import.json", {}))
    tracemalloc.start()
    try:
        with pytest.raises(AirError, match=rf"^[^\n]*{name}[^\n]*limit of 1 MiB[^\n]*$"):
            READERS[name](path)
        assert tracemalloc.get_traced_memory()[1] < 12 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("packing", ["", ".gz", "zip"])
@pytest.mark.parametrize("size", [0, 999, 1000, MIB])
def test_a_file_up_to_the_limit_is_read_whole(tmp_path, low_limits, packing, size):
    content = np.random.default_rng(0).bytes(size)
    assert files.read_bytes(stored(tmp_path / "a", content, packing)) == content


def as_parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("answers.csv", b"id\n" + b"1\n" * 101),
        ("answers.csv", b"id\r" + b"1\r" * 101),
        ("answers.json", b'{"id": "1"}\n' * 101),
        ("answers.json", b"[" + b"0," * 999 + b"0]"),
        ("answers.parquet", as_parquet(id=[1] * 101)),
        ("maps.parquet", as_parquet(question_id=[1] * 101, attention=[[1]] * 101)),
        ("glove.txt", b"\n" * 101),
        ("features.tsv", b"\n" * 101),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_too_many_rows(tmp_path, low_limits, name, content):
    with pytest.raises(AirError, match=f"{name}.*limit of 100 rows"):
        READERS.get(name, read_arrays)(stored(tmp_path / name, content, ""))


@pytest.mark.parametrize("packing", ["", ".gz", "zip"])
@pytest.mark.parametrize("first", [{}, {"rare": 1}, {"imageId": "1", "like a record": {"imageId": "x"}}])
def test_questions_stream_however_their_records_open(tmp_path, low_limits, monkeypatch, packing, first):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 8000)
    record = QUESTIONS["77"] | {"question": 'Odd \\"}, [ \\'}
    records = {f"{n}, }}": (first if n == 0 or "imageId" in first else {}) | record for n in range(300)}
    assert questions(stored(tmp_path / "q.json", json.dumps(records).encode(), packing)) == list(records)


TEXT = st.text('\\",{}[]:a', max_size=6)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=6)


@given(st.dictionaries(TEXT, VALUES, min_size=2))
def test_brackets_are_counted_outside_strings_only(records):
    text = json.dumps(records).encode()
    assert list(json.loads(text[: json_stream._last_cut(bytearray(text))] + b"}")) == list(records)[:-1]


def test_a_repeated_question_is_found_whatever_the_order_of_its_fields(tmp_path):
    record = json.dumps(QUESTIONS["77"])
    (tmp_path / "q.json").write_text(f'{{"1": {{"rare": 1, {record[1:]}, "2": {record}, "2": {record}}}')
    with pytest.raises(AirError, match="'2' is given 2 times"):
        questions(tmp_path / "q.json")


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if name not in ("bundle.npz", "views.pt", "tensors.parquet")]
)
def test_large_arrays_among_small_ones_are_not_loaded_together(tmp_path, monkeypatch, name):
    monkeypatch.setattr(base, "BATCH_BYTES", 4096)
    small, large = np.ones((2, 2), np.float32), np.ones((64, 64), np.float32)
    arrays = {str(n): small if n < 18 or n % 2 == 0 else large for n in range(10, 74)}
    WRITERS[name](tmp_path / name, arrays | {"77": small})
    sizes = [sum(array.size for array in batch) for batch in batches(tmp_path / name)]
    assert sum(sizes) >= sum(array.size for array in arrays.values())
    assert max(sizes) < 3 * large.size


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "bundle.npz"])
def test_an_array_over_the_limit(tmp_path, monkeypatch, name):
    study = air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES)
    for module in (base, json_lists):
        monkeypatch.setattr(module, "MAX_CELLS", 400)
    WRITERS[name](tmp_path / name, {"77": np.ones((21, 21), np.float32)})
    with pytest.raises(AirError, match=f"{name}.*limit of 400 values"):
        air_eval.score(study, tmp_path / name)


@pytest.mark.parametrize(
    ("name", "save"), [("a.pkl", lambda a, path: path.write_bytes(pickle.dumps(a))), ("a.pt", torch.save)]
)
def test_a_small_pickle_of_lists_that_share_their_rows(tmp_path, name, save):
    save({"77": [[[0.0] * 4000] * 4000] * 4000}, tmp_path / name)
    with pytest.raises(AirError, match="limit"):
        list(batches(tmp_path / name))


@pytest.mark.parametrize(("features", "boxes"), [((1, 10**5, 10**5), 1), ((1, 36, 8), 10**9)])
def test_a_shard_of_features_that_only_declares_its_size(tmp_path, features, boxes):
    with h5py.File(tmp_path / "gqa_objects_0.h5", "w") as file:
        file.create_dataset("features", features, "f4")
        file.create_dataset("bboxes", (boxes, features[1], 4), "f4")
    index = write_json(tmp_path / "gqa_objects_info.json", {"1": {"file": 0, "idx": 0}})
    with pytest.raises(AirError, match=r"gqa_objects_0\.h5.*limit"):
        list(read_published(index))


def test_a_photo_over_the_limit(tmp_path, monkeypatch):
    Image.new("L", (30, 30)).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(AirError, match=r"a\.png.*limit of 200 pixels"):
        read_photo(tmp_path / "a.png")


def test_memory_that_runs_out_names_the_file():
    with pytest.raises(AirError, match=r"a\.json: memory ran out"), files.reading("a.json", "JSON"):
        np.empty(1 << 60, np.uint8)
