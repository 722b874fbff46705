"""Choosing a batch's next tokens as the model's own `generate` does without sampling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Greedy:
    """The replies so far. One that stops leaves the batch; one that is cut off has `most + 1` tokens."""

    def __init__(
        self,
        model: Any,
        prompts: Sequence[Sequence[int]],
        stop: Sequence[int],
        most: int,
        device: torch.device,
    ) -> None:
        self._device, self._stop, self._most = device, stop, most
        self._prompts = [torch.tensor([prompt]).to(device, non_blocking=True) for prompt in prompts]
        self._shared = _rules(model, self._prompts[0], most)
        self._own = []
        if any(type(rule).__name__ != "RepetitionPenaltyLogitsProcessor" for rule in self._shared):
            # They may count a prompt's tokens, so each prompt has its own.
            self._own = [self._shared, *(_rules(model, prompt, most) for prompt in self._prompts[1:])]
        elif self._shared:
            # The penalty asks only which tokens have come, so repeating one pads a prompt.
            longest = max(map(len, prompts))
            padded = [[prompt[0]] * (longest - len(prompt)) + list(prompt) for prompt in prompts]
            self._padded = torch.tensor(padded, device=device)
        self.replies: list[list[int]] = [[] for _ in prompts]
        self.going = list(range(len(prompts)))
        """The replies that are still in the batch, in its order."""

    def choose(self, logits: Tensor) -> list[int]:
        """Add a token to each reply from (batch, vocabulary). Returns the rows of the batch that go on."""
        if self._shared:
            logits = self._ruled(logits.to(self._device, torch.float32))
        kept = []
        for row, (reply, token) in enumerate(zip(self.going, logits.argmax(dim=-1).tolist())):
            if token not in self._stop:
                self.replies[reply].append(token)
                kept += [row] * (len(self.replies[reply]) <= self._most)
        self.going = [self.going[row] for row in kept]
        return kept

    def last_tokens(self) -> Tensor:
        """(batch, 1): what was chosen for the replies that go on."""
        return torch.tensor([self.replies[reply][-1:] for reply in self.going], device=self._device)

    def _ruled(self, logits: Tensor) -> Tensor:
        # Each row is its reply's number, and then its tokens.
        rows = torch.tensor([[reply, *self.replies[reply]] for reply in self.going], device=self._device)
        if not self._own:
            return self._shared(torch.cat([self._padded[rows[:, 0]], rows[:, 1:]], dim=1), logits)
        return torch.cat(
            [
                self._own[reply](torch.cat([self._prompts[reply], said[None, 1:]], dim=1), own[None])
                for reply, said, own in zip(self.going, rows, logits)
            ]
        )


def _rules(model: Any, prompt: Tensor, most: int) -> Any:
    """What the checkpoint's generation settings do to the logits, such as Qwen's penalty on repeating."""
    return model.generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=most,
        do_sample=False,
        num_beams=1,
        use_cache=False,
        cache_implementation=None,  # Gemma 3 names one
        custom_generate=lambda *_, logits_processor, **__: logits_processor,
    )
