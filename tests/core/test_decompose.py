import copy
import gzip
import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import air_eval
from air_eval import AirError
from air_eval.datasets.gqa.cooccurrence import Cooccurrence, NameCounts
from air_eval.datasets.gqa.programs import OPERATIONS, GqaQuestion, Instruction, Programs
from air_eval.formats import json_stream
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, question, random_world, thing, write_json

seeded = settings(derandomize=True, deadline=None, max_examples=200)
words = st.from_regex(r"[a-z_]([a-z \-']{0,10}[a-z])?", fullmatch=True)
spaces = st.sampled_from(["", " ", "  "])


def parse(*lines):
    return Programs.of({"id": GqaQuestion("image", semantic=tuple(Instruction(*line) for line in lines))})


@seeded
@given(words, words, st.lists(st.from_regex(r"[0-9]{1,8}", fullmatch=True), max_size=3), spaces, spaces)
def test_an_argument_gives_back_its_parts(name, relation, ids, gap, tail):
    ending = f"{gap}({','.join(ids) or '-'}){tail}"
    steps = parse(
        ("select", name + ending, ()), ("verify rel", f"{name},{gap}{relation},{gap}s{ending}", (0,))
    )
    assert (steps.names, steps.object_ids) == ([name] * 2, [tuple(ids)] * 2)
    assert (OPERATIONS[steps.operations[1]], steps.attributes[1]) == ("relate", relation)


verbs = st.sampled_from([*OPERATIONS, "exist", "choose rel", "same color", "choose", "common", ""])
noise = st.text("ab (),-|_1not") | st.text()


@seeded
@given(st.lists(st.tuples(verbs, noise, st.lists(st.integers(-1, 3), max_size=2).map(tuple)), max_size=5))
def test_any_program_gives_steps_or_a_message(lines):
    try:
        steps = parse(("select", "cat (11)", ()), *lines)
    except AirError:
        return
    numbers = np.repeat(np.arange(len(steps.operations)), steps.after_counts)
    assert ((steps.after >= 0) & (steps.after < numbers)).all()


def test_triplets_and_regions():
    lines = [
        ("select", "animal (11) "),
        ("filter color", "not(black)", 0),
        ("select", "furniture (13)"),
        ("relate", "dog,to the left of,s (-)", 2),
        ("exist", "?", 3),
        ("different color", "", 1, 4),
    ]
    study = air_eval.decompose(None, {"q": question("1", *lines)}, SCENES)
    assert study.steps[["operation", "attribute", "category", "depth", "stand_in"]].to_numpy().tolist() == [
        ["select", "", "cat", 1, False],
        ["filter", "not(black)", "cat", 2, False],
        ["select", "", "table", 1, False],
        ["relate", "to the left of", "dog", 2, True],
        ["compare", "color", "cat and dog", 3, False],
    ]
    assert study.regions("q")[4].tolist() == [[60, 30, 90, 55], [20, 35, 100, 60]]
    assert pq.read_table(study.folder / "steps.parquet")["regions"][1].as_py() == [
        {"x0": 60, "y0": 30, "x1": 90, "y1": 55}
    ]


def test_cooccurrence_equals_plain_counting():
    rng = np.random.default_rng(0)
    scenes = [[f"n{code}" for code in rng.integers(0, 40, rng.integers(0, 12))] for _ in range(60)]
    counts = Cooccurrence([NameCounts.of(scenes[:25]), NameCounts.of([]), NameCounts.of(scenes[25:])])
    graphs = {
        n: {"objects": {k: {"name": name} for k, name in enumerate(names)}} for n, names in enumerate(scenes)
    }
    expected = dense.partners(graphs)
    assert {name: counts.top(name) for name in expected} == expected


def test_questions_left_out_are_counted():
    scenes = copy.deepcopy(SCENES)
    scenes["2"]["objects"]["23"] = thing("cup", 3, 3, 0, 9)
    questions = QUESTIONS | {"a": question("9", ("select", "cat (1)")), "b": {"imageId": "1"}}
    counts = {"no scene graph for its image": 1, "no program": 1}
    assert air_eval.decompose(None, questions, scenes).manifest.summary.left_out == counts
    released = air_eval.decompose(None, questions, scenes, protocol="released")
    assert (released.catalog.ids, sum(released.manifest.summary.left_out.values())) == (["0123", "77"], 3)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([("select", "cat (11)"), ("query", "name", 1)], "depends on 1, which does not come before"),
        ([("select", "cat (11)"), ("count", "", 0)], "not a GQA operation"),
        ([("query", "name")], "no earlier operation"),
        ([("select", "cat (11)")] * 101, "limit is 100"),
    ],
)
def test_a_bad_program_names_its_file_and_question(tmp_path, lines, cause):
    path = write_json(tmp_path / "q.json", QUESTIONS | {"bad": question("1", *lines)})
    with pytest.raises(AirError, match=rf"q\.json: question 'bad'.*{cause}"):
        air_eval.decompose(tmp_path / "s", path, SCENES)
    assert not (tmp_path / "s").exists()


def test_swapped_truncated_and_oversized_inputs(tmp_path):
    questions, scenes = write_json(tmp_path / "q.json", QUESTIONS), write_json(tmp_path / "g.json", SCENES)
    with pytest.raises(AirError, match=r"q\.json: record '0123' is not one of GQA's scene graphs"):
        air_eval.decompose(None, scenes, questions)
    questions.write_bytes(questions.read_bytes()[:-9])
    with pytest.raises(AirError, match=r"q\.json.*cut short"):
        air_eval.decompose(None, questions, scenes)
    with pytest.raises(AirError, match="each side"):
        air_eval.decompose(None, QUESTIONS, {"1": SCENES["1"] | {"width": 10**6}})


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 700)


def test_every_way_to_store_gqa_gives_one_study(tmp_path, small_pieces):
    questions, scenes = random_world(np.random.default_rng(0), questions=30)
    questions["07"]["question"] = 'Odd, "text": {"imageId": "1"}, é'
    questions["08"]["groups"] = {"a": 1, "looks like a record": {"imageId": "x" * 900}}
    expected = air_eval.decompose(None, questions, scenes)
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("val_balanced_questions.json", json.dumps(questions))
        archive.writestr("val_sceneGraphs.json", json.dumps(scenes))
        archive.writestr("train_sceneGraphs.json", json.dumps(scenes))
    (tmp_path / "q.json.gz").write_bytes(gzip.compress(json.dumps(questions, indent=2).encode("utf-8-sig")))
    pq.write_table(
        pa.Table.from_pylist([{"id": i} | q for i, q in questions.items()]), tmp_path / "q.parquet"
    )
    resaved = json.dumps(questions, indent=2).replace("\n", "\r\n")
    (tmp_path / "q.json").write_bytes(resaved.encode("utf-8-sig"))
    (tmp_path / "shards").mkdir()
    for number in range(3):
        write_json(tmp_path / f"shards/{number}.json", dict(list(questions.items())[number * 10 :][:10]))
    for name in (
        "all.zip",
        "all.zip/val_balanced_questions.json",
        "q.json",
        "q.json.gz",
        "q.parquet",
        "shards",
    ):
        study = air_eval.decompose(None, tmp_path / name, tmp_path / "all.zip")
        assert study.manifest.digest == expected.manifest.digest
        assert study.steps.equals(expected.steps)
        assert study.questions.equals(expected.questions)
        assert study.manifest.settings["co-occurrence"] == "train_sceneGraphs.json (4 scenes)"


@pytest.mark.parametrize("block_bytes", [300, 10**6])
def test_a_question_given_twice(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", block_bytes)
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS).replace('"77"', '"0123"'))
    with pytest.raises(AirError, match="'0123' is given"):
        air_eval.decompose(None, tmp_path / "q.json", SCENES)


def test_whole_numbers_saved_as_floats(tmp_path):
    floats = write_json(tmp_path / "s.json", json.loads(json.dumps(SCENES), parse_int=float))
    digests = [air_eval.decompose(None, QUESTIONS, scenes).manifest.digest for scenes in (SCENES, floats)]
    assert digests[0] == digests[1]


@pytest.mark.parametrize(("protocol", "box"), [("corrected", None), ("released", [0, 0, 30, 40])])
def test_a_negative_height(protocol, box):
    scenes = {"1": SCENES["1"] | {"objects": {"11": thing("cat", 0, 0, 30, -20)}}}
    regions = air_eval.decompose(None, {"0123": QUESTIONS["0123"]}, scenes, protocol=protocol).regions("0123")
    assert regions[0].tolist() == ([box] if box else [])


def test_without_training_scenes_a_warning_counts_the_steps(caplog):
    study = air_eval.decompose(None, QUESTIONS, SCENES)
    assert "affects 1 steps" in caplog.text
    assert "itself" in study.signature
