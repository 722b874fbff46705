"""InternVL: the photo is stretched to the tiles nearest its shape, and a thumbnail follows them."""

import math
from typing import Any

from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, tiles_then_thumbnail


class InternVL(Decoder):
    processor_class = "InternVLProcessor"

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        images = self.processor.image_processor
        most = max(1, resolution**2 // (images.size["height"] * images.size["width"]))
        return {"min_patches": min(images.min_patches, most), "max_patches": most}

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        from transformers.models.got_ocr2.image_processing_pil_got_ocr2 import get_optimal_tiled_canvas

        pictures, _, height, width = inputs["pixel_values"].shape
        # The pixel shuffle merges squares of patches, and keeps them in reading order.
        side = math.isqrt(self.processor.image_seq_length)
        tiles = pictures - 1
        columns, rows = (
            get_optimal_tiled_canvas(size[::-1], (height, width), tiles, tiles) if tiles else (0, 0)
        )
        return tiles_then_thumbnail(rows, columns, side)
