"""The inference layers against enumeration and against the paper's algorithms as plain loops."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from air_eval.errors import AirError
from air_eval.models.structured.crf import BeliefPropagation, MeanField
from air_eval.models.structured.potentials import PairwisePotentials, UnaryPotentials

LAYERS = [MeanField, BeliefPropagation]


def potentials(height, width, batch=(), seed=0, scale=1.5):
    rng = np.random.default_rng(seed)
    shapes = (height, width), (height, width - 1, 2, 2), (height - 1, width, 2, 2)
    return [torch.from_numpy(rng.normal(0, scale, (*batch, *shape))) for shape in shapes]


def graph(unary, horizontal, vertical):
    """ψ_i by cell, and ψ_ij[z_i, z_j] by ordered pair of cells."""
    on = unary.sigmoid().numpy()
    nodes = {cell: np.array([1 - on[cell], on[cell]]) for cell in np.ndindex(on.shape)}
    edges = {}
    for tables, (down, right) in ((horizontal, (0, 1)), (vertical, (1, 0))):
        for row, column in np.ndindex(tables.shape[:2]):
            i, j = (row, column), (row + down, column + right)
            edges[i, j] = tables[i].exp().numpy()
            edges[j, i] = edges[i, j].T
    return nodes, edges


def enumerated(nodes, edges):
    totals = {i: np.zeros(2) for i in nodes}
    for states in product((0, 1), repeat=len(nodes)):
        z = dict(zip(nodes, states))
        weight = np.prod([nodes[i][z[i]] for i in nodes])
        weight *= np.prod([table[z[i], z[j]] for (i, j), table in edges.items() if i < j])
        for i in nodes:
            totals[i][z[i]] += weight
    return [total[1] / total.sum() for total in totals.values()]


def algorithm_1(nodes, edges, iterations):
    beliefs = dict(nodes)
    for _ in range(iterations):
        new = {}
        for i in nodes:
            new[i] = np.zeros(2)
            for z_i in (0, 1):
                s = 0
                for j, z_j in product(nodes, (0, 1)):
                    if (i, j) in edges:
                        s += beliefs[j][z_j] * np.log(edges[i, j][z_i, z_j])
                new[i][z_i] = nodes[i][z_i] * np.exp(s)
            new[i] /= new[i].sum()
        beliefs = new
    return [belief[1] for belief in beliefs.values()]


def algorithm_2(nodes, edges, iterations):
    messages = {edge: np.full(2, 0.5) for edge in edges}
    for _ in range(iterations):
        new = {}
        for i, j in edges:
            s = np.ones(2)
            for k in nodes:
                if (k, i) in edges and k != j:
                    s *= messages[k, i]
            new[i, j] = np.zeros(2)
            for z_i, z_j in product((0, 1), repeat=2):
                new[i, j][z_j] += edges[i, j][z_i, z_j] * nodes[i][z_i] * s[z_i]
            new[i, j] /= new[i, j].sum()
        messages = new
    beliefs = {i: prior.copy() for i, prior in nodes.items()}
    for (_, i), message in messages.items():
        beliefs[i] *= message
    return [belief[1] / belief.sum() for belief in beliefs.values()]


@settings(derandomize=True, max_examples=20, deadline=None)
@given(length=st.integers(1, 7), upright=st.booleans(), seed=st.integers(0, 999))
def test_belief_propagation_is_exact_on_chains_with_asymmetric_tables(length, upright, seed):
    inputs = potentials(*((length, 1) if upright else (1, length)), seed=seed)
    beliefs = BeliefPropagation(length - 1)(*inputs)
    np.testing.assert_allclose(beliefs.flatten(), enumerated(*graph(*inputs)), rtol=1e-9)


@pytest.mark.parametrize(("layer", "loops"), [(MeanField, algorithm_1), (BeliefPropagation, algorithm_2)])
@settings(derandomize=True, max_examples=15, deadline=None)
@given(height=st.integers(1, 4), width=st.integers(1, 4), seed=st.integers(0, 999))
def test_every_iteration_equals_the_papers_loops(layer, loops, height, width, seed):
    inputs = potentials(height, width, seed=seed)
    for t, log_odds in enumerate(layer(3).log_odds(*inputs)):
        np.testing.assert_allclose(log_odds.sigmoid().flatten(), loops(*graph(*inputs), t), rtol=1e-9)


@pytest.mark.parametrize("layer", LAYERS)
def test_gradients(layer):
    inputs = [potential.requires_grad_() for potential in potentials(2, 3, batch=(2,))]
    assert torch.autograd.gradcheck(layer(3), inputs)


@pytest.mark.parametrize("layer", LAYERS)
def test_leading_axes_are_independent_grids(layer):
    inputs = potentials(3, 4, batch=(2, 3))
    together = layer()(*inputs)
    for index in np.ndindex(2, 3):
        torch.testing.assert_close(together[index], layer()(*(potential[index] for potential in inputs)))
    assert layer()(*potentials(3, 4, batch=(0,))).shape == (0, 3, 4)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("scale", [1, 30])
def test_bfloat16_loses_nothing_beyond_its_inputs(layer, scale):
    inputs = [potential.bfloat16() for potential in potentials(7, 7, batch=(4,), scale=scale)]
    with torch.autocast("cpu", torch.bfloat16):
        beliefs = layer()(*inputs)
    torch.testing.assert_close(beliefs.double(), layer()(*(p.double() for p in inputs)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("extreme", [1e3, 1e30, torch.inf])
def test_saturated_unaries_act_as_certainties(layer, extreme):
    unary, *tables = (potential.float().requires_grad_() for potential in potentials(3, 3))
    signs = torch.tensor([[1, 0, -1], [0, 0, 0], [-1, 0, 1]])
    beliefs = layer()(torch.where(signs != 0, signs * extreme, unary), *tables)
    expected = layer()(torch.where(signs != 0, signs * 40.0, unary).double(), *(t.double() for t in tables))
    torch.testing.assert_close(beliefs, expected.float())
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(beliefs.sum(), [unary, *tables]))


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("never", [-torch.inf, torch.finfo().min])
def test_forbidden_pairs_keep_beliefs_and_gradients_finite(layer, never):
    unary = torch.tensor([[2.0, 0.5, 0.5]], requires_grad=True)
    must_agree = torch.tensor([[0, never], [never, 0]]).expand(1, 2, 2, 2)
    beliefs = layer()(unary, must_agree, torch.zeros(0, 3, 2, 2))
    expected = torch.tensor(3.0).sigmoid() if layer is BeliefPropagation else torch.tensor(1.0)
    torch.testing.assert_close(beliefs, expected.expand(1, 3), atol=1e-3, rtol=0)
    assert torch.autograd.grad(beliefs.sum(), unary)[0].isfinite().all()


def test_wrong_shapes_are_named():
    unary, horizontal, vertical = potentials(3, 4)
    with pytest.raises(AirError, match=r"horizontal tables must have the shape \(3, 3, 2, 2\)"):
        MeanField()(unary, vertical, horizontal)
    with pytest.raises(AirError, match="0 or more"):
        MeanField(-1)


def test_potentials_equal_the_equations_on_concatenated_pairs():
    torch.manual_seed(0)
    unary, pairwise = UnaryPotentials(5, 4, 6, 2).double(), PairwisePotentials(5, 4, 6, 2).double()
    images, question = torch.randn(2, 2, 3, 5).double(), torch.randn(3, 4).double()
    image_of = torch.tensor([1, 0, 1])
    scores, (horizontal, vertical) = unary(images, question, image_of), pairwise(images, question, image_of)
    joint = torch.cat((pairwise.first.weight, pairwise.second.weight), 1)
    for b, row, column in np.ndindex(3, 2, 3):
        x, q = images[image_of[b]], question[b]
        fused = (unary.cell.weight @ x[row, column] + unary.cell.bias).tanh() * unary.question(q).tanh()
        torch.testing.assert_close(scores[b, :, row, column], unary.output.weight @ fused)
        for tables, j in ((horizontal, (row, column + 1)), (vertical, (row + 1, column))):
            if j[0] < 2 and j[1] < 3:
                pair = joint @ torch.cat((x[row, column], x[j])) + pairwise.first.bias
                table = pairwise.output(pair.tanh() * pairwise.question(q).tanh()).tanh()
                torch.testing.assert_close(tables[b, :, row, column], table.view(2, 2, 2))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("layer", LAYERS)
def test_a_gpu_agrees_with_the_cpu(layer):
    inputs = [potential.float() for potential in potentials(14, 14, batch=(8,))]
    torch.testing.assert_close(
        layer()(*(p.cuda() for p in inputs)).cpu(), layer()(*inputs), atol=1e-4, rtol=0
    )
