"""Pixtral and Mistral 3: the photo keeps its shape, and Mistral 3 merges neighbouring patches."""

from typing import Any

from air_eval.errors import AirError
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, View, token_grid


class Pixtral(Decoder):
    processor_class = "air_eval.vlm.pixtral_processor:PixtralProcessor"
    tower_takes_several = False  # It would hold the attention between all their patches.

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        if resolution > (most := self.model.config.vision_config.image_size):
            raise AirError(f"The model has positions for {most} pixels. Give a `resolution=` up to that.")
        return {"size": {"longest_edge": resolution}}

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        config = self.model.config
        cell = config.vision_config.patch_size * getattr(config, "spatial_merge_size", 1)
        # The token that ends each row is one of the text's, so the image's own form a plain grid.
        tokens = token_grid(*(side // cell for side in inputs["pixel_values"].shape[-2:]))
        return Layout((View(tokens),), tokens.size)
