"""CUDA's rules about devices, on a machine that may have none. The fixture `gpu` gives it.

It finds a tensor on the wrong device. It runs no kernel of CUDA's, and says nothing of speed or rounding.
"""

import os
from collections import Counter
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint

GPU = torch.device("cuda:0")
CPU = torch.device("cpu")
FOLLOW_THE_FIRST = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
TAKE_NO_SCALAR = {"cat", "stack"}
GO_BACK = {"backward", "grad"}


class WrongDevice(AssertionError):
    """What would be an error on a GPU."""


def leaves(value):
    if isinstance(value, list | tuple | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from leaves(one)
    else:
        yield value


def tensors_in(value):
    return [one for one in leaves(value) if isinstance(one, Tensor)]


def is_there(tensor):
    """The mark is on the memory, which views, parameters and saved tensors share."""
    return getattr(_memory(tensor), "is_there", False)


def mark(tensor):
    memory = _memory(tensor)
    memory.is_there = memory.device == CPU


def _memory(tensor):
    with torch._C.DisableTorchFunction():
        return torch.func.debug_unwrap(tensor).untyped_storage()


def names_a_device(value):
    return isinstance(value, torch.device) or (
        isinstance(value, str) and value.split(":")[0] in ("cpu", "cuda")
    )


def on_the_cpu(value):
    return CPU if names_a_device(value) and torch.device(value).type == "cuda" else value


class SimulatedGpu(TorchFunctionMode):
    """Within `with`, the machine has one CUDA GPU, which `device="auto"` chooses.

    All computes on the CPU, but a tensor that was sent to the GPU, and what comes of it, says that it is
    there. It cannot become an array, or meet a tensor of the CPU that is not a number or an index.
    """

    def __init__(self):
        super().__init__()
        self.calls = Counter()
        """How often each function ran on the GPU."""
        self._goes_back_there = False

    def __enter__(self):
        self._patches = ExitStack()
        for owner, name, stand_in in self._stand_ins():
            self._patches.enter_context(patch.object(owner, name, stand_in))
        # A mode reaches neither transformers' loading threads nor what a checkpoint notes of its tensors.
        self._patches.enter_context(patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"))
        self._patches.enter_context(
            patch.dict(checkpoint._allowed_determinism_checks_to_fns, default=torch.numel)
        )
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._patches.close()

    def _stand_ins(self):
        from transformers import modeling_utils
        from transformers.integrations import moe

        yield torch.cuda, "device_count", lambda: 1
        yield torch.cuda, "set_device", lambda _: None
        yield torch.cuda, "is_bf16_supported", lambda **_: False
        yield torch.autograd, "_engine_run_backward", self._watching(torch.autograd._engine_run_backward)
        yield BackwardCFunction, "apply", self._with_gradients_there(BackwardCFunction.apply)
        yield torch.cuda, "get_device_capability", lambda *_, **__: (9, 0)
        yield moe, "_DEVICE_STRATEGIES", {}
        yield modeling_utils, "caching_allocator_warmup", lambda *_: None
        yield modeling_utils.PreTrainedModel, "set_use_kernels", lambda *_: None

    def _watching(self, run_backward):
        """torch turns a mode off within each call, and so for hooks and our own backward passes."""

        def watched(*args, **kwargs):
            TorchFunctionMode.__enter__(self)
            try:
                return run_backward(*args, **kwargs)
            finally:
                TorchFunctionMode.__exit__(self, None, None, None)

        return watched

    def _with_gradients_there(self, backward):
        def checked(context, *gradients):
            if not self._goes_back_there:
                return backward(context, *gradients)
            for one in tensors_in(gradients):
                mark(one)
            if not all(map(is_there, tensors_in(result := backward(context, *gradients)))):
                raise WrongDevice(f"{type(context).__name__} gives a gradient on the CPU")
            return result

        return checked

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        tensors = tensors_in((args, kwargs))
        there = [is_there(one) for one in tensors]
        if name == "__get__" and any(there):
            attribute = getattr(function.__self__, "__name__", None)
            if attribute in ("device", "is_cpu"):
                return GPU if attribute == "device" else False
        if name in GO_BACK:
            self._goes_back_there = any(there)
        if name == "register_hook" and any(there):
            return function(args[0], partial(_with_gradient_there, args[1]))
        if name == "histc":  # Only CUDA's counts integers.
            args = (args[0].float(), *args[1:])
        ends_there = _destination(name, args, kwargs, tensors, there)
        self.calls[name] += ends_there
        args = args if name != "to" else tuple(map(on_the_cpu, args))
        kwargs = kwargs | ({"device": on_the_cpu(kwargs["device"])} if "device" in kwargs else {})
        result = function(*args, **kwargs)
        if name in ("to", "cpu", "type_as", "as_tensor", "asarray") and is_there(result) != ends_there:
            result = result.clone()
        if ends_there and name not in FOLLOW_THE_FIRST:
            for one in tensors_in(result):
                mark(one)
        return result


def _destination(name, args, kwargs, tensors, there):
    """Whether the result is on the GPU. Raises what CUDA would."""
    named = [one for one in (*(args if name == "to" else ()), kwargs.get("device")) if names_a_device(one)]
    is_sent = torch.device(named[0]).type == "cuda" if named else None
    if kwargs.get("generator") is not None and (any(there) if is_sent is None else is_sent):
        raise WrongDevice(f"{name} has a generator of the CPU")
    if is_sent is not None:
        return is_sent
    if name == "cpu" or not any(there):
        return False
    if name in ("to", "type_as", "__set__"):
        return there[-1]
    if name in FOLLOW_THE_FIRST or name.startswith("new_"):
        return there[0]
    if name in ("numpy", "__array__"):
        raise WrongDevice("an array of a GPU's tensor")
    if name in ("__getitem__", "__setitem__"):
        is_indexed = any(isinstance(one, list) or getattr(one, "ndim", 0) for one in _as_tuple(args[1]))
        if not is_indexed:
            return there[0]
        if there[0]:
            tensors = tensors_in(args[2:])
    if any(not is_there(one) and (one.ndim or name in TAKE_NO_SCALAR) for one in tensors):
        raise WrongDevice(f"{name} mixes devices")
    return True


def _with_gradient_there(hook, gradient):
    mark(gradient)
    return hook(gradient)


def _as_tuple(index):
    return index if isinstance(index, tuple) else (index,)
