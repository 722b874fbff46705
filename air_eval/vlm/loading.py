"""Finding the adapter for a hub name, a folder, or a model in memory."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike
from air_eval.runtime.devices import computing, pick_device
from air_eval.runtime.hub import load_weights, loading
from air_eval.runtime.spreading import shares_work
from air_eval.vlm.adapter import LESS_MEMORY, Adapter
from air_eval.vlm.families import find_family
from air_eval.vlm.peft_adapters import PEFT_CONFIG, attach, find_base, unwrapped
from air_eval.vlm.processors import adapted_processor, load_processor
from air_eval.vlm.quantising import cast_unquantised, quantised_dtype, quantising, warn_of_rounded_biases
from air_eval.vlm.repository import Repository
from air_eval.vlm.tuned import UNFINISHED, read_tuning
from air_eval.vlm.weights import describe_quantisation

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "mixed")
DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
DeviceMap = str | Mapping[str, int | str]
_CONFIG = "config.json"


class Blueprint:
    """A model before its weights load. Making one refuses all that the configuration shows to be wrong.

    The options are `load_pretrained`'s.
    """

    def __init__(
        self,
        name: PathLike,
        *,
        device: str = "auto",
        device_map: DeviceMap | None = None,
        precision: str = "auto",
        quantise: str | None = None,
        resolution: int | None = None,
        instruction: str | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise AirError(f"There is no precision {precision!r}. Choose from: {', '.join(PRECISIONS)}.")
        _check_resolution(resolution)
        self.name, self._own = os.fspath(name), Repository(os.fspath(name))
        self._device, self._device_map = _placement(device, device_map)
        with loading(self.name):
            peft_config = self._own.read(PEFT_CONFIG)
            if peft_config is None and Path(self.name, UNFINISHED).exists():
                raise AirError(f"{self.name}: its tuning has not finished. Run `air_eval.tune()` again.")
            self._base = self._own if peft_config is None else find_base(self._own, peft_config)
        self._is_adapted = peft_config is not None
        with self._loading_base():
            family, model = _empty_model(self._base)
        with loading(self.name):
            self.tuning = read_tuning(self._own)
            if self._is_adapted and not self.tuning.photos:
                self.tuning = read_tuning(self._base)
            kind = images_only(family.processor_class)
            if self._is_adapted:
                processor = adapted_processor(kind, self._own, self._base)
            else:
                processor = load_processor(kind, self._own)
        self._options: dict[str, Any] = {
            "resolution": resolution or self.tuning.resolution,
            "instruction": self.tuning.instruction if instruction is None else instruction,
            "bfloat16_vision": precision == "mixed",
        }
        self.shell = family(model, processor, **self._options)
        """The adapter around a model that has no weights, and cannot run."""
        self._dtype = choose_dtype(precision, self._device, model.config)
        self._quantising = quantise and quantising(self.name, self.shell, quantise, self._dtype)
        self._quantisation = self._quantising or getattr(model.config, "quantization_config", None)
        if self._quantisation:
            self._dtype = quantised_dtype(self.name, self._quantisation, self._device_map, self._dtype)
            warn_of_rounded_biases(self.name, model, self._quantisation, self._dtype)
        if self._is_adapted:
            with loading(self.name):
                attach(model, self._own)

    @property
    def settings(self) -> dict[str, str]:
        """What decides the output beside the instruction. `files` stands for weights and configuration."""
        with loading(self.name):
            files = self._base.fingerprint(_CONFIG)
            files += f"+{self._own.fingerprint(PEFT_CONFIG)}" if self._is_adapted else ""
        is_mixed = self._options["bfloat16_vision"]
        return {
            "files": files,
            "precision": "mixed" if is_mixed else str(self._dtype).removeprefix("torch."),
            "quantisation": describe_quantisation(self._quantisation),
            "resolution": str(self.shell.resolution or "default"),
        }

    @computing(f"Try {LESS_MEMORY}.")
    def load(self) -> Adapter:
        family = type(self.shell)
        with self._loading_base():
            model = load_weights(
                type(self.shell.model),
                self._base.name,
                self._dtype,
                revision=self._base.revision,
                device_map=self._device_map,
                attn_implementation=family.attention_implementation,
                **({"quantization_config": self._quantising} if self._quantising else {}),
            )
        if self._quantisation and not self._quantising:
            cast_unquantised(model, self._dtype)
        if offloaded := sum(weight.numel() for weight in model.parameters() if weight.is_meta):
            if self._is_adapted:
                raise AirError(
                    f"{self.name}: its base does not fit the devices, and an adapter cannot be put on layers "
                    'that are offloaded. Try `quantise="4bit"`, or merge the adapter into its base.'
                )
            share = offloaded / model.num_parameters()
            log.warning(f"{self.name}: {share:.0%} of its weights are fetched for each pass, which is slow.")
        if self._is_adapted:
            with loading(self.name):
                attach(model, self._own)
        adapter = family(model, self.shell.processor, **self._options)
        adapter.tuning = self.tuning
        return adapter

    @contextmanager
    def _loading_base(self) -> Iterator[None]:
        try:
            with loading(self._base.name):
                yield
        except AirError as error:
            if not self._is_adapted:
                raise
            raise AirError(f"{self.name}: the base that its {PEFT_CONFIG} names fails.\n{error}") from error


def load_pretrained(
    name: PathLike,
    *,
    device: str = "auto",
    device_map: DeviceMap | None = None,
    precision: str = "auto",
    quantise: str | None = None,
    resolution: int | None = None,
    instruction: str | None = None,
) -> Adapter:
    """Load a model or a PEFT adapter by its Hugging Face name, or from a folder. Its own code is never run.

    Args:
        name: The name or the folder.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        device_map: Spread the model over several devices: `auto`, or any other that transformers takes.
        precision: `float32`, `bfloat16`, `float16`, or `mixed`, in which only the vision tower runs in
            bfloat16. `auto` is the checkpoint's own on a GPU, and float32 on a CPU.
        quantise: `8bit` or `4bit`, for a chat model's language layers.
        resolution: The longest side of the photo that the model is shown, in pixels; for Qwen-VL and
            InternVL, the side of a square with as many. The default is the model's own.
        instruction: The text after each question, or around it if it holds `{question}`. The default asks
            chat models for a short answer.
    """
    return Blueprint(
        name,
        device=device,
        device_map=device_map,
        precision=precision,
        quantise=quantise,
        resolution=resolution,
        instruction=instruction,
    ).load()


def adapt(
    model: Any, processor: Any, *, resolution: int | None = None, instruction: str | None = None
) -> Adapter:
    """Wrap `model`, a transformers model or a `PeftModel` that is already in memory, and its `processor`.

    It is put in evaluation mode. For `resolution` and `instruction`, see `load_pretrained`.
    """
    _check_resolution(resolution)
    model = unwrapped(model)
    tower = getattr(getattr(getattr(model, "config", None), "vision_config", None), "model_type", None)
    family = find_family("The model", [base.__name__ for base in type(model).__mro__], tower)
    return family(model, processor, resolution=resolution, instruction=instruction)


def as_adapter(model: Adapter | PathLike, **options: Any) -> Adapter:
    """Load `model` with these options of `load_pretrained`, unless it is loaded already."""
    options = _given(model, options)
    return model if isinstance(model, Adapter) else load_pretrained(model, **options)


def as_blueprint(model: Adapter | PathLike, **options: Any) -> Adapter | Blueprint:
    """The same, but no weights are loaded yet."""
    options = _given(model, options)
    return model if isinstance(model, Adapter) else Blueprint(model, **options)


def images_only(processor_class: str) -> Any:
    """A processor class without its video half, which cannot be loaded without torchvision."""
    base = resolve_name(processor_class if ":" in processor_class else f"transformers:{processor_class}")
    parts = [part for part in base.get_attributes() if part != "video_processor"]
    return type(base.__name__, (base,), {"get_attributes": classmethod(lambda _: parts)})


def choose_dtype(precision: str, device: torch.device, config: Any) -> torch.dtype:
    if precision == "auto" and device.type != "cpu":
        return config.dtype or config.get_text_config().dtype or torch.float32
    return getattr(torch, precision) if precision in ("bfloat16", "float16") else torch.float32


def _given(model: Adapter | PathLike, options: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in options.items() if value is not None}
    if options and isinstance(model, Adapter):
        raise AirError(f"The model is loaded already. Give {', '.join(options)} when loading it.")
    return options


def _check_resolution(resolution: object) -> None:
    if resolution is not None and not (isinstance(resolution, int) and resolution > 0):
        raise AirError(f"`resolution=` is a number of pixels, such as 512, not {resolution!r}.")


def _placement(device: str, device_map: DeviceMap | None) -> tuple[torch.device, DeviceMap]:
    """The kind of device that computes, and the map for transformers, which loads straight onto it."""
    if device_map is None:
        return (chosen := pick_device(device)), {"": str(chosen)}
    if device != "auto":
        raise AirError("Give `device=` for one device, or `device_map=` for several, but not both.")
    if isinstance(device_map, Mapping):
        places = [f"cuda:{one}" if isinstance(one, int) else str(one) for one in device_map.values()]
        gpus = [pick_device(place) for place in places if place not in ("cpu", "disk")]
        return gpus[0] if gpus else torch.device("cpu"), dict(device_map)
    if device_map not in DEVICE_MAPS:
        raise AirError(f"There is no device map {device_map!r}. Choose from: {', '.join(DEVICE_MAPS)}.")
    if shares_work() and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise AirError(
            "With `device_map=`, each of torchrun's processes would fill all of this machine's GPUs. "
            "Leave it out, or start one process on each machine."
        )
    return pick_device(), device_map


def _empty_model(source: Repository) -> tuple[type[Adapter], Any]:
    """The family, and the model on torch's meta device, where weights have a shape and no values."""
    import transformers

    if (stated := source.read(_CONFIG)) is None:
        raise FileNotFoundError(f"it has no {_CONFIG}")
    architecture = (stated.get("architectures") or ["model of no stated architecture"])[0]
    family = find_family(source.name, [architecture], (stated.get("vision_config") or {}).get("model_type"))
    if (model_class := getattr(transformers, architecture, None)) is None:
        raise AirError(
            f"{source.name}: transformers has no class {architecture}. Upgrade it, or load the model in "
            "Python and wrap it with air_eval.adapt."
        )
    if not source.has_weights():
        raise FileNotFoundError("it has no weights")
    if source.has(PEFT_CONFIG):  # transformers would put it on unchecked.
        raise AirError(f"{source.name}: holds an adapter itself. Merge that into it first.")
    config = model_class.config_class.from_pretrained(
        source.name,
        revision=source.revision or "main",
        attn_implementation=family.attention_implementation,  # a config could name a hub kernel
    )
    config.name_or_path = source.name
    with torch.device("meta"):
        return family, model_class(config)
