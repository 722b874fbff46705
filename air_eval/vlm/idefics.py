"""SmolVLM and Idefics3: the photo is stretched to whole tiles, and a thumbnail follows them."""

import math
import re
from typing import Any

import numpy as np

from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, View, token_grid


class Idefics(Decoder):
    # SmolVLM2's own processor differs only in video, for which it needs further packages.
    processor_class = "Idefics3Processor"

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        return {"size": {"longest_edge": resolution}}

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        side = math.isqrt(self.processor.image_seq_len)
        tiles = re.findall(r"<row_(\d+)_col_(\d+)>", self.tokenizer.decode(inputs["input_ids"][0]))
        views = [View(token_grid(side, side, first=len(tiles) * side**2))]
        if tiles:
            tile_numbers = token_grid(*map(int, tiles[-1]))
            mosaic = [[token_grid(side, side, first=tile * side**2) for tile in row] for row in tile_numbers]
            views.append(View(np.block(mosaic)))
        return Layout(tuple(views), (len(tiles) + 1) * side**2)
