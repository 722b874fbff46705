"""CUDA's rules about devices, on a machine that has none."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.weak import WeakIdKeyDictionary

GPU = torch.device("cuda:0")
MOVES = ("to", "cpu", "copy_", "type_as")


class SimulatedGpu(TorchFunctionMode):
    """All computes on the CPU. The model's tensors, and what comes of them, say that they are on a GPU.

    They cannot meet another tensor, unless that is a number or an index, and cannot become arrays.
    """

    def __init__(self, model):
        super().__init__()
        self._there = WeakIdKeyDictionary({})
        for one in (*model.parameters(), *model.buffers()):
            self._there[one] = True

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, given = function.__name__, tree_leaves((args, kwargs))
        tensors = [one for one in given if isinstance(one, Tensor)]
        is_there = any(one in self._there for one in tensors)
        if function == Tensor.device.__get__ and is_there:
            return GPU
        if name == "device":
            return function(*args, **kwargs or {})
        if name in ("__getitem__", "__setitem__") and args[0] in self._there:
            tensors = [args[0], *(one for one in args[2:] if isinstance(one, Tensor))]
        if is_there and name not in MOVES:
            assert name not in ("numpy", "__array__"), "an array of a GPU's tensor"
            assert all(one in self._there or not one.ndim for one in tensors), f"{name} mixes devices"
        places = [str(one) for one in given if isinstance(one, torch.device | str)]
        if name == "cpu" or {"cpu", str(GPU)}.intersection(places):
            is_there = str(GPU) in places
        args, kwargs = tree_map(lambda one: "cpu" if isinstance(one, torch.device) else one, (args, kwargs))
        result = function(*args, **kwargs or {})
        if any(result is one for one in tensors) and (result in self._there) != is_there:
            result = result if name == "copy_" else result.clone()
        for one in tree_leaves(result) if is_there and name != "copy_" else ():
            if isinstance(one, Tensor):
                self._there[one] = True
        return result
