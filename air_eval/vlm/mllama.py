"""Llama 3.2 Vision: the photo lies in the top left corner of its tiles, which cross-attention layers see."""

from typing import Any

import numpy as np

from air_eval.vlm.adapter import Features
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, View, token_grid


class Mllama(Decoder):
    processor_class = "MllamaProcessor"

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        images, vision = self.processor.image_processor, self.model.config.vision_config
        blank = np.zeros((3, size[1], size[0]), np.uint8)
        fitted, tiles = images.resize(blank, images.size, images.max_image_tiles, images.resample)
        side = vision.image_size // vision.patch_size
        in_tile = side**2 + 1  # a class token comes first
        mosaic = [[token_grid(side, side, tile * in_tile + 1) for tile in row] for row in token_grid(*tiles)]
        bottom, right = np.multiply(tiles, vision.image_size) / fitted.shape[1:]
        # Tiles that the photo does not need are there too, but hidden from the text.
        return Layout((View(np.block(mosaic), (0, 0, right, bottom)),), images.max_image_tiles * in_tile)

    def _tower(self, inputs: Features) -> Features:
        states = self.model.model.multi_modal_projector(
            self.model.model.vision_model(**inputs).last_hidden_state
        )
        return {"cross_attention_states": states.flatten(0, 2).to(self.model.dtype)}
