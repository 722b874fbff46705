"""`air_e` with no study, against image-sized arrays."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from air_eval import AirError, Region, Step, air_e
from tests.core import dense
from tests.loss import dense_torch

SIZE = 50, 40
BOXES = np.array([[3, 4, 20, 30], [25, 0, 50, 12]])
GRIDS = np.random.default_rng(0).random((3, 5, 6))
both_kinds = pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])


def mask_of(box):
    return dense.paint([1], [box], *SIZE) > 0


def by_hand(grid, box, size=SIZE):
    x0, y0, x1, y1 = box
    return dense.standardise(dense.stretch(grid, *size))[y0:y1, x0:x1].mean()


@both_kinds
def test_one_map_on_regions_in_every_form(kind):
    first, second = (by_hand(GRIDS[0], box) for box in BOXES)
    mask = mask_of(BOXES[0])
    for one in [
        *(
            BOXES[0].tolist(),
            tuple(BOXES[0]),
            kind(BOXES[0]),
            kind(BOXES[:1] + 0.3),
            Region(box=tuple(BOXES[0])),
        ),
        *({"box": BOXES[0]}, kind(mask), kind(mask[None] * 255), Image.fromarray(mask)),
        {"polygon": [3, 4, 20, 4, 20, 30, 3, 30]},
    ]:
        score = air_e(kind(GRIDS[0]), one, size=SIZE)
        assert score.shape == () and float(score) == pytest.approx(first)
    for several in (BOXES.tolist(), kind(BOXES), [mask, BOXES[1]], kind(np.stack(list(map(mask_of, BOXES))))):
        assert float(air_e(kind(GRIDS[0]), several, SIZE)) == pytest.approx(max(first, second))
    assert float(air_e(kind(GRIDS[0]), kind(mask))) == pytest.approx(first)


@both_kinds
def test_a_batch_with_padding_and_sizes(kind, caplog):
    sizes, none = [SIZE, (60, 33), SIZE], [0, 0, 0, 0]
    padded = np.array([BOXES, [none, BOXES[1]], [none, none]])
    expected = [max(by_hand(GRIDS[0], box) for box in BOXES), by_hand(GRIDS[1], BOXES[1], sizes[1]), np.nan]
    for regions in (kind(padded), padded.tolist(), [BOXES, BOXES[1], []]):
        np.testing.assert_allclose(air_e(kind(GRIDS), regions, sizes), expected)
    each = [by_hand(grid, box) for grid, box in zip(GRIDS, BOXES)]
    np.testing.assert_allclose(air_e(kind(GRIDS[:2]), kind(BOXES), SIZE), each)
    np.testing.assert_allclose(air_e(kind(GRIDS[:2]), kind(np.stack(list(map(mask_of, BOXES))))), each)
    assert not caplog.text


@pytest.mark.parametrize("seed", range(20))
def test_an_array_of_boxes_gives_what_a_list_does(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(-1, 60, (3, 2, 2)) / 2
    boxes = np.concatenate([corners, corners + rng.integers(3, 24, (3, 2, 2)) / 2], axis=2)
    np.testing.assert_allclose(air_e(GRIDS, boxes, SIZE), air_e(GRIDS, boxes.tolist(), SIZE))


@both_kinds
def test_steps_and_proposals(kind):
    steps = [*(Step("find", regions=[Region(box=tuple(box))]) for box in BOXES), Step("both", after=[0, 1])]
    own = [by_hand(GRIDS[0], box) for box in BOXES]
    np.testing.assert_allclose(air_e(kind(GRIDS[0]), steps, SIZE), [*own, np.mean(own)])
    table = air_e(kind(GRIDS[[0, 0]]), [steps[:1], steps], SIZE)
    np.testing.assert_allclose(table, [[own[0], np.nan, np.nan], [*own, np.mean(own)]])
    z = dense.standardise(dense.paint([0.2, 0.8], BOXES, *SIZE))
    score = air_e(kind(np.array([0.2, 0.8])), [10, 5, 30, 20], SIZE, boxes=kind(BOXES))
    assert float(score) == pytest.approx(z[5:20, 10:30].mean())


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_gradients(fit):
    grid = torch.tensor(GRIDS[0], requires_grad=True)
    picture = dense_torch.picture(grid, fit, *SIZE)
    expected = (picture[4:30, 3:20].mean() - picture.mean()) / picture.std(correction=0)
    ours = air_e(grid, BOXES[0], SIZE, fit=fit)
    torch.testing.assert_close(*(torch.autograd.grad(score, grid) for score in (ours, expected)))
    assert air_e(GRIDS[0], BOXES[0], SIZE, fit=fit) == pytest.approx(expected.item())


def test_swapped_sides_are_remarked_on(caplog):
    air_e(GRIDS[:2], BOXES, SIZE[::-1])
    assert "the width and then the height" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((GRIDS[0], BOXES), "Give `size`"),
        ((GRIDS[0], BOXES, (0, 4)), "`size` must be"),
        ((GRIDS, BOXES, SIZE), "3 entries"),
        ((GRIDS[[0, 1, 2, 0]], BOXES[0].tolist(), SIZE), "a box of four numbers or a mask"),
        ((GRIDS[None], BOXES, SIZE), r"not of the shape \(1, 3, 5, 6\)"),
        ((GRIDS[:2], BOXES / 50, SIZE), "within 0–1"),
        ((GRIDS[:1], np.array([[30, 20, 10, 5]]), SIZE), "ends before it begins"),
        ((GRIDS[0], mask_of(BOXES[0]), (40, 50)), "the mask is 50×40"),
        ((GRIDS[0] * np.nan, BOXES, SIZE), "NaN"),
        ((list(torch.as_tensor(GRIDS[:2])), BOXES, SIZE), "torch.stack"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(AirError, match=message):
        air_e(*arguments)


def test_arrays_need_no_torch():
    code = "import sys, air_eval; air_eval.air_e([[0, 1]], [0, 0, 2, 2], (4, 4))"
    code += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_table_of_boxes_is_read_by_rows():
    maps, boxes = np.random.default_rng(0).random((2, 3, 3)), [[0, 0, 5, 5], [2, 2, 10.2, 9]]
    for attention in maps, maps[0]:
        scores = [air_e(attention, given, size=(9, 9)) for given in (pd.DataFrame(boxes), boxes)]
        np.testing.assert_array_equal(*scores)
