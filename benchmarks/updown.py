"""Time UpDown with AiR-M at the paper's sizes, beside the authors' model with the same weights.

    git clone https://github.com/szzexpoi/AiR
    python benchmarks/updown.py AiR

This imports and runs that checkout's code, which needs `transformers`. Both sides get batches that are
already on the device, so reading features is not timed. The script first checks that both give the same
answers, maps and losses. The rows "by Eq. 4" time the default `updown-air-m`, which is a lighter model.
"""

import argparse
import contextlib
import importlib
import io
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from air_eval.models.batch import Batch
from air_eval.models.layers.pooling import first, normalised
from air_eval.models.model import Progress, Shape
from air_eval.models.registry import create_model, find_model
from air_eval.models.supervision.air_m import operation_loss
from air_eval.models.training.loop import Optimiser
from air_eval.runtime.devices import Team, autocast, computing, pick_device

SHAPE = Shape(words=3000, answers=1500, channels=2048, steps=4)
RECIPE = find_model("updown-air-m").presets["paper"].recipe
REGIONS, THEIR_WORDS, THEIR_STEPS = 36, 18, 4
STEP_SHARES = {2: 0.24, 3: 0.61, 4: 0.15}
"""Of GQA's test-dev programs that the authors' model can hold."""
EVALUATED_TOGETHER = 13
"""Questions per image in GQA's balanced splits."""


def make_batch() -> Batch:
    """Random features, 9 ± 3 words, and programs whose length the last word gives away."""
    size = RECIPE.batch_size
    images = torch.randn(size, REGIONS, SHAPE.channels).relu()
    steps = torch.tensor(list(STEP_SHARES))[torch.tensor(list(STEP_SHARES.values())).multinomial(size, True)]
    lengths = (9 + 3 * torch.randn(size)).round().clamp(3, THEIR_WORDS).long()
    words = torch.randint(10, SHAPE.words, (size, int(lengths.max()))) * first(lengths, int(lengths.max()))
    words[torch.arange(size), lengths - 1] = steps
    is_step = first(steps, THEIR_STEPS)
    return Batch(
        images=images,
        image_of=torch.arange(size),
        present=torch.ones(len(images), REGIONS, dtype=torch.bool),
        boxes=torch.zeros(len(images), REGIONS, 4),
        words=words,
        lengths=lengths,
        answers=torch.randint(SHAPE.answers, (size,)),
        steps=steps,
        operations=torch.arange(1, THEIR_STEPS + 1) * is_step,
        targets=normalised(torch.rand(size, THEIR_STEPS, REGIONS) ** 8) * is_step[..., None],
    )


def our_model(batch: Batch, **settings: str) -> Any:
    """A model that has learned when to stop, as the time of inference depends on that."""
    model: Any = create_model("updown-air-m", SHAPE, **settings).to(batch.words.device)
    encoder, planner = model.network.encoder, model.network.attention.planner
    optimizer = torch.optim.Adam(planner.parameters(), 2e-3, fused=True)
    encoder.gru.bias_hh_l0.data.zero_()  # the authors' GRU has no such bias
    question = encoder.eval()(batch).vector.detach()
    for _ in range(60):
        optimizer.zero_grad()
        operation_loss(planner(question, batch).operations, batch).backward()
        optimizer.step()
    return model


class Theirs:
    """The authors' model and losses, with the steps of their training loop."""

    def __init__(self, checkout: Path, ours: Any, device: torch.device) -> None:
        sys.dont_write_bytecode = True
        sys.path[:0] = [str(checkout / "AiR-M" / folder) for folder in ("util", "updown")]
        Tensor.cuda = lambda self: self.to(device)  # type: ignore[assignment,misc,method-assign]
        self.loss = importlib.import_module("loss")
        with contextlib.redirect_stdout(io.StringIO()):
            network = importlib.import_module("ReasonNet").ReasonNet
            self.model = network(word_size=300, nb_embedding=SHAPE.words, nb_answer=SHAPE.answers).to(device)
        self.model.load_state_dict(their_weights(ours.network))
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-9, weight_decay=RECIPE.weight_decay)

    @staticmethod
    def inputs(batch: Any) -> tuple[Tensor, ...]:
        """What their loader gives: an image for each question, padded words, and one-hot labels."""
        words = functional.pad(batch.words, (0, THEIR_WORDS - batch.words.shape[1]))
        operations = functional.one_hot(batch.operations, 9).float()
        answers = functional.one_hot(batch.answers, SHAPE.answers).float()
        return batch.per_question(batch.images), words, answers, operations, batch.targets

    def train(
        self, images: Tensor, words: Tensor, answers: Tensor, operations: Tensor, targets: Tensor
    ) -> None:
        self.optimizer.zero_grad()
        chances, predicted, maps = self.model.train()(images, words, operations)
        attention = self.loss.attention_loss_mask_kld(maps, targets, self.loss.get_mask(operations)[1])
        total = self.loss.cross_entropy(chances, answers) + attention
        (total + 0.5 * self.loss.semantic_loss(predicted, operations)).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.optimizer.step()

    @torch.no_grad()
    def infer(self, images: Tensor, words: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
        return self.model.eval()(images, words)


def their_weights(network: Any) -> dict[str, Tensor]:
    """Our weights under the authors' names."""
    planner, attention, gru = network.attention.planner, network.attention.attention, network.encoder.gru
    layers = {
        "semantic_q": planner.start,
        "semantic_pred": planner.classify,
        "att_v": attention.fusion.left[1],
        "att_s": attention.fusion.right[1],
        "att_p": attention.score[0],
        "att": attention.score[2],
        "v_fc": network.fusion.left[1],
        "q_fc": network.fusion.right[1],
        "fc": network.classify[1],
    }
    weights = {f"{name}.{key}": w for name, layer in layers.items() for key, w in layer.state_dict().items()}
    weights |= {"word_embedding.weight": network.encoder.words.weight, "semantic_embed.weight": planner.embed}
    parts = (tensor.chunk(3) for tensor in (gru.weight_ih_l0, gru.bias_ih_l0, gru.weight_hh_l0))
    for gate, weight, bias, recurrent in zip("rin", *parts):
        cell = "q_model.gru_cell.weight"
        weights |= {f"{cell}_i{gate}.weight": weight, f"{cell}_i{gate}.bias": bias}
        weights[f"{cell}_h{gate}.weight"] = recurrent
    gates, candidate = planner.cell.gates, planner.cell.candidate
    matrices, biases = (*gates.weight.chunk(2), candidate.weight), (*gates.bias.chunk(2), candidate.bias)
    for gate, matrix, bias in zip(("update", "reset", "memory"), matrices, biases):
        for side, half in zip("xh", matrix.chunk(2, 1)):
            weights |= {
                f"semantic_rnn.{gate}_{side}.weight": half,
                f"semantic_rnn.{gate}_{side}.bias": bias / 2,
            }
    return weights


@torch.no_grad()
def check_agreement(ours: Any, theirs: Theirs, batch: Any) -> None:
    inputs = theirs.inputs(batch)
    chances, _, maps = theirs.infer(*inputs)
    output = ours.eval()(batch)
    if not output.frame_counts.equal(batch.steps):
        sys.exit("The model has not learned the programs' lengths, so its time would not be typical.")
    used = first(batch.steps, THEIR_STEPS).to(maps.device)
    their_loss = theirs.loss.attention_loss_mask_kld(maps, batch.targets, used)
    pairs = {
        "answers": (output.logits.softmax(1), chances),
        "maps": (output.frames[used], maps[used]),
        "attention loss": (ours.losses(batch, Progress(0, 1))["attention"].value, their_loss),
    }
    for name, (own, other) in pairs.items():
        torch.testing.assert_close(own, other, rtol=2e-3, atol=0)
        print(f"Same {name}: the largest relative difference is {(own / other - 1).abs().max():.0e}")


def race(jobs: dict[str, Callable[[], object]], repeats: int, device: torch.device) -> None:
    """Run the jobs in turn, so that all meet the same machine, and print their medians against the first."""
    # One thread's CPU time is its running time, less what other programs took.
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + repeats):
        for name, job in jobs.items():
            start = clock()
            job()
            torch.get_device_module(device).synchronize()
            seconds[name].append(clock() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, median in medians.items():
        speed = next(iter(medians.values())) / median
        print(f"  {name:<48}{RECIPE.batch_size / median:8,.0f} questions/s {speed:6.2f}×")


@computing("This benchmark needs a larger device.")
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="a checkout of github.com/szzexpoi/AiR")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if not (arguments.checkout / "AiR-M/updown/ReasonNet.py").is_file():
        parser.error(f"{arguments.checkout} has no AiR-M/updown/ReasonNet.py")
    device = pick_device(arguments.device)
    torch.manual_seed(0)
    batch, batches = make_batch(), {}
    for together in (1, 4, EVALUATED_TOGETHER):
        count = -(-len(batch) // together)
        shared = replace(batch, images=batch.images[:count], present=batch.present[:count])
        batches[together] = replace(shared, image_of=batch.image_of // together).to(device)
    ours, default = our_model(batches[1], equations="released", scorer="deep"), our_model(batches[1])
    theirs = Theirs(arguments.checkout, ours, device)
    print(
        f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}, batch {RECIPE.batch_size}"
    )
    check_agreement(ours, theirs, batches[EVALUATED_TOGETHER])
    their_inputs = theirs.inputs(batches[1])

    def train(model: Any, together: int, precision: str) -> Callable[[], object]:
        optimiser = Optimiser(model, msgspec.structs.replace(RECIPE, precision=precision), Team(device))
        return lambda: (model.train(), optimiser.update(batches[together], Progress(0, 1), rate=1e-9))

    def infer(model: Any, together: int, precision: str) -> Callable[[], object]:
        def job() -> object:
            with torch.no_grad(), autocast(device, precision):
                return model.eval()(batches[together])

        return job

    for title, their_job, job, together in (
        ("Inference", theirs.infer, infer, EVALUATED_TOGETHER),
        ("Training", theirs.train, train, 4),
    ):
        print(title)
        jobs: dict[str, Callable[[], object]] = {"authors', float32": partial(their_job, *their_inputs)}
        for count, precision in ((1, "float32"), (together, "float32"), (together, "bfloat16")):
            jobs[f"ours, {precision}, questions per image: {count}"] = job(ours, count, precision)
        jobs["ours by Eq. 4, float32, questions per image: 1"] = job(default, 1, "float32")
        race(jobs, arguments.repeats, device)


if __name__ == "__main__":
    main()
