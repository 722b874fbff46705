"""Loading a model's processor, of which an adapter may bring any part."""

from typing import Any

from air_eval.vlm.repository import Repository

_SETTINGS = "processor_config.json"
_IMAGES = "preprocessor_config.json"
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt")


def load_processor(kind: Any, source: Repository, **parts: Any) -> Any:
    return kind.from_pretrained(
        source.name,
        revision=source.revision or "main",
        backend="pil",  # the same pixels with torchvision as without
        trust_remote_code=False,
        **parts,
    )


def adapted_processor(kind: Any, adapter: Repository, base: Repository) -> Any:
    """Each part is the adapter's if it has saved it, as training may change the template or the sizes."""
    settings = adapter.read(_SETTINGS)
    is_own = {
        "image_processor": adapter.has(_IMAGES) or "image_processor" in (settings or {}),
        "tokenizer": adapter.has(*_VOCABULARIES),
    }
    if all(is_own.values()) and not base.has(_SETTINGS, _IMAGES):
        return load_processor(kind, adapter)
    inherited = load_processor(kind, base)
    parts = {part: getattr(inherited, part) for part in is_own if not is_own[part]}
    processor = load_processor(kind, adapter, **parts)
    template = processor.chat_template or processor.tokenizer.chat_template
    if settings is None:
        processor = load_processor(kind, base, **{part: getattr(processor, part) for part in is_own})
    # A base's tokenizer may have a template for text alone, which saving the tokenizer copies.
    is_changed = template and template != inherited.tokenizer.chat_template
    processor.chat_template = template if is_changed else inherited.chat_template or template
    return processor
