"""SmolVLM and Idefics3: the photo is stretched to whole tiles, and a thumbnail follows them."""

import math
import re
from typing import Any

from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, tiles_then_thumbnail


class Idefics(Decoder):
    # SmolVLM2's own processor differs only in video, for which it needs further packages.
    processor_class = "Idefics3Processor"

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        return {"size": {"longest_edge": resolution}}

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        side = math.isqrt(self.processor.image_seq_len)
        tiles = re.findall(r"<row_(\d+)_col_(\d+)>", self.tokenizer.decode(inputs["input_ids"][0]))
        rows, columns = map(int, tiles[-1]) if tiles else (0, 0)
        return tiles_then_thumbnail(rows, columns, side)
