"""However a file pairs ids with arrays, and whatever saved it, it gives the dense version's scores."""

import json
import pickle
import struct
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import air_eval
from air_eval import AirError
from air_eval.formats.arrays import base, read_arrays
from air_eval.formats.files import reading
from air_eval.grading.answers import COLUMNS
from air_eval.sources.box_files import find_boxes
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, snapshot
from tests.core.test_attention_files import Harmful

IDS = ["999", *reversed(QUESTIONS)]
STACK = np.random.default_rng(0).integers(0, 256, (len(IDS), 6, 8)).astype(np.float32)
SAID = ["cow", "yes", "café", "no"]
ANSWERS = {"question_id": IDS, "answer": SAID}


@pytest.fixture
def study(tmp_path):
    return air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES, cooccurrence=SCENES)


def keyed(change=np.asarray):
    return {i: change(grid) for i, grid in zip(IDS, STACK)}


def keyed_records(change=np.asarray):
    return {i: {"attn": change(grid), "answer": said, "n": 3} for i, grid, said in zip(IDS, STACK, SAID)}


def listed_records(change=np.asarray):
    return [{"questionId": i} | record for i, record in keyed_records(change).items()]


def columns(change=np.asarray):
    return {"question_ids": IDS, "maps": change(STACK), "answers": SAID}


def objects(items):
    return np.fromiter(items, object)


def as_pickle(content, protocol=4):
    return lambda path: path.write_bytes(pickle.dumps(content, protocol))


def as_json(content):
    return lambda path: path.write_text(json.dumps(content))


def as_torch(content, **options):
    return lambda path: torch.save(content, path, **options)


def as_folder(contents, ending, save):
    def write(path):
        path.mkdir()
        for name, content in contents.items():
            save(content, path / f"{name}{ending}")

    return write


def as_hdf5(datasets, attributes=()):
    def write(path):
        with h5py.File(path, "w") as file:
            file.update(datasets)
            for group, said in attributes:
                file[group].attrs["answer"] = said

    return write


def as_python_2(path):
    """As Python 2.7 and NumPy 1.16 write an `OrderedDict`: text is bytes, and the items are an argument."""

    def text(content):
        return b"T" + struct.pack("<i", len(content)) + content

    def record(grid, said):
        dtype = b"cnumpy\ndtype\n(U\x02f4K\x00K\x01tR(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        empty = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(K\x00tU\x01btR"
        array = empty + b"(K\x01(K\x06K\x08t" + dtype + b"\x89" + text(grid.tobytes()) + b"tb"
        return b"(" + text(b"attention") + array + text(b"answer") + text(said.encode()) + b"d"

    items = b"".join(b"(" + text(i.encode()) + record(*own) + b"l" for i, *own in zip(IDS, STACK, SAID))
    path.write_bytes(b"\x80\x02ccollections\nOrderedDict\n((" + items + b"ltR.")


def as_mlx(path):
    content = safetensors.torch.save(keyed(torch.tensor))
    end = 8 + int.from_bytes(content[:8], "little")
    header = b'{"__metadata__":null,' + content[9:end]
    path.write_bytes(struct.pack("<Q", len(header)) + header + content[end:])


def bfloat16(array):
    return torch.tensor(array, dtype=torch.bfloat16)


def transposed(array):
    return torch.tensor(array.T.copy()).permute(*reversed(range(array.ndim)))


OLD = {"_use_new_zipfile_serialization": False}
WITH_ANSWERS = {
    "stacked.npz": lambda p: np.savez(p, **columns()),
    "compressed.npz": lambda p: np.savez_compressed(p, **columns(), pred=np.ones((4, 9)), size=3),
    "fortran.npz": lambda p: np.savez(p, **columns(np.asfortranarray)),
    "objects.npz": lambda p: np.savez(p, **{name: objects(own) for name, own in columns().items()}),
    "bytes.npz": lambda p: np.savez(p, **columns() | {"question_ids": np.array(IDS, "S")}),
    "records.npz": lambda p: np.savez(p, **keyed_records()),
    "unnamed.npz": lambda p: np.savez_compressed(p, keyed_records()),
    "listed.npy": lambda p: np.save(p, listed_records()),
    "stacked.npy": lambda p: np.save(p, columns()),
    "records.pt": as_torch(keyed_records(torch.tensor)),
    "listed.pt": as_torch(listed_records(bfloat16)),
    "stacked.pt": as_torch(columns(transposed)),
    "list.pt": as_torch(columns(lambda stack: list(torch.tensor(stack)))),
    "old.pt": as_torch(columns(transposed), **OLD),
    "old-records.pth": as_torch(keyed_records(bfloat16), **OLD),
    "torch.pkl": as_torch(keyed_records(torch.tensor)),
    "stacked.pkl": as_pickle(columns(np.asfortranarray), 5),
    "tensors.pkl": as_pickle(listed_records(torch.tensor), 2),
    "stacked-tensor.pkl": as_pickle(columns(bfloat16)),
    "python2.pkl": as_python_2,
    "stacked.h5": as_hdf5(columns()),
    "groups.h5": as_hdf5({f"{i}/{k}": v for i, own in keyed_records().items() for k, v in own.items()}),
    "attributes.h5": as_hdf5({f"{i}/map": grid for i, grid in keyed().items()}, list(zip(IDS, SAID))),
    "stacked.safetensors": lambda p: safetensors.torch.save_file(
        {"attention": bfloat16(STACK)}, p, {"ids": json.dumps(IDS), "answers": json.dumps(SAID), "by": "me"}
    ),
    "records.json": as_json(keyed_records(np.ndarray.tolist)),
    "stacked.json": as_json(columns(np.ndarray.tolist)),
    "listed.jsonl": lambda p: p.write_text("\n".join(map(json.dumps, listed_records(np.ndarray.tolist)))),
    "records.parquet": lambda p: pd.DataFrame(listed_records(np.ndarray.tolist)).to_parquet(p),
    "record-folder": as_folder(keyed_records(torch.tensor), ".pt", torch.save),
    "numbered-folder": as_folder(dict(enumerate(listed_records())), ".npz", lambda r, p: np.savez(p, **r)),
}
FORMS = WITH_ANSWERS | {
    "views.pkl": as_pickle(dict(zip(IDS, torch.tensor(STACK)))),
    "parameters.pkl": as_pickle(keyed(lambda grid: torch.nn.Parameter(torch.tensor(grid)))),
    "nested.pt": as_torch(keyed(lambda grid: [list(torch.tensor(grid))])),
    "pickle.pt": as_pickle(keyed()),
    "listing.npz": lambda p: np.savez(p, ids=IDS[1:], **dict(list(keyed().items())[1:])),
    "mlx.safetensors": as_mlx,
    "tensor-folder": as_folder(keyed(bfloat16), ".pt", torch.save),
    "pickle-folder": as_folder(keyed(), ".pkl", lambda grid, p: as_pickle(grid)(p)),
    "npz-folder": as_folder(keyed(), ".npz", lambda grid, p: np.savez_compressed(p, grid)),
}


def assert_scores(scored, grids):
    expected = dense_scores(QUESTIONS, SCENES, lambda i, *size: dense.stretch(grids[i], *size))
    np.testing.assert_allclose(scored.scores["air_e"], expected, atol=1e-6)


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_its_maps_and_answers(study, tmp_path, monkeypatch, name):
    monkeypatch.setattr(base, "BATCH_ITEMS", 3)
    FORMS[name](tmp_path / name)
    scored = air_eval.score(study, tmp_path / name)
    assert_scores(scored, keyed())
    assert [source.left_out["ids that are not in the study"] for source in scored.sources] == [1]
    arrays = read_arrays(tmp_path / name)
    if name in WITH_ANSWERS:
        assert dict(zip(arrays.answers["question_id"], arrays.answers["answer"])) == dict(zip(IDS, SAID))
    else:
        assert arrays.answers is None
    for positions, load in arrays.batches(np.array([2, 1])):
        sent = pickle.loads(pickle.dumps(load))()
        np.testing.assert_array_equal(
            np.squeeze(sent), np.squeeze([keyed()[arrays.ids[p]] for p in positions])
        )


@pytest.mark.parametrize("content", [keyed_records(bfloat16), columns(torch.tensor)])
def test_the_same_from_memory(study, content):
    assert_scores(air_eval.score(study, content), keyed())
    assert base.from_mapping(content).answers == ANSWERS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMS)
def test_damage_is_named_and_never_a_traceback(tmp_path, name):
    FORMS[name](path := tmp_path / name)
    file, rng = path if path.is_file() else min(path.iterdir()), np.random.default_rng(0)
    whole, refusals = file.read_bytes(), []
    changed = [whole[:at] + rng.bytes(1) + whole[at + 1 :] for at in rng.integers(-300, 300, 25) % len(whole)]
    if name.endswith(".h5"):
        changed = []  # HDF5's own C library can crash on a changed byte, which would end the test run.
    for content in [whole[: len(whole) // 2 + 7], *changed]:
        file.write_bytes(content)
        try:
            arrays = read_arrays(path)
            with reading(path, "attention"):
                [load() for _, load in arrays.batches(np.arange(len(arrays.ids)))]
        except AirError as error:
            refusals.append(str(error))
    assert refusals and all(name in refusal for refusal in refusals)


def test_no_form_imports_torch(tmp_path):
    for name, write in FORMS.items():
        write(tmp_path / name)
    code = f"""
import pathlib, sys, numpy
from air_eval.formats.arrays import read_arrays
for path in pathlib.Path({str(tmp_path)!r}).iterdir():
    assert [load() for _, load in read_arrays(path).batches(numpy.arange(1, 3))]
assert not {{"torch", "pandas"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


class HarmfulStorage:
    """The bytes of a pickled tensor are a second pickle."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Harmful(self.path)),)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.pkl", lambda p, ran: as_pickle({"77": HarmfulStorage(ran)})(p)),
        ("a.pt", lambda p, ran: torch.save({"77": Harmful(ran)}, p, **OLD)),
        ("a.npz", lambda p, ran: np.savez(p, ids=objects([Harmful(ran)]), maps=STACK[:1])),
        ("a", lambda p, ran: as_folder({"77": Harmful(ran)}, ".pt", torch.save)(p)),
    ],
)
def test_code_is_refused_unrun(study, tmp_path, name, write):
    write(tmp_path / name, tmp_path / "ran")
    with pytest.raises(AirError, match=r"refused.*mkdir"):
        air_eval.score(study, tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (columns() | {"question_ids": IDS[1:]}, "3 ids, but 'maps' has 4 rows"),
        (columns() | {"answers": SAID[1:]}, "4 ids, but 'answers' has 3 rows"),
        (columns() | {"gradcam": STACK}, "several fields.*Name one `attention`"),
        ({"ids": IDS, "features": STACK}, "no field that may be the map among ids, features"),
        ({"image_ids": IDS, "attention": STACK}, "has no ids among.*`question_id`"),
        ({"image_ids": IDS, "attention": STACK, "boxes": STACK[..., :4]}, "has no ids among.*`question_id`"),
        ([{"image_id": "77", "attention": STACK[0], "boxes": STACK[0]}], "has no ids among.*`question_id`"),
        ({"ids": IDS, "boxes": STACK[..., :4]}, "no field that may be the map among ids, boxes"),
        ({"77": {"boxes": STACK[0]}}, "record '77' has no field that may be the map"),
        ({"77": {"qid": "123", "attn": STACK[0]}}, "record '77' has the question id '123'"),
        ({"ids": torch.tensor([201307251.0]), "attention": STACK[:1]}, "may have rounded it"),
        (keyed_records() | {"77": {"answer": "no"}}, "record '77' has no 'attn'"),
        (keyed_records() | {"77": None}, "record '77' has no 'attn'"),
        ([*listed_records(), {"attn": STACK[0]}], "record 5 has no 'questionId'"),
        ({"77": {"logits": STACK[0]}}, "record '77' has no field that may be the map"),
        (torch.tensor(STACK), "holds no ids"),
    ],
)
def test_a_doubtful_arrangement_is_named_and_changes_nothing(study, tmp_path, content, message):
    torch.save(content, tmp_path / "mine.pt")
    before = snapshot(study.path)
    with pytest.raises(AirError, match=rf"mine\.pt.*{message}"):
        air_eval.score(study, tmp_path / "mine.pt")
    assert snapshot(study.path) == before


def test_a_changed_value_in_a_stack_fails_its_checksum(study, tmp_path):
    FORMS["stacked.npz"](path := tmp_path / "m.npz")
    path.write_bytes(path.read_bytes().replace(STACK[1].tobytes(), STACK[0].tobytes()))
    with pytest.raises(AirError, match=r"m\.npz.*CRC"):
        air_eval.score(study, path)


@pytest.mark.parametrize("field", ["", "/attention"])
def test_hdf5_ids_with_slashes(tmp_path, field):
    ids = ["a/001", "a/b/002", "c/001", "top"]
    as_hdf5({i + field: grid for i, grid in zip(ids, STACK)})(tmp_path / "m.h5")
    arrays = read_arrays(tmp_path / "m.h5")
    ((positions, load),) = arrays.batches(np.arange(4))
    np.testing.assert_array_equal(load(), [STACK[ids.index(arrays.ids[p])] for p in positions])


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_jpeg_maps(study, tmp_path, mode):
    def save(grid, path):
        Image.fromarray(grid.astype(np.uint8)).convert(mode).save(path)

    as_folder(keyed(), ".JPG", save)(folder := tmp_path / "maps")
    (folder / "answers.json").write_text("{}")
    scored = air_eval.score(study, folder)
    assert_scores(scored, {i: np.array(Image.open(folder / f"{i}.JPG").convert("L"), float) for i in IDS})
    Image.fromarray(np.dstack(STACK[:3]).astype(np.uint8)).save(folder / "77.JPG")
    with pytest.raises(AirError, match=r"77\.JPG.*colour-mapped"):
        air_eval.score(study, folder, replace=True)


def test_jpegs_beside_other_maps_are_not_maps(study, tmp_path):
    FORMS["tensor-folder"](folder := tmp_path / "maps")
    Image.new("L", (8, 6)).save(folder / "77.jpg")
    assert_scores(air_eval.score(study, folder), keyed())


@pytest.mark.parametrize("name", ["records.pt", "stacked.npz", "listed.npy", "unnamed.npz", "records.json"])
def test_a_folder_of_whole_files_is_still_a_sweep(study, tmp_path, name):
    (folder := tmp_path / "runs").mkdir()
    Image.new("L", (8, 6)).save(folder / "plot.jpg")
    for run in "ab":
        FORMS[name](folder / f"{run}.{name.partition('.')[2]}")
    assert [source.name for source in air_eval.score(study, folder).sources] == ["a", "b"]


def test_nan_as_python_writes_it_in_json(tmp_path):
    as_json([{"id": "NaN", "map": [1, float("nan"), -float("inf")], "answer": 'a "NaN"'}])(
        tmp_path / "m.json"
    )
    arrays = read_arrays(tmp_path / "m.json")
    assert arrays.answers == {"question_id": ["NaN"], "answer": ['a "NaN"']}
    np.testing.assert_array_equal(next(arrays.batches(np.arange(1)))[1](), [[1, np.nan, -np.inf]])


def test_stacked_boxes(tmp_path):
    np.savez(tmp_path / "b.npz", image_ids=["1", "2"], question_ids=["8", "9"], boxes=STACK[:2, :, :4])
    assert list(find_boxes(tmp_path / "b.npz", ["1", "2"])[0]) == ["1", "2"]


def test_one_file_gives_its_weights_as_maps_and_its_boxes_as_boxes(study, tmp_path):
    corners = np.sort(np.random.default_rng(1).random((2, 5, 2, 2)), axis=2).reshape(2, 5, 4)
    boxes, weights = dict(zip(SCENES, corners)), dict(zip(QUESTIONS, STACK[:, 0, :5]))
    images = [QUESTIONS[i]["imageId"] for i in weights]
    path, stacked = tmp_path / "m.npz", [boxes[image] for image in images]
    np.savez(path, qids=list(weights), image_ids=images, attention=list(weights.values()), boxes=stacked)
    expected = air_eval.score(study, weights, boxes=boxes).scores["air_e"]
    np.testing.assert_allclose(air_eval.score(study, path, boxes=path).scores["air_e"], expected)


def test_a_record_may_repeat_its_key_as_a_number(study):
    records = {i: {"question_id": int(i), "attention": grid} for i, grid in keyed().items()}
    assert_scores(air_eval.score(study, records), keyed())


@pytest.mark.parametrize("name", [name for name in COLUMNS["prediction"] if name not in ("answer", "text")])
def test_the_right_answer_beside_the_models_is_not_graded(study, name):
    records = {i: {"attention": STACK[0], "answer": q["answer"], name: "no"} for i, q in QUESTIONS.items()}
    (source,) = air_eval.score(study, records).sources
    assert source.accuracy == pytest.approx(1 / 3) and not source.info.warnings


def test_a_bare_answer_is_graded_with_a_warning(study):
    (source,) = air_eval.score(study, keyed_records()).sources
    assert source.graded == 3 and "`answer` was graded as the model's" in source.info.warnings[0]


@pytest.mark.parametrize("ending", ["json", "parquet"])
@pytest.mark.parametrize("shape", [(6, 8), (48,)])
@pytest.mark.parametrize("cells", [5, slice(None)])
def test_nan_as_pandas_writes_it(study, tmp_path, ending, shape, cells):
    stack, path = STACK.reshape(4, -1) / 7, tmp_path / f"m.{ending}"
    stack[IDS.index("77"), cells] = np.nan
    table = pd.DataFrame({"qid": IDS, "attn": stack.reshape(4, *shape).tolist()})
    table.to_json(path, orient="records") if ending == "json" else table.to_parquet(path)
    scored = air_eval.score(study, path, grid=(6, 8))
    assert scored.sources[0].left_out["questions whose map holds NaN or infinity"] == 1
    expected = dense_scores(QUESTIONS, SCENES, lambda i, *size: dense.stretch(keyed()[i], *size))
    np.testing.assert_allclose(scored.scores["air_e"], expected[:-1], atol=1e-5)
