"""Object proposals from a pretrained detector, and the features under them."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor

from air_eval.models.layers.counter import overlap
from air_eval.runtime.hub import load_config, load_image_processor, load_weights, loading

_DUPLICATE = 0.7
"""The intersection over union above which a box repeats a more confident one."""


class Detector:
    def __init__(self, name: str, device: torch.device) -> None:
        with loading(name):
            from transformers import AutoModelForObjectDetection

            config = load_config(name)
            renamed = _replace_timm_backbone(config)
            model = load_weights(AutoModelForObjectDetection, name, config=config, key_mapping=renamed)
            self._processor = load_image_processor(name)
        self._model, self._device = model.to(device), device

    def propose(self, photo: Image.Image, count: int) -> Tensor:
        """Up to `count` boxes as fractions of the photo, the most confident first.

        One photo at a time: padding to a batch's size would make the boxes depend on the batch.
        """
        output = self._model(**self._processor(images=photo, return_tensors="pt").to(self._device))
        (found,) = self._processor.post_process_object_detection(output, threshold=0, target_sizes=[(1, 1)])
        return choose_boxes(found["boxes"].clamp(0, 1).cpu(), found["scores"].cpu(), count)


def choose_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Greedy non-maximum suppression. Suppressed boxes come last, to fill up `count`."""
    boxes = boxes[scores.argsort(descending=True, stable=True)]
    repeats = (overlap(boxes, boxes) > _DUPLICATE).triu(1)
    suppressed = torch.zeros(len(boxes), dtype=torch.bool)
    for row in range(len(boxes)):
        if not suppressed[row]:
            suppressed |= repeats[row]
    return boxes[suppressed.argsort(stable=True)[:count]]


def pool_boxes(grid: Tensor, boxes: Tensor) -> Tensor:
    """(P, C): the mean of a (H, W, C) grid over each box, a cell weighing as much as the box covers of it."""
    rows, columns = _coverage(boxes[:, 1::2], grid.shape[0]), _coverage(boxes[:, 0::2], grid.shape[1])
    return (rows[:, :, None] * columns[:, None]).flatten(1) @ grid.flatten(0, 1)


def _coverage(spans: Tensor, cells: int) -> Tensor:
    """(P, cells): the share of each span that lies in each cell. An empty span counts as a thin one."""
    low = spans[:, :1].double().clamp(max=1 - 1e-6)
    high = spans[:, 1:].double().maximum(low + 1e-6)
    return torch.linspace(0, 1, cells + 1).double().clamp(low, high).diff().div(high - low).float()


def _replace_timm_backbone(config: Any) -> dict[str, str] | None:
    """Give DETR transformers' own ResNet for timm's, and return the weights' new names.

    The two are the same network, and timm would bring in torchvision.
    """
    from transformers import ResNetConfig

    depths = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
    backbone = getattr(getattr(config, "backbone_config", None), "backbone", None)
    if config.model_type != "detr" or backbone not in depths or config.dilation:
        return None
    config.backbone_config = ResNetConfig.from_dict({"depths": depths[backbone], "out_features": ["stage4"]})
    parts = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
    for n in range(3):
        parts |= {f"conv{n + 1}": f"layer.{n}.convolution", f"bn{n + 1}": f"layer.{n}.normalization"}
    names = {"conv1": "embedder.embedder.convolution", "bn1": "embedder.embedder.normalization"}
    for stage in range(4):
        for old, new in parts.items():
            names[rf"layer{stage + 1}\.(\d+)\.{old}"] = rf"encoder.stages.{stage}.layers.\1.{new}"
    return {rf"conv_encoder\.model\.{old}": f"model.{new}" for old, new in names.items()}
