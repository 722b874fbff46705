"""A model's attention on a study's questions, as one file for `air_eval.score()`."""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from air_eval.errors import AirError
from air_eval.formats.bundle import WrittenBundle
from air_eval.formats.files import PathLike
from air_eval.models.attend import attend_checkpoint
from air_eval.models.checkpoint import is_checkpoint
from air_eval.study.study import StudyLike
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.attend import attend_pretrained
from air_eval.vlm.peft_adapters import PEFT_CONFIG


def attend(model: Adapter | PathLike, study: StudyLike, out: PathLike, **options: Any) -> WrittenBundle:
    """Call `attend_checkpoint` if `model` is a checkpoint of `train`, and otherwise `attend_pretrained`.

    It runs on the questions of `study`, and writes its maps and answers to the file `out`. `options` are that
    function's. One that is None keeps its default.
    """
    given = {name: value for name, value in options.items() if value is not None}
    for_checkpoints, for_pretrained = options_of(attend_checkpoint), options_of(attend_pretrained)
    if not isinstance(model, Adapter) and is_meant_as_checkpoint(Path(model)):
        if unfit := sorted(given.keys() & for_pretrained - for_checkpoints):
            raise AirError(
                f"{model} is a checkpoint of `air_eval.train()`, and `{unfit[0]}=` is for pretrained models. "
                "Leave it out."
            )
        return attend_checkpoint(model, study, out, **given)
    if unfit := sorted(given.keys() & for_checkpoints - for_pretrained):
        raise AirError(
            f"{'The model' if isinstance(model, Adapter) else model} is no checkpoint of `air_eval.train()`, "
            f"and only those take `{unfit[0]}=`. Check the path, or leave it out."
        )
    return attend_pretrained(model, study, out, **given)


def options_of(function: Callable[..., WrittenBundle]) -> set[str]:
    return {
        name for name, one in signature(function).parameters.items() if one.default is not Parameter.empty
    }


def is_meant_as_checkpoint(path: Path) -> bool:
    """Also true of a broken or unfinished one, whose fault only its own loader can name."""
    if path.is_dir() and not any((path / file).exists() for file in ("config.json", PEFT_CONFIG)):
        return any(path.glob("*.safetensors"))
    return path.suffix == ".safetensors" or is_checkpoint(path)
