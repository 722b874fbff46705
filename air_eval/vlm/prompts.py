"""What a decoder needs of each way of running its prompts: `shared_prefix` and `whole_prompt`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from air_eval.vlm.greedy import Greedy
from air_eval.vlm.recorder import Recorder

TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids", "cross_attention_mask")
"""A processor's outputs that have an entry for each token."""


class Preface(NamedTuple):
    """What a decoder's processor makes of a photo and the generic prompt, without the pixels."""

    inputs: dict[str, Tensor]
    length: int
    """Of the prompt up to the end of the image."""
    image_columns: Tensor


Observer = Callable[[list[int], Tensor], None]
"""Is shown which replies read a token, and their (replies, layers, heads, image tokens)."""


class Prompts(Protocol):
    """A batch of prompts that have been run. Going on from them leaves them as they are."""

    tokens: list[list[int]]
    last_looks: Tensor
    """(batch, layers, heads, image tokens): the attention of the token that writes the reply's first."""
    end_of_backward: Tensor
    """Going back to it passes through every layer's attention."""

    def generate(self, greedy: Greedy, observe: Observer | None) -> None: ...

    def logits(self, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        """See `Adapter._logits`."""


class ImagePrompt(Protocol):
    """The prompt up to the end of the image."""

    @property
    def image_columns(self) -> Tensor:
        """The image's tokens among the keys of a recorded layer."""

    @property
    def image_states(self) -> Tensor:
        """The last layer's."""

    def ask(self, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> Prompts:
        """Run the (batch, tokens) that follow the image."""


def with_features(inputs: Mapping[str, Any], features: Mapping[str, Any]) -> dict[str, Any]:
    """A model's inputs, with its vision tower's outputs in place of the pixels."""
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    if "cross_attention_states" in features:
        return {name: inputs[name] for name in inputs.keys() & TOKEN_INPUTS} | dict(features)
    outputs = BaseModelOutputWithPooling()
    for name, one in features.items():
        outputs[name] = one
    return {**inputs, "mm_encoder_outputs": {"image": outputs}}


def first_tokens(inputs: Mapping[str, Any], count: int) -> dict[str, Any]:
    return {name: one[:, :count] if name in TOKEN_INPUTS else one for name, one in inputs.items()}
