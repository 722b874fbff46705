"""A run's folder: the checkpoint, the log, and the state to resume from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from torch import Tensor

from air_eval.errors import AirError
from air_eval.formats.files import replacing
from air_eval.models.checkpoint import CHECKPOINT, read_tensors, write_tensors

STATE, LOG = "state.safetensors", "log.csv"


class Position(msgspec.Struct):
    """How far a run has come."""

    identity: dict[str, Any]
    """All that must be the same when it goes on."""
    step: int = 0
    accuracy: float | None = None
    """Of the checkpoint."""
    history: list[dict[str, int | float]] = []


@dataclass(frozen=True)
class State:
    position: Position
    weights: dict[str, Tensor]
    moments: dict[str, Tensor]


def save_state(folder: Path, state: State) -> None:
    tensors = {f"weights/{name}": value for name, value in state.weights.items()}
    tensors |= {f"moments/{name}": value for name, value in state.moments.items()}
    # The log goes first: a run killed in between writes that row again.
    with replacing(folder / LOG) as temporary:
        pd.DataFrame(state.position.history).to_csv(temporary, index=False)
    write_tensors(folder / STATE, tensors, "state", state.position)


def find_state(folder: Path, identity: dict[str, Any], resume: bool) -> State | None:
    """The state to go on from, or None for a new run. Refuses to overwrite another run."""
    found = [name for name in (STATE, CHECKPOINT, LOG) if (folder / name).exists()]
    if found and not resume:
        raise AirError(
            f"{folder}: already holds {found[0]}. Give `resume=True` to go on with it, or another `out=`."
        )
    if STATE not in found:
        if CHECKPOINT in found:
            raise AirError(f"{folder}: has a model but no {STATE} to resume from. Give another `out=`.")
        return None
    tensors, position = read_tensors(folder / STATE, "state", Position)
    if CHECKPOINT not in found and any(row["epoch"] >= 1 for row in position.history):
        raise AirError(f"{folder}: its {CHECKPOINT} is gone. Put it back, or train into another `out=`.")
    for key, value in identity.items():
        before = position.identity.get(key)
        if before != value:
            raise AirError(
                f"{folder}: was started with {key} = {before}, and now it is {value}."
                " Resume with the same options, or give another `out=`."
            )
    weights, moments = (
        {name.removeprefix(part): value for name, value in tensors.items() if name.startswith(part)}
        for part in ("weights/", "moments/")
    )
    return State(position, weights, moments)
