"""The layers and losses against their equations, written out one question and one region at a time."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from air_eval.models.layers import attention, fusions
from air_eval.models.layers.counter import Counter
from air_eval.models.layers.elementwise import dropout, tanh
from air_eval.models.layers.encoders import RecurrentEncoder, gru_gates
from air_eval.models.layers.linear import RegionLinear
from air_eval.models.model import Progress
from air_eval.models.registry import create_model, find_model
from air_eval.models.supervision.air_m import AirMSettings
from air_eval.models.supervision.base import theta_at
from air_eval.models.supervision.paan import grad_cam
from tests.models.toy import SHAPE, alone, iou, toy_batch

BATCH = toy_batch()
ROWS = range(len(BATCH))
HALFWAY = Progress(5, 10)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def regions(row):
    return alone(BATCH, row).images[0]


def close(ours, plain):
    assert_close(ours, plain, atol=2e-5, rtol=1e-4)


def kl(target, attention):
    return sum(t * (t / a).log() for t, a in zip(target, attention) if t > 0)


def test_low_rank_fusion():
    fusion, x, y = fusions.LowRank(4, 3, 5), torch.randn(4), torch.randn(3)
    close(fusion(x, y), fusion.left[1](x).tanh() * fusion.right[1](y).tanh())


def test_tucker_fusion_is_a_sum_of_rank_one_terms():
    fusion, x, y = fusions.Tucker(4, 3, 6, 5, rank=3, dropout=0, glimpses=2), torch.randn(8), torch.randn(3)
    glimpses = torch.cat([fusion.left[0][g][1](x[4 * g : 4 * g + 4]).tanh() for g in range(2)])
    a, b = fusion.left[1](glimpses), fusion.right[1](fusion.right[0][1](y).tanh())
    close(fusion(x, y), sum(a[5 * r : 5 * r + 5] * b[5 * r : 5 * r + 5] for r in range(3)))


def test_factorized_fusion_is_a_normalised_signed_root():
    fusion, x, y = fusions.Factorized(4, 3, 5, rank=3, dropout=0), torch.randn(4), torch.randn(3)
    products = fusion.left(x) * fusion.right(y)
    pooled = torch.stack([products[k::5].sum() for k in range(5)])
    root = pooled.sign() * pooled.abs().sqrt()
    close(fusion(x, y), root / root.norm())


@pytest.mark.parametrize("scorer", ["deep", "bilinear"])
def test_updown(scorer):
    model = create_model("updown-o-soft", SHAPE, "small", scorer=scorer)
    output, part, fusion = model(BATCH), model.attention, model.fusion

    def score(v, q):
        if scorer == "bilinear":
            return part.score(part.regions(v) * part.query(q))
        return part.score[2](
            part.score[0](part.fusion.left[1](v).tanh() * part.fusion.right[1](q).tanh()).tanh()
        )

    for row, q in enumerate(model.encoder(BATCH).vector):
        alpha = torch.cat([score(v, q) for v in regions(row)]).softmax(0)
        joint = fusion.left[1](alpha @ regions(row)).tanh() * fusion.right[1](q).tanh()
        close(output.attention[row, : len(alpha)], alpha)
        close(output.logits[row], model.classify[1](joint))


def test_multi_head_attention():
    part, questions = attention.MultiHeadAttention(SHAPE.channels, 7, 12, 3, 0), torch.randn(len(BATCH), 7)
    look = part(questions, BATCH)
    for row, head in product(ROWS, range(3)):
        own, v = slice(4 * head, 4 * head + 4), regions(row)
        alpha = (part.key(v)[:, own] @ part.query(questions[row])[own] / math.sqrt(4)).softmax(0)
        close(look.frames[row, head, : len(v)], alpha)
        close(look.context[row, own], alpha @ part.value(v)[:, own])
    close(look.attention, look.frames.mean(1))


def test_the_question_is_the_last_unpadded_state_of_torchs_gru():
    encoder = RecurrentEncoder(SHAPE.words, 5, 6)
    question = encoder(BATCH)
    for row in ROWS:
        states, last = encoder.gru(encoder.words(alone(BATCH, row).words[0]))
        close(question.states[row, : len(states)], states)
        close(question.vector[row], last[0])


@pytest.mark.parametrize("rate", [0, 0.5])
def test_a_gpus_way_through_the_words_gives_the_cpus_states(rate):
    encoder = RecurrentEncoder(SHAPE.words, 5, 6, rate)
    one, states = alone(BATCH, 1), []
    for way in (encoder._padded, lambda vectors: encoder._packed(vectors, one)):
        torch.manual_seed(0)
        states.append(way(encoder.words(one.words)))
    close(*states)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_the_fused_gates_have_the_values_and_gradients_of_the_equations():
    inputs, results = [torch.randn(4, width) for width in (18, 18, 6)], []
    for device in ("cpu", "cuda"):
        leaves = [x.detach().to(device).requires_grad_() for x in inputs]
        state = gru_gates(*leaves)
        results.append([x.cpu() for x in (state, *torch.autograd.grad(state.square().sum(), leaves))])
    assert_close(*results, atol=1e-5, rtol=1e-5)


def test_counter():
    counter, scores, boxes = Counter(4), 2 * torch.randn(6), BATCH.boxes[0]
    knots = []
    for function in counter.f:
        function.rises.data = torch.randn(16)
        rises = function.rises.detach().abs().numpy()
        knots.append(np.append(0, rises.cumsum()) / rises.sum())

    def f(number, x):
        return np.interp(x, np.linspace(0, 1, 17), knots[number - 1])

    best = scores.argsort(descending=True)[:4]
    a, n = scores[best].sigmoid().numpy(), range(4)
    d = np.array([[1 - iou(p, q) for q in boxes[best].tolist()] for p in boxes[best].tolist()])
    r = np.outer(a, a)
    x = f(4, r) * f(5, d)
    s = [sum(f(3, 1 - abs(a[i] - a[j])) * f(3, 1 - abs(x[:, i] - x[:, j])).prod() for j in n) for i in n]
    c = math.sqrt((f(1, r) * f(2, d) / np.outer(s, s)).sum() + (f(1, a**2) / s).sum())
    one_hot = np.zeros(5)
    one_hot[[int(c), int(c) + 1]] = 1 - c % 1, c % 1
    confidence = f(8, abs(f(6, a) - 0.5).mean() + abs(f(7, d) - 0.5).mean())
    close(counter(scores[None], boxes[None])[0], torch.tensor(one_hot * confidence).float())


def test_counter_counts_a_repeated_box_once():
    boxes = torch.tensor([[0, 0, 0.3, 0.3]] * 2 + [[0.5, 0.5, 0.9, 0.9], [0, 0.5, 0.2, 0.9]])
    close(Counter(4)(torch.tensor([[30.0, 30, 30, -30]]), boxes[None])[0], torch.eye(5)[2])


@pytest.mark.parametrize("name", ["ban", "ban-air-m"])
def test_ban(name):
    model = create_model(name, SHAPE, "small")
    output, ban = model(BATCH), getattr(model, "network", model)
    for row in ROWS:
        one = alone(BATCH, row)
        v, first_words = one.images[0], ban.encoder(one).states[0]
        if name == "ban":
            glimpses = [(g, v) for g in range(2)]
        else:
            glimpses = [(0, alpha[: len(v), None] * v) for alpha in output.frames[row, : BATCH.steps[row]]]
        words = first_words
        for step, (g, seen) in enumerate(glimpses):
            pairs = ban.scores.regions(seen).relu()[:, None] * ban.scores.words(first_words)
            logits = ban.scores.glimpses(pairs)[..., g]
            weights, glimpse = logits.flatten().softmax(0).view_as(logits), ban.glimpses[min(step, 1)]
            joint = (weights[..., None] * glimpse.regions(v)[:, None] * glimpse.words(words)).sum((0, 1))
            count = ban.counter(logits.amax(1)[None], one.boxes)[0]
            words = words + glimpse.update(joint) + glimpse.count(count)
        close(output.logits[row], ban.classify(words.sum(0)))


def test_air_m_and_its_loss():
    model = create_model("updown-air-m", SHAPE, "small", phi=0.3)
    output, terms, network = model(BATCH), model.losses(BATCH, HALFWAY), model.network
    planner, part = network.attention.planner, network.attention.attention
    plain = dict.fromkeys(terms, 0)
    for row, q in enumerate(network.encoder(BATCH).vector):
        h, x, maps, v = planner.start(q), torch.zeros(planner.size), [], regions(row)
        for t, operation in enumerate([*BATCH.operations[row, : BATCH.steps[row]], 0]):
            update, reset = planner.cell.gates(torch.cat([x, h])).sigmoid().chunk(2)
            h = (1 - update) * h + update * planner.cell.candidate(torch.cat([x, reset * h])).tanh()
            r = planner.classify(h).softmax(0)
            x = r @ planner.embed
            plain["operation"] -= r[operation].log()
            if operation:
                maps.append(part.score(part.regions(v) * part.query(h))[:, 0].softmax(0))
                plain["attention"] += kl(BATCH.targets[row, t], maps[-1])
        whole = sum(maps) / len(maps)
        close(output.attention[row, : len(v)], whole)
        plain["answer"] -= network.classify(network.fusion(whole @ v, q)).log_softmax(0)[BATCH.answers[row]]
    for name, term in terms.items():
        close(term.value, plain[name] / len(BATCH))
    assert [term.weight for term in terms.values()] == pytest.approx([1, 0.5, 0.3])


def test_air_m_stops_where_it_predicts_a_stop_and_never_reads_the_program_in_evaluation():
    model = create_model("updown-air-m", SHAPE, "small").eval()
    model.network.attention.planner.classify.bias.data[0] += 0.5
    output = model(BATCH)
    predicted = [[*operations, 0].index(0) for operations in output.operations.argmax(2).tolist()]
    assert len(set(predicted)) > 1
    assert output.frame_counts.tolist() == [max(1, count) for count in predicted]
    assert model(replace(BATCH, steps=None, operations=None, targets=None)).logits.equal(output.logits)


@pytest.mark.parametrize(
    ("name", "idle"), [("no-attention-loss", "attention"), ("no-operation-loss", "operation")]
)
def test_an_ablation_switches_off_one_term(name, idle):
    terms = create_model(f"updown-air-m-{name}", SHAPE, "small").losses(BATCH, HALFWAY)
    assert [key for key, term in terms.items() if term.weight == 0] == [idle]


@pytest.mark.parametrize("name", ["updown-asm", "updown-air-m-single"])
def test_a_single_map_learns_all_the_steps_regions(name):
    model = create_model(name, SHAPE, "small")
    maps = model(BATCH).attention
    plain = sum(kl(BATCH.targets[row].sum(0) / BATCH.steps[row], maps[row]) for row in ROWS) / len(BATCH)
    close(model.losses(BATCH, HALFWAY)["attention"].value, plain)


def test_theta_follows_a_cosine_and_stays_at_zero():
    thetas = [theta_at(AirMSettings(), Progress(step, 10**6)) for step in (0, 100_000, 300_000, 600_000)]
    assert thetas == pytest.approx([1, 0.75, 0, 0])


def test_han_learns_its_frozen_teachers_map():
    model = create_model("updown-han", SHAPE, "small")
    loss = model.losses(BATCH, HALFWAY)["attention"].value
    close(loss, ((model(BATCH).attention - model.human(BATCH).attention) ** 2).sum() / len(BATCH))
    loss.backward()
    assert all(parameter.grad is None for parameter in model.human.parameters())


def test_grad_cam():
    network = create_model("updown-o-soft", SHAPE, "small")
    _, maps = grad_cam(network, BATCH)
    for row in ROWS:
        one = alone(BATCH, row)
        v = one.images.clone().requires_grad_()
        network(replace(one, images=v)).logits[0, BATCH.answers[row]].backward()
        cam = (v[0] @ v.grad[0].mean(0)).relu()
        close(maps[row, : len(cam)], cam / cam.sum().clamp_min(1e-20))


def test_paan_trains_the_discriminator_one_way_and_the_attention_the_other():
    model, cam = create_model("updown-paan", SHAPE, "small"), torch.rand(5).softmax(0)
    alpha, bias = torch.rand(5).softmax(0).requires_grad_(), model.discriminator[0].bias
    real, fake = (model.discriminator(5 * x[:, None]).sigmoid() for x in (cam, alpha))
    plain = -(real.log() + (1 - fake).log()).mean()
    ours = model.discriminator_loss(cam[None], alpha[None], torch.ones(1, 5, dtype=torch.bool))
    to_bias, to_alpha = torch.autograd.grad(plain, (bias, alpha))
    close((ours, *torch.autograd.grad(ours, (bias, alpha))), (plain, to_bias, -to_alpha))
    assert [model.losses(BATCH, Progress(step, 8))["adversarial"].weight for step in (1, 2)] == [0, 10]


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("updown-o-soft", {0: 4e-4, 5: 2e-4, 20: 4e-4 / 16}),
        ("ban", {0: 5e-4, 1: 1e-3, 3: 2e-3, 11: 2e-3, 12: 5e-4, 14: 1.25e-4, 59: 2e-3 / 256}),
        ("mfb-o-soft", {0: 7e-4, 3: 3.5e-4, 6: 1.75e-4}),
    ],
)
def test_the_papers_learning_rates(name, rates):
    recipe = find_model(name).presets["paper"].recipe
    assert {epoch: recipe.rate_at(epoch + 0.5) for epoch in rates} == pytest.approx(rates)


def test_the_fast_layers_equal_torchs():
    layer, x = RegionLinear(256, 256), torch.randn(16, 3, 256, requires_grad=True)
    ours, plain = tanh(layer(x)), (x @ layer.weight.T + layer.bias).tanh()
    close(ours, plain)
    close(*(torch.autograd.grad(y.square().sum(), (x, layer.weight)) for y in (ours, plain)))


@torch.no_grad()
def test_the_fast_layer_takes_a_bias_that_is_a_view():
    layer, x = RegionLinear(256, 256), torch.randn(3, 256)
    layer.bias.data = torch.randn(256, 2)[:, 0]
    close(layer(x), x @ layer.weight.T + layer.bias)


def test_dropout_drops_its_share_independently_and_keeps_the_mean():
    kept = dropout(torch.ones(50_001, 4), 0.3)
    close(kept.unique(), torch.tensor([0, 1 / 0.7]))
    assert kept.mean(0).tolist() == pytest.approx([1] * 4, abs=0.015)
    assert_close(kept.T.corrcoef(), torch.eye(4), atol=0.02, rtol=0)
