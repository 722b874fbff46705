"""Models and dataset formats by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import pandas as pd

from air_eval.errors import AirError
from air_eval.models.data.dataset import DataFiles, Dataset
from air_eval.models.model import Model, Settings, Shape
from air_eval.models.recipe import Recipe

T = TypeVar("T")
FeatureKind = Literal["object", "grid", "any", "pixels"]

FAMILIES = (
    "air_eval.models.zoo",
    "air_eval.models.data.gqa",
    "air_eval.models.structured.presets",
    "air_eval.models.data.shapes",
    "air_eval.models.data.clevr",
    "air_eval.models.data.vqa",
)
"""The modules that register something when imported."""


class Preset(NamedTuple):
    settings: Settings
    recipe: Recipe


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable[[Any, Shape], Model]
    presets: Mapping[str, Preset]
    features: FeatureKind
    summary: str
    unused: tuple[str, ...] = ()
    """Settings of its family that make no difference to it."""

    def used(self, settings: Mapping[str, T]) -> dict[str, T]:
        return {key: value for key, value in settings.items() if key not in self.unused}

    def setting_names(self) -> tuple[str, ...]:
        """Its own settings, then the recipe's."""
        settings, recipe = next(iter(self.presets.values()))
        return tuple(self.used(dict.fromkeys(settings.__struct_fields__ + recipe.__struct_fields__)))

    def configure(self, preset: str, changes: Mapping[str, Any]) -> Preset:
        """A preset with some of its settings or recipe changed. Values may be text, as `--set` gives them."""
        settings, recipe = _look_up(self.presets, preset, f"preset of {self.name}")
        known = dict.fromkeys(self.setting_names())
        for key in changes:
            _look_up(known, key, f"setting of {self.name}")
        return Preset(_changed(settings, changes), _changed(recipe, changes))


_models: dict[str, Entry] = {}
_bundled: set[str] = set()
_datasets: dict[str, Callable[[DataFiles], Dataset]] = {}


def register_model(
    name: str,
    build: Callable[[Any, Shape], Model],
    presets: Mapping[str, Preset],
    *,
    features: FeatureKind,
    summary: str,
) -> None:
    """Make `build(settings, shape)` available to training and to checkpoints as `name`."""
    name = name.lower()
    _import_families()
    if name in _bundled:
        raise AirError(f"{name!r} is a bundled model. Give yours another name.")
    _models[name] = Entry(name, build, presets, features, summary)


def bundle_model(name: str, *arguments: Any, **options: Any) -> None:
    """`register_model` for the modules of `FAMILIES`. It takes the fields of an `Entry`."""
    _models[name] = Entry(name, *arguments, **options)
    _bundled.add(name)


def register_dataset(name: str, load: Callable[[DataFiles], Dataset]) -> None:
    name = name.lower()
    if getattr(load, "__module__", None) not in FAMILIES:
        _import_families()
        if name in _datasets and getattr(_datasets[name], "__module__", None) in FAMILIES:
            raise AirError(f"{name!r} is a bundled dataset format. Give yours another name.")
    _datasets[name] = load


def find_model(name: str) -> Entry:
    _import_families()
    return _look_up(_models, name.lower(), "model")


def find_dataset(name: str) -> Callable[[DataFiles], Dataset]:
    _import_families()
    return _look_up(_datasets, name.lower(), "dataset format")


def create_model(name: str, shape: Shape, preset: str = "paper", **settings: Any) -> Model:
    """An untrained model, such as `create_model("mfb-o-soft", Shape(3000, 1500, 2048))`."""
    entry = find_model(name)
    return entry.build(entry.configure(preset, settings).settings, shape)


def list_models() -> pd.DataFrame:
    """One row for each model: `name`, `features`, `presets`, `summary`."""
    _import_families()
    rows = [(e.name, e.features, ", ".join(e.presets), e.summary) for e in _models.values()]
    return pd.DataFrame(rows, columns=["name", "features", "presets", "summary"])


def list_settings(name: str) -> pd.DataFrame:
    """One row for each `setting` of a model and of its recipe, with its value in each preset."""
    entry = find_model(name)
    presets = {
        preset: entry.used(msgspec.structs.asdict(settings) | msgspec.structs.asdict(recipe))
        for preset, (settings, recipe) in entry.presets.items()
    }
    return pd.DataFrame(presets, dtype=object).rename_axis("setting").reset_index()


def _import_families() -> None:
    for module in (*FAMILIES, *_plugins()):
        import_module(module)


@cache
def _plugins() -> list[str]:
    """The modules in which other installed packages register their models."""
    return [point.module for point in entry_points(group="air_eval.models")]


def _look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    if name not in table:
        close = get_close_matches(name, table, n=3)
        hint = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(table)}."
        raise AirError(f"There is no {kind} named {name!r}. {hint}")
    return table[name]


def _changed(struct: Any, changes: Mapping[str, Any]) -> Any:
    own = {key: value for key, value in changes.items() if key in struct.__struct_fields__}
    try:
        return msgspec.convert(msgspec.to_builtins(struct) | own, type(struct), strict=False)
    except msgspec.ValidationError as error:
        raise AirError(f"A setting has a wrong value: {error}. `air models NAME` lists them.") from error
