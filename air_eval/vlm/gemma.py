"""Gemma 3, which may add crops to its stretched photo, and PaliGemma, whose image sees the question."""

import math
import re
from typing import Any, ClassVar, Self

import numpy as np

from air_eval.errors import AirError
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import Layout, View, token_grid


class Gemma3(Decoder):
    processor_class = "Gemma3Processor"

    def __init__(self, model: Any, processor: Any, **options: Any) -> None:
        super().__init__(model, processor, **options)
        # The processor's defaults would overrule what its image processor has been set to.
        own = processor.image_processor.to_dict().items()
        saved = {name: one for name, one in own if "pan_and_scan" in name and one is not None}
        self.image_options = saved | self.image_options

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        side = self.model.config.vision_config.image_size
        if resolution < side:
            raise AirError(
                f"This Gemma 3 sees {side} pixels or more, so `resolution=` cannot be {resolution}."
            )
        return {"do_pan_and_scan": resolution >= 2 * side, "pan_and_scan_max_num_crops": resolution // side}

    def _as_processed(self, prompt: str) -> str:
        marked = f"{self.tokenizer.image_token}{self.tokenizer.eoi_token}\n\n"
        return prompt.replace(self.tokenizer.boi_token, marked)

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        side, crops = math.isqrt(self.processor.image_seq_length), len(inputs["pixel_values"]) - 1
        views, axis = [View(token_grid(side, side))], int(size[1] > size[0])
        if crops:
            # They lie in a line along the longer side. The last is a few pixels short.
            grids = [token_grid(side, side, first=(crop + 1) * side**2) for crop in range(crops)]
            views.append(View(np.concatenate(grids, axis=1 - axis)))
        return Layout(tuple(views), (crops + 1) * side**2)


class PaliGemma(Decoder):
    """It is given tasks, such as `answer en` and `caption en`, and has no chat template."""

    processor_class = "PaliGemmaProcessor"
    attention_implementation = "eager"  # SDPA has no soft cap
    default_instruction = ""
    has_chat_template = False
    caption_request = "caption en"
    reply_marks: ClassVar = {"token_type_ids": 1}

    def for_writing(self, instruction: str) -> Self:
        return self

    def _prompt(self, question: str) -> str:
        task = "" if re.match(r"(answer|caption|describe) en\b", question) else "answer en "
        return f"<image>{task}{self._instructed(question, ' ')}"

    def _as_processed(self, prompt: str) -> str:
        return prompt.replace("<image>", f"<image>{self.tokenizer.bos_token}") + "\n"

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        side = inputs["pixel_values"].shape[-1] // self.model.config.vision_config.patch_size
        return Layout((View(token_grid(side, side)),), side**2)
