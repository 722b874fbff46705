"""LLaVA, which crops the photo or pads it to a square, and LLaVA-NeXT, which adds padded tiles."""

from typing import Any

import numpy as np

from air_eval.errors import AirError
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import (
    WHOLE_PHOTO,
    Box,
    Layout,
    View,
    centred,
    padded,
    token_grid,
    within,
)


class Llava(Decoder):
    processor_class = "LlavaProcessor"

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        vision = self.model.config.vision_config
        if vision.model_type not in ("clip_vision_model", "siglip_vision_model"):
            raise AirError(f"The vision tower is a {vision.model_type}. Supported are CLIP and SigLIP.")
        height, width = inputs["pixel_values"].shape[-2:]
        rows, columns = height // vision.patch_size, width // vision.patch_size
        # A side that is no multiple of the patch size loses its last pixels.
        patched = (0, 0, columns * vision.patch_size / width, rows * vision.patch_size / height)
        keeps_class = self.model.config.vision_feature_select_strategy == "full"
        first = int(keeps_class and vision.model_type == "clip_vision_model")
        view = View(token_grid(rows, columns, first), within(patched, self._shown(size, (width, height))))
        return Layout((view,), first + rows * columns)

    def _shown(self, size: tuple[int, int], crop: tuple[int, int]) -> Box:
        images = self.processor.image_processor
        box = WHOLE_PHOTO
        if images.do_pad and hasattr(images, "pad_to_square"):
            square = (max(size), max(size))
            box, size = padded(size, square), square
        if not images.do_center_crop:
            return box
        blank = np.zeros((3, size[1], size[0]), np.uint8)
        height, width = (images.resize(blank, images.size) if images.do_resize else blank).shape[1:]
        return within(centred(crop, (width, height)), box)


class LlavaNext(Decoder):
    processor_class = "LlavaNextProcessor"

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        from transformers.image_processing_utils import get_patch_output_size, select_best_resolution
        from transformers.image_utils import ChannelDimension
        from transformers.models.llava_next.modeling_llava_next import unpad_image

        config = self.model.config
        patch, shape = config.vision_config.patch_size, size[::-1]
        side = config.vision_config.image_size // patch
        height, width = select_best_resolution(shape, config.image_grid_pinpoints)
        fitted = get_patch_output_size(np.empty((0, *shape)), (height, width), ChannelDimension.FIRST)
        # The model drops the rows or columns that are all padding, and ends each row with a newline token.
        tiled = (width // patch, height // patch)
        rows, columns = unpad_image(np.empty((0, *tiled[::-1])), shape).shape[1:]
        box = within(centred((columns, rows), tiled), padded(fitted[::-1], (width, height)))
        mosaic = View(token_grid(rows, columns + 1, first=side**2)[:, :-1], box)
        return Layout((View(token_grid(side, side)), mosaic), side**2 + rows * (columns + 1))
