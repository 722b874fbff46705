"""Masks in every metric and baseline, against image-sized arrays."""

import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools import mask as coco

import air_eval
from air_eval import AirError, Question, Region, Step
from air_eval.analysis.metrics import METRICS as REGISTERED
from air_eval.analysis.steps import aggregate
from air_eval.attention import field, grids, lattice, stencils
from air_eval.datasets import from_questions
from air_eval.formats import rle
from air_eval.formats.mask_pictures import read_mask
from tests.core import dense

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
METRICS = ["air_e", "mass", "pointing", "pointing@4", "grounding"]


def random_region(rng, width, height):
    """A region in any form, and its pixels."""
    while True:
        kind = rng.choice(["box", "polygon", "parts", "rle", "lengths", "mask"])
        pixels = np.zeros((height, width), bool)
        if kind == "box":
            (x0, x1), (y0, y1) = (
                np.sort(rng.integers(width + 1, size=2)),
                np.sort(rng.integers(height + 1, size=2)),
            )
            pixels[y0:y1, x0:x1] = True
            region = Region(box=(x0 - 0.3, y0 + 0.4, x1 + 0.2, y1 - 0.1))
        elif kind in ("polygon", "parts"):
            parts = rng.random((1 if kind == "polygon" else 2, 5, 2)) * (width, height)
            pixels = coco.decode(coco.frPyObjects(parts.reshape(len(parts), -1).tolist(), height, width)).any(
                2
            )
            region = Region(polygon=parts[0] if kind == "polygon" else parts.reshape(2, -1).tolist())
        else:
            pixels = rng.random((height, width)) < rng.choice([0.02, 0.5, 0.98, 2])
            edges = np.flatnonzero(np.diff(pixels.T.ravel(), prepend=False))
            lengths = {"size": [height, width], "counts": np.diff(edges, prepend=0, append=pixels.size)}
            encoded = coco.encode(np.asfortranarray(pixels, np.uint8))
            region = (
                Region(mask=pixels) if kind == "mask" else Region(rle=encoded if kind == "rle" else lengths)
            )
        if pixels.any():
            return region, pixels


def world(seed, count=8):
    rng, questions, pixels = np.random.default_rng(seed), [], {}
    for number in range(count):
        width, height = rng.integers(3, 40, 2).tolist()
        first, second = ([random_region(rng, width, height) for _ in range(rng.integers(1, 4))] for _ in "ab")
        steps = [Step("find", regions=[region for region, _ in own]) for own in (first, second)]
        steps += [Step("both", after=[0, 1]), Step("either", after=[0, 1], combine="max")]
        questions.append(Question(f"q{number}", f"{number}.jpg", steps, width=width, height=height))
        pixels[f"q{number}"] = [[inside for _, inside in own] for own in (first, second)]
    return rng, air_eval.decompose(None, steps=questions), pixels


def by_hand(picture, weights, peak, first, second):
    """`weights` has each pixel's share as GQA's grounding counts it."""
    z, (rows, columns) = dense.standardise(picture), np.indices(picture.shape)
    best = [max(z[inside].mean() for inside in own) for own in (first, second)]
    together = first + [b for b in second if not any(np.array_equal(a, b) for a in first)]
    result = []
    for score, regions in zip([*best, np.mean(best), max(best)], [first, second, together, together]):
        union = np.any(regions, axis=0)
        distance = np.hypot(columns - peak[0], rows - peak[1])[union].min()
        mass, grounding = picture[union].sum() / picture.sum(), sum(weights[own].sum() for own in regions)
        result.append([score, mass, distance == 0, distance < 4, grounding])
    return result


def shares(grid, width, height):
    fine = np.kron(grid, np.ones((height, width)))
    return fine.reshape(height, grid.shape[0], width, grid.shape[1]).sum(axis=(1, 3)) / fine.sum()


@pytest.fixture(params=["whole", "in pieces"])
def pieces(request, monkeypatch):
    if request.param == "in pieces":
        for module, name in (
            (field, "_PIECES_AT_ONCE"),
            (lattice, "_RUNS_AT_ONCE"),
            (stencils, "_RUNS_AT_ONCE"),
        ):
            monkeypatch.setattr(module, name, 50)
        monkeypatch.setattr(grids, "_CACHED_BYTES", 2000)
        monkeypatch.setattr(from_questions, "_AT_ONCE", 3)


@pytest.mark.parametrize(
    ("seed", "shape"), [*enumerate([(3, 4), (1, 5), (6, 1), (2, 2), (45, 33), (11, 11)])]
)
def test_grids(seed, shape, pieces):
    rng, study, pixels = world(seed)
    maps, expected = {i: rng.random(shape) for i in pixels}, []
    for i, grid in maps.items():
        height, width = pixels[i][0][0].shape
        row, column = np.unravel_index(grid.argmax(), shape)
        peak = (2 * column + 1) * width // (2 * shape[1]), (2 * row + 1) * height // (2 * shape[0])
        expected += by_hand(dense.stretch(grid, width, height), shares(grid, width, height), peak, *pixels[i])
    scores = air_eval.score(study, maps, grid="stored", metrics=METRICS).scores
    np.testing.assert_allclose(scores[METRICS], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_weights_on_boxes_and_the_centre(seed, pieces):
    rng, study, pixels = world(seed)
    centre = air_eval.score_baseline(study, "center", metrics=["mass"]).scores.set_index("question_id")
    for i, regions in pixels.items():
        height, width = regions[0][0].shape
        corners = rng.integers(0, (width - 1, height - 1), (5, 2))
        boxes, weights = (
            np.hstack([corners, rng.integers(corners + 2, (width + 1, height + 1))]),
            rng.random(5),
        )
        spread = dense.paint(weights / field.areas(boxes) / weights.sum(), boxes, width, height)
        expected = np.array(by_hand(dense.paint(weights, boxes, width, height), spread, (0, 0), *regions))
        scores = air_eval.score_maps(study, [i], [weights], [boxes], metrics=["mass", "grounding"])
        np.testing.assert_allclose(scores[["air_e", "mass", "grounding"]], expected[:, [0, 1, 4]], atol=1e-9)

        y, x = (np.exp(-8 * ((np.arange(side) + 0.5) / side - 0.5) ** 2) for side in (height, width))
        expected = np.array(by_hand(np.outer(y, x), np.outer(y, x), (0, 0), *regions))
        np.testing.assert_allclose(centre.loc[i, ["air_e", "mass"]], expected[:, :2], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_oracle_is_the_union_of_each_steps_masks(seed):
    _, study, pixels = world(seed)
    scores = air_eval.score_baseline(study, "oracle", metrics=METRICS).scores.set_index("question_id")
    for i, (first, second) in pixels.items():
        for step, regions in enumerate([first, second, first + second, first + second]):
            union = np.any(regions, axis=0) * 1.0
            air_e, *_, grounding = by_hand(union, union / union.sum(), (0, 0), first, second)[step]
            expected = [air_e, 1, not union.all(), not union.all(), grounding]
            np.testing.assert_allclose(scores.loc[i, METRICS].iloc[step], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_region_is_painted_and_outlined_by_its_pixels(seed):
    _, study, pixels = world(seed)
    for i, regions in pixels.items():
        for shapes, own in zip(study.shapes(i), regions):
            np.testing.assert_array_equal(shapes.paint(own[0].shape[::-1]), np.any(own, axis=0))
            for index, inside in enumerate(own):
                padded, (across, upright) = np.pad(inside, 1), np.zeros((2, *np.add(inside.shape, 1)), int)
                for x0, y0, x1, y1 in shapes.outline(index):
                    across[y0, x0:x1] += 1
                    upright[y0:y1, x0] += 1
                np.testing.assert_array_equal(across, np.diff(padded, axis=0)[:, 1:])
                np.testing.assert_array_equal(upright, np.diff(padded, axis=1)[1:])
                assert shapes.areas[index] == inside.sum()


def test_a_metric_written_for_boxes_measures_the_masks_or_stops(request):
    request.addfinalizer(lambda: [REGISTERED.pop(name) for name in ("lift", "width")])

    @air_eval.register_metric("lift", "Lift")
    def lift(maps, plan):
        above = maps.deviations(plan.box_counts, plan.boxes) / field.areas(plan.boxes)
        return aggregate(plan, 1 + above / np.repeat(maps.mean, plan.box_counts))

    air_eval.register_metric("width", "Width")(lambda _, plan: aggregate(plan, plan.boxes[:, 2]))
    rng, study, pixels = world(0)
    grid, regions = rng.random((3, 3)), pixels["q0"][0]
    picture = dense.stretch(grid, *regions[0].shape[::-1])
    scores = air_eval.score_maps(study, ["q0"], [grid], metrics=["lift"])
    assert scores["lift"][0] == pytest.approx(
        max(picture[inside].mean() for inside in regions) / picture.mean()
    )
    with pytest.raises(AirError, match="masks, so they have no corners"):
        air_eval.score_maps(study, ["q0"], [grid], metrics=["width"])


def test_no_array_has_the_images_size():
    triangle = Region(polygon=[(100, 100), (9000, 300), (4000, 7000)])
    tracemalloc.start()
    study = air_eval.decompose(
        None, steps=[Question("q", "a", regions=[triangle], width=10_000, height=8000)]
    )
    air_eval.score(study, {"q": np.arange(64.0).reshape(8, 8)}, metrics=METRICS)
    air_eval.score_baseline(study, "oracle", metrics=METRICS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_cocos_masks(data):
    content, rng = json.loads((data / "coco/instances.json").read_bytes()), np.random.default_rng(0)
    sizes = {image["id"]: (image["width"], image["height"]) for image in content["images"]}
    questions, maps, expected = [], {}, []
    for thing in content["annotations"]:
        (width, height), shape = sizes[thing["image_id"]], thing["segmentation"]
        region = Region(rle=shape) if isinstance(shape, dict) else Region(polygon=shape)
        questions.append(
            Question(thing["id"], thing["image_id"], regions=[region], width=width, height=height)
        )
        inside = np.atleast_3d(coco.decode(coco.frPyObjects(shape, height, width))).any(2)
        if thing["image_id"] not in maps:
            maps[thing["image_id"]] = (grid := rng.random((24, 24))), dense.stretch(grid, width, height)
        picture = maps[thing["image_id"]][1]
        expected.append([dense.standardise(picture)[inside].mean(), picture[inside].sum() / picture.sum()])
    given = {str(thing["id"]): maps[thing["image_id"]][0] for thing in content["annotations"]}
    scores = air_eval.score(air_eval.decompose(None, steps=questions), given, metrics=["mass"]).scores
    np.testing.assert_allclose(scores[["air_e", "mass"]], expected, atol=1e-9)


@pytest.mark.parametrize("counts", [b"", b"5", b"0O", b"~~", b"2211X", "é".encode(), b"oooooooooooooo0"])
def test_a_broken_rle_is_found(counts):
    with pytest.raises(rle.BrokenRle) as caught:
        rle.decode([b"222", counts, b"06"], np.array([[2, 3]] * 3))
    assert caught.value.args == (1,)


def disc(scale=1):
    picture = Image.new("L", (120 * scale, 90 * scale))
    ImageDraw.Draw(picture).ellipse([side * scale for side in (30, 20, 100, 70)], fill=255)
    return picture


@pytest.mark.parametrize(
    ("name", "change"),
    {
        "grey.png": lambda disc: disc,
        "bits.png": lambda disc: disc.convert("1"),
        "ones.png": lambda disc: disc.point(lambda level: level // 255),
        "blue.png": lambda disc: Image.merge("RGB", [disc.point(lambda _: 0)] * 2 + [disc]),
        "layer.png": lambda disc: Image.merge("RGBA", [disc.point(lambda _: 0)] * 3 + [disc]),
        "palette.png": lambda disc: disc.convert("P"),
        "deep.png": lambda disc: Image.fromarray(np.asarray(disc).astype(np.uint16) * 257),
        "lossy.jpg": lambda disc: disc,
    }.items(),
)
def test_a_masks_picture_as_people_save_it(tmp_path, name, change):
    change(disc()).save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name), np.asarray(disc()) > 0)


def test_soft_edges_are_cut_and_labels_refused():
    soft = disc(4).reduce(4)
    np.testing.assert_array_equal(read_mask(soft), np.asarray(soft) > 127)
    labels, with_border = np.array(disc()) // 255, np.array(disc())
    labels[:10, :10], with_border[30:60, 45:85] = 2, 1
    for ambiguous in (
        labels,
        with_border,
        np.random.default_rng(0).random((90, 120)),
        np.indices((90, 120))[0],
    ):
        with pytest.raises(AirError, match="more levels"):
            read_mask(ambiguous)


@pytest.mark.parametrize(
    "colours", [("black", "maroon", "green"), ("white", "red", "red"), ("#0000", "red", "blue")]
)
def test_a_picture_in_several_colours_is_refused(colours):
    picture = Image.new("RGBA", (50, 50), colours[0])
    picture.paste(colours[1], (5, 5, 20, 20))
    picture.paste(colours[2], (30, 30, 32, 32))
    for given in (picture, picture.quantize()):
        with pytest.raises(AirError, match="more than one colour"):
            read_mask(given)


def test_a_transparent_margin_is_outside():
    picture = disc().convert("RGBA")
    picture.paste((0, 0, 0, 0), (0, 0, 1, 90))
    np.testing.assert_array_equal(read_mask(picture), np.asarray(disc()) > 0)
