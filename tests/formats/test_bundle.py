"""Step maps and replies in a bundle, and the bundles that earlier versions wrote."""

import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import air_eval
from air_eval import AirError, Attended
from air_eval.formats import bundle
from air_eval.sources.keyed import Request
from air_eval.sources.source import OTHER_STEPS
from air_eval.study.step_keys import steps_keys
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.workflow.attention_files import read_attention
from air_eval.workflow.score import study_steps
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores
from tests.formats.bundles import read_replies

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def study():
    return air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES)


def grid(number):
    return ((np.arange(12.0) * (number + 3)) ** 2 % 31).reshape(3, 4)


def on_0123(values):
    return dense_scores({"0123": QUESTIONS["0123"]}, SCENES, lambda _, *size: dense.stretch(values, *size))


def index_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(bundle.INDEX))


@pytest.mark.parametrize("version", [1, 2])
def test_stored_bundles_open_whole(study, version):
    path = FIXTURES / f"bundle-v{version}.npz"
    (record,) = air_eval.score(study, path, name="m").sources
    scores = study.scores("m").set_index("question_id").loc["0123"]
    assert index_of(path)["format_version"] == version
    assert (record.scored, record.frames, record.accuracy, record.mean_performance) == (2, 2, 0.5, 0.5)
    np.testing.assert_allclose(scores["air_e"], on_0123(grid(0)), atol=1e-6)
    replies = dict(read_replies(path))
    if version == 1:
        assert (record.step_maps, record.metrics, replies) == (0, (), {})
        return
    np.testing.assert_allclose(
        scores["own_step"], [on_0123(grid(3))[0], np.nan, on_0123(grid(4))[2]], atol=1e-6
    )
    reply = replies["0123"]
    assert (record.step_maps, reply.words, reply.is_cut_off) == (4, ["A", "cat"], True)
    assert reply.on_image.tolist() == [0.25, 0.5] and np.array_equal(reply.maps, [grid(5), grid(6)])


def reply(text, sides=(3, 4), **more):
    spans = word_spans(text)
    return Passage(
        text, spans, np.random.default_rng(len(text)).random((len(spans), *sides), np.float32), **more
    )


@pytest.mark.parametrize(
    ("more", "version"), [({}, 1), ({"steps": [None] * 3}, 2), ({"reply": reply("Yes")}, 2)], ids=str
)
def test_the_version_is_the_lowest_that_holds_all(tmp_path, more, version):
    air_eval.write_bundle(tmp_path / "m.npz", [Attended("77", grid(1)), Attended("0123", grid(0), **more)])
    assert index_of(tmp_path / "m.npz")["format_version"] == version


def test_a_later_version_is_refused_whatever_it_holds(study, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr(bundle.INDEX, json.dumps({"format_version": bundle.VERSION + 1}))
    with pytest.raises(AirError, match="later air-eval"):
        air_eval.score(study, tmp_path / "m.npz")


def test_replies_come_back_as_they_were(study, tmp_path):
    written = {
        "0123": reply("Die Katze 🐈 ist weiß.", on_image=np.array([0.1, np.nan, 0.3, 1])),
        "stranger": reply("Not in the study"),
        "123": reply("", is_cut_off=True),
        "77": reply("No dog", (2, 2)),
    }
    records = [Attended(i, grid(0), reply=own) for i, own in written.items()]
    air_eval.write_bundle(path := tmp_path / "m.npz", [*records, Attended("silent", grid(0))])
    read = dict(read_replies(path))
    assert read.keys() == written.keys()
    for question_id, own in written.items():
        np.testing.assert_equal(vars(read[question_id]), vars(own))
    (source,) = read_attention(path, Request(study.catalog, study_steps(study)))
    assert sorted(source.reply_questions) == [0, 1, 2]
    assert {i: own.text for load in source.replies for i, own in load().items()} == {
        i: written[i].text for i in QUESTIONS
    }


def test_memory_does_not_grow_with_step_maps_and_replies(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "BATCH_BYTES", 1 << 18)
    records = (
        Attended(
            str(n), np.ones((16, 16)), steps=[np.ones((16, 16))] * 30, reply=reply("word " * 60, (16, 16))
        )
        for n in range(300)
    )
    tracemalloc.start()
    air_eval.write_bundle(tmp_path / "m.npz", records)
    words = sum(len(own.maps) for _, own in read_replies(tmp_path / "m.npz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert words == 300 * 60 and peak < (tmp_path / "m.npz").stat().st_size / 8


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"steps": [grid(0), grid(0).T]}, r"shape of its attention, \(3, 4\), or None. One is \(4, 3\)"),
        (
            {"reply": Passage("a b", word_spans("a b"), np.ones((3, 2, 2)))},
            r"spans \(2, 2\), maps \(3, 2, 2\)",
        ),
        ({"reply": reply("a b", on_image=np.ones(3))}, r"on_image \(3,\)"),
    ],
)
def test_maps_that_do_not_fit_their_record_write_nothing(tmp_path, more, message):
    with pytest.raises(AirError, match=f"question '77'.*{message}"):
        air_eval.write_bundle(tmp_path / "m.npz", [Attended("77", grid(0), **more)])
    assert not list(tmp_path.iterdir())


def test_step_maps_are_never_scored_on_other_steps(tmp_path, caplog):
    cup, plate = (
        {"operation": "find", "words": words, "regions": [{"box": box}]}
        for words, box in (("cup", [0, 0, 9, 9]), ("plate", [20, 20, 40, 30]))
    )

    def study_of(**steps):
        size = {"image": "i", "width": 40, "height": 30}
        return air_eval.decompose(
            None, steps=[{"question_id": i, "steps": own} | size for i, own in steps.items()]
        )

    ids = ["same", "swapped", "longer", "unkeyed"]
    keys = steps_keys(study_of(**{i: [cup, plate] for i in ids}), ids[:3])
    records = [
        Attended(i, grid(0), steps=[grid(1), grid(2)], steps_key=key) for i, key in zip(ids, [*keys, None])
    ]
    air_eval.write_bundle(tmp_path / "m.npz", records)
    changed = study_of(same=[cup, plate], swapped=[plate, cup], longer=[cup, plate, cup], unkeyed=[cup])
    scored = air_eval.score(changed, tmp_path / "m.npz")
    assert scored.scores["air_e"].notna().all()
    assert scored.scores["own_step"].notna().tolist() == [True] * 2 + [False] * 6
    assert scored.sources[0].left_out == {OTHER_STEPS: 6}
    assert "3 of 4 questions ('swapped', 'longer', 'unkeyed') were made for other steps" in caplog.text
