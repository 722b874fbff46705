"""`Study.map`: one map, as an array that can lay itself over its photo."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from air_eval.attention.field import areas
from air_eval.attention.maps import WHOLE, Fit, Maps, SourceInfo
from air_eval.attention.raster import render
from air_eval.attention.shapes import Shapes
from air_eval.errors import AirError
from air_eval.reporting.notebook import fragment
from air_eval.reporting.notes import MAP_COLOURS, counted
from air_eval.reporting.overlay import TINY_PHOTO, Size, draw_regions, draw_scene, fit, overlay
from air_eval.reporting.plots import annotate, axes_or_new
from air_eval.reporting.single_file import data_url
from air_eval.reporting.style import blank_figure, figure_bytes
from air_eval.reporting.table import marked, warning_about
from air_eval.study.study import Study
from air_eval.workflow.baselines import CENTRE_SIGMA
from air_eval.workflow.checks import checked_info
from air_eval.workflow.inventory import synthetic_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 480
_NO_STEP_MAPS = "has no step maps. Leave out `step` for the map of the whole question."


@dataclass(frozen=True)
class _Setting:
    """Where a map lies, and what is said of it."""

    study: Study
    maps: Maps
    image_id: str
    size: Size
    regions: list[Shapes]
    title: str
    warnings: list[str]
    signature: str


class QuestionMap(np.ndarray):
    """A read-only array: an (H, W) grid, or (P,) weights on `boxes`. Results made of it are plain."""

    _setting: _Setting | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    @property
    def _own(self) -> _Setting:
        if self._setting is None:
            raise AirError(
                "This array was made from a map, and has no place on the photo. Use the map itself."
            )
        return self._setting

    @property
    def boxes(self) -> np.ndarray | None:
        """For weights, their (P, 4) boxes as x0, y0, x1, y1 in the scene's pixels."""
        boxes = self._own.maps.boxes
        return boxes[0, : len(self)].copy() if boxes is not None and self.ndim == 1 else None

    @property
    def fit(self) -> Fit:
        """How the photo was brought to the grid's shape."""
        return self._own.maps.fit

    def pixels(self) -> np.ndarray:
        """The map as it is scored: (height, width), with a value for each pixel of the scene."""
        return render(self._own.maps, 0, self._own.size, self._own.size)

    def _draw(self, ax: "Axes", regions: bool) -> None:
        own, size = self._own, fit(self._own.size, _SIDE)
        photo = own.study.picture(own.image_id)
        if photo and max(photo.size) > TINY_PHOTO:
            photo = photo.resize(size, Image.Resampling.BICUBIC)
        draw_scene(ax, overlay(photo, render(own.maps, 0, own.size, size)), own.size)
        for shapes in own.regions if regions else ():
            if len(shapes):
                draw_regions(ax, shapes)

    def plot(self, ax: "Axes | None" = None, *, regions: bool = True) -> "Axes":
        """Draw it over its photo, on `ax` or a new figure. `regions` outlines its step's, or every step's."""
        own, ax = self._own, axes_or_new(ax, 6, 5.5)
        self._draw(ax, regions)
        annotate(ax, own.title, [" ".join(own.warnings), own.signature])
        return ax

    def _repr_html_(self) -> str | None:
        if (own := self._setting) is None:
            return None
        figure = blank_figure(*(side / 100 for side in fit(own.size, _SIDE)))
        self._draw(figure.add_axes((0, 0, 1, 1)), regions=True)
        picture = data_url(figure_bytes(figure, "jpeg", 100), "image/jpeg")
        notes = [f"An array of shape {self.shape}.", MAP_COLOURS, "Outlines are the steps' regions."]
        return fragment(own.title, own.signature, picture=picture, warnings=own.warnings, notes=notes)


def _frame_number(study: Study, source: str, frame: int | str | None) -> int:
    if frame is None:
        return WHOLE
    record = study.sources.get(source)
    count, labels = (record.frames, record.info.frame_labels) if record else (0, ())
    if frame in labels:
        return labels.index(frame)
    if isinstance(frame, int | np.integer) and 0 <= frame < count:
        return int(frame)
    choice = f"Give a `frame` from 0 to {count - 1}" + f", or one of {list(labels)}" * bool(labels)
    raise AirError(f"{source} has no frame {frame!r}. {choice if count else 'Leave out `frame`'}.")


def _kept(study: Study, source: str, question_id: str, frame: int, step: int | None) -> Maps:
    blocks = list(study.maps(source, [question_id], frames=frame != WHOLE))
    own_steps = [] if step is None else list(study.step_maps(source, [question_id]))
    for maps in blocks + own_steps:
        if (maps.frame, maps.step) == (frame, step):
            return maps
    scores, record = study.scores(source), study.source(source)
    if not (scores["question_id"] == question_id).any():
        raise AirError(f"{source} has no attention for question {question_id!r}.")
    if step is None and any(maps.step is not None for maps in blocks):
        raise AirError(f"{source} has a map for each step, and none for the whole question. Give a `step`.")
    if step is not None and not (record.step_maps or _is_oracle(record.info)):
        raise AirError(f"{source} {_NO_STEP_MAPS}")
    if not blocks or (frame != WHOLE and record.maps_kept < record.scored):
        raise AirError(
            f"That map of {source} was not kept. The study has {record.maps_kept:,} of {record.scored:,}.\n"
            "Score it again with a larger `keep_maps=`."
        )
    what = f"frame {frame}" if step is None else f"step {step}"
    raise AirError(f"{source} has no map for {what} of question {question_id!r}.")


def _is_oracle(info: SourceInfo) -> bool:
    return info.kind == "baseline" and info.settings.get("baseline") == "oracle"


def _values(maps: Maps, info: SourceInfo, size: Size) -> np.ndarray:
    if maps.centre_sigma is not None or _is_oracle(info):
        return render(maps, 0, size, size)
    if maps.boxes is None:
        return maps.values[0].astype(np.float64)
    # Empty boxes at the end only fill up a block.
    return maps.values[0, : len(np.trim_zeros(areas(maps.boxes[0]), "b"))].astype(np.float64)


def one_map(
    study: Study, source: str, question_id: str, frame: int | str | None, step: int | None
) -> QuestionMap:
    study.refresh()
    seen, (code,) = study.manifest, study.codes([question_id])
    question_id, regions = study.catalog.ids[code], study.shapes(question_id)
    if frame is not None and step is not None:
        raise AirError("Give a `frame` or a `step`, not both.")
    if step is not None and step not in range(len(regions)):
        raise AirError(
            f"Question {question_id!r} has {counted(len(regions), 'step')}. "
            f"Give a `step` from 0 to {len(regions) - 1}."
        )
    if source == "center" and source not in study.sources:
        if step is not None:
            raise AirError(f"{source} {_NO_STEP_MAPS}")
        info, number = SourceInfo("baseline"), _frame_number(study, source, frame)
        maps = Maps([question_id], np.ones((1, 1, 1)), centre_sigma=CENTRE_SIGMA)
    else:
        info, number = checked_info(study, source), _frame_number(study, source, frame)
        maps = _kept(study, source, question_id, number, step)
        study.require_unchanged(seen, [source])
    question = study.questions.iloc[code].fillna("")
    size = int(question["width"]), int(question["height"])
    name = marked(source, info.marks)
    if step is not None:
        operation = study.plan.operations[study.plan.offsets["step_counts"][code] + step]
        name += f", step {step} ({study.operations[operation]})"
    elif number != WHOLE:
        name += f", {info.frame_labels[number] if number < len(info.frame_labels) else f'frame {number}'}"
    result = _values(maps, info, size).view(QuestionMap)
    result.flags.writeable = False
    result._setting = _Setting(
        study,
        maps,
        question["image_id"],
        size,
        regions if step is None else [regions[step]],
        f"{name}: {(question['question'] or question_id)[:300]}",
        [*(warning_about(source, text) for text in info.warnings), *synthetic_notes(study)],
        study.signature,
    )
    return result
