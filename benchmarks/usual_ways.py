"""What the benchmarks of pretrained models set `attend` beside."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from air_eval.grading.rules import normalise_answer
from air_eval.vlm.adapter import Encoded, Posed
from air_eval.vlm.blip import Blip
from air_eval.vlm.feed import Feed
from air_eval.vlm.photos import Photo
from air_eval.vlm.replies import MAX_REPLY_TOKENS


@torch.inference_mode()
def usual(adapter: Any, photo: Image, question: str) -> tuple[np.ndarray, str]:
    model, options = adapter.model, {"max_new_tokens": MAX_REPLY_TOKENS, "do_sample": False}
    if isinstance(adapter, Blip):
        inputs, text = adapter.processor(photo, question, return_tensors="pt"), model.config.text_config
        # The model's forward pass hands output_attentions to both of these, but returns only the first's.
        image = model.vision_model(inputs["pixel_values"], output_attentions=True).last_hidden_state
        encoded = model.text_encoder(inputs["input_ids"], encoder_hidden_states=image, output_attentions=True)
        rows = torch.cat(encoded.cross_attentions)
        answer = model.text_decoder.generate(
            input_ids=torch.tensor([[text.bos_token_id]]),
            encoder_hidden_states=encoded.last_hidden_state,
            eos_token_id=text.sep_token_id,
            **options,
        )[0, 1:]
    else:
        inputs = adapter.process(photo, question)
        output = model.generate(**inputs, output_attentions=True, return_dict_in_generate=True, **options)
        rows = torch.cat([layer[:, :, -1:] for layer in output.attentions[0]])
        answer = output.sequences[0, inputs["input_ids"].shape[1] :]
    said = adapter.tokenizer.decode(answer, skip_special_tokens=True)
    return rows.mean(dim=(0, 1, 2)).float().cpu().numpy(), normalise_answer(said)


def one_at_a_time(adapter: Any, photos: Sequence[Photo]) -> list[str]:
    """The usual recipe: eager attention and `output_attentions`, for each question by itself."""
    adapter.model.set_attn_implementation("eager")
    answers = [usual(adapter, photo.picture(), one)[1] for photo in photos for one in photo.questions]
    adapter.model.set_attn_implementation(adapter.attention_implementation)
    return answers


def floor(
    adapter: Any, photos: Sequence[Photo], at_once: int, tokens: int = MAX_REPLY_TOKENS
) -> Callable[[], object]:
    """The model's own `generate` in batches, on each photo's first question. It is preprocessed now."""

    def inputs(some: Sequence[Photo]) -> Any:
        pictures, texts = [one.picture() for one in some], [one.questions[0] for one in some]
        options: dict[str, Any] = {"padding": True, "return_tensors": "pt", **adapter.image_options}
        if not isinstance(adapter, Blip):
            pictures, texts = [[one] for one in pictures], list(map(adapter._prompt, texts))
            options["padding_side"] = "left"
        return adapter.processor(images=pictures, text=texts, **options).to(
            adapter.device, adapter.model.dtype
        )

    batches = [inputs(photos[start : start + at_once]) for start in range(0, len(photos), at_once)]
    generate = torch.no_grad()(adapter.model.generate)
    return lambda: [generate(**one, max_new_tokens=tokens, do_sample=False).tolist() for one in batches]


def answers_alone(adapter: Any, photos: Sequence[Photo], batch_size: int | None = None) -> list[str]:
    """Our own run with no generic prompt, no probability of the right answer, no maps and no file."""

    @torch.no_grad()
    def answer(some: list[Photo], images: list[Encoded]) -> list[list[int]]:
        with adapter._computing("a smaller batch"):
            posed = [Posed(image, photo.questions) for photo, image in zip(some, images)]
            return adapter._answer(adapter._pose(posed, ())[0])

    with Feed(adapter, batch_size, cache=0) as feed:
        replies = list(feed.run(feed.batches(photos), answer))
    return [normalise_answer(adapter.tokenizer.decode(one, skip_special_tokens=True)) for one in replies]
