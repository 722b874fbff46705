"""Weighting a word's map by what the image's tokens stand for, after TAM (Li et al. 2025)."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from air_eval.vlm.adapter import TOKENS_AT_ONCE, Encoded
from air_eval.vlm.decoder import Decoder, ImagePrompt
from air_eval.vlm.reading import finite_array

TEMPERATURE = 6
"""At 1, one image token would take nearly all the weight."""
BLUR = 0.6
"""A Gaussian's σ, in cells."""


@torch.no_grad()
def through_lens(
    adapter: Decoder, image: Encoded[ImagePrompt], words: Sequence[str], maps: np.ndarray
) -> np.ndarray:
    """From (words, image tokens) to (words, H, W), with more weight where a token would predict the word."""
    spelled = [adapter.tokenizer.encode(f" {word}", add_special_tokens=False) for word in words]
    tokens = sorted({token for word in spelled for token in word})
    predicted = [
        finite_array(adapter.model.lm_head(states).float().log_softmax(dim=-1)[:, tokens])
        for states in image.seen.image_states.split(TOKENS_AT_ONCE // 4)
    ]
    of_token = dict(zip(tokens, np.concatenate(predicted).T))
    fits = np.zeros_like(maps)
    for row, word in enumerate(spelled):
        if word:  # A word that the tokenizer drops fits everywhere alike.
            fits[row] = np.mean([of_token[token] for token in word], axis=0)
    weighted = maps * softmax(fits / TEMPERATURE, axis=1) * maps.shape[1]
    return gaussian_filter(image.layout.to_photo(weighted), BLUR, mode="nearest", axes=(1, 2))
