"""A marked patch is traced through each real processor and each real model's merging of patches."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from air_eval.vlm.geometry import Layout, View, token_grid
from air_eval.vlm.loading import adapt
from tests.pretrained import tiny

MIXING = ("self_attn.projection", "self_attn.out_proj", "attn.proj", "projection_layer", "attention.o_proj")


def with_local_vision(name):
    """An adapter in whose vision tower no patch hears of another, so that a mark changes only its tokens."""
    model, processor = tiny.build(name)
    for path, module in model.named_modules():
        if path.endswith(MIXING) and ("vision" in path or "visual" in path):
            torch.nn.init.zeros_(module.weight)
    return adapt(model, processor)


def image_tokens(adapter, photo):
    """The layout, and what the text side of the model is given for each image token."""
    if not hasattr(adapter, "language_model"):
        image = adapter.encode(photo)
        return image.layout, image.seen[0]
    given = {}
    with adapter.language_model.register_forward_pre_hook(
        lambda _, __, kw: given.update(kw), with_kwargs=True
    ):
        image = adapter.encode(photo)
    return image.layout, given["inputs_embeds"][0, image.seen.image_columns]


def trace(adapter, size, mark):
    photo = Image.new("RGB", size, (90, 90, 90))
    layout, plain = image_tokens(adapter, photo)
    ImageDraw.Draw(photo).rectangle((np.array(mark) * (size * 2)).tolist(), fill="red")
    change = (image_tokens(adapter, photo)[1] - plain).norm(dim=-1).numpy()
    return layout, change


def overlap(view, mark):
    """(rows, columns): by how many cells each cell overlaps the mark; negative for a gap."""
    along = []
    for axis, count in zip((1, 0), view.tokens.shape):
        start, stop = view.box[axis], view.box[axis + 2]
        low, high = ((mark[side] - start) / (stop - start) * count for side in (axis, axis + 2))
        along.append(np.minimum(np.arange(count) + 1, high) - np.maximum(np.arange(count), low))
    return np.minimum.outer(*along)


@pytest.mark.parametrize("size", [(400, 250), (230, 410)], ids=["wide", "tall"])
@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_a_marked_patch_comes_back_where_it_was(name, size):
    adapter = with_local_vision(name)
    for x, y in [(0.27, 0.64), (0.66, 0.28), (0.45, 0.52)]:
        mark = (x, y, x + 0.08, y + 0.08)
        layout, change = trace(adapter, size, mark)
        placed = np.concatenate([view.tokens.ravel() for view in layout.views])
        assert not np.delete(change, placed).any()
        for view in layout.views:
            cells = overlap(view, mark)
            assert change[view.tokens][cells > 0.05].all()
            assert not change[view.tokens][cells < -0.35].any()  # resizing smears the mark a little
        grid = layout.to_photo(change)
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        finest = layout.views[-1]
        cell = (np.subtract(finest.box[2:], finest.box[:2])) / finest.tokens.shape[::-1]
        peak = np.array([column + 0.5, row + 0.5]) / grid.shape[::-1]
        assert (np.abs(peak - (x + 0.04, y + 0.04)) <= 0.04 + cell * 0.6).all()


@pytest.mark.parametrize("name", [name for name in tiny.BUILDERS if name != "llava-crop"])
def test_marks_in_the_corners_stay_in_the_corners(name):
    adapter = with_local_vision(name)
    layout, change = trace(adapter, (400, 250), (0.8, 0, 1, 0.1))
    grid = layout.to_photo(change)
    assert grid[0, int(layout.visible[2] * grid.shape[1]) - 1] > 0
    assert not grid[len(grid) // 2 + 1 :].any()
    assert not grid[:, : grid.shape[1] // 2].any()


def test_what_a_centre_crop_cuts_off_gets_no_attention():
    layout, change = trace(with_local_vision("llava-crop"), (400, 200), (0, 0, 0.2, 1))
    assert not change.any()
    assert layout.visible == pytest.approx((0.25, 0, 0.75, 1))
    grid = layout.to_photo(np.ones(layout.n_tokens))
    assert ((grid > 0) == (np.abs(np.linspace(0, 1, grid.shape[1]) - 0.5) < 0.25)).all()


def test_a_view_of_the_whole_photo_is_not_resampled():
    values = np.random.default_rng(0).random((2, 16), dtype=np.float32)
    grid = Layout((View(token_grid(3, 5, first=1)),), 16).to_photo(values)
    np.testing.assert_allclose(grid, values[:, 1:].reshape(2, 3, 5), atol=1e-6)


def test_tiles_and_thumbnail_add_up_as_bilinear_interpolation_has_it():
    values = torch.rand(4 * 4 + 8 * 12, generator=torch.manual_seed(0))
    layout = Layout((View(token_grid(4, 4)), View(token_grid(8, 12, first=16))), len(values))
    thumbnail = torch.nn.functional.interpolate(values[:16].view(1, 1, 4, 4), (8, 12), mode="bilinear")[0, 0]
    grid = layout.to_photo(values.numpy())
    np.testing.assert_allclose(grid, thumbnail / 6 + values[16:].view(8, 12), atol=1e-6)
    assert grid.sum() == pytest.approx(values.sum().item(), rel=1e-5)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(2, 20), st.floats(-0.6, 0.4), st.floats(0.6, 1.6))
def test_even_attention_keeps_the_mass_that_falls_on_the_photo(count, start, stop):
    layout = Layout((View(token_grid(3, count), (start, 0, stop, 1)),), 3 * count)
    on_photo = (min(stop, 1) - max(start, 0)) / (stop - start)
    assert layout.to_photo(np.ones(3 * count)).sum() == pytest.approx(3 * count * on_photo, rel=1e-5)
