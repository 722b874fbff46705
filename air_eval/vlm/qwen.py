"""Qwen2-VL, Qwen2.5-VL, Qwen3-VL and its MoE: the photo keeps its shape, and neighbouring patches merge."""

from typing import Any

from air_eval.vlm.adapter import Features
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, View, token_grid


class Qwen2(Decoder):
    processor_class = "Qwen2VLProcessor"

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        # Despite their names, both limits count pixels.
        least = min(self.processor.image_processor.size["shortest_edge"], resolution**2)
        return {"size": {"shortest_edge": least, "longest_edge": resolution**2}}

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        merged = inputs["image_grid_thw"][0, 1:] // self.model.config.vision_config.spatial_merge_size
        tokens = token_grid(*merged.tolist())
        return Layout((View(tokens),), tokens.size)

    def _position_offsets(self, count: int) -> list[int]:
        # The image takes as many positions as its longer side has tokens.
        return self.model.model.rope_deltas.view(count).tolist()

    def _tower_kind(self, inputs: Features) -> object:
        return None  # The tower strings together the patches of photos of any size.


class Qwen25(Qwen2):
    processor_class = "Qwen2_5_VLProcessor"


class Qwen3(Qwen2):
    processor_class = "Qwen3VLProcessor"
