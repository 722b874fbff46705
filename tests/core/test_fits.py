"""Grids of padded and cropped photos, against image-sized arrays."""

import json
from fractions import Fraction

import numpy as np
import pytest

import air_eval
from air_eval import AirError, Question, Region, Step
from air_eval.attention.maps import Maps
from air_eval.attention.raster import render
from air_eval.vlm.geometry import Layout, View, centred, padded, token_grid
from air_eval.workflow.loading import load_all, load_index
from air_eval.workflow.views import footnote, question_views
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, air, dense_scores, snapshot
from tests.core.test_closed_form import KINDS, world
from tests.steps import test_masks as masks

pytestmark = masks.pytestmark
each_fit = pytest.mark.parametrize("fit", ["pad", "crop"])


def canvas(shape, fit, width, height):
    """Its width and height, and its left and top on the image."""
    rows, columns = shape
    pick = max if fit == "pad" else min
    matching = Fraction(height * columns, rows), Fraction(width * rows, columns)
    sides = [pick(own, max(int(other + Fraction(1, 2)), 1)) for own, other in zip((width, height), matching)]
    return *sides, *(int((own - side) / 2) for own, side in zip((width, height), sides))


def on_image(picture, left, top, width, height):
    rim = max(abs(left), abs(top)) + 1
    return np.pad(picture, rim)[rim - top :, rim - left :][:height, :width]


def laid(grid, fit, width, height):
    *sides, left, top = canvas(grid.shape, fit, width, height)
    return on_image(dense.stretch(grid, *sides), left, top, width, height)


def expected_of(grids, fit):
    return dense_scores(QUESTIONS, SCENES, lambda i, *size: laid(grids[i], fit, *size))


@each_fit
@pytest.mark.parametrize(("seed", "kind"), [*enumerate(KINDS)])
def test_boxes(fit, seed, kind):
    rng, questions, scenes, study = world(300 + seed)
    shapes = [rng.integers(low, high, 2) for low, high in ((1, 4), (4, 20), (32, 90))]
    grids = {i: KINDS[kind](rng, shapes[rng.integers(3)]) for i in questions}
    ours = air_eval.score(study, grids, grid="stored", fit=fit).scores["air_e"]
    expected = dense_scores(questions, scenes, lambda i, *size: laid(grids[i], fit, *size))
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)


@each_fit
@pytest.mark.parametrize(
    ("seed", "shape"), [*enumerate([(3, 4), (1, 5), (6, 1), (2, 2), (45, 33), (11, 11)])]
)
def test_every_metric_on_masks(fit, seed, shape):
    rng, study, pixels = masks.world(seed)
    grids, expected = {i: rng.random(shape) for i in pixels}, []
    for i, grid in grids.items():
        size = pixels[i][0][0].shape[::-1]
        *sides, left, top = canvas(shape, fit, *size)
        shares = on_image(masks.shares(grid, *sides), left, top, *size)
        x, y = (
            [min(max(Fraction(edge * side, cells) + start, 0), most) for edge in range(cells + 1)]
            for cells, side, start, most in zip(shape[::-1], sides, (left, top), size)
        )
        row, column = np.unravel_index((grid * np.outer(np.diff(y) > 0, np.diff(x) > 0)).argmax(), shape)
        peak = (x[column] + x[column + 1]) // 2, (y[row] + y[row + 1]) // 2
        expected += masks.by_hand(laid(grid, fit, *size), shares / shares.sum(), peak, *pixels[i])
    scores = air_eval.score(study, grids, grid="stored", fit=fit, metrics=masks.METRICS).scores
    np.testing.assert_allclose(scores[masks.METRICS], expected, atol=1e-5, rtol=0)


def test_what_lies_on_the_padding_does_not_count(study):
    """The image of 100×60 covers rows 2 to 7 of ten, and its edges take a little from rows 1 and 8."""
    grids = np.zeros((4, 10, 10), np.float32)
    grids[:2], grids[2] = np.random.default_rng(0).random((10, 10)), 0.3
    grids[1:, 0], grids[1:, 9] = 1e20, -5
    scores = air_eval.score_maps(
        study, ["77"] * 4, grids, fit="pad", metrics=["mass", "pointing", "grounding"]
    )
    plain, with_sinks, flat, empty = scores.iloc[:, 3:].to_numpy()
    assert np.isfinite(plain).all() and np.array_equal(plain, with_sinks)
    assert flat[0] == 0 and np.isnan(empty).all()


def test_a_negative_crop_is_highest_on_what_was_cut_off():
    sides = [Step("find", regions=[Region(box=(x, 0, x + 1, 2))]) for x in range(3)]
    study = air_eval.decompose(None, steps=[Question("q", "1.jpg", sides, width=3, height=2)])
    grid = -np.array([[[1.0, 2], [3, 4]]])
    assert air_eval.score_maps(study, ["q"], grid, fit="crop", metrics=["pointing"])["pointing"].tolist() == [
        0,
        0,
        1,
    ]


@each_fit
def test_a_grid_of_the_photos_shape_is_the_same_under_every_fit(study, fit):
    grid = np.random.default_rng(0).random((1, 6, 10))
    stretched, other = (air_eval.score_maps(study, ["0123"], grid, fit=one) for one in ("stretch", fit))
    np.testing.assert_allclose(other["air_e"], stretched["air_e"], atol=1e-12)


@each_fit
@pytest.mark.parametrize("size", [(640, 427), (333, 500)])
def test_a_map_lies_where_llavas_geometry_puts_it(fit, size):
    grid = dense.stretch(np.random.default_rng(0).random((6, 6)), 24, 24)
    box = padded(size, (max(size),) * 2) if fit == "pad" else centred((min(size),) * 2, size)
    theirs = Layout((View(token_grid(24, 24), box),), 576).to_photo(grid.ravel())
    ours = render(Maps(["q"], grid[None], fit=fit), 0, size, size)
    assert np.corrcoef(ours.ravel(), dense.stretch(theirs, *size).ravel())[0, 1] > 0.98


@each_fit
def test_frames_and_batches(study, grids, fit):
    stacks = {i: np.stack([grid, grid.T[::-1]]) for i, grid in grids.items()}
    scored = air_eval.score(study, stacks, grid="stored", fit=fit)
    whole = expected_of({i: stack.mean(axis=0) for i, stack in stacks.items()}, fit)
    np.testing.assert_allclose(scored.scores["air_e"], whole, atol=1e-9)
    first = study.frame_scores("attention").query("frame == 0").sort_values("row")
    np.testing.assert_allclose(first["air_e"], expected_of(grids, fit), atol=1e-9)
    batch = air_eval.score_maps(study, list(grids), np.stack(list(grids.values())), fit=fit)
    np.testing.assert_allclose(batch["air_e"], expected_of(grids, fit), atol=1e-9)


@each_fit
def test_step_maps_pictures_and_the_shuffled_baseline(study, fit):
    rng = np.random.default_rng(0)
    stacks = {"0123": rng.random((3, 7, 7)), "123": rng.random((2, 7, 7))}
    air_eval.score(study, stacks, name="m", frames="steps", fit=fit)
    air_eval.score_baseline(study, "shuffled")
    study = air_eval.open_study(study.path)
    assert (
        study.sources["m"].fit
        == study.sources["shuffled"].fit
        == study.sources["m"].info.settings["fit"]
        == fit
    )

    def scores(i, grid):
        return dense_scores({i: QUESTIONS[i]}, SCENES, lambda _, *size: laid(grid, fit, *size))

    for name, donors in (("m", ["0123", "123"]), ("shuffled", ["123", "0123"])):
        for i, donor in zip(stacks, donors):
            own, stack = study.scores(name).query("question_id == @i"), stacks[donor]
            np.testing.assert_allclose(own["air_e"], scores(i, stack.mean(axis=0)), atol=1e-9)
            steps = [scores(i, stack[step % len(stack)])[step] for step in range(len(own))]
            np.testing.assert_allclose(own["own_step"], steps, atol=1e-9)

    index = load_index(study)
    sources = [source for source in load_all(study, index) if source.name == "m"]
    (view,) = question_views(study, sources, study.codes(["0123"]), photo_side=100, map_side=100)
    np.testing.assert_allclose(view.sources[0].heat(0), laid(stacks["0123"].mean(axis=0), fit, 100, 60))
    np.testing.assert_allclose(view.sources[0].own_maps[1].heat, laid(stacks["0123"][1], fit, 100, 60))
    assert {"pad": "padded", "crop": "cropped"}[fit] in footnote(study, sources)


@each_fit
def test_a_smaller_picture_shows_the_same_place(fit):
    ramp = Maps(["q"], np.add.outer(np.arange(50.0), np.arange(50.0))[None], fit=fit)
    small, full = (render(ramp, 0, (300, 180), size) for size in ((100, 60), (300, 180)))
    np.testing.assert_allclose(small, full[1::3, 1::3], atol=1e-9)


def test_similarity_takes_the_fit(study):
    grid = dense.stretch(np.random.default_rng(0).random((5, 5)), 256, 256)
    air_eval.score(study, {"0123": grid}, name="padded", fit="pad")
    air_eval.score(study, {"0123": laid(grid, "pad", 100, 60)}, name="plain")
    assert air_eval.similarity(study, "padded", "plain").questions["CC"][0] > 0.999


def test_an_earlier_version_is_kept_out_only_while_a_source_needs_it(study, grids):
    def version():
        return json.loads((study.path / "study.json").read_bytes())["format_version"]

    air_eval.score(study, grids, name="plain", fit="stretch")
    assert version() == 2
    air_eval.score(study, grids, name="padded", fit="pad")
    assert version() == 3
    air_eval.remove(study, "padded")
    assert version() == 2


def test_the_command_records_the_fit_and_a_rerun_cannot_forget_it(study, grids, tmp_path):
    np.savez(tmp_path / "m.npz", **grids)
    assert "7×7 grids of padded photos" in air("score", study.path, tmp_path / "m.npz", "--fit", "pad").stdout
    with pytest.raises(AirError, match='fit="pad"'):
        air_eval.score(study, tmp_path / "m.npz")


def test_a_fit_is_refused_where_it_has_no_meaning(study, grids):
    boxes = np.array([[[0, 0, 50, 30], [10, 10, 60, 50]]])
    with pytest.raises(AirError, match="Choose from stretch, pad, crop"):
        air_eval.score(study, grids, fit="letterbox")
    with pytest.raises(AirError, match="Leave out `fit=`"):
        air_eval.score_maps(study, ["77"], np.ones((1, 2)), boxes, fit="pad")
    with pytest.raises(AirError, match="Leave out `fit=`"):
        air_eval.score(
            study, {"77": [1, 2]}, boxes=air_eval.BoxFile({"1": boxes[0]}, size="scene"), fit="crop"
        )


def photos(count, smallest, largest, spread):
    """A study with one box on each photo, and those boxes as shares of the sides."""
    rng, questions = np.random.default_rng(0), []
    centres = 0.5 + rng.uniform(-spread, spread, (count, 2))
    halves = rng.uniform(smallest, largest, (count, 2)) / 2
    sizes = np.where(rng.random((count, 1)) < 0.7, (600, 400), (400, 600))
    boxes = np.hstack([centres - halves, centres + halves]).clip(0, 1) * np.tile(sizes, 2)
    for number, (box, (width, height)) in enumerate(zip(boxes.tolist(), sizes.tolist())):
        steps = [Step("find", regions=[Region(box=tuple(box))])]
        questions.append(Question(f"q{number}", f"{number}.jpg", steps, width=width, height=height))
    return air_eval.decompose(None, steps=questions), centres, sizes


def blobs(centres, sizes, fit, width=0.04, cells=24):
    spans = {"stretch": sizes, "pad": 600, "crop": 400}[fit] / sizes
    places = 0.5 + spans[:, :, None] * ((np.arange(cells) + 0.5) / cells - 0.5)
    curves = np.exp(-0.5 * ((places - centres[:, :, None]) / width) ** 2)
    return {f"q{number}": np.outer(y, x) for number, (x, y) in enumerate(curves)}


@pytest.fixture(scope="module")
def scattered():
    return photos(300, 0.05, 0.2, 0.35)


@pytest.mark.parametrize(
    ("fit", "named", "cells", "count"),
    [("pad", "padded", 24, 300), ("crop", "cropped", 24, 300), ("pad", "padded", 75, 60)],
)
def test_maps_of_another_fit_stop_until_it_is_declared(scattered, fit, named, cells, count):
    study, centres, sizes = scattered
    grids, before = blobs(centres[:count], sizes[:count], fit, cells=cells), snapshot(study.folder)
    with pytest.raises(AirError, match=f"sample of {min(count, 256)}, .* best as {named}"):
        air_eval.score(study, grids, name="m", keep_maps=0, replace=True)
    assert snapshot(study.folder) == before
    right, wrong = (
        air_eval.score(study, grids, name="m", fit=one, replace=True).means[0]["all"]
        for one in (fit, "stretch")
    )
    assert right > 1.2 * wrong


def test_stretched_maps_blobs_and_noise_pass_and_no_more_maps_are_kept(scattered):
    study, centres, sizes = scattered
    rng = np.random.default_rng(0)
    for grids in (
        blobs(centres, sizes, "stretch"),
        blobs(np.full_like(centres, 0.5), sizes, "pad", 0.25),
        {i: rng.random((7, 7)) for i in study.catalog.ids},
        {i: np.full((7, 7), 0.1) for i in study.catalog.ids},
    ):
        (record,) = air_eval.score(study, grids, keep_maps=0, replace=True).sources
        assert (record.fit, record.maps_kept) == ("stretch", 0)


@pytest.mark.parametrize(
    ("regions", "pull", "width"), [((0.05, 0.2, 0.35), 0.3, 0.04), ((0.05, 0.1, 0.1), 0, 0.15)]
)
def test_stretched_maps_pass_though_another_fit_would_flatter_them(regions, pull, width):
    """Padding spreads out maps that are drawn to the centre, and cropping narrows broad ones."""
    study, centres, sizes = photos(300, *regions)
    grids = blobs(centres + pull * (0.5 - centres), sizes, "stretch", width)
    values = np.stack(list(grids.values()))
    flattered = air_eval.score_maps(study, list(grids), values, fit="pad" if pull else "crop")["air_e"]
    assert flattered.mean() > 1.1 * air_eval.score(study, grids).means[0]["all"]


def test_formats_that_define_their_fit_are_not_asked(scattered, tmp_path):
    from air_eval.formats.bundle import Attended, write_bundle

    study, centres, sizes = scattered
    grids = blobs(centres[:60], sizes[:60], "pad")
    records = [{"questionId": i, "attention": grid.round(3).tolist()} for i, grid in grids.items()]
    (tmp_path / "gqa.json").write_text(json.dumps(records))
    write_bundle(
        tmp_path / "bundle.npz", [Attended(i, grid) for i, grid in grids.items()], air_eval.SourceInfo()
    )
    assert len(air_eval.score(study, [tmp_path / "gqa.json", tmp_path / "bundle.npz"]).sources) == 2
    expected = air_eval.score(study, grids, name="arrays", fit="pad").scores["air_e"]
    for path in (tmp_path / "gqa.json", tmp_path / "bundle.npz"):
        np.testing.assert_allclose(
            air_eval.score(study, path, fit="pad").scores["air_e"], expected, atol=0.02
        )
        with pytest.raises(AirError, match='was scored with `fit="pad"`'):
            air_eval.score(study, path)
        assert air_eval.score(study, path, fit="stretch").sources[0].fit == "stretch"


def test_a_bundle_from_attend_takes_no_fit(study, grids, tmp_path):
    info = air_eval.SourceInfo(frame_kind="layer", settings={"model": "llava", "method": "attention"})
    air_eval.write_bundle(tmp_path / "m.npz", [air_eval.Attended(*pair) for pair in grids.items()], info)
    with pytest.raises(AirError, match="Leave out `fit=`"):
        air_eval.score(study, tmp_path / "m.npz", fit="pad")
