"""Loading pretrained networks through transformers, with its complaints as one-line messages."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from safetensors import SafetensorError

from air_eval.errors import AirError


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Wrap the import of transformers and its `from_pretrained` calls for the model `name`."""
    if not find_spec("transformers"):
        raise AirError(f"{name}: pretrained models need transformers. Run: pip install 'air-eval[vlm]'")
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if had_bars and not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    except AirError:
        raise
    except UnpicklingError as error:
        raise AirError(
            f"{name}: its weights are a pickle that holds more than tensors, and could run code. "
            "Save them as safetensors."
        ) from error
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        fault = "cannot be loaded" if Path(name).exists() else "no such folder, and the hub did not supply it"
        raise AirError(
            f"{name}: {fault} ({cause})\nGive a model's name on the Hugging Face hub, or its folder."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load_config(name: str) -> Any:
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_image_processor(name: str) -> Any:
    from transformers import AutoImageProcessor

    # Pillow's backend gives the same pixels with torchvision as without.
    return AutoImageProcessor.from_pretrained(name, backend="pil", trust_remote_code=False)


def load_weights(model_class: Any, name: str, dtype: object = "float32", **options: Any) -> Any:
    """A frozen model. transformers would leave weights that the file lacks random."""
    model, report = model_class.from_pretrained(
        name,
        dtype=dtype,
        trust_remote_code=False,
        use_kernels=False,  # or, on a GPU, layers are replaced by code from the hub
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are reported
        **options,
    )
    require_complete(name, report, "Choose another.")
    return model.eval().requires_grad_(False)


def require_complete(name: str, report: Mapping[str, Any], advice: str) -> None:
    """`report` is what transformers says of the weights that it has loaded."""
    if missing := sorted(report["missing_keys"]):
        raise AirError(f"{name}: its file lacks {len(missing)} weights, such as {missing[0]}. {advice}")
    if misfits := sorted(report["mismatched_keys"]):
        key, found, wanted = misfits[0]
        raise AirError(
            f"{name}: {len(misfits)} of its weights have another shape than the model's: {key} is "
            f"{tuple(found)}, not {tuple(wanted)}. {advice}"
        )
