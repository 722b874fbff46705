"""Every container gives the dense version's scores, with ids `0123` and `123` kept apart."""

import gzip
import json
import os
import pickle
import struct
import zlib
from collections import OrderedDict, defaultdict

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from PIL import Image

import air_eval
from air_eval import AirError
from air_eval.formats.arrays import base, read_arrays
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, snapshot, write_json


def as_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def as_folder(path, arrays, save):
    path.mkdir()
    for litter in (".DS_Store", "._77.png", "Thumbs.db"):
        (path / litter).write_bytes(b"litter")
    for question_id, array in arrays.items():
        save(path / question_id, array)


def as_parquet(path, arrays):
    pq.write_table(
        pa.table({"question_id": list(arrays), "attention": [a.tolist() for a in arrays.values()]}), path
    )


def as_arrow_tensors(path, arrays):
    """Stored column by column, with a permutation to say so."""
    stacked = np.array([array.T for array in arrays.values()]).transpose(0, 2, 1)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(stacked)
    pq.write_table(pa.table({"questionId": list(arrays), "attention": column}), path)


def as_numpy_1(path, arrays):
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        file.write(pickle.dumps(np.array(arrays), 3).replace(b"numpy._core", b"numpy.core"))


def records(arrays, key="questionId"):
    return [{key: i, "attention": array.tolist()} for i, array in arrays.items()]


def each(arrays, change):
    return {i: change(array) for i, array in arrays.items()}


def bfloat16(array):
    return torch.tensor(array, dtype=torch.bfloat16)


WRITERS = {
    "pickled.npy": np.save,
    "flat.npy": lambda p, a: np.save(p, each(a, np.ravel)),
    "numpy1.npy": as_numpy_1,
    "fortran.npy": lambda p, a: np.save(p, each(a, np.asfortranarray)),
    "big-endian.npy": lambda p, a: np.save(p, each(a, lambda v: v.astype(">f8"))),
    "numpy-keys.npy": lambda p, a: np.save(
        p, OrderedDict((np.str_(i), list(v.ravel())) for i, v in a.items())
    ),
    "protocol2.pkl": lambda p, a: p.write_bytes(pickle.dumps(a, 2)),
    "protocol5.pkl.gz": lambda p, a: p.write_bytes(gzip.compress(pickle.dumps(a, 5))),
    "transposed.pkl": lambda p, a: p.write_bytes(
        pickle.dumps(each(a, lambda v: np.stack([v.T] * 2).transpose(0, 2, 1)), 5)
    ),
    "defaultdict.pkl": lambda p, a: p.write_bytes(pickle.dumps(defaultdict(list, a), 2)),
    "plain.npz": lambda p, a: np.savez(p, **a),
    "compressed.npz": lambda p, a: np.savez_compressed(p, **each(a, lambda v: v.astype(np.float16)[None])),
    "bf16.safetensors": lambda p, a: safetensors.torch.save_file(each(a, bfloat16), p, {"shape": "any"}),
    "datasets.h5": as_hdf5,
    "bf16.pt": lambda p, a: torch.save(each(a, bfloat16), p),
    "views.pt": lambda p, a: torch.save(
        dict(zip(a, torch.tensor(np.stack(list(a.values()), 2)).movedim(2, 0))), p
    ),
    "arrays.pth": lambda p, a: torch.save(a, p),
    "nested.parquet": as_parquet,
    "flat.parquet": lambda p, a: as_parquet(p, each(a, np.ravel)),
    "tensors.parquet": as_arrow_tensors,
    "gqa.json": lambda p, a: write_json(p, records(a)),
    "gqa.json.gz": lambda p, a: p.write_bytes(gzip.compress(json.dumps(records(a)).encode("utf-8-sig"))),
    "keyed.json": lambda p, a: write_json(p, each(a, np.ndarray.tolist)),
    "lines.jsonl": lambda p, a: p.write_text("\r\n".join(map(json.dumps, records(a, "question_id")))),
    "npy-folder": lambda p, a: as_folder(p, a, np.save),
    "png-folder": lambda p, a: as_folder(p, a, lambda f, v: Image.fromarray(v.astype("u1")).save(f"{f}.png")),
    "bundle.npz": lambda p, a: air_eval.write_bundle(p, (air_eval.Attended(i, v) for i, v in a.items())),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("batch_items", [1, 100])
def test_containers(study, grids, expected, tmp_path, monkeypatch, name, batch_items):
    monkeypatch.setattr(base, "BATCH_ITEMS", batch_items)
    WRITERS[name](tmp_path / name, {"999": grids["77"] + 1} | grids)
    scored = air_eval.score(study, tmp_path / name)
    assert scored.scores["question_id"].unique().tolist() == ["0123", "123", "77"]
    np.testing.assert_allclose(scored.scores["air_e"], expected, atol=1e-9)
    assert scored.sources[0].left_out == {"ids that are not in the study": 1}


@pytest.mark.parametrize("name", [name for name in WRITERS if "folder" not in name])
@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_a_truncated_file_is_named_and_changes_nothing(study, grids, tmp_path, name, share):
    path, before = tmp_path / name, snapshot(study.path)
    WRITERS[name](path, grids)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(AirError, match=name):
        air_eval.score(study, path)
    assert snapshot(study.path) == before


@pytest.mark.parametrize(
    "ending", ["npy", "npz", "pt", "h5", "parquet", "safetensors", "json", "pkl", "docx"]
)
def test_a_file_of_the_wrong_kind(study, tmp_path, ending):
    with pytest.raises(AirError, match="wrong"):
        air_eval.score(study, write_json(tmp_path / f"wrong.{ending}", QUESTIONS))


@pytest.mark.parametrize(
    "name", ["pickled.npy", "plain.npz", "datasets.h5", "bf16.pt", "nested.parquet", "gqa.json"]
)
def test_mixed_shapes_and_glimpses(study, tmp_path, name):
    rng = np.random.default_rng(1)
    arrays = {
        i: rng.integers(-9, 9, shape) * 1.0 for i, shape in zip(QUESTIONS, [(2, 3, 8), (3, 6, 6), (1, 9, 4)])
    }
    WRITERS[name](tmp_path / name, arrays)
    scored = air_eval.score(study, tmp_path / name, name="m")
    expected = dense_scores(QUESTIONS, SCENES, lambda i, *size: dense.stretch(arrays[i].mean(axis=0), *size))
    np.testing.assert_allclose(scored.scores["air_e"], expected, atol=1e-9)
    third = dense_scores(
        {"123": QUESTIONS["123"]}, SCENES, lambda i, *size: dense.stretch(arrays[i][2], *size)
    )
    np.testing.assert_allclose(study.frame_scores("m").query("frame == 2")["air_e"], third)


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["pickled.npy", "protocol2.pkl", "arrays.pth"])
def test_a_pickle_is_refused_unrun(study, tmp_path, name):
    WRITERS[name](tmp_path / name, {"77": Harmful(tmp_path / "ran")})
    with pytest.raises(AirError, match=r"refused.*mkdir"):
        air_eval.score(study, tmp_path / name)
    assert not (tmp_path / "ran").exists()


def deep_png(path, channels):
    """Pillow cannot write 16-bit pictures of several channels."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, count = channels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[count], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in channels))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("mode", ["I;16", "LA", "RGB", "RGBA", "P", 2, 3, 4])
def test_a_png_reads_as_its_grey_twin(study, grids, expected, tmp_path, mode):
    def save(path, grid):
        path = path.with_suffix(".PNG")
        if mode == "I;16":
            Image.fromarray(grid.astype(np.uint16) * 3).save(path)
        elif isinstance(mode, int):
            deep_png(path, np.repeat(grid[:, :, None] * 3, mode, axis=2))
        else:
            Image.fromarray(grid.astype(np.uint8)).convert(mode).save(path)

    as_folder(tmp_path / "maps", grids, save)
    np.testing.assert_allclose(air_eval.score(study, tmp_path / "maps").scores["air_e"], expected, atol=1e-9)


@pytest.mark.parametrize(("channel", "cause"), [(0, "colour-mapped"), (3, "alpha")])
def test_a_picture_whose_channels_are_not_attention(study, grids, tmp_path, channel, cause):
    pixels = np.zeros((7, 7, 4), np.uint8)
    pixels[:, :, channel] = grids["77"]
    Image.fromarray(pixels).save(tmp_path / "77.png")
    with pytest.raises(AirError, match=rf"77\.png.*{cause}"):
        air_eval.score(study, tmp_path)


@pytest.mark.parametrize(
    ("shape", "advice"),
    [
        ((36,), r"`boxes=FILE` or `grid=\(H, W\)`"),
        ((100,), r"`boxes=FILE` or `grid=\(H, W\)`"),
        ((121,), "11x11 if the grid is square"),
        ((400,), r"`boxes=FILE` or `grid=\(H, W\)`"),
        ((1, 400), "one grid or a flat map for each step"),
        ((144, 576), "one grid or a flat map for each step"),
        ((50,), r"`boxes=FILE` or `grid=\(H, W\)`"),
        ((4, 36), "one grid or a flat map for each step"),
        ((2, 49), "one grid or a flat map for each step"),
        ((36, 1), "one grid or a flat map for each step"),
        ((36, 2), "one grid or a flat map for each step"),
        ((3, 50), "one grid or a flat map for each step"),
        ((13, 36), "one grid or a flat map for each step"),
        ((1, 4, 36), "one grid or a flat map for each step"),
        ((4, 1, 36), "one grid or a flat map for each step"),
        ((1, 1, 49), "one grid or a flat map for each step"),
        ((4, 36, 1), "one grid or a flat map for each step"),
        ((32, 577), "one grid or a flat map for each step"),
        ((576, 32), "one grid or a flat map for each step"),
        ((197,), "class token"),
        ((7, 7, 2), "first or last"),
        ((17, 23, 12), "first or last"),
        ((2, 2, 5, 5), "too many axes"),
        ((0,), "no array of numbers"),
        ((1025, 5, 5), "limit"),
    ],
)
def test_a_doubtful_shape_is_a_question(study, shape, advice):
    with pytest.raises(AirError, match=advice):
        air_eval.score(study, {"77": np.ones(shape)})


def test_rows_of_boxes_are_not_taken_for_a_grid(study):
    starts = np.random.default_rng(0).random((10, 2)) / 2
    with pytest.raises(AirError, match="rows of boxes"):
        air_eval.score(study, {"77": np.column_stack([starts, starts + 0.3, np.ones(10)])})


def test_a_gzipped_file_that_is_read_in_place(study, grids, tmp_path):
    np.savez(tmp_path / "m.npz", **grids)
    (tmp_path / "m.npz.gz").write_bytes(gzip.compress((tmp_path / "m.npz").read_bytes()))
    with pytest.raises(AirError, match="Run gunzip"):
        air_eval.score(study, tmp_path / "m.npz.gz")


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "bundle.npz"])
def test_a_batch_can_be_sent_to_a_worker(grids, tmp_path, name):
    WRITERS[name](tmp_path / name, grids)
    ((_, load),) = read_arrays(tmp_path / name).batches(np.arange(3))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(load))(), load())


@pytest.mark.parametrize("rows", [16, 30])
def test_rows_that_each_sum_to_one_are_doubtful(study, rows):
    with pytest.raises(AirError, match="flat map for each step"):
        air_eval.score(study, {"77": np.random.default_rng(0).dirichlet(np.ones(30), rows)})


@pytest.mark.parametrize(
    ("stored", "grid"),
    [
        (np.ravel, (4, 9)),
        (lambda g: np.stack([g.ravel()] * 3), (4, 9)),
        (lambda g: np.stack([g] * 3, axis=2), (4, 9)),
        (lambda g: np.stack([g.ravel()] * 3)[:, :, None], (4, 9)),
        (lambda g: g[None, None, None], None),
    ],
)
def test_the_grid_option_answers_it(study, stored, grid):
    grids = {i: np.random.default_rng(len(i)).random((4, 9)) for i in QUESTIONS}
    expected = dense_scores(QUESTIONS, SCENES, lambda i, *size: dense.stretch(grids[i], *size))
    np.testing.assert_allclose(
        air_eval.score(study, each(grids, stored), grid=grid).scores["air_e"], expected
    )


@pytest.mark.parametrize("name", ["pickled.npy", "plain.npz", "nested.parquet", "keyed.json", "lines.jsonl"])
def test_a_grid_is_not_guessed_from_a_length(study, tmp_path, name):
    grids = {i: np.random.default_rng(len(i)).random((16, 25)) for i in QUESTIONS}
    WRITERS[name](tmp_path / name, each(grids, np.ravel))
    with pytest.raises(AirError, match=r"`grid=\(H, W\)`"):
        air_eval.score(study, tmp_path / name)
    with pytest.raises(AirError, match=r"`grid=\(H, W\)`"):
        air_eval.score_maps(study, list(grids), np.reshape(list(grids.values()), (3, 400)))
    expected = dense_scores(QUESTIONS, SCENES, lambda i, *size: dense.stretch(grids[i], *size))
    np.testing.assert_allclose(air_eval.score(study, tmp_path / name, grid="16x25").scores["air_e"], expected)


@pytest.mark.parametrize("side", [7, 14])
@pytest.mark.parametrize("stored", [np.asarray, np.ravel])
def test_gqa_json_is_read_row_by_row_as_models_write_it(study, tmp_path, side, stored):
    """The dog is at the bottom left of its scene, where a transposed grid would have nothing."""
    grid = np.zeros((side, side))
    grid[side * 5 // 7, side * 2 // 7] = 1
    path = write_json(tmp_path / "val_attentions.json", records({"123": stored(grid)}))
    dog = air_eval.score(study, path, metrics=["pointing", "grounding"]).scores.iloc[0]
    assert (dog["pointing"], dog["grounding"]) == (1, pytest.approx(1))


def test_integer_ids_are_used_only_where_they_cannot_be_mistaken(study, grids, expected):
    assert air_eval.score(study, {77: grids["77"]}).scores["air_e"].tolist() == pytest.approx(expected[-1:])
    with pytest.raises(AirError, match="leading zeros were lost"):
        air_eval.score(study, {123: grids["123"]}, name="other")


def test_no_match_shows_ids_from_each_side(study, grids):
    with pytest.raises(AirError, match=r"'img_1'.*'0123'"):
        air_eval.score(study, {"img_1": grids["77"]})


def test_an_id_given_twice(study, grids, tmp_path):
    same = air_eval.score(study, write_json(tmp_path / "same.json", records(grids) * 2))
    assert same.sources[0].left_out == {"exact repeats of a question": 3}
    listed = write_json(tmp_path / "listed.json", records(grids) + records({"77": grids["123"]}))
    (tmp_path / "keyed.json").write_text('{"77": [[1, 2], [3, 4]], "77": [[4, 3], [2, 1]]}')
    for path in (listed, tmp_path / "keyed.json"):
        with pytest.raises(AirError, match="'77' is given twice, with different values"):
            air_eval.score(study, path)


@pytest.mark.parametrize("name", ["plain.npz", "gqa.json", "bundle.npz"])
def test_a_map_with_nan_is_counted_and_most_are_refused(study, grids, tmp_path, name):
    grids["123"][2, 3] = np.nan
    WRITERS[name](tmp_path / name, grids)
    (source,) = air_eval.score(study, tmp_path / name).sources
    assert (source.scored, source.left_out) == (2, {"questions whose map holds NaN or infinity": 1})
    grids["77"][:] = np.nan
    WRITERS[name](tmp_path / name, grids)
    with pytest.raises(AirError, match=f"{name}.*NaN"):
        air_eval.score(study, tmp_path / name)


def test_a_map_over_the_limit_is_refused_from_its_header(study, tmp_path):
    with (tmp_path / "77.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5)}
        )
    with pytest.raises(AirError, match="limit"):
        air_eval.score(study, tmp_path)


def test_a_bundle_brings_its_geometry_frames_and_answers(study, tmp_path):
    boxes, frames = np.array([[0, 0, 0.29, 0.5], [0.2, 0.1, 1, 1]]), np.array([[1.0, 0], [0, 1]])
    record = air_eval.Attended("0123", np.array([0.7, 0.3]), frames, boxes, "dog", 0.25)
    air_eval.write_bundle(tmp_path / "m.npz", [record], air_eval.SourceInfo(frame_kind="step"))
    scored = air_eval.score(study, tmp_path / "m.npz")
    painted = dense.paint([0.7, 0.3], [[0, 0, 29, 30], [20, 6, 100, 60]], 100, 60)
    expected = dense_scores({"0123": QUESTIONS["0123"]}, SCENES, lambda *_: painted)
    np.testing.assert_allclose(scored.scores["air_e"], expected, atol=1e-6)
    (source,) = scored.sources
    assert (source.frames, source.info.frame_kind, source.performance) == (2, "step", "probability")
    assert study.answers("m")[["performance", "prediction"]].to_numpy().tolist() == [[0.25, "dog"]]


@pytest.mark.parametrize("said", [["cat", None, "yes"], [None] * 3])
@pytest.mark.parametrize("chance", [0.25, None])
def test_a_bundle_with_answers_that_were_cut_off(study, grids, tmp_path, said, chance):
    records = [air_eval.Attended(i, grids[i], answer=a, probability=chance) for i, a in zip(grids, said)]
    air_eval.write_bundle(tmp_path / "m.npz", records, air_eval.SourceInfo(settings={"model": "M"}))
    (source,) = air_eval.score(study, tmp_path / "m.npz").sources
    assert (source.scored, source.left_out) == (3, {"answers: missing answers": said.count(None)})


def test_a_sweep_names_each_file(study, grids, tmp_path):
    for run in ("a", "b"):
        (tmp_path / run).mkdir()
        np.save(tmp_path / run / "epoch1.npy", grids)
        np.savez(tmp_path / run / "epoch2.npz", **grids)
    assert [s.name for s in air_eval.score(study, tmp_path / "a").sources] == ["epoch1", "epoch2"]
    both = air_eval.score(study, sorted(tmp_path.glob("*/epoch1.npy")), name="MFB")
    assert [s.name for s in both.sources] == ["MFB-a-epoch1", "MFB-b-epoch1"]
