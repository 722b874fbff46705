"""A model's attention on a study's questions, as one file for `air score`."""

from pathlib import Path
from typing import Any

from air_eval.errors import AirError
from air_eval.formats.bundle import WrittenBundle
from air_eval.formats.files import PathLike
from air_eval.models.attend import attend_checkpoint
from air_eval.models.checkpoint import is_checkpoint
from air_eval.study.study import StudyLike, open_study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.extraction import attend_pretrained
from air_eval.vlm.outputs import refuse_existing

CHECKPOINT_OPTIONS = {"features", "device", "batch_size", "limit"}


def attend(
    model: Adapter | PathLike,
    study: StudyLike,
    out: PathLike,
    *,
    method: str | None = None,
    heads: int | None = None,
    layers: bool = False,
    resolution: int | None = None,
    instruction: str | None = None,
    precision: str | None = None,
    features: PathLike | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    limit: int | None = None,
    replace: bool = False,
) -> WrittenBundle:
    """Write a model's maps, its answers and its probability of the right answers to `out`, an `.npz`.

    Args:
        model: A checkpoint of `train`; or a pretrained model, as a Hugging Face name, a folder, or what
            `load_pretrained` or `adapt` returned. A pretrained model's interrupted run resumes.
        method: How a pretrained model's layers and heads become one map: a key of `METHODS`, or `heads`.
        heads: How many heads the method `heads` takes.
        layers: Also keep each layer's map, as a frame.
        resolution, instruction, precision: See `load_pretrained`.
        features: The feature store that a checkpoint reads; by default the one it was trained on.
        limit: Take only the first so many questions.
        replace: Overwrite `out`, and drop an unfinished run that had other options.
    """
    out = Path(out)
    if out.suffix != ".npz" or out.is_dir():
        raise AirError(f"{out}: the attention is written as one .npz file. Name one, such as attention.npz.")
    refuse_existing([out], replace)
    options: dict[str, Any] = {
        "method": method,
        "heads": heads,
        "layers": layers or None,
        "resolution": resolution,
        "instruction": instruction,
        "precision": precision,
        "features": features,
        "device": device,
        "batch_size": batch_size,
        "limit": limit,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(model, Adapter) and _is_meant_as_checkpoint(Path(model)):
        if unfit := sorted(given.keys() - CHECKPOINT_OPTIONS):
            raise AirError(f"{model} is a checkpoint of `air train`; --{unfit[0]} is for pretrained models.")
        return attend_checkpoint(model, study, out, **given)
    if features is not None:
        raise AirError(
            f"{model} is no checkpoint of `air train`, and only those read --features. Check the path."
        )
    return attend_pretrained(model, open_study(study), out, replace=replace, **given)


def _is_meant_as_checkpoint(path: Path) -> bool:
    """Also true of a broken or unfinished one, whose fault only its own loader can name."""
    if path.is_dir() and not (path / "config.json").exists():
        return any(path.glob("*.safetensors"))
    return path.suffix == ".safetensors" or is_checkpoint(path)
