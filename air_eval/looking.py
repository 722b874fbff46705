"""`air look`: where a model looks, word by word, on one photo and with no study."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from air_eval.analysis.metrics import find_metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.maps import Maps
from air_eval.attention.shapes import Shapes
from air_eval.datasets.region_list import RegionList
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, write_files
from air_eval.formats.shown_photo import PhotoLike, shown_photo
from air_eval.reporting.look_figure import DPI, look_figure
from air_eval.reporting.look_files import look_paths
from air_eval.reporting.look_page import look_fragment, look_page
from air_eval.reporting.look_view import LookView
from air_eval.reporting.overlay import Size, fit
from air_eval.reporting.style import figure_bytes
from air_eval.steps.plan import MAX, Grounded, Part, Plan
from air_eval.steps.question import EVIDENCE, Region, Step
from air_eval.text.passage import Passage
from air_eval.workflow.baselines import CENTRE_SIGMA

if TYPE_CHECKING:
    import pandas as pd

    from air_eval.vlm.adapter import Adapter

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
SMOLVLM_RESOLUTION = 512
"""One view of the photo. 1024 makes five, and its own 2048 seventeen."""
DESCRIPTION_TOKENS = 64
"""Small models ramble on for a minute."""
LONGEST_SIDE = 4096
"""Larger photos are scaled down before the model sees them."""
_STILL_DPI = 110

Boxes = Sequence[float] | Sequence[Sequence[float]] | np.ndarray


@dataclass(repr=False, eq=False)
class Looked:
    """What a model said of a photo, and where it looked. It shows itself in a notebook."""

    view: LookView
    source: Path | None = None
    """The photo's file, which is never overwritten."""
    paths: list[Path] = field(default_factory=list)
    """The figure and the page, once they are saved."""

    @property
    def answer(self) -> str:
        """The reply as the model wrote it."""
        return self.reply.text.strip()

    @property
    def question(self) -> Passage | None:
        return self.view.question

    @property
    def reply(self) -> Passage:
        return self.view.reply

    @property
    def whole(self) -> np.ndarray:
        """(H, W): the map of the whole question, or of the whole description."""
        return self.view.whole

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.view.settings)

    @property
    def scores(self) -> "pd.DataFrame":
        """part, position, word, box, air_e. `part` is `center`, `whole`, `question` or `reply`."""
        import pandas as pd

        columns = ["part", "position", "word", "box", "air_e"]
        return pd.DataFrame(self._score_rows(), columns=columns).astype({"position": "Int64"})

    def _score_rows(self) -> Iterator[tuple[Any, ...]]:
        for box, score in enumerate(self.view.centre_scores.tolist(), 1):
            yield "center", None, None, box, score
            for one in self.view.maps:
                word = None if one.position is None else one.label
                yield one.part, one.position, word, box, one.scores[box - 1]

    @cached_property
    def figure(self) -> Figure:
        return look_figure(self.view)

    def save(self, out: PathLike = ".", *, replace: bool = False) -> list[Path]:
        """Write the figure and the page. `out` names either one, or a folder."""
        figure, page = look_paths(out, self.source, self.question.text if self.question else None, replace)
        contents = {
            figure: figure_bytes(self.figure, figure.suffix[1:].lower(), DPI),
            page: look_page(self.view, self._repr_jpeg_()).encode(),
        }
        write_files(contents, replace)
        self.paths = list(contents)
        return self.paths

    def __repr__(self) -> str:
        return f"Looked(answer={self.answer!r})"

    def _repr_html_(self) -> str:
        return look_fragment(self.view, self._repr_jpeg_())

    def _repr_jpeg_(self) -> bytes:
        return self._still

    @cached_property
    def _still(self) -> bytes:
        return figure_bytes(self.figure, "jpeg", _STILL_DPI)


def look(
    photo: PhotoLike,
    question: str | None = None,
    *,
    model: "Adapter | PathLike" = DEFAULT_MODEL,
    boxes: Boxes = (),
    out: PathLike | None = None,
    replace: bool = False,
    method: str | None = None,
    max_tokens: int | None = None,
    instruction: str | None = None,
    resolution: int | None = None,
    precision: str | None = None,
    quantise: str | None = None,
    device_map: str | None = None,
    device: str | None = None,
) -> Looked:
    """Ask a pretrained model about a photo, and keep a map for each word of the question and the reply.

    Args:
        photo: A path, a PIL image or an array.
        question: Without one, the model describes the photo.
        model: A Hugging Face name, a folder, or a model from `load_pretrained` or `adapt`.
        boxes: One box or several, as x0, y0, x1, y1 in pixels of the photo as a viewer shows it.
        out: The figure (.png, .jpg, .pdf, .svg), the page (.html) or a folder. By default none is written.
        replace: Overwrite files that are there already.
        method: How layers and heads become one map.
        max_tokens: The longest reply: by default 64 for a description, and 512 for an answer.
        instruction: The text after the question, or around it if it holds `{question}`.
            The default asks for a short answer; "" asks nothing.
        resolution: As for `load_pretrained`, but 512 for SmolVLM.
        precision, quantise, device_map, device: As for `load_pretrained`.
    """
    picture = shown_photo(photo)
    source = Path(photo).absolute() if isinstance(photo, str | os.PathLike) else None
    question, size = (question or "").strip() or None, picture.size
    corners = _whole_pixels(boxes, size)
    if out is not None:
        look_paths(out, source, question, replace)
    if max(size) > LONGEST_SIDE:
        picture = picture.resize(fit(size, LONGEST_SIDE), reducing_gap=2)

    # Only now, so that a mistake is told without the wait for torch.
    if is_name := isinstance(model, str | os.PathLike):
        log.info("Loading %s …", model)
    from air_eval.vlm.loading import as_adapter
    from air_eval.vlm.methods import DEFAULT_METHOD, METHODS, find_method
    from air_eval.vlm.tuned import thumbnail
    from air_eval.vlm.watch import watch

    method = method or DEFAULT_METHOD
    find_method(method, for_replies=method not in METHODS)  # The kind of model is not known yet.
    if is_name and resolution is None and str(model).startswith("HuggingFaceTB/SmolVLM"):
        resolution = SMOLVLM_RESOLUTION
    adapter = as_adapter(
        model,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        quantise=quantise,
        device_map=device_map,
        device=device,
    )
    log.info("Looking …")
    if max_tokens is None and question is None:
        max_tokens = DESCRIPTION_TOKENS
    watched = watch(adapter, picture, question, method=method, max_tokens=max_tokens)

    passages = [one.maps for one in (watched.question, watched.reply) if one]
    grids = np.concatenate([watched.whole[None], *passages])
    centre = Maps(["center"], np.ones((1, 1, 1)), centre_sigma=CENTRE_SIGMA)
    settings = adapter.settings | {"method": method}
    if question is None and not adapter.has_own_instruction:
        settings.pop("instruction", None)  # A description is not asked to be one word.
    if (folder := Path(adapter.model.name_or_path)).name and folder.is_dir():
        settings["model"] = folder.name
    if (overlap := adapter.tuning.overlap([thumbnail(picture)])).trained:
        settings["tuned on this photo"] = "supervised" if overlap.supervised else "answers alone"
        log.warning("The model was tuned on this photo, so it does not show what it does on new ones.")
    view = LookView(
        picture,
        size,
        watched.question,
        watched.reply,
        watched.whole,
        corners,
        _air_e(Maps([question or "description"] * len(grids), grids), corners, size),
        _air_e(centre, corners, size)[0],
        settings,
    )
    looked = Looked(view, source)
    if out is not None:
        looked.save(out, replace=replace)
    return looked


def _whole_pixels(boxes: Boxes, size: Size) -> np.ndarray:
    """(boxes, 4), rounded as those of a steps file are. One that would be clipped is refused."""
    try:
        given = np.array(boxes, float, ndmin=2)
    except (TypeError, ValueError):
        given = np.zeros(1)
    if given.size and given.shape[1:] != (4,):
        raise AirError("Each box is four numbers: x0, y0, x1, y1.")
    regions, corners = RegionList(Path, strict=True), []
    for box in given.reshape(-1, 4).tolist():
        pixels = regions.pixels(Region(box=tuple(box)), size, "")
        if pixels != tuple(map(round, box)):
            raise AirError(
                f"The box {','.join(f'{side:g}' for side in box)} must cover some pixels and lie within the "
                f"photo, which a viewer shows {size[0]} wide and {size[1]} high."
            )
        corners.append(pixels)
    return np.array(corners, np.int32).reshape(-1, 4)


def _air_e(maps: Maps, boxes: np.ndarray, size: Size) -> np.ndarray:
    """(maps, boxes): each box is a step of one question, which every map is scored on."""
    count = len(maps.values)
    if not len(boxes):
        return np.empty((count, 0))
    step: Any = Step(EVIDENCE, depth=1)
    steps = [Grounded(step, (Part(MAX, (box,)),), "", (box,), False, None) for box in range(len(boxes))]
    plan, metrics = Plan.build([steps], Shapes.of(boxes)), [find_metric("air_e")]
    scores = score_block(maps, np.zeros(count, int), plan, np.array([size]), metrics, empty_is_flat=False)
    return scores.values.reshape(count, -1)
