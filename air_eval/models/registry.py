"""Models, and the formats of their training data, by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import pandas as pd

from air_eval.errors import AirError
from air_eval.models.data.dataset import DataFiles, Dataset
from air_eval.models.model import Model, Settings, Shape
from air_eval.models.recipe import Recipe
from air_eval.registry import Registry, look_up

T = TypeVar("T")
FeatureKind = Literal["object", "grid", "any", "pixels"]
Loader = Callable[[DataFiles], Dataset]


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
        """A preset with some of its settings or recipe changed. Values may be text."""
        settings, recipe = look_up(self.presets, preset, f"preset of {self.name}")
        known = dict.fromkeys(self.setting_names())
        for key in changes:
            look_up(known, key, f"setting of {self.name}")
        return Preset(_changed(settings, changes), _changed(recipe, changes))


MODELS: Registry[Entry] = Registry(
    "model", "air_eval.models", ["air_eval.models.zoo", "air_eval.models.structured.presets"]
)
FORMATS: Registry[Loader] = Registry(
    "training format",
    "air_eval.models",
    [f"air_eval.models.data.{name}" for name in ("gqa", "shapes", "clevr", "vqa")],
)


def register_model(
    name: str,
    build: Callable[[Any, Shape], Model],
    presets: Mapping[str, Preset],
    *,
    features: FeatureKind,
    summary: str,
) -> None:
    """Make `build(settings, shape)` available to training and to checkpoints as `name`.

    `build` gets the settings of one of the named `presets`. `features` is what the model takes: `object`,
    `grid`, `any` (either) or `pixels`. `summary` is its line in `list_models()`.
    """
    MODELS[name.lower()] = Entry(name.lower(), build, presets, features, summary)


def bundle_model(name: str, *arguments: Any, **options: Any) -> None:
    """`register_model` for the built-in models. It takes the fields of an `Entry`."""
    MODELS.add_built_in(name, Entry(name, *arguments, **options))


def register_training_format(name: str, load: Loader) -> None:
    """Make `load(files)` available to `load_dataset` as `name`."""
    FORMATS[name.lower()] = load


def find_model(name: str) -> Entry:
    return MODELS.find(name.lower())


def find_format(name: str) -> Loader:
    return FORMATS.find(name.lower())


def create_model(name: str, shape: Shape, preset: str = "paper", **settings: Any) -> Model:
    """An untrained model, such as `create_model("mfb-o-soft", Shape(3000, 1500, 2048))`.

    `name` is one of `list_models()`, and `shape` has the numbers of words, answers and feature channels.
    The keywords in `settings` change those of the `preset`.
    """
    entry = find_model(name)
    return entry.build(entry.configure(preset, settings).settings, shape)


def list_models() -> pd.DataFrame:
    """One row for each model: `name`, `features`, `presets`, `summary`."""
    rows = [(e.name, e.features, ", ".join(e.presets), e.summary) for e in MODELS.values()]
    return pd.DataFrame(rows, columns=["name", "features", "presets", "summary"])


def list_settings(name: str) -> pd.DataFrame:
    """One row for each `setting` of a model and of its recipe, with its value in each preset."""
    entry = find_model(name)
    presets = {
        preset: entry.used(msgspec.structs.asdict(settings) | msgspec.structs.asdict(recipe))
        for preset, (settings, recipe) in entry.presets.items()
    }
    return pd.DataFrame(presets, dtype=object).rename_axis("setting").reset_index()


def _changed(struct: Any, changes: Mapping[str, Any]) -> Any:
    own = {key: value for key, value in changes.items() if key in struct.__struct_fields__}
    try:
        return msgspec.convert(msgspec.to_builtins(struct) | own, type(struct), strict=False)
    except msgspec.ValidationError as error:
        raise AirError(
            f"A setting has a wrong value: {error}. `air_eval.list_models()` lists a named model's."
        ) from error
