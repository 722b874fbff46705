"""`AirLoss` against dense upsampling in torch, and against the scores of a study."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import air_eval
from air_eval import AirError, AirLoss, Question, Region, Step
from tests.core.samples import QUESTIONS, SCENES
from tests.core.test_closed_form import world
from tests.loss import dense_torch
from tests.steps import test_masks as masks

pytestmark = masks.pytestmark
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture(scope="module")
def study():
    return air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES)


def rand(*shape, seed=0, dtype=torch.float64):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed)).to(dtype).requires_grad_()


def size_of(regions):
    return regions[0][0].shape[::-1]


def assert_same_with_gradients(ours, expected, inputs):
    torch.testing.assert_close(ours, expected, atol=1e-8, rtol=1e-8)
    mix = rand(len(ours), seed=1).detach()
    found, wanted = (torch.autograd.grad(scores @ mix, inputs) for scores in (ours, expected))
    torch.testing.assert_close(found, wanted, atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize(("seed", "shape"), [*enumerate([(3, 4), (1, 5), (6, 2), (45, 33), (11, 11)])])
def test_grids_on_boxes_and_masks(fit, seed, shape):
    _, study, pixels = masks.world(seed)
    grids = rand(len(pixels), *shape, seed=seed)
    pictures = [dense_torch.picture(grid, fit, *size_of(own)) for grid, own in zip(grids, pixels.values())]
    expected = torch.cat([dense_torch.four_steps(one, *own) for one, own in zip(pictures, pixels.values())])
    loss = AirLoss(study)
    assert loss(pixels, grids, fit=fit).item() == pytest.approx(-expected.mean().item())
    assert_same_with_gradients(loss.scores(pixels, grids, fit=fit), expected, grids)


@pytest.mark.parametrize("seed", range(3))
def test_weights_on_proposals_of_any_number(seed):
    rng, study, pixels = masks.world(seed)
    boxes, weights, expected = [], [], []
    for own in pixels.values():
        size, count = np.array(size_of(own)), rng.integers(3, 6)
        corners = rng.integers(0, size - 1, (count, 2))
        boxes.append(
            np.vstack([np.hstack([corners, rng.integers(corners + 1, size)]), [0, 0, *size], [0] * 4])
        )
        weights.append(rand(count + 2, seed=len(boxes)))
        expected.append(dense_torch.four_steps(dense_torch.painted(weights[-1], boxes[-1], *size), *own))
    assert_same_with_gradients(AirLoss(study).scores(pixels, weights, boxes), torch.cat(expected), weights)


def test_a_map_for_each_step_in_shapes_that_differ():
    _, study, pixels = masks.world(7)
    stacks = [rand(4, 3 + n % 3, 5, seed=n) for n in range(len(pixels))]
    expected = [
        dense_torch.four_steps(dense_torch.picture(grid, "stretch", *size_of(own)), *own)[step]
        for stack, own in zip(stacks, pixels.values())
        for step, grid in enumerate(stack)
    ]
    assert_same_with_gradients(
        AirLoss(study).scores(pixels, stacks, frames="steps"), torch.stack(expected), stacks
    )


def step_stacks(study, ids, *shape):
    counts = study.plan.step_counts[study.codes(ids)]
    is_step = torch.as_tensor(np.arange(counts.max() + 1) < counts[:, None])
    return (rand(*is_step.shape, *shape) * is_step.reshape(*is_step.shape, *[1] * len(shape))).detach()


@pytest.mark.parametrize("protocol", ["corrected", "released"])
def test_every_rule_of_real_programs(data, protocol):
    files = data / "gqa/questions.json", data / "gqa/scene_graphs.json"
    study = air_eval.decompose(None, *files, cooccurrence=files[1], protocol=protocol)
    ids, loss = study.catalog.ids, AirLoss(study)
    grids, stacks = rand(len(ids), 7, 9).detach(), step_stacks(study, ids, 5, 4)
    grids[::7], grids[1::7], stacks[::5, 1] = 0, 0.3, 0
    for maps, frames, column in ((grids, None, "air_e"), (stacks, "steps", "own_step")):
        expected = air_eval.score_maps(study, ids, maps, frames=frames)[column]
        np.testing.assert_allclose(loss.scores(ids, maps, frames=frames), expected, atol=1e-9)
        (value := loss(ids, maps.requires_grad_(), frames=frames)).backward()
        assert value.item() == pytest.approx(-expected.mean())
        assert maps.grad.isfinite().all()


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_with_step_weights_on_proposals(seed):
    rng, questions, _, study = world(seed)
    ids = [*questions, *questions][::-1]
    corners = rng.random((len(ids), 6, 2)) / 2
    boxes, stacks = np.concatenate([corners, corners + 0.5], axis=2), step_stacks(study, ids, 6)
    expected = air_eval.score_maps(study, ids, stacks, boxes, frames="steps")["own_step"]
    ours = AirLoss(study).scores(ids, stacks, torch.as_tensor(boxes), frames="steps")
    np.testing.assert_allclose(ours, expected, atol=1e-8)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_flat_empty_faint_and_large_maps_in_any_type(study, dtype, fit):
    ids, limits = [*QUESTIONS] * 3, torch.finfo(dtype)
    grids = rand(len(ids), 6, 6, dtype=dtype).detach()
    grids[0], grids[1], grids[2] = 0, 1 / 36, 1
    grids[2, 3, 3] += limits.eps
    grids[3] *= limits.max / 4
    grids[4] *= limits.tiny**0.5
    grids[5] = 1 + 300 * limits.eps * grids[5]
    expected = air_eval.score_maps(study, ids, grids, fit=fit)["air_e"]
    with torch.autocast("cpu"):
        scores = AirLoss(study).scores(ids, grids.requires_grad_(), fit=fit)
    np.testing.assert_allclose(scores.detach(), expected, atol=2e-5)
    scores.nansum().backward()
    assert grids.grad.isfinite().all() and not grids.grad[0].any() and grids.grad[6:].any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_equal_weights_on_tiles_are_flat(study, dtype):
    tiles = np.array([[0, 0, 0.5, 1], [0.5, 0, 1, 0.3], [0.5, 0.3, 1, 1]])
    weights = torch.full((len(QUESTIONS), 3), 1 / 3, dtype=dtype, requires_grad=True)
    (value := AirLoss(study)(QUESTIONS, weights, [tiles] * len(QUESTIONS))).backward()
    assert value == 0 and not weights.grad.any()


def test_a_batch_with_no_region_gives_zero_and_a_gradient():
    steps = [Step("think"), Step("more", after=[0])]
    box = Question("b", "b", regions=[Region(box=(0, 0, 4, 4))], width=9, height=9)
    loss = AirLoss(air_eval.decompose(None, steps=[Question("a", "a", steps, width=9, height=9), box]))
    for maps, boxes in ((rand(1, 4, 4), None), (rand(1, 2), [[[0, 0, 5, 5], [2, 2, 9, 9]]])):
        (value := loss(["a"], maps, boxes)).backward()
        assert value == 0 and not maps.grad.any() and loss.scores(["a"], maps, boxes).isnan().all()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_diverged_map_is_not_passed_over(study, bad):
    grids, ids = rand(len(QUESTIONS), 4, 4).detach(), list(QUESTIONS)
    grids[0, 1, 1] = bad
    assert AirLoss(study)(ids, grids).isnan()
    assert AirLoss(study)(ids, grids[:, 1, :2], [[[0, 0, 0.5, 0.5], [0.2, 0.2, 1, 1]]] * len(ids)).isnan()


def test_second_derivatives(study):
    ids = list(QUESTIONS)[:2]
    assert torch.autograd.gradgradcheck(lambda grids: AirLoss(study)(ids, grids), rand(2, 3, 3))


class OneDevice(TorchDispatchMode):
    """Refuses to mix devices, as CUDA does and `meta` does not always."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [one for one in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(one)]
        assert len({one.device for one in tensors if one.ndim}) <= 1, function
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop", "boxes"])
def test_the_maps_never_leave_their_device(fit):
    """A tensor on `meta` has no values to fetch."""
    _, study, pixels = masks.world(0)
    boxes = [[[0, 0, 0.6, 0.6], [0.3, 0.3, 1, 1]]] * len(pixels) if fit == "boxes" else None
    maps = torch.empty(len(pixels), 4, *([2] if boxes else [5, 5]), device="meta", requires_grad=True)
    with OneDevice():
        AirLoss(study)(pixels, maps, boxes, frames="steps", fit="stretch" if boxes else fit).backward()
    assert maps.grad.is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("on_boxes", [False, True])
def test_a_gpu_gives_the_cpus_result(dtype, on_boxes):
    _, study, pixels = masks.world(0)
    boxes = torch.tensor([[[0, 0, 0.6, 0.6], [0.3, 0.3, 1, 1]]] * len(pixels)).cuda() if on_boxes else None
    here = rand(len(pixels), 4, *([2] if on_boxes else [7, 7]), dtype=dtype)
    there = here.detach().cuda().requires_grad_()
    values = [AirLoss(study)(pixels, maps, boxes, frames="steps") for maps in (here, there)]
    torch.autograd.backward(values)
    torch.testing.assert_close((values[1].cpu(), there.grad.cpu()), (values[0], here.grad))


def test_descending_moves_attention_to_the_regions(study):
    logits = (rand(len(QUESTIONS), 64, dtype=torch.float32) / 10).detach().requires_grad_()
    loss, optimiser = pickle.loads(pickle.dumps(AirLoss(study.folder))), torch.optim.Adam([logits], 0.2)
    for _ in range(60):
        optimiser.zero_grad()
        loss(QUESTIONS, maps := logits.softmax(1).unflatten(1, (8, 8))).backward()
        optimiser.step()
    assert air_eval.score_maps(study, list(QUESTIONS), maps)["air_e"].mean() > 1.5


def test_mistakes(study):
    loss, (first, second, *_) = AirLoss(study), QUESTIONS
    ids, count = [first, second], study.plan.step_counts[0]
    for arguments, options, message in [
        ((["nope"], rand(1, 3, 3)), {}, "no question 'nope'"),
        ((first, rand(3, 3)), {}, "a list of ids"),
        ((5, rand(1, 3, 3)), {}, "a list of ids"),
        (([], rand(0, 3, 3)), {}, "For 0 ids"),
        ((ids, rand(3, 3, 3)), {}, r"maps of \(2, H, W\), and not \(3, 3, 3\)"),
        ((ids, rand(2, 9)), {}, r"\(2, H, W\)"),
        ((ids, rand(2, 4, 3, 3)), {}, 'needs `frames="steps"`'),
        ((ids, rand(2, 4, 3, 3)), {"frames": "layers"}, "Average any other"),
        ((ids, np.ones((2, 3, 3))), {}, "tensors of floats"),
        ((ids, [rand(3, 3), torch.empty(3, 3, device="meta")]), {}, "on cpu and meta"),
        ((ids, rand(2, 3), np.ones((2, 4, 4))), {}, r"shape \(2, 3, 4\)"),
        ((ids, rand(2, 3), np.ones((2, 3, 4))), {"fit": "pad"}, "Leave out `fit=`"),
        (([first], rand(1, count + 1, 3, 3)), {"frames": "steps"}, "Padding must come last"),
        ((ids, [rand(count - 1, 3, 3), rand(20, 3, 3)]), {"frames": "steps"}, f"number {count} in the study"),
    ]:
        with pytest.raises(AirError, match=message):
            loss(*arguments, **options)
