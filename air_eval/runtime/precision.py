"""Keeping recurrent layers out of mixed precision."""

from contextlib import AbstractContextManager, nullcontext

import torch


def in_float32(device: torch.device) -> AbstractContextManager:
    """Suspend autocast.

    oneDNN has no bfloat16 LSTM for a CPU with only AVX2. cuDNN runs recurrent layers in float16 instead,
    where small gradients vanish. And on a GPU a step's casts take longer than its products.
    """
    is_known = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if is_known else nullcontext()
