"""The files of a pretrained model or an adapter, in a folder or on the hub."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from air_eval.vlm.weights import tensor_digest

_WEIGHTS = [
    f"{file}{index}" for file in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
]
_WHAT_IS_LOADED = (
    *("*config.json", "*.safetensors", "pytorch_model*.bin", "adapter_model.bin"),
    *("chat_template.*", "tokenizer.*", "vocab.*", "merges.txt", "*_tokens*.json"),
)


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str | None = None

    def has(self, *files: str) -> bool:
        """Whether any of these is there. Nothing is downloaded."""
        from transformers.utils import has_file

        return any(has_file(self.name, file, revision=self.revision) for file in files)

    def has_weights(self) -> bool:
        return self.has(*_WEIGHTS)

    def read(self, file: str) -> dict[str, Any] | None:
        """A JSON file, if it is there."""
        if (path := self._fetch(file)) is None:
            return None
        if not isinstance(content := json.loads(path.read_bytes()), dict):
            raise ValueError(f"its {file} holds no settings")
        return content

    def fingerprint(self, file: str) -> str:
        """Changes with the model, and needs no download but `file`: on the hub it is the commit."""
        path = self._fetch(file)
        assert path is not None
        if not Path(self.name).is_dir():
            return path.parent.name[:12]
        files = sorted({one for pattern in _WHAT_IS_LOADED for one in path.parent.glob(pattern)})
        return hashlib.sha256(" ".join(map(file_digest, files)).encode()).hexdigest()[:12]

    def _fetch(self, file: str) -> Path | None:
        from transformers.utils import cached_file

        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        found = cached_file(
            self.name, file, revision=self.revision, _raise_exceptions_for_missing_entries=False
        )
        return None if found is None else Path(found)


def file_digest(path: Path) -> str:
    if path.suffix == ".safetensors":
        with safe_open(path, "pt") as tensors:
            return tensor_digest(map(tensors.get_tensor, sorted(tensors.keys())))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
