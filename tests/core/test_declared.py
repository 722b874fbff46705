"""What a user declares of their arrays: `grid="aspect"`, named axes and log-densities. And maps of NaN."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

import air_eval
from air_eval import AirError
from air_eval.formats.arrays import base
from air_eval.sources.aspect import aspect_grids
from air_eval.workflow import head_scores
from air_eval.workflow.source_writer import NOT_FINITE
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, air, dense_scores, random_world, snapshot

STEP_COUNTS = {"0123": 3, "123": 2, "77": 1}
ASPECTS = {"0123": (6, 10), "123": (10, 6), "77": (4, 7)}


def each(arrays, change):
    return {i: change(array) for i, array in arrays.items()}


def noise(*shape, ids=QUESTIONS):
    rng = np.random.default_rng(0)
    return {i: rng.random(shape) ** 3 for i in ids}


def by_hand(grids, questions=QUESTIONS, scenes=SCENES):
    return dense_scores(questions, scenes, lambda i, *size: dense.stretch(grids[i], *size))


def heads_of(study, name="attention"):
    """(layers, heads, steps), in the study's order."""
    rows, layers = head_scores.read_heads(study, name)
    return np.array(list(layers))[..., np.argsort(rows)]


def test_aspect_finds_the_grid_of_the_real_smart_resize():
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    rng = np.random.default_rng(0)
    usual = [(640, 480), (480, 640), (500, 500), (500, 333), (1920, 1080), (4032, 3024), (501, 500)]
    for width, height in usual * 20 + rng.integers(200, 2000, (3000, 2)).tolist():
        factor, least = rng.choice([28, 32]), rng.choice([16, 64, 256])
        most = rng.choice([256, 576, 1280, 16384])
        sides = smart_resize(height, width, factor, least * factor**2, most * factor**2)
        rows, columns = np.array(sides) // factor
        assert aspect_grids(rows * columns, np.array([[width, height]]), "q").tolist() == [[rows, columns]]


def test_maps_of_one_length_get_each_images_own_grid(study):
    grids = {i: noise(*shape)[i] for i, shape in ASPECTS.items()}
    flat, expected = each(grids, np.ravel), by_hand(grids)
    np.testing.assert_allclose(air_eval.score(study, flat, grid="aspect").scores["air_e"], expected)
    batch = air_eval.score_maps(study, list(flat), list(flat.values()), grid="aspect")
    np.testing.assert_allclose(batch["air_e"], expected)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((61,), "m.npz.*'77' has a map of 61 values, and no grid.*100 wide and 60 high"),
        ((576,), "no grid"),
        ((9, 15), r"too many axes for \(values\)"),
    ],
)
def test_aspect_refuses_what_fits_no_grid(study, tmp_path, shape, message):
    np.savez(tmp_path / "m.npz", **{"77": np.ones(shape)})
    with pytest.raises(AirError, match=message):
        air_eval.score(study, tmp_path / "m.npz", grid="aspect")
    assert not study.sources


def test_aspect_refuses_a_length_that_fits_two_grids():
    with pytest.raises(AirError, match="the grids 4×5 and 5×4"):
        aspect_grids(20, np.array([[50, 50]]), "q")


@pytest.mark.parametrize(
    ("stored", "frames", "grid"),
    [
        (np.asarray, "layers,heads", None),
        (lambda a: a.swapaxes(0, 1), ["Heads", " layers"], None),
        (lambda a: a[None], "layers,heads", None),
        (lambda a: a.reshape(2, 3, -1), "layers,heads", "aspect"),
        (lambda a: a.reshape(2, 1, 3, 1, -1), "layers,heads", "aspect"),
        (lambda a: np.stack([a / 2, a * 1.5], axis=1), "layers,tokens,heads", "stored"),
    ],
)
def test_every_head_is_scored_and_the_whole_map_is_their_mean(study, stored, frames, grid):
    arrays = {i: noise(2, 3, *shape)[i] for i, shape in ASPECTS.items()}
    scored = air_eval.score(study, each(arrays, stored), frames=frames, grid=grid)
    np.testing.assert_allclose(scored.scores["air_e"], by_hand(each(arrays, lambda a: a.mean(axis=(0, 1)))))
    expected = [by_hand({i: array[head] for i, array in arrays.items()}) for head in np.ndindex(2, 3)]
    np.testing.assert_allclose(heads_of(study), np.reshape(expected, (2, 3, -1)), atol=1e-6)
    assert "2×3 layers and heads" in scored.sources[0].read_as


def test_as_many_flat_heads_as_a_grid_has_rows_are_not_one_grid(study):
    arrays = noise(2, 3, 6, 1)
    air_eval.score(study, each(arrays, lambda a: a[..., 0]), frames="layers,heads", grid=(6, 1))
    np.testing.assert_allclose(heads_of(study)[1, 2], by_hand(each(arrays, lambda a: a[1, 2])), atol=1e-6)


def test_heads_on_boxes_score_as_each_does_alone(study):
    corners = np.sort(np.random.default_rng(1).random((2, 5, 2, 2)), axis=2).reshape(2, 5, 4)
    boxes, arrays = dict(zip(SCENES, corners)), noise(2, 3, 5)
    air_eval.score(study, arrays, boxes=boxes, frames="layers,heads")
    alone = air_eval.score(study, each(arrays, lambda a: a[1, 0]), boxes=boxes, name="alone")
    np.testing.assert_allclose(heads_of(study)[1, 0], alone.scores["air_e"], atol=1e-6)


def test_steps_with_heads_give_step_maps_and_heads_without_the_padding(study):
    arrays = {i: noise(count, 2, 3, 5, 7)[i] for i, count in STEP_COUNTS.items()}
    with_padding = each(arrays, lambda a: np.concatenate([a, np.full((4 - len(a), 2, 3, 5, 7), np.nan)]))
    both = air_eval.score(study, with_padding, frames="steps,layers,heads").scores
    means = air_eval.score(
        study, each(arrays, lambda a: a.mean(axis=(1, 2))), frames="steps", name="m"
    ).scores
    np.testing.assert_allclose(both[["air_e", "own_step"]], means[["air_e", "own_step"]])
    expected = by_hand(each(arrays, lambda a: a[:, 1, 2].mean(axis=0)))
    np.testing.assert_allclose(heads_of(study)[1, 2], expected, atol=1e-6)


@pytest.mark.parametrize(("axis", "label"), [("layers", "layer 1"), ("time", "time 2")])
def test_one_named_axis_gives_frames_of_that_name(study, axis, label):
    arrays = noise(2, 7, 7)
    air_eval.score(study, each(arrays, lambda a: a.reshape(2, 49)), frames=axis)
    frames = study.frame_scores("attention").query("frame == 1").sort_values("row")
    np.testing.assert_allclose(frames["air_e"], by_hand(each(arrays, lambda a: a[1])))
    assert label in air_eval.report(study, questions=1).files["breakdowns/spatiotemporal.md"].decode()


@pytest.mark.parametrize(
    ("shape", "frames", "grid", "message"),
    [
        ((2, 3, 5, 7), None, None, 'frames="layers,heads"'),
        ((2, 3, 5, 7), "layers,layers", None, "Name the axes"),
        ((2, 3, 5, 7), "steps,time", None, "Name the axes"),
        ((2, 3, 5, 7), "layers,heads", (7, 5), r"\(2, 3, 5, 7\), which is not a 7×5 grid"),
        ((2, 3, 36), "layers,heads", None, r"\(2, 3, 36\), which may be weights"),
        ((2, 3, 36), "layers,heads", "stored", "too few axes"),
        ((2, 3, 36), "heads", (6, 6), "too many axes"),
        ((2, 3, 4, 60), "layers,heads", "aspect", "too many axes"),
        ((2, 3, 4, 60), "layers,heads", None, "flat map for each step"),
        ((1, 3, 1, 36), "layers,heads", (6, 6), r"may be \(1, 3\) or \(3, 1\)"),
        ((1, 3, 1, 36), "glimpses,heads", (6, 6), "Remove the axes of length 1"),
        ((5, 1, 3, 1, 36), "tokens,layers,heads", (6, 6), "Remove the axes of length 1"),
        ((1, 28, 28, 77), "layers,heads", None, "may be its layers, or a batch's"),
    ],
)
def test_axes_that_do_not_fit_are_refused(study, shape, frames, grid, message):
    with pytest.raises(AirError, match=message):
        air_eval.score(study, noise(*shape), frames=frames, grid=grid)
    assert not study.sources


def test_a_rerun_does_not_lose_the_heads_unasked(study, tmp_path):
    np.savez(tmp_path / "m.npz", **noise(3, 5, 7))
    air_eval.score(study, tmp_path / "m.npz", frames="heads")
    with pytest.raises(AirError, match="scores of its heads"):
        air_eval.score(study, tmp_path / "m.npz")
    assert heads_of(study, "m").shape == (1, 3, 6)


def test_answers_in_the_records_are_graded_unless_others_are_given(study, grids):
    records = {i: {"attention": grid, "answer": "no"} for i, grid in grids.items()}
    assert air_eval.score(study, records).sources[0].accuracy == pytest.approx(1 / 3)
    given = {"0123": "cat", "123": "yes", "77": "no"}
    assert air_eval.score(study, records, answers=given, name="other").sources[0].accuracy == 1


def test_questions_must_have_the_same_heads(study):
    with pytest.raises(AirError, match="'77' has 3×2 layers and heads, and others have 2×3"):
        air_eval.score(study, noise(2, 3, 5, 7) | noise(3, 2, 5, 7, ids=["77"]), frames="layers,heads")
    assert not study.sources


def test_the_report_picks_each_images_head_on_the_other_images(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BATCH_BYTES", 1 << 14)
    monkeypatch.setattr(head_scores, "_PART_BYTES", 1000)
    questions, scenes = random_world(np.random.default_rng(4), images=8, questions=40)
    study, arrays = air_eval.decompose(tmp_path / "s", questions, scenes), noise(2, 3, 5, 7, ids=questions)
    air_eval.score(study, arrays, frames="layers,heads", name="mine")
    assert len(list(study.extra_parts("mine", "heads"))) > 1
    columns = [
        air_eval.score_maps(study, list(arrays), [array[head] for array in arrays.values()])["air_e"]
        for head in np.ndindex(2, 3)
    ]
    scores, images = pd.concat(columns, axis=1, ignore_index=True), study.steps["image_id"]
    fair = [own[scores[images != image].sum().idxmax()] for image, own in scores.groupby(images)]
    report = air_eval.report(study, questions=1)
    best = report.tables["best-heads-mine"].iloc[-1]
    assert (best["Layer"], best["Head"]) == divmod(scores.mean().idxmax(), 3)
    assert best["Held out"] == pytest.approx(pd.concat(fair).mean(), abs=1e-6)
    assert best["Held out"] < best["AiR-E"]
    heads = pd.read_csv(io.BytesIO(report.files["heads/heads-mine.csv"])).query("operation == 'all'")
    np.testing.assert_allclose(heads["air_e"], scores.mean(), atol=1e-6)
    assert "heads/heads-mine.pdf" in report.files


def test_heads_need_neither_torch_nor_to_score_them_pandas(study, tmp_path):
    np.savez(tmp_path / "m.npz", **noise(2, 3, 5, 7))
    program = (
        "import sys, air_eval; air_eval.score(*sys.argv[1:], frames='layers,heads');"
        "assert 'pandas' not in sys.modules; import air_eval.workflow.report;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, study.path, tmp_path / "m.npz"], check=True)


def test_log_densities_score_as_their_densities(study, tmp_path):
    logits = noise(7, 7)
    logits["77"][0] = -np.inf
    np.savez(tmp_path / "m.npz", **each(logits, log_softmax))
    expected = by_hand(each(logits, softmax))
    with pytest.raises(AirError, match="log_density=True"):
        air_eval.score(study, {"123": log_softmax(logits["123"])})
    assert air("score", study.path, tmp_path / "m.npz", "--log-density").returncode == 0
    np.testing.assert_allclose(study.scores("m")["air_e"], expected)
    batch = air_eval.score_maps(
        study, list(logits), list(map(log_softmax, logits.values())), log_density=True
    )
    np.testing.assert_allclose(batch["air_e"], expected)


def test_maps_that_are_no_logarithms_are_refused_as_such(study, grids):
    with pytest.raises(AirError, match="'0123' has no negative value"):
        air_eval.score(study, grids, log_density=True)


def test_zeros_among_log_densities_are_still_no_step_map(study):
    stack = log_softmax(noise(4, 7, 7)["0123"], axis=(1, 2))
    stack[[1, 3]] = 0
    (source,) = air_eval.score(study, {"0123": stack}, frames="steps", log_density=True).sources
    assert source.step_maps == 2


@pytest.mark.parametrize(("lead", "frames"), [((), None), ((2,), None), ((2, 3), "layers,heads")])
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_few_maps_with_nan_are_left_out_and_counted(study, caplog, lead, frames, fault):
    arrays = noise(*lead, 5, 7) | noise(*lead, 6, 7, ids=["77"])
    arrays["77"].flat[3] = fault
    scored = air_eval.score(study, arrays, frames=frames)
    assert scored.sources[0].left_out == {NOT_FINITE: 1}
    assert "1 of 3 questions ('77')" in caplog.text
    whole = each(arrays, lambda a: a.reshape(-1, *a.shape[-2:]).mean(axis=0))
    np.testing.assert_allclose(
        scored.scores["air_e"], by_hand(whole, {i: QUESTIONS[i] for i in ("0123", "123")})
    )


@pytest.mark.parametrize("count", [2, 3])
def test_mostly_nan_is_an_error(study, grids, count):
    before = snapshot(study.path)
    for grid in list(grids.values())[:count]:
        grid[:] = np.nan
    with pytest.raises(AirError, match=f"the maps of {count} of 3 questions .'0123'.*NaN"):
        air_eval.score(study, grids)
    assert snapshot(study.path) == before


def test_the_command_takes_both_options(study, tmp_path):
    arrays = {i: noise(2, 3, *shape)[i] for i, shape in ASPECTS.items()}
    np.savez(tmp_path / "m.npz", **each(arrays, lambda a: a.reshape(2, 3, -1)))
    done = air(
        "score", study.path, tmp_path / "m.npz", "--grid", "aspect", "--frames", "layers,heads", "--json"
    )
    expected = np.nanmean(by_hand(each(arrays, lambda a: a.mean(axis=(0, 1)))))
    assert json.loads(done.stdout)["means"][0]["all"] == pytest.approx(expected)


@pytest.mark.parametrize("tokens", [(1, 1, 1), (1, 2, 3)])
@pytest.mark.parametrize(
    ("frames", "shape", "heads"),
    [
        ("tokens,layers,heads", (4, 1, 3), (4, 3)),
        ("tokens,layers,heads", (4, 1, 3, 1), (4, 3)),
        ("tokens,heads", (3, 1), (1, 3)),
    ],
)
def test_a_single_token_is_not_taken_for_a_batch(study, tokens, frames, shape, heads):
    arrays = {i: noise(count, *shape, 36)[i] for i, count in zip(QUESTIONS, tokens)}
    air_eval.score(study, arrays, frames=frames, grid=(6, 6))
    assert heads_of(study).shape[:2] == heads
    expected = by_hand(each(arrays, lambda a: a.reshape(-1, *heads, 6, 6)[:, -1, 1].mean(axis=0)))
    np.testing.assert_allclose(heads_of(study)[-1, 1], expected, atol=1e-6)


@pytest.mark.parametrize("holes", [np.s_[0, 1, 2], np.s_[:]], ids=["one head", "every step"])
def test_nan_among_steps_leaves_the_question_out(study, holes):
    arrays = {i: noise(count, 2, 3, 5, 7)[i] for i, count in STEP_COUNTS.items()}
    arrays["0123"][holes] = np.nan
    (source,) = air_eval.score(study, arrays, frames="steps,layers,heads").sources
    assert (source.scored, source.left_out[NOT_FINITE]) == (2, 1)
    arrays["123"][holes] = np.nan
    with pytest.raises(AirError, match=r"2 of 3 questions.*hold NaN"):
        air_eval.score(study, arrays, frames="steps,layers,heads", name="most")


def test_a_batch_gives_no_score_to_a_question_whose_steps_have_no_map(study):
    stacks = np.stack([noise(2, 5, 7)["77"], np.full((2, 5, 7), np.nan)])
    scores = air_eval.score_maps(study, ["123", "77"], stacks, frames="steps")
    assert scores["air_e"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("shift", [-110, 100, -600])
def test_a_constant_added_to_log_densities_changes_nothing(study, shift):
    logs = {i: np.log(noise(3, 5, 7)[i]).astype(np.float32) + shift for i in QUESTIONS}
    for i, count in STEP_COUNTS.items():
        logs[i][0, 0, 0], logs[i][count:] = -np.inf, 0
    maps = {i: np.exp(logs[i][:count].astype(float) - shift) for i, count in STEP_COUNTS.items()}
    scores = air_eval.score(study, logs, frames="steps", log_density=True).scores
    np.testing.assert_allclose(scores["air_e"], by_hand(each(maps, lambda a: a.mean(axis=0))), atol=1e-5)
    plain = air_eval.score(study, maps, frames="steps", name="plain").scores
    np.testing.assert_allclose(scores["own_step"], plain["own_step"], atol=1e-5)


@pytest.mark.parametrize("option", [{"answers": {"0123": True, "77": False}}, {"log_density": True}])
def test_a_rerun_cannot_forget_its_answers_or_logarithms(study, tmp_path, option):
    logs = np.log(list(noise(5, 7).values()))
    np.savez(path := tmp_path / "m.npz", ids=list(QUESTIONS), maps=logs, pred=["no"] * 3)
    for options in ({}, {}, option, option):
        air_eval.score(study, path, **options)
    before = snapshot(study.path)
    with pytest.raises(AirError, match=f"was scored with `{next(iter(option))}="):
        air_eval.score(study, path)
    assert snapshot(study.path) == before
    assert air_eval.score(study, path, replace=True).sources[0].accuracy == pytest.approx(1 / 3)


def test_a_description_keeps_what_was_declared(study):
    logs, info = each(noise(2, 60), np.log), air_eval.SourceInfo(settings={"seed": "1"})
    scored = air_eval.score(
        study, {"123": logs["123"]}, grid="aspect", frames="time", log_density=True, info=info
    )
    assert set(scored.sources[0].info.settings) == {"seed", "grid", "axes", "values"}
