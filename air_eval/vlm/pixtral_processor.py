"""Pixtral's processor for one photo, as transformers' own cannot be imported without torchvision."""

from typing import Any

from transformers import BatchFeature, ProcessorMixin


class PixtralProcessor(ProcessorMixin):
    """transformers goes by this name to load the tokenizer that has a chat template."""

    def __init__(
        self,
        image_processor: Any,
        tokenizer: Any,
        patch_size: int = 16,
        spatial_merge_size: int = 1,
        chat_template: str | None = None,
        image_token: str = "[IMG]",
        image_break_token: str = "[IMG_BREAK]",
        image_end_token: str = "[IMG_END]",
        **unused: Any,
    ) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)
        self.patch_size, self.spatial_merge_size = patch_size, spatial_merge_size
        self.image_token, self.image_break_token = image_token, image_break_token
        self.image_end_token = image_end_token

    @classmethod
    def from_pretrained(cls, *args: Any, **options: Any) -> Any:
        # Mistral Small 3.1 was published with a pattern that splits words otherwise than in its training.
        return super().from_pretrained(*args, fix_mistral_regex=True, **options)

    def __call__(
        self,
        images: list[Any],
        text: list[str],
        add_special_tokens: bool,
        return_tensors: str,
        **options: Any,
    ) -> BatchFeature:
        cell = self.patch_size * self.spatial_merge_size
        pixels = self.image_processor(images, patch_size=cell, return_tensors=return_tensors, **options)
        height, width = pixels["pixel_values"].shape[-2:]
        rows = [self.image_token * (width // cell)] * (height // cell)
        image = self.image_break_token.join(rows) + self.image_end_token
        tokens = self.tokenizer(
            [prompt.replace(self.image_token, image) for prompt in text],
            add_special_tokens=add_special_tokens,
            return_token_type_ids=False,
            return_tensors=return_tensors,
        )
        return BatchFeature({**tokens, **pixels})
