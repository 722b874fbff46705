"""The effective receptive field: which pixels one feature position responds to (Zhu et al. 2017, §4.3)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, require_free, suffix, write_whole
from air_eval.formats.photos import Photos, read_photo
from air_eval.models.features.resnet import ResNetTrunk, load_resnet
from air_eval.models.structured.patches import Patch, fold_normalisation, to_pixels, trace
from air_eval.progress import track
from air_eval.runtime.devices import computing, pick_device
from air_eval.runtime.spreading import listing, spread, this_crew

LAYERS = ("layer3", "layer4")
SHARES = (0.5, 0.95)
_FIGURE_TYPES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class ReceptiveFields:
    maps: dict[str, np.ndarray]
    """By layer, (size, size): the smoothed mean over the photos, summing to 1."""
    photos: int
    available: int
    """The photos in the folder."""

    @property
    def summary(self) -> pd.DataFrame:
        """For each `layer`, the smallest share of the image that holds 50% and 95% of the field."""
        rows = [
            [layer, *(area_holding(field, share) for share in SHARES)] for layer, field in self.maps.items()
        ]
        return pd.DataFrame(rows, columns=["layer", *(f"area_{share * 100:.0f}" for share in SHARES)])


def pixel_influence(
    network: Callable[[Tensor], Tensor],
    pixels: Tensor,
    channels: int = 32,
    position: tuple[int, int] | None = None,
) -> Tensor:
    """Eq. 19 for each of (n, 3, H, W) images, as (n, H, W): ‖Σ_channels (∂y/∂pixel)²‖ over RGB.

    `network` gives (n, C, h, w) features and must treat images apart, as one in `eval()` mode does.
    The channels are evenly spaced. `position` is the feature's (row, column), by default the centre.
    """
    with torch.enable_grad():
        pixels = pixels.detach().requires_grad_()
        features = network(pixels)
        chosen, row, column = _units(features, channels, position)
        total = torch.zeros_like(pixels)
        for channel in chosen:
            response = features[:, channel, row, column].sum()
            total += torch.autograd.grad(response, pixels, retain_graph=True)[0].square()
    return _norm(total)


@torch.no_grad()
def _resnet_influence(
    trunk: ResNetTrunk, pixels: Tensor, channels: int, position: tuple[int, int] | None
) -> Tensor:
    """`pixel_influence` for one image, with a fraction of the work."""
    features, steps = trace(trunk, pixels)
    chosen, row, column = _units(features, channels, position)
    units = torch.eye(features.shape[1], dtype=features.dtype, device=features.device)[chosen, :, None, None]
    total = torch.zeros_like(pixels)
    for patch in to_pixels(steps, Patch(units, row, column)):
        patch.of(total).add_(patch.values.square().sum(0))
    return _norm(total)[0]


def _units(features: Tensor, channels: int, position: tuple[int, int] | None) -> tuple[list[int], int, int]:
    """The channels, the row and the column."""
    _, count, height, width = features.shape
    row, column = position or (height // 2, width // 2)
    if row not in range(height) or column not in range(width):
        raise AirError(f"The layer has {height}×{width} positions, counted from 0, and so no {row},{column}.")
    used = min(channels, count)
    return [channel * count // used for channel in range(used)], row, column


def _norm(squares: Tensor) -> Tensor:
    # In float32 the norm's fourth powers of small gradients would underflow.
    return squares.cpu().double().norm(dim=1)


def area_holding(field: np.ndarray, share: float) -> float:
    """The smallest share of the pixels that holds this share of the field."""
    held = np.cumsum(np.sort(field, axis=None)[::-1])
    return float((np.searchsorted(held, share * held[-1]) + 1) / field.size)


@spread
@computing("Give a smaller `size=`.")
def effective_receptive_field(
    images: PathLike,
    layers: Sequence[str] = LAYERS,
    *,
    resnet: str = "microsoft/resnet-50",
    size: int = 224,
    channels: int = 32,
    position: tuple[int, int] | None = None,
    sigma: float = 4.0,
    limit: int = 100,
    out: PathLike | None = None,
    replace: bool = False,
    device: str = "auto",
) -> ReceptiveFields:
    """The fields of the `layers` of a `resnet`, over up to `limit` evenly spaced photos in `images`.

    `resnet` is a name on the Hugging Face hub, or a folder. Photos are resized to `size` pixels a side. The
    field is that of `channels` evenly spaced channels at `position`, a (row, column) that is by default the
    centre, smoothed by a Gaussian of `sigma` pixels. `out` gets the figure, and `replace` overwrites it.
    `device` is `auto`, `cpu`, `cuda`, `cuda:N` or `mps`. Under torchrun, the processes share the photos.
    """
    if min(size, channels, limit) < 1 or not 0 <= sigma <= size:
        raise AirError(
            "`size=`, `channels=` and `limit=` must be 1 or more, and `sigma=` from 0 to the size."
        )
    if out is not None and Path(out).suffix.lower() not in _FIGURE_TYPES:
        raise AirError(f"{out}: the figure's name must end in {', '.join(_FIGURE_TYPES)}.")
    crew = this_crew()
    if crew.leads and out is not None:
        require_free(Path(out), replace)
    if not (paths := Photos(images).paths()):
        raise AirError(f"{images}: found no photos (.jpg, .png, ...). Name the folder that they lie in.")
    count = min(limit, len(paths))
    chosen = list(filter(_is_readable, (paths[index * len(paths) // count] for index in range(count))))
    if not (count := len(chosen)):
        raise AirError(f"{images}: none of the chosen photos can be read.")
    target = pick_device(device)
    # Loading all first finds a misspelt layer before minutes of work.
    trunks = {
        layer: load_resnet(resnet, layer) for layer in ([layers] if isinstance(layers, str) else layers)
    }
    crew.agree(
        lambda: {
            "the photos": listing({str(number): path for number, path in enumerate(chosen)}),
            "the options": (resnet, list(trunks), size, channels, position),
        }
    )

    def influences(trunk: ResNetTrunk, own: Sequence[Path]) -> Iterator[np.ndarray]:
        fold_normalisation(trunk)
        trunk.to(target, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for path in own:
            pixels = trunk.prepare(read_photo(path), size)[None].to(target, memory_format=torch.channels_last)
            yield _resnet_influence(trunk, pixels, channels, position).numpy()

    maps = {}
    for layer, trunk in trunks.items():
        by_photo = crew.share(chosen, partial(influences, trunk))
        total = crew.lead(sum, track(by_photo, layer, count), np.zeros((size, size)))
        if not total.any():
            raise AirError(
                f"{layer}: no chosen channel responds to these photos. Give more `channels=` or photos."
            )
        maps[layer] = gaussian_filter(total / total.sum(), sigma)
    fields = ReceptiveFields(maps, count, len(paths))
    if crew.leads and out is not None:
        from air_eval.reporting.receptive_fields import receptive_field_figure
        from air_eval.reporting.style import figure_bytes

        caption = f"{resnet}, {count:,} photos at {size}×{size}, up to {channels} channels, σ = {sigma:g}"
        write_whole(Path(out), figure_bytes(receptive_field_figure(maps, caption), suffix(Path(out))[1:]))
    return fields


def _is_readable(path: Path) -> bool:
    try:
        read_photo(path)
    except AirError as error:
        log.warning(f"Left out {error}")
        return False
    return True
