"""A marked patch is traced through each real processor and each real model's merging of patches."""

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from air_eval.vlm.geometry import Layout, View, token_grid
from air_eval.vlm.loading import adapt
from tests.pretrained import tiny

MIXING = (
    "self_attn.projection",
    "self_attn.out_proj",
    "attn.proj",
    "projection_layer",
    "attention.o_proj",
    "self_attn.o_proj",
)


def with_local_vision(name, **options):
    """An adapter in whose vision tower no patch hears of another, so that a mark changes only its tokens."""
    model, processor = tiny.build(name)
    for path, module in model.named_modules():
        if path.endswith(MIXING) and ("vision" in path or "visual" in path):
            torch.nn.init.zeros_(module.weight)
    return adapt(model, processor, **options)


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
        if "cross_attention_states" in getattr(image.seen, "features", ()):
            return image.layout, image.seen.features["cross_attention_states"].flatten(0, 1)
        if not adapter.shares_prefix:
            assert len(image.seen.image_states)  # which runs the language model
    return image.layout, given["inputs_embeds"][0, image.seen.image_columns].detach()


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
    assert_marks_come_back(with_local_vision(name), size)


@pytest.mark.parametrize(
    ("name", "size", "resolution", "grids"),
    [
        pytest.param("internvl3", (60, 60), None, [(3, 3)], id="one tile and no thumbnail"),
        pytest.param("internvl3", (200, 200), None, [(3, 3), (6, 6)], id="the same shape on more tiles"),
        pytest.param("internvl3", (900, 100), None, [(3, 3), (3, 18)], id="a strip of tiles"),
        pytest.param("internvl3", (400, 250), 70, [(3, 3), (3, 6)], id="at most two tiles"),
        pytest.param("internvl3", (400, 250), 20, [(3, 3)], id="less than a tile"),
        pytest.param("llava-onevision", (50, 50), None, [(7, 7), (7, 7)], id="one tile and a thumbnail"),
        pytest.param("llava-onevision", (100, 58), None, [(7, 7), (8, 14)], id="just short of interpolation"),
        pytest.param("llava-onevision", (100, 65), None, [(7, 7), (8, 11)], id="just interpolated"),
        pytest.param("llava-onevision", (101, 333), None, [(7, 7), (17, 5)], id="padded and interpolated"),
        pytest.param("llava-onevision", (400, 200), 100, [(7, 7), (7, 14)], id="scaled to two tiles"),
        pytest.param("llava-next", (400, 200), 48, [(6, 6), (6, 12)], id="scaled and enlarged again"),
        pytest.param("pixtral", (65, 57), None, [(8, 9)], id="a pixel over whole patches"),
        pytest.param("pixtral", (900, 80), None, [(1, 10)], id="one row and no break"),
        pytest.param("mistral3", (68, 60), None, [(8, 9)], id="odd numbers of patches"),
        pytest.param("mistral3", (230, 410), 48, [(6, 4)], id="a shorter longest side"),
    ],
)
def test_the_awkward_sizes_of_each_tiling(name, size, resolution, grids):
    # Enlarging a photo and interpolating tokens both reach further than shrinking a photo does.
    layout = assert_marks_come_back(with_local_vision(name, resolution=resolution), size, smear=0.75)
    assert [view.tokens.shape for view in layout.views] == grids


@pytest.mark.parametrize("name", ["internvl3", "llava-next", "llava-onevision", "mistral3"])
def test_a_photo_of_any_shape_has_a_place_for_each_token(name):
    adapter, rng = adapt(*tiny.build(name)), np.random.default_rng(0)
    for size in [(500, 8), (8, 500), *np.geomspace(8, 500, 200).astype(int)[rng.integers(0, 200, (12, 2))]]:
        layout = adapter.encode(Image.new("RGB", tuple(size))).layout
        placed = np.concatenate([view.tokens.ravel() for view in layout.views])
        assert len(set(placed)) == len(placed)
        assert 0 < layout.to_photo(np.ones(layout.n_tokens)).sum() <= len(placed) + 1e-3


@pytest.mark.parametrize("size", [(640, 427), (1250, 1500)], ids=["as tiled", "interpolated"])
def test_onevisions_tokens_lie_within_half_a_cell_at_its_published_sizes(size):
    model, processor = tiny.build("llava-onevision")
    processor.image_processor = images = hf.LlavaOnevisionImageProcessorPil(do_normalize=False)
    config = model.config
    config.image_grid_pinpoints, config.vision_aspect_ratio = images.image_grid_pinpoints, "anyres_max_9"
    config.vision_config.image_size, config.vision_config.patch_size = 384, 14
    # Red says how far right a pixel is, green how far down, and blue that it is no padding.
    x, y = np.meshgrid(*((np.arange(side) + 0.5) / side for side in size))
    photo = Image.fromarray(np.rint(np.dstack([x, y, x**0]) * 255).astype(np.uint8))
    inputs = images(photo, return_tensors="pt")
    patches = torch.nn.functional.avg_pool2d(inputs["pixel_values"][0], 14).flatten(2).mT
    (tokens,), _ = model.model.pack_image_features([patches], inputs["image_sizes"], torch.zeros(3))
    layout = adapt(model, processor)._layout(size, inputs)
    assert layout.n_tokens == len(tokens)
    for view in layout.views:
        seen = tokens.numpy()[view.tokens]
        cell = np.subtract(view.box[2:], view.box[:2]) / view.tokens.shape[::-1]
        centres = view.box[:2] + (np.dstack(np.indices(view.tokens.shape)[::-1]) + 0.5) * cell
        errors = ((seen[..., :2] - centres) / cell)[seen[..., 2] > 0.999]
        assert len(errors) > 0.9 * view.tokens.size
        assert np.abs(errors).max() < 0.5
        assert np.abs(errors.mean(axis=0)).max() < 0.03


def assert_marks_come_back(adapter, size, smear=0.35):
    for x, y in [(0.27, 0.64), (0.66, 0.28), (0.45, 0.52)]:
        mark = (x, y, x + 0.08, y + 0.08)
        layout, change = trace(adapter, size, mark)
        placed = np.concatenate([view.tokens.ravel() for view in layout.views])
        assert not np.delete(change, placed).any()
        for view in layout.views:
            cells = overlap(view, mark)
            assert change[view.tokens][cells > 0.05].all()
            assert not change[view.tokens][cells < -smear].any()  # resizing smears the mark a little
        grid = layout.to_photo(change)
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        finest = layout.views[-1]
        cell = (np.subtract(finest.box[2:], finest.box[:2])) / finest.tokens.shape[::-1]
        peak = np.array([column + 0.5, row + 0.5]) / grid.shape[::-1]
        assert (np.abs(peak - (x + 0.04, y + 0.04)) <= 0.04 + cell * 0.6).all()
    return layout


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


@pytest.mark.parametrize(
    ("box", "cells", "tokens"),
    [
        ((0, 0, 1, 1), (24, 24), None),
        ((1 / 8, 0, 7 / 8, 1), (24, 64), (24, 32)),
        ((0, -1 / 6, 1, 7 / 6), (36, 24), (18, 24)),
    ],
    ids=["stretched", "cropped", "padded"],
)
def test_a_layout_knows_its_resolution_on_a_photo_of_4_by_3(box, cells, tokens):
    layout = Layout((View(token_grid(24, 24), box),), 576)
    assert (layout.to_photo(np.ones(576)).shape, layout.span_in_tokens) == (cells, tokens)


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
