"""A model that is to be evaluated: checked when it is made, and run later."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace as with_fields
from pathlib import Path
from typing import Any, Protocol

import msgspec

from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError, gathering_doubts
from air_eval.formats.arrays.zips import list_members
from air_eval.formats.bundle import read_index
from air_eval.formats.features.store import open_features
from air_eval.formats.files import PathLike, read_bytes, reading
from air_eval.models.attend import attend_checkpoint
from air_eval.models.checkpoint import load_checkpoint
from air_eval.study.study import Study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.asking import Asking
from air_eval.vlm.attend import attend_photos, check_resumable
from air_eval.vlm.loading import Blueprint
from air_eval.vlm.methods import DEFAULT_METHOD
from air_eval.vlm.photos import Photo
from air_eval.vlm.repository import file_digest

Settings = dict[str, str]


class Entrant(Protocol):
    wanted: dict[str, Settings]
    """For each of its sources, by the ending of the name, the settings that it must have."""

    def settings_of(self, file: Path) -> Settings | None:
        """Of a file from an earlier run, or None if that is not worth keeping."""

    def check_resumable(self, files: Mapping[str, Path]) -> None:
        """Refuse an unfinished run for these files that had other settings."""

    def attend(self, files: Mapping[str, Path], label: str, replace: bool) -> None:
        """Write these of its sources' files."""

    def info(self, file: Path) -> SourceInfo | None:
        """What to score a file with, if not its own description."""


class Pretrained:
    def __init__(self, model: Adapter | Blueprint, photos: list[Photo], asking: Asking) -> None:
        self._model, self._photos, self._asking = model, photos, asking
        study = photos[0].study
        adapter = asking.fitted(model.shell if isinstance(model, Blueprint) else model, study)
        asked = " ".join([study.manifest.digest, *(photo.key for photo in photos)])
        count, own = sum(len(photo.questions) for photo in photos), model.settings
        questions = f"{count} ({hashlib.sha256(asked.encode()).hexdigest()[:8]})"
        self._noted = {"files": own.get("files", ""), "questions": questions}
        self._methods = {
            "-generated" * asking.generates + f"-{method}" * (method != DEFAULT_METHOD): method
            for method in asking.methods
        }
        self.wanted = {
            ending: own | {"instruction": adapter.instruction} | asking.settings(method) | self._noted
            for ending, method in self._methods.items()
        }

    def settings_of(self, file: Path) -> Settings | None:
        return _read_info(file).settings

    def _narrowed(self, files: Mapping[str, Path]) -> tuple[Asking, dict[str, Path]]:
        paths = {self._methods[ending]: file for ending, file in files.items()}
        return with_fields(self._asking, methods=tuple(paths)), paths

    def check_resumable(self, files: Mapping[str, Path]) -> None:
        check_resumable(*self._narrowed(files), self.wanted[next(iter(files))])

    def attend(self, files: Mapping[str, Path], label: str, replace: bool) -> None:
        asking, paths = self._narrowed(files)
        attend_photos(
            self._model, self._photos, {}, asking, paths, replace=replace, label=label, noted=self._noted
        )

    def info(self, file: Path) -> SourceInfo | None:
        return None


class Trained:
    """A checkpoint of `train`. It runs so quickly that a file which was never scored is made again."""

    def __init__(self, checkpoint: PathLike, study: Study, options: dict[str, Any]) -> None:
        self._checkpoint, self._study, self._options = checkpoint, study, options
        with gathering_doubts(quiet=True):
            loaded = load_checkpoint(checkpoint, options.get("device", "auto"))
        if features := options.get("features") or loaded.find_features(study.manifest.dataset):
            open_features(features)
        elif loaded.card.feature_kind != "pixels":
            raise AirError(f"{loaded.path}: does not say where its features are. Give `features=`.")
        self._noted = {
            "files": hashlib.sha256(read_bytes(loaded.path)).hexdigest()[:12],
            "features": file_digest(Path(features)) if features else "",
            "limit": str(options.get("limit", "")),
        }
        self.wanted = {"": self._noted}

    def settings_of(self, file: Path) -> Settings | None:
        return None

    def check_resumable(self, files: Mapping[str, Path]) -> None:
        """It keeps no unfinished work."""

    def attend(self, files: Mapping[str, Path], label: str, replace: bool) -> None:
        attend_checkpoint(self._checkpoint, self._study, files[""], replace=True, **self._options)

    def info(self, file: Path) -> SourceInfo | None:
        own, noted = _read_info(file), {name: value for name, value in self._noted.items() if value}
        return msgspec.structs.replace(own, settings=own.settings | noted, warnings=(), map_warnings=())


def _read_info(file: Path) -> SourceInfo:
    with reading(file, "a file from `air_eval.attend()`"):
        names, rows = list_members(file)
        return read_index(file, dict(zip(names, rows.tolist()))).info
