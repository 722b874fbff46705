"""How a pretrained model is asked a study's questions, and which maps are kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from air_eval.errors import AirError
from air_eval.formats.cache import checked_megabytes
from air_eval.study.study import Study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.heads import TOP_HEADS, require_heads
from air_eval.vlm.methods import DEFAULT_METHOD, Method, find_method
from air_eval.vlm.photos import checked_batch_size
from air_eval.vlm.replies import most_tokens

# Small models answer in one word if the question comes first.
REASON_FIRST = (
    'Describe the image, and reason step by step about the question "{question}" '
    'End with "Answer:" and a short answer.'
)
SUPERVISED = "heads"


@dataclass(frozen=True)
class Asking:
    methods: tuple[str, ...]
    heads: int
    layers: bool
    step_maps: bool
    max_tokens: int | None
    """Of a generated reply. None asks for short answers."""
    batch_size: int
    cache: float

    @classmethod
    def checked(
        cls,
        method: str | Sequence[str] = DEFAULT_METHOD,
        heads: int | None = None,
        layers: bool = False,
        step_maps: bool = True,
        generate: bool = False,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        cache: float | None = None,
    ) -> "Asking":
        """From the options of `attend_pretrained`."""
        methods = tuple(dict.fromkeys([method] if isinstance(method, str) else method)) or (DEFAULT_METHOD,)
        for name in methods:
            if name != SUPERVISED:
                find_method(name, SUPERVISED, for_replies=generate)
        if max_tokens is not None and not generate:
            raise AirError("`max_tokens=` bounds what `generate=True` writes. Give both, or neither.")
        if heads is not None and SUPERVISED not in methods:
            raise AirError(f'`heads=` belongs to `method="{SUPERVISED}"`, not to {methods[0]}. Leave it out.')
        most, count = most_tokens(max_tokens) if generate else None, TOP_HEADS if heads is None else heads
        return cls(
            methods, count, layers, step_maps, most, checked_batch_size(batch_size), checked_megabytes(cache)
        )

    @property
    def generates(self) -> bool:
        return self.max_tokens is not None

    @property
    def blind_methods(self) -> dict[str, Method]:
        """Those that see no regions."""
        names = (name for name in self.methods if name != SUPERVISED)
        return {name: find_method(name, for_replies=self.generates) for name in names}

    def fitted(self, adapter: Adapter, study: Study) -> Adapter:
        """The model as it is to be asked, unless it cannot be. It needs no weights for this."""
        for method in self.blind_methods.values():
            adapter.check_method(method)
        if SUPERVISED in self.methods:
            in_a_layer = adapter.model.config.text_config.num_attention_heads
            require_heads(self.heads, len(adapter.layers) * in_a_layer)
        if not self.generates:
            return adapter
        if not isinstance(adapter, Decoder):
            raise AirError(
                f"A {adapter.model.config.model_type} model does not look at the photo while it writes, so "
                "its words have no maps. Leave out `generate=True`, or use a chat model such as SmolVLM."
            )
        # Questions with no right answers, such as requests for a description, are put as they are.
        return adapter.for_writing(REASON_FIRST if any(study.catalog.answers) else "")

    def settings(self, method: str) -> dict[str, str]:
        """What decides one method's maps, beside the model. A setting that is off is empty."""
        return {
            "method": method,
            "max tokens": str(self.max_tokens or ""),
            "step maps": ("reply" if self.generates else "question") * self.step_maps,
            "layers": "kept" * self.layers,
            "top heads": str(self.heads) * (method == SUPERVISED),
        }
