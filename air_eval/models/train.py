"""Training a registered model into a folder."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import torch

from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike
from air_eval.formats.locks import locked
from air_eval.grading.performance import mean_credit
from air_eval.models.checkpoint import CHECKPOINT, Card, mark_finished, save_checkpoint
from air_eval.models.data.batching import Batcher, watching_loaders
from air_eval.models.data.dataset import Dataset
from air_eval.models.inference import decide, probabilities, run
from air_eval.models.training.folder import Position, State, find_state, save_state
from air_eval.models.training.loop import Optimiser, Row, fit
from air_eval.models.training.setup import Setup, set_up
from air_eval.runtime.devices import Team, computing, joined, pick_device


@dataclass(frozen=True)
class Run:
    checkpoint: Path
    history: pd.DataFrame
    """The log: `step`, `epoch`, `rate`, `loss`, each term with its weight, and `accuracy` after an epoch."""
    accuracy: float | None
    """The checkpoint's, on the validation data."""
    leads: bool = True
    """False in all of torchrun's processes but the one that writes."""


@computing('Give a smaller batch, as in `settings={"batch_size": 32}`, or train on several GPUs.')
def train(
    model: str,
    data: Dataset,
    out: PathLike,
    *,
    validation: Dataset | None = None,
    human: Dataset | None = None,
    preset: str = "paper",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    glove: PathLike | None = None,
    device: str = "auto",
    workers: int = 0,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Train the model named `model` on `data`, and leave its checkpoint, log and state in the folder `out`.

    `data` and `validation`, which is measured after each epoch, come from `load_dataset`. `human`, from
    `human_dataset`, is for HAN. `settings` changes the settings and recipe of the `preset`. `seed` decides
    the first weights, the order and the dropout, and `glove` is a file of first word vectors. `workers`
    processes read batches ahead, and `quiet` hides the progress. `device` is `auto`, `cpu`, `cuda`,
    `cuda:N` or `mps`.

    With `resume`, a run that was stopped goes on, and ends with the weights it would have had.
    """
    folder = Path(out)
    with joined(pick_device(device)) as team, torch.random.fork_rng(devices=[]):
        quiet = quiet or not team.leads
        setup = set_up(model, preset, settings or {}, seed, data, validation, human, glove, folder, quiet)
        identity = _identity(setup.card, data, validation, human, glove)
        with _locked(folder, team), watching_loaders():
            state = find_state(folder, identity, resume)
            team.gather(None)  # nobody writes before all have looked
            if state is None and human is not None:
                _fit_teacher(setup, human, team, quiet)
            session = Session(setup, data, validation, folder, team, state or Position(identity))
            session.train(workers, quiet)
    position = session.position
    return Run(folder / CHECKPOINT, pd.DataFrame(position.history), position.accuracy, team.leads)


class Session:
    """The loop with its validation and its saving."""

    def __init__(
        self,
        setup: Setup,
        data: Dataset,
        validation: Dataset | None,
        folder: Path,
        team: Team,
        start: State | Position,
    ) -> None:
        self.setup, self.folder, self.team = setup, folder, team
        self.optimiser = Optimiser(setup.model, setup.card.recipe, team)
        self.data = Batcher(data, setup.words, setup.answers, setup.model.needs_programs)
        self.validation = Batcher(validation, setup.words, setup.answers) if validation else None
        if isinstance(start, State):
            setup.model.load_state_dict(start.weights)
            self.optimiser.restore(start.moments)
        self.position = start.position if isinstance(start, State) else start

    def train(self, workers: int, quiet: bool) -> None:
        position, card = self.position, self.setup.card
        if position.step == 0:
            self._save_state()
        elif not quiet:
            log.info(f"Resuming after step {position.step:,}.")
        if card.recipe.epochs == 0:
            self._end_epoch({"epoch": 0})
            self._save_state()
        for row, ends_epoch in fit(self.optimiser, self.data, card.seed, position.step, workers, quiet):
            if ends_epoch:
                self._end_epoch(row)
            position.step = int(row["step"])
            position.history.append(row)
            self._save_state()
            if not quiet:
                log.info(describe(row))
        self.team.gather(None)  # the checkpoint is there when any process returns

    def _end_epoch(self, row: Row) -> None:
        """Validate, and keep these weights if they are the best."""
        accuracy, best = self._validate(), self.position.accuracy
        if accuracy is not None:
            row["accuracy"] = accuracy
        if accuracy is None or best is None or accuracy > best or self.setup.card.recipe.keep == "last":
            self.position.accuracy = accuracy
            card = msgspec.structs.replace(
                self.setup.card, epochs_trained=round(row["epoch"]), accuracy=accuracy, finished=False
            )
            if self.team.leads:
                save_checkpoint(self.folder / CHECKPOINT, self.setup.model, card)
        if self.team.leads and row["epoch"] == self.setup.card.recipe.epochs:
            mark_finished(self.folder / CHECKPOINT)

    def _validate(self) -> float | None:
        if self.validation is None:
            return None
        team, recipe, dataset = self.team, self.setup.card.recipe, self.validation.dataset
        batches = self.validation.by_image(-(-recipe.batch_size // team.size))[team.rank :: team.size]
        outputs = run(self.setup.model, self.validation, batches, team.device, recipe.precision)
        own = decide(dataset, self.setup.answers, ((rows, probabilities(out)) for rows, _, out in outputs))
        decided = {row: answer for part in team.gather(own) for row, (answer, _) in part.items()}
        return mean_credit(dataset.credit([decided[row] for row in range(len(dataset))]))

    def _save_state(self) -> None:
        if self.team.leads:
            save_state(
                self.folder, State(self.position, self.setup.model.state_dict(), self.optimiser.state())
            )


def describe(row: Row) -> str:
    terms = [
        f"{name.removesuffix('_loss')} {value:.3f}" for name, value in row.items() if name.endswith("_loss")
    ]
    accuracy = f", validation accuracy {row['accuracy']:.2%}" if "accuracy" in row else ""
    when = f"Epoch {row['epoch']:.2f}, step {row['step']:,}"
    return f"{when}: loss {row['loss']:.3f} ({', '.join(terms)}){accuracy}"


def _fit_teacher(setup: Setup, human: Dataset, team: Team, quiet: bool) -> None:
    teacher, epochs = setup.model.teacher()  # type: ignore[misc]
    # Human data is scarce: small batches give it enough steps.
    changes = {
        "epochs": epochs,
        "batch_size": 32,
        "schedule": "cosine",
        "warmup": 0,
        "questions_per_image": 1,
    }
    optimiser = Optimiser(
        teacher.requires_grad_(True), msgspec.structs.replace(setup.card.recipe, **changes), team
    )
    rows = [
        row
        for row, _ in fit(optimiser, Batcher(human, setup.words, setup.answers), setup.card.seed, quiet=quiet)
    ]
    teacher.requires_grad_(False)
    if not quiet:
        log.info(
            f"Human attention, {len(human):,} questions: error {rows[0]['loss']:.4f} → {rows[-1]['loss']:.4f}"
        )


def _identity(
    card: Card, data: Dataset, validation: Dataset | None, human: Dataset | None, glove: PathLike | None
) -> dict[str, Any]:
    datasets = {"training data": data, "validation data": validation, "human data": human}
    return (
        {"model": card.model, "seed": card.seed, "GloVe": Path(glove).name if glove else None}
        | card.settings
        | msgspec.structs.asdict(card.recipe)
        | {name: dataset.fingerprint() if dataset else None for name, dataset in datasets.items()}
    )


def _locked(folder: Path, team: Team) -> AbstractContextManager:
    """Keep a second run out of the folder."""
    if folder.exists() and not folder.is_dir():
        raise AirError(f"{folder}: is a file. Give `out=` a folder.")
    busy = f"{folder}: another process is training there. Wait for it, or give another `out=`."
    return locked(folder / ".lock", busy=busy) if team.leads else nullcontext()
