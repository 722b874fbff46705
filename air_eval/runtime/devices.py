"""Where and in what precision a model runs, and the processes that share the work."""

import gc
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import distributed, nn

from air_eval.errors import AirError
from air_eval.runtime.spreading import under_torchrun

T = TypeVar("T")
_NO_MEMORY = re.compile("out of memory|[Cc]an(?:'t|not) allocate memory|_ALLOC_FAILED")


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. Under torchrun, each process takes its own GPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available = [kind for kind, count in counts.items() if count]
    kind, _, number = (available[0] if name == "auto" else str(name)).partition(":")
    if kind == "cuda" and not number:
        number = os.environ.get("LOCAL_RANK", "0")
        if int(number) >= counts[kind] > 0:
            raise AirError(
                f"This machine has more processes than GPUs ({counts[kind]}). Start fewer, or let them share "
                'one with `device="cuda:0"`.'
            )
    if kind not in available or (number and not (number.isdecimal() and int(number) < counts[kind])):
        found = ", ".join(f"{counts[kind]} {kind}" for kind in available)
        wanted = f"{kind}:{number}" if number else kind
        raise AirError(f'There is no device {wanted!r}. This machine has {found}; or give `device="auto"`.')
    if kind == "cuda" and under_torchrun():
        torch.cuda.set_device(int(number))  # or pinned memory would take room on the first GPU
    return torch.device(kind, int(number)) if kind == "cuda" else torch.device(kind)


def autocast(device: torch.device, precision: str = "auto") -> AbstractContextManager:
    """`auto` trains in bfloat16 on a CUDA GPU that has it, and in float32 elsewhere."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bfloat16" or (precision == "auto" and native):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


@contextmanager
def computing(advice: str) -> Iterator[None]:
    """Around every run of a model, also as a decorator. `advice` says how to need less memory.

    Left alone, cuDNN rounds float32 convolutions and recurrent layers to ten bits, and a GPU's scores
    then differ from the CPU's in the third decimal.
    """
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    except RuntimeError as error:
        # Only CUDA's allocator has a class of error for it.
        if not (isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error))):
            raise
        raise AirError(f"The device ran out of memory. {advice}") from error
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def free_memory() -> None:
    """Hand back what models that nothing refers to any longer have held."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def seed_torch(device: torch.device, *key: int) -> None:
    """Start torch's random numbers from `key`, such as (seed, step): then no generator needs saving."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@dataclass(frozen=True)
class Team:
    """This process among those that torchrun started."""

    device: torch.device
    rank: int = 0
    size: int = 1
    replicas: list[nn.Module] = field(default_factory=list, compare=False, repr=False)
    """Each holds the processes' group, so only the team holds them, and only while it is joined."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, item: T) -> list[T]:
        """Every process's item, in every process."""
        items = [item] * self.size
        if self.size > 1:
            distributed.all_gather_object(items, item)
        return items

    def replicate(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the processes."""
        if self.size == 1:
            return module
        self.replicas.append(nn.parallel.DistributedDataParallel(module, find_unused_parameters=True))
        return cast(nn.Module, weakref.proxy(self.replicas[-1]))


@contextmanager
def joined(device: torch.device) -> Iterator[Team]:
    """Join torchrun's processes, if there are any.

    Nothing may hold their group at the end, or its threads run on. One that then frees a tensor while Python
    shuts down aborts the process.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)
    starts = under_torchrun() and not distributed.is_initialized()
    if starts:
        # Its functions keep the group of the moment as a default argument, and every optimiser imports it.
        import_module("torch.distributed.nn.functional")
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    together = distributed.is_available() and distributed.is_initialized()
    team = Team(device, distributed.get_rank(), distributed.get_world_size()) if together else Team(device)
    try:
        yield team
    finally:
        team.replicas.clear()
        if starts:
            distributed.destroy_process_group()
