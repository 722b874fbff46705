"""A map for each step, from every way in, against the dense version."""

import json
import pickle
import subprocess
import sys
from itertools import cycle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import air_eval
from air_eval import AirError
from air_eval.formats.arrays import base
from air_eval.study.step_keys import steps_keys
from air_eval.workflow.loading import load_index, load_named
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, random_world
from tests.core.step_world import (
    HEIGHT,
    PROPOSALS,
    WIDTH,
    expected_scores,
    on_steps,
    random_maps,
    random_questions,
    stacked,
)

COLUMNS = ["air_e", "own_step", "specificity"]
GRID = (4, 5)


def world(seed=0, shape=GRID, masks=False, count=12, folder=None):
    rng = np.random.default_rng(seed)
    questions = random_questions(rng, count, masks)
    return air_eval.decompose(folder, steps=questions), questions, random_maps(rng, questions, shape)


def assert_scores(table, expected):
    np.testing.assert_allclose(table[COLUMNS], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("masks", [False, True], ids=["boxes", "masks"])
@pytest.mark.parametrize("shape", [GRID, (len(PROPOSALS),)], ids=["grids", "proposals"])
def test_every_way_in_gives_the_dense_scores(seed, masks, shape, tmp_path):
    study, questions, maps = world(seed, shape, masks)
    expected, ids = expected_scores(questions, maps), list(maps)
    assert np.isfinite(expected[:, 2]).any() and np.isnan(expected[:, 2]).any()
    has_boxes = len(shape) == 1
    boxes = dict.fromkeys(study.catalog.image_names, PROPOSALS) if has_boxes else None
    for blank, slots in ((0, None), (0, 6), (np.nan, 6)):
        arrays = stacked(maps, shape, blank, slots)
        is_kept = np.repeat([not np.isnan(own).all() for own in arrays.values()], study.plan.step_counts)
        scored = air_eval.score(study, arrays, boxes=boxes, frames="steps", replace=True)
        assert_scores(scored.scores, expected[is_kept])
        each = np.tile(PROPOSALS, (len(ids), 1, 1)) if has_boxes else None
        assert_scores(air_eval.score_maps(study, ids, list(arrays.values()), each, frames="steps"), expected)

    fractions = PROPOSALS / [WIDTH, HEIGHT, WIDTH, HEIGHT] if has_boxes else None
    wholes = [stack.mean(axis=0) for stack in stacked(maps, shape).values()]
    records = [
        air_eval.Attended(i, whole, boxes=fractions, steps=maps[i], steps_key=key)
        for i, whole, key in zip(ids, wholes, steps_keys(study, ids))
    ]
    stranger = air_eval.Attended("stranger", wholes[0], boxes=fractions, steps=[np.ones(shape)])
    air_eval.write_bundle(tmp_path / "m.npz", [stranger, *records[::-1]])
    assert_scores(air_eval.score(study, tmp_path / "m.npz").scores, expected)


@pytest.mark.parametrize("seed", range(3))
def test_own_step_on_gqas_programs(seed):
    rng = np.random.default_rng(seed)
    questions, scenes = random_world(rng, longest=40)
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes)
    counts = dict(zip(study.catalog.ids, study.plan.step_counts))
    maps = {i: rng.random((count, 3, 4)) for i, count in counts.items()}
    scores = air_eval.score(study, maps, frames="steps").scores
    for step in range(max(counts.values())):
        expected = dense_scores(
            questions, scenes, lambda i, *size, step=step: dense.stretch(maps[i][step % counts[i]], *size)
        )
        own = scores["step"] == step
        np.testing.assert_allclose(scores["own_step"][own], expected[own], atol=1e-5)
    as_frames = air_eval.score(study, maps, grid="stored", name="frames").scores
    np.testing.assert_array_equal(scores["air_e"], as_frames["air_e"])


def test_the_study_keeps_each_map_its_scores_and_the_counts():
    study, questions, maps = world()
    (record,) = air_eval.score(study, stacked(maps, GRID), frames="steps", name="m", metrics=["mass"]).sources
    given = {(i, step): one for i, own in maps.items() for step, one in enumerate(own) if one is not None}
    assert (record.step_maps, record.frames, record.metrics) == (len(given), 0, ("mass", *COLUMNS[1:]))
    kept = {(i, b.step): one for b in study.step_maps("m") for i, one in zip(b.question_ids, b.values)}
    assert kept.keys() == given.keys() and all(np.array_equal(kept[key], given[key]) for key in given)
    assert {i for block in study.step_maps("m", ["q1"]) for i in block.question_ids} == {"q1"}
    assert all(block.step is None for block in study.maps("m", frames=True)) and study.frame_scores("m").empty

    crossed = study.step_map_scores("m")
    assert list(crossed) == ["row", "question", "step", "frame", "air_e", "mass"]
    assert crossed.groupby(["question", "frame"]).ngroups == len(given)
    for (code, step), own in crossed.groupby(["question", "frame"]):
        expected = on_steps(questions[code]["steps"], given[f"q{code}", step])
        np.testing.assert_allclose(own["air_e"], expected, atol=1e-5)

    scores = study.scores("m")
    assert (
        sum(n for why, n in record.left_out.items() if "no own_step" in why)
        == scores["own_step"].isna().sum()
    )
    assert sum(n for why, n in record.left_out.items() if why.startswith("steps")) == (
        scores["specificity"].isna().sum()
    )


def test_the_summary_has_air_e_on_the_same_steps():
    study, questions, maps = world()
    summary = air_eval.score(study, stacked(maps, GRID), frames="steps").summary.set_index("metric")
    whole, own, specificity = expected_scores(questions, maps).T
    columns = [whole, whole[np.isfinite(own)], own, specificity]
    assert list(summary.index) == ["air_e", "air_e_on_own_steps", "own_step", "specificity"]
    np.testing.assert_allclose(summary["all"], list(map(np.nanmean, columns)), atol=1e-5)
    assert summary["steps"].tolist() == [np.isfinite(column).sum() for column in columns]


@pytest.mark.parametrize("protocol", ["corrected", "released"])
def test_one_map_for_all_steps_has_its_air_e_and_no_specificity(protocol):
    rng = np.random.default_rng(0)
    questions, scenes = random_world(rng, questions=40)
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes, protocol=protocol)
    maps = [np.tile(rng.random((40, 40), np.float32), (count, 1, 1)) for count in study.plan.step_counts]
    scores = air_eval.score_maps(study, study.catalog.ids, maps, frames="steps")
    np.testing.assert_allclose(scores["own_step"], scores["air_e"], atol=1e-5)
    assert set(scores["specificity"].dropna()) == {0}


def test_two_objects_with_one_box_are_one_region():
    objects = SCENES["2"]["objects"]
    scenes = {"2": SCENES["2"] | {"objects": objects | {"23": objects["21"] | {"name": "pet"}}}}
    lines = [
        {"operation": "select", "argument": name, "dependencies": []} for name in ("dog (21)", "pet (23)")
    ]
    study = air_eval.decompose(
        None, {"1": QUESTIONS["123"] | {"semantic": lines}}, scenes, cooccurrence=scenes
    )
    scores = air_eval.score_maps(study, ["1"], np.random.default_rng(0).random((1, 2, 4, 4)), frames="steps")
    assert scores["own_step"].notna().all() and scores["specificity"].isna().all()


def test_weights_on_boxes_without_pixels_are_no_map(study):
    boxes = np.array([[[0, 0, 40, 60], [20, 20, 48, 80], [0, 0, 0, 0]]])
    scores = air_eval.score_maps(study, ["123"], [[[0, 0, 1], [1, 2, 0]]], boxes, frames="steps")
    assert scores["own_step"].notna().tolist() == [False, True]


def as_json(path, maps):
    path.write_text(
        json.dumps({i: [None if m is None else m.tolist() for m in own] for i, own in maps.items()})
    )


def as_tensors(path, maps):
    import torch

    torch.save({i: [None if m is None else torch.tensor(m) for m in own] for i, own in maps.items()}, path)


def as_gqa_records(path, maps):
    flat = {i: stack.reshape(len(stack), -1).tolist() for i, stack in stacked(maps, GRID, slots=5).items()}
    path.write_text(json.dumps([{"questionId": i, "attention": own} for i, own in flat.items()]))


def as_parquet(path, maps):
    columns = {
        "question_id": list(maps),
        "attention": [a.tolist() for a in stacked(maps, GRID, np.nan).values()],
    }
    pq.write_table(pa.table(columns), path)


def reshaped(change):
    return lambda path, maps: np.savez(path, **{i: change(own) for i, own in stacked(maps, GRID).items()})


SAVED = {
    "lists-with-null.json": (as_json, None),
    "lists-with-none.pkl": (lambda path, maps: path.write_bytes(pickle.dumps(maps)), None),
    "lists-with-none.pt": (as_tensors, None),
    "flat-padded.json": (as_gqa_records, GRID),
    "ragged.parquet": (as_parquet, None),
    "batch-axis.npz": (reshaped(lambda stack: stack[None]), None),
    "channel-axis.npz": (reshaped(lambda stack: stack[:, None]), None),
    "squeezed.npz": (reshaped(np.squeeze), GRID),
}


@pytest.mark.parametrize("name", SAVED)
def test_stacks_as_people_save_them(name, tmp_path):
    (study, questions, maps), (write, grid) = world(count=30), SAVED[name]
    maps["q0"] = [None] * len(maps["q0"])
    write(tmp_path / name, maps)
    air_eval.score(study, tmp_path / name, frames="steps", grid=grid, name="m")
    scores = study.scores("m").set_index("row").reindex(study.steps.index)
    assert_scores(scores, expected_scores(questions, maps))


def test_score_maps_takes_lists_of_tensors_and_repeated_ids():
    import torch

    study, questions, maps = world(count=30)
    maps["q1"] = [None] * len(maps["q1"])
    tensors = [
        [None if m is None else torch.tensor(m, requires_grad=True) for m in own] for own in maps.values()
    ]
    scores = air_eval.score_maps(study, [*maps, *maps], tensors * 2, frames=["steps"])
    assert_scores(scores, np.tile(expected_scores(questions, maps), (2, 1)))
    with pytest.raises(AirError, match="'q0' number"):
        air_eval.score_maps(study, list(maps), [np.ones((1, *GRID)), *tensors[1:]], frames="steps")


NOISE = np.random.default_rng(0).random((4, 7, 7))
HOLED = np.where(np.arange(49).reshape(7, 7), NOISE[:3], np.nan)


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (NOISE, "'0123' number 3 in the study, and 4 in its array.\nPadding must come last"),
        (np.r_[np.zeros((1, 7, 7)), NOISE[:3]], "Padding must come last"),
        (np.r_[NOISE[:3], np.full((1, 7, 7), -1)], "all zero"),
        (NOISE[:2], "number 3 in the study, and 2 in its array.\nFor a step that has none"),
        (NOISE[:3].transpose(1, 2, 0), "and 7 in its array"),
        (NOISE[0, :3], "may be weights on boxes or a grid"),
        (NOISE[:3].reshape(3, 1, 49), "a flat map for each step"),
        (np.stack([NOISE[:3]] * 2, axis=1), "too many axes"),
        (HOLED, "hold NaN"),
        (np.log(NOISE[:3] / NOISE[:3].sum(axis=(1, 2), keepdims=True)), "logarithms"),
    ],
    ids=[
        *(
            "too many",
            "padded in front",
            "padded with -1",
            "too few",
            "steps last",
            "one map",
            "one row each",
        ),
        *("heads", "some NaN", "logarithms"),
    ],
)
def test_stacks_that_do_not_fit_are_refused(study, stack, message):
    with pytest.raises(AirError, match=message):
        air_eval.score(study, {"0123": stack}, frames="steps")
    with pytest.raises(AirError):
        air_eval.score_maps(study, ["0123"], stack[None], frames="steps")
    assert not study.sources


def test_misplaced_arguments_are_refused(study, grids, tmp_path):
    air_eval.write_bundle(tmp_path / "m.npz", [air_eval.Attended("77", NOISE[0])])
    with pytest.raises(AirError, match="Leave out `frames=`"):
        air_eval.score(study, tmp_path / "m.npz", frames="steps")
    with pytest.raises(AirError, match="`frames=` is 'step'"):
        air_eval.score(study, grids, frames="step")
    with pytest.raises(AirError, match="has no step maps"):
        air_eval.score(study, grids, metrics=["own_step"])
    with pytest.raises(AirError, match="need a map for each step"):
        air_eval.score_maps(study, ["77"], NOISE[:1], metrics=["specificity"])
    with pytest.raises(AirError, match="cannot name a metric"):
        air_eval.register_metric("specificity", "Mine")


def test_a_rerun_does_not_lose_step_maps_unasked(study, tmp_path):
    np.savez(path := tmp_path / "m.npz", **{"0123": NOISE[:3].reshape(3, 49)})
    for metrics in ([], ["own_step"]):
        air_eval.score(study, path, frames="steps", metrics=metrics)
    with pytest.raises(AirError, match="step maps, whose scores this run would delete"):
        air_eval.score(study, path, grid=(7, 7))
    air_eval.score(study, path, grid=(7, 7), replace=True)
    assert "own_step" not in study.scores("m") and not list(study.folder.rglob("step-maps*"))


def test_scores_do_not_depend_on_shards_or_kept_maps(monkeypatch):
    study, questions, maps = world(count=40)
    monkeypatch.setattr(base, "BATCH_ITEMS", 7)
    for megabytes, some in ((0, False), (0.004, True)):
        arrays = stacked(maps, GRID, slots=5)
        scored = air_eval.score(study, arrays, frames="steps", keep_maps=megabytes, replace=True)
        assert_scores(scored.scores, expected_scores(questions, maps))
        whole, of_steps = (
            {i for block in kept("attention") for i in block.question_ids}
            for kept in (study.maps, study.step_maps)
        )
        assert bool(whole) == some and len(whole) < len(maps)
        assert of_steps == {i for i in whole if any(one is not None for one in maps[i])}


@pytest.mark.parametrize("shape", [GRID, (len(PROPOSALS),)], ids=["grids", "proposals"])
def test_shuffled_moves_a_questions_step_maps_with_its_whole_map(shape):
    study, questions, maps = world(shape=shape, count=30)
    boxes = dict.fromkeys(study.catalog.image_names, PROPOSALS) if len(shape) == 1 else None
    air_eval.score(study, stacked(maps, shape, slots=5), boxes=boxes, frames="steps", name="m")
    scores = air_eval.score_baseline(study, "shuffled").scores
    before, after = (
        {i: one for block in study.maps(name) for i, one in zip(block.question_ids, block.values)}
        for name in ("m", "shuffled")
    )
    moved = {}
    for i, own in maps.items():
        donor = next(other for other in maps if np.array_equal(before[other], after[i]))
        gifts = cycle([one for one in maps[donor] if one is not None])
        moved[i] = [None if one is None else next(gifts, None) for one in own]
    np.testing.assert_allclose(scores[COLUMNS[1:]], expected_scores(questions, moved)[:, 1:], atol=1e-5)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """A study with two sources of step maps, one without, and the oracle; and the first's dense scores."""
    study, questions, maps = world(count=60, folder=tmp_path_factory.mktemp("steps") / "study")
    rng = np.random.default_rng(1)
    answers = {i: rng.random() for i in maps}
    air_eval.score(study, stacked(maps, GRID), frames="steps", name="a", answers=answers)
    air_eval.score(study, stacked(random_maps(rng, questions, GRID), GRID), frames="steps", name="b")
    air_eval.score(study, {i: rng.random(GRID) for i in maps}, name="plain", answers=answers)
    air_eval.score_baseline(study, "oracle")
    return study, dict(zip(COLUMNS, expected_scores(questions, maps).T))


@pytest.mark.parametrize("metric", COLUMNS[1:])
@pytest.mark.parametrize("other", ["b", "plain", "center", "a"])
def test_compare_pairs_the_steps_that_both_have(compared, metric, other):
    study, dense_a = compared
    if other == "b":
        theirs = study.scores("b")[metric].to_numpy()
    elif other == "center":
        theirs = load_named(study, load_index(study), ["center"])[0].scores["air_e"]
    else:
        theirs = study.scores(other)["air_e"].to_numpy()
    gaps = dense_a[metric] - (0 if metric == "specificity" and other != "b" else theirs)
    table = air_eval.compare(study, "a", other, metric=metric)
    assert table["n"].iloc[-1] == np.isfinite(gaps).sum()
    assert table["difference"].iloc[-1] == pytest.approx(np.nanmean(gaps), abs=1e-5)
    assert ("whole map" in " ".join(table.attrs["notes"])) == (other != "b")
    if other != "a":
        turned = air_eval.compare(study, other, "a", metric=metric)
        np.testing.assert_allclose(turned["difference"], -table["difference"])


def test_compare_with_the_oracle_or_without_step_maps(compared):
    study, dense_a = compared
    oracle = study.scores("oracle")["air_e"][np.isfinite(dense_a["own_step"])]
    assert air_eval.compare(study, "a", "oracle", metric="own_step")["second"].iloc[-1] == pytest.approx(
        oracle.mean()
    )
    with pytest.raises(AirError, match="has no specificity"):
        air_eval.compare(study, "a", "oracle", metric="specificity")
    with pytest.raises(AirError, match="no step maps in 'plain', 'center'"):
        air_eval.compare(study, "plain", "center", metric="own_step")


@pytest.mark.parametrize("metric", COLUMNS[1:])
def test_correlate_and_export(compared, metric, caplog):
    study, dense_a = compared
    steps = air_eval.export(study, "a")
    np.testing.assert_allclose(steps[metric], dense_a[metric], atol=1e-5)
    points = (
        steps[steps["operation"] == "find"].groupby("question_id")[[metric, "performance"]].mean().dropna()
    )
    row = air_eval.correlate(study, metric=metric).set_index("operation").loc["find"]
    assert (row["source"], row["n"]) == ("a", len(points))
    assert row["r"] == pytest.approx(np.corrcoef(points.T)[0, 1])
    assert "Left out for having no step maps: plain" in caplog.text


def test_the_command_loads_no_pandas(tmp_path):
    study, _, maps = world(folder=tmp_path / "study")
    np.savez(tmp_path / "stacks.npz", **stacked(maps, GRID))
    keys = steps_keys(study, maps)
    records = [
        air_eval.Attended(i, NOISE[0, :4, :5], steps=maps[i], steps_key=key) for i, key in zip(maps, keys)
    ]
    air_eval.write_bundle(tmp_path / "bundle.npz", records)
    for arguments in ([tmp_path / "stacks.npz", "--frames", "steps"], [tmp_path / "bundle.npz"]):
        command = [sys.executable, "-X", "importtime", "-m", "air_cli", "score", study.folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "specificity" in done.stdout and "pandas" not in done.stderr


@pytest.mark.parametrize("kind", [bool, np.uint8, np.float16])
def test_any_number_type(kind):
    study, questions, maps = world()
    maps = {i: [None if m is None else 1.0 * (m >= np.median(m)) for m in own] for i, own in maps.items()}
    arrays = {i: stack.astype(kind) for i, stack in stacked(maps, GRID, slots=5).items()}
    assert_scores(air_eval.score(study, arrays, frames="steps").scores, expected_scores(questions, maps))


def test_a_source_whose_steps_all_lack_a_map_has_no_step_columns(study, tmp_path):
    air_eval.write_bundle(
        tmp_path / "m.npz", [air_eval.Attended("123", NOISE[0], steps=[None, 0 * NOISE[0]])]
    )
    (record,) = air_eval.score(study, tmp_path / "m.npz").sources
    assert (record.step_maps, record.metrics, list(study.step_maps("m"))) == (0, (), [])
    assert record.left_out["steps with no map of their own, so no own_step"] == 2
    assert study.scores("m")["air_e"].notna().all() and study.step_map_scores("m").empty


def test_a_batch_without_any_region():
    questions = [
        {
            "question_id": i,
            "image": "i",
            "width": 9,
            "height": 9,
            "steps": [{"operation": "find", "regions": own}] * 2,
        }
        for i, own in (("none", []), ("some", [{"box": [0, 0, 4, 4]}]))
    ]
    study = air_eval.decompose(None, steps=questions)
    assert (
        air_eval.score_maps(study, ["none"], NOISE[None, :2], frames="steps")[COLUMNS].isna().all(axis=None)
    )
