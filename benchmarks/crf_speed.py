"""Time the CRF's potentials and inference, forward and backward, against a straightforward batched version.

    python benchmarks/crf_speed.py

The sizes are those of Zhu et al. on VQA. Both versions have the same weights, and must agree.
"""

import statistics
import time
from collections.abc import Callable
from typing import Annotated

import torch
import typer
from torch import Tensor, nn
from torch.nn import functional

from air_cli.output import print_table
from air_eval.models.structured.crf import BeliefPropagation, GridInference, MeanField
from air_eval.models.structured.potentials import PairwisePotentials, UnaryPotentials
from air_eval.runtime.devices import autocast, pick_device

SIDE, CHANNELS, QUESTION_SIZE, WIDTH, ITERATIONS = 14, 2048, 2400, 1200, 3


class Ours(nn.Module):
    def __init__(self, inference: GridInference) -> None:
        super().__init__()
        self.unary = UnaryPotentials(CHANNELS, QUESTION_SIZE, WIDTH)
        self.pairwise = PairwisePotentials(CHANNELS, QUESTION_SIZE, WIDTH)
        self.inference = inference

    def forward(self, features: Tensor, question: Tensor) -> Tensor:
        return self.inference(self.unary(features, question), *self.pairwise(features, question)).flatten(1)


class Straightforward(nn.Module):
    """The equations as written, over a list of edges. It has no loop over cells, and projects q once."""

    def __init__(self, ours: Ours) -> None:
        super().__init__()
        self.unary, self.pairwise = ours.unary, ours.pairwise
        self.is_mean_field = isinstance(ours.inference, MeanField)
        self.joint = nn.Parameter(torch.cat((self.pairwise.first.weight, self.pairwise.second.weight), 1))
        cells = torch.arange(SIDE * SIDE, device=self.joint.device).view(SIDE, SIDE)
        self.i = torch.cat((cells[:, :-1].flatten(), cells[:-1].flatten()))
        self.j = torch.cat((cells[:, 1:].flatten(), cells[1:].flatten()))

    def forward(self, features: Tensor, question: Tensor) -> Tensor:
        x, q, unary, pairwise = features.flatten(1, 2), question[:, None], self.unary, self.pairwise
        cells = unary.cell(features).flatten(1, 2)
        on = unary.output(cells.tanh() * unary.question(q).tanh()).float().sigmoid()
        prior = torch.cat((1 - on, on), -1).log()
        pairs = functional.linear(
            torch.cat((x[:, self.i], x[:, self.j]), -1), self.joint, pairwise.first.bias
        )
        tables = (
            pairwise.output(pairs.tanh() * pairwise.question(q).tanh()).tanh().float().unflatten(-1, (2, 2))
        )
        tables = torch.cat((tables, tables.mT), 1)
        senders, receivers = torch.cat((self.i, self.j)), torch.cat((self.j, self.i))
        belief, messages = prior, torch.zeros_like(tables[..., 0])
        for _ in range(ITERATIONS):
            if self.is_mean_field:
                messages = (belief.softmax(-1)[:, senders, :, None] * tables).sum(2)
            else:
                cavity = belief[:, senders] - messages.roll(len(self.i), 1)
                messages = (cavity[..., None] + tables).logsumexp(2).log_softmax(-1)
            belief = prior.index_add(1, receivers, messages)
        return belief.softmax(-1)[..., 1]


def main(
    batch: int = 16,
    repeats: int = 5,
    precision: Annotated[list[str], typer.Option()] = ["float32", "bfloat16"],  # noqa: B006
    device: str = "auto",
) -> None:
    target = pick_device(device)
    torch.manual_seed(0)
    features = torch.randn(batch, SIDE, SIDE, CHANNELS, device=target).relu()
    question = torch.randn(batch, QUESTION_SIZE, device=target, requires_grad=True)

    def step(network: nn.Module, kind: str) -> Callable[[], Tensor]:
        def run() -> Tensor:
            network.zero_grad()
            with autocast(target, kind):
                beliefs = network(features, question)
            beliefs.square().sum().backward()
            return beliefs.detach().cpu()  # also waits for a GPU

        return run

    rows = []
    for layer in (MeanField, BeliefPropagation):
        ours = Ours(layer(ITERATIONS)).to(target)
        for kind in precision:
            steps = step(Straightforward(ours), kind), step(ours, kind)
            torch.testing.assert_close(
                steps[0](), steps[1](), atol=1e-4 if kind == "float32" else 2e-2, rtol=0
            )
            # Taking turns exposes both to the same load from other programs.
            plain, fast = map(statistics.median, zip(*([seconds(s) for s in steps] for _ in range(repeats))))
            times = {"straightforward (s)": plain, "ours (s)": fast, "speed-up": plain / fast}
            rows.append({"layer": layer.__name__, "precision": kind} | times)
    print_table(rows, f"Batch of {batch} on {target}, {torch.get_num_threads()} threads, median of {repeats}")


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


if __name__ == "__main__":
    typer.run(main)
