"""A pretrained ResNet, cut after a block of the user's choice."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from air_eval.errors import AirError
from air_eval.runtime.hub import load_config, load_image_processor, load_weights, loading


class ResNetTrunk(nn.Sequential):
    """Normalised pixels (n, 3, S, S) to features (n, C, h, w). Gradients reach the pixels."""

    def __init__(self, blocks: Sequence[nn.Module], mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(*blocks)
        self._mean, self._std = np.array(mean, np.float32), np.array(std, np.float32)

    def prepare(self, photo: Image.Image, size: int) -> Tensor:
        """(3, size, size). The photo is stretched, not cropped, so that the grid covers all of it."""
        pixels = np.asarray(photo.convert("RGB").resize((size, size), Image.Resampling.BICUBIC), np.float32)
        return torch.from_numpy((pixels / 255 - self._mean) / self._std).permute(2, 0, 1)


def load_resnet(name: str = "microsoft/resnet-50", layer: str | int = "layer4") -> ResNetTrunk:
    """Load a ResNet from the Hugging Face hub or a folder, frozen, up to and including `layer`.

    `layer` is a stage (`layer3`, or 3) or a block, by PyTorch's name (`layer3.5`) or Caffe's (`res4b22`).
    """
    with loading(name):
        from transformers import ResNetModel

        config = load_config(name)
        if config.model_type != "resnet":
            raise AirError(f"{name}: it is a {config.model_type} model. Name one like microsoft/resnet-50.")
        stage, block = find_block(str(layer), config.depths)
        processor = load_image_processor(name)
        model = load_weights(ResNetModel, name)
    stages = model.encoder.stages
    blocks = [model.embedder, *stages[:stage], *stages[stage].layers[: block + 1]]
    return ResNetTrunk(blocks, processor.image_mean, processor.image_std).eval()


def find_block(layer: str, depths: Sequence[int]) -> tuple[int, int]:
    """The stage and the block, both from 0, that a layer's name means in a ResNet of these depths."""
    stage = block = -1
    if match := re.fullmatch(r"(?:layer)?(\d)(?:\.(\d+))?", layer):
        stage = int(match[1]) - 1
        if stage in range(len(depths)):
            block = int(match[2]) if match[2] else depths[stage] - 1
    elif match := re.fullmatch(r"res(\d)(?:b(\d+)|([a-z]))", layer):
        stage, block = int(match[1]) - 2, int(match[2]) if match[2] else ord(match[3]) - ord("a")
    if stage not in range(len(depths)) or block not in range(depths[stage]):
        known = ", ".join(f"layer{number}.0–{depth - 1}" for number, depth in enumerate(depths, 1))
        raise AirError(
            f"This ResNet has no layer {layer!r}. Name a stage (layer3) or a block: {known}."
            "\nCaffe's names work too; res4b22 is ResNet-101's."
        )
    return stage, block
