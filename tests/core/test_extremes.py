"""Inputs that are large along one axis: the dense version's results, in memory that the job needs."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageSequence

import air_eval
from air_eval import Question, Region, Step
from air_eval.attention import painted
from air_eval.attention.field import areas
from air_eval.attention.maps import Maps
from air_eval.attention.masks import united
from air_eval.attention.overlaps import region_overlaps
from air_eval.attention.raster import lay_over
from air_eval.attention.shapes import NO_MASK, Shapes
from air_eval.attention.unions import disjoint
from air_eval.reporting import steps_figure, text
from air_eval.text.words import cut
from air_eval.workflow import baselines
from tests.core import dense

SIZE = 300, 200


def random_boxes(rng, count, longest, size=SIZE):
    sides = rng.integers(1, longest, (count, 2), endpoint=True)
    corners = rng.integers(0, size - sides, endpoint=True)
    return np.hstack([corners, corners + sides])


def covered(boxes, size=SIZE):
    return dense.paint(np.ones(len(boxes)), boxes, *size)


def study_of(steps, size=SIZE):
    steps = [Step("find", regions=[Region(box=tuple(box)) for box in own.tolist()]) for own in steps]
    return air_eval.decompose(
        None, steps=[Question("q", "photo", steps=steps, width=size[0], height=size[1])]
    )


@contextmanager
def at_most(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("offset", [0, 32_767 - 200])
@pytest.mark.parametrize("longest", [3, 30, 200])
def test_pieces_cover_a_large_union_once(longest, offset):
    rng, counts = np.random.default_rng(longest), np.array([1, 700, 0, 2, 40])
    boxes = random_boxes(rng, counts.sum(), longest, (200, 200))
    boxes[5::9, 2] = boxes[5::9, 0]
    piece_counts, pieces = disjoint(counts, boxes + offset)
    assert (areas(pieces) > 0).all()
    for group, own in zip(np.split(boxes, counts.cumsum()), np.split(pieces, piece_counts.cumsum())):
        np.testing.assert_array_equal(covered(own - offset), covered(group) > 0)


def test_mass_and_the_oracle_on_thousands_of_regions():
    rng = np.random.default_rng(0)
    steps = [random_boxes(rng, count, longest) for count, longest in ((3000, 3), (3000, 60), (150, 40))]
    study, grid = study_of(steps), rng.random((5, 7))
    with at_most(60):
        mass = air_eval.score(study, {"q": grid}, metrics=["mass"]).scores["mass"]
        oracle = air_eval.score_baseline(study, "oracle", metrics=["grounding"]).scores
    picture = dense.stretch(grid, *SIZE)
    for step, boxes in enumerate(steps):
        union = covered(boxes) > 0
        assert mass[step] == pytest.approx(picture[union].sum() / picture.sum())
        assert oracle["air_e"][step] == pytest.approx(dense.standardise(union * 1.0).max())
        assert oracle["grounding"][step] == pytest.approx(areas(boxes).sum() / union.sum())


WEIGHTS = {
    "positive": lambda rng, count: rng.random(count),
    "signed": lambda rng, count: rng.normal(size=count),
    "negative": lambda rng, count: -(rng.random(count) ** 30),
    "equal, so with plateaus": lambda rng, count: np.full(count, 0.1),
}


@pytest.mark.parametrize("count", [300, 700])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_many_proposals(kind, count, monkeypatch):
    rng = np.random.default_rng(count)
    boxes, weights = random_boxes(rng, count, 25), WEIGHTS[kind](rng, count)
    picture, regions = dense.paint(weights, boxes, *SIZE), random_boxes(rng, 9, 80)
    given = weights[None], boxes[None], np.array([0]), np.array([SIZE])
    field = painted.Painted(*given)
    x, y = field.peaks()[0].astype(int)
    assert picture[y, x] == pytest.approx(picture.max(), abs=0, rel=1e-12)
    assert field.std[0] == pytest.approx(picture.std())
    sums = [(picture - picture.mean())[y0:y1, x0:x1].sum() for x0, y0, x1, y1 in regions]
    np.testing.assert_allclose(field.deviations(np.array([9]), regions), sums, atol=1e-9)
    peaks = field.peaks()
    monkeypatch.setattr(painted, "MANY_BOXES", count)
    np.testing.assert_allclose(peaks, painted.Painted(*given).peaks())


def test_many_tiles_of_one_weight_are_flat():
    corners = np.indices((30, 20)).reshape(2, -1).T * 10
    tiles = np.hstack([corners, corners + 10])[None]
    assert painted.Painted(np.full((1, 600), 0.1), tiles, np.array([0]), np.array([SIZE])).std == 0


def test_pointing_on_the_most_proposals():
    rng = np.random.default_rng(0)
    boxes, weights = random_boxes(rng, 4096, 60), rng.random(4096)
    y, x = np.unravel_index(dense.paint(weights, boxes, *SIZE).argmax(), SIZE[::-1])
    study = study_of([np.array([[x - 3, y - 3, x + 4, y + 4]]), np.array([[0, 0, 5, 5]])])
    with at_most(20):
        scores = air_eval.score_maps(study, ["q"], [weights], [boxes], metrics=["pointing"])
    assert scores["pointing"].tolist() == [1, 0]


def masks_and_a_box(rng, size):
    """Three masks and a box, of which some come twice, with their pixels."""
    parts = random_boxes(rng, 3 * 5, (size[0] // 2, size[1]), size)
    masks, box = united(np.arange(3).repeat(5), parts, 3), np.array([[1, 2, 9, 11]])
    shapes = Shapes(np.vstack([masks.bounds(), box]), np.array([0, 1, 2, NO_MASK]), masks)
    pixels = np.array([covered(own, size) > 0 for own in (*np.split(parts, 3), box)])
    rows = np.array([2, 3, 0, 2, 1, 0])
    return shapes.take(rows), pixels[rows]


@pytest.mark.parametrize("size", [(90, 40), (40, 9000)])
def test_the_pixels_of_masks_in_boxes(size):
    rng = np.random.default_rng(0)
    (shapes, pixels), sets = masks_and_a_box(rng, size), np.array([0, 0, 0, 1, 1, 0])
    boxes = random_boxes(rng, 2 * 7, size, size).reshape(2, 7, 4)
    expected = [[own[y0:y1, x0:x1].sum() for x0, y0, x1, y1 in boxes[at]] for own, at in zip(pixels, sets)]
    ours = region_overlaps(boxes.transpose(2, 0, 1).astype(np.int16), sets, shapes)
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize("shape", [(1, 1), (4, 9), (7, 3), (70, 200)])
def test_grounding_on_a_mask_is_that_of_its_pixels(shape, fit):
    rng, size = np.random.default_rng(0), (90, 40)
    (shapes, pixels), grids = masks_and_a_box(rng, size), rng.random((3, *shape))
    grids[2, :, shape[1] // 3 + 1 :] = 0
    field = lay_over(Maps(list("abc"), grids, fit=fit), np.arange(3), np.array([size] * 3))
    ours = field.cell_shares(np.array([2, 0, 4]), shapes)
    for share, own, owner in zip(ours, pixels, [0, 0, 2, 2, 2, 2]):
        y, x = np.nonzero(own)
        alone = field.cell_shares(len(x) * (np.arange(3) == owner), np.column_stack([x, y, x + 1, y + 1]))
        assert share == pytest.approx(alone.sum(), rel=1e-9, abs=0)


def test_ascii_is_cut_as_any_text_is():
    rng = np.random.default_rng(0)
    letters = [*map(chr, range(128)), *"aZ19-'_.,:/ " * 20]
    for _ in range(300):
        written = "".join(letters[at] for at in rng.integers(len(letters), size=40))
        assert cut(f"{written} e").pieces[:-2] == cut(f"{written} é").pieces[:-2]


def test_a_csv_file_in_parts(monkeypatch):
    monkeypatch.setattr(text, "_ROWS_AT_ONCE", 2)
    words = ["=a", None, 'b"\r', "=a", "c"]
    frame = pd.DataFrame({kind: pd.Series(words, dtype=kind) for kind in ("object", "string", "category")})
    rows = (",".join([field] * 3) for field in ("'=a", "", '"b""\r"', "'=a", "c"))
    assert b"".join(text.csv_parts(frame)).decode().split("\r\n") == ["object,string,category", *rows, ""]


def test_a_frame_of_an_animation_keeps_nothing_of_the_one_before(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    study = study_of([random_boxes(rng, 2, 50) for _ in range(2)])
    air_eval.score(study, {"q": rng.random((3, 4, 4))}, frames="glimpses")

    def frames(name):
        path = air_eval.show(study, "q", animate=True, out=tmp_path / name).paths[1]
        with Image.open(path) as animation:
            return [frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(animation)]

    together = frames("a.png")
    monkeypatch.setattr(steps_figure, "_FRAMES_AT_ONCE", 1)
    assert len(set(together)) == 3 and together == frames("b.png")


def test_one_question_is_shown_with_the_baselines_of_the_whole_study(monkeypatch):
    rng = np.random.default_rng(0)
    steps = ([Step("find", regions=[Region(box=tuple(box))])] for box in random_boxes(rng, 5, 50).tolist())
    questions = [Question(str(n), str(n), steps=own, width=300, height=200) for n, own in enumerate(steps)]
    study, boxes = air_eval.decompose(None, steps=questions), {}
    for number in range(5):  # Blocks of several shapes.
        boxes[str(number)] = random_boxes(rng, 3 + number % 2, 150)
    weights = {key: rng.random(len(own)) for key, own in boxes.items()}
    air_eval.score(study, weights, name="m", boxes=air_eval.BoxFile(boxes, size="scene"))
    monkeypatch.setattr(baselines._cut, "__defaults__", (2,))
    named = air_eval.show(study, "3", sources=["m", "center", "proposals"]).scores
    pd.testing.assert_frame_equal(air_eval.show(study, "3").scores, named)
