"""`AirLoss`: a study's steps as a training signal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from air_eval.errors import AirError
from air_eval.formats.arrays.base import as_array
from air_eval.loss.function import placed_proposals
from air_eval.loss.tensors import StepScores, score_steps
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.sources.axes import STEPS, parse_axes
from air_eval.sources.step_stacks import require_enough, require_fit
from air_eval.study.study import StudyLike, open_study
from air_eval.workflow.fits import parse_fit

Batch = Tensor | Sequence[Tensor]


class AirLoss(torch.nn.Module):
    """Minus the mean AiR-E of a batch's scored steps, by the rules of `study`.

    Call it as `loss(question_ids, maps)`; `forward` gives the arguments. It works on the maps' device.

    Steps with no score are passed over, so give zeros for a step that has no map. A map that holds NaN or
    infinity makes the loss NaN. Half precision is scored in float32, also under autocast, and a map that
    varies only by the rounding of its own type counts as flat. In float16, use a gradient scaler.
    """

    def __init__(self, study: StudyLike) -> None:
        super().__init__()
        self.study = open_study(study)

    def forward(
        self,
        question_ids: Iterable[object],
        maps: Batch,
        boxes: Any = None,
        *,
        frames: str | None = None,
        fit: str = "stretch",
    ) -> Tensor:
        """The loss, which is 0 if no step has a score.

        `maps` has an (H, W) grid for each of `question_ids`, or (P,) weights on its (P, 4) `boxes`: x0, y0,
        x1, y1 in the scene's pixels or in 0–1. It is one tensor, or a list in which shapes may differ.
        With `frames="steps"` each question has a stack of maps, one for each step and then any padding of
        zeros, and the score is `own_step`. `fit` is `stretch`, `pad` or `crop`, as in `air_eval.score()`.
        """
        values, has_score = self._scored(question_ids, maps, boxes, frames, fit)
        return -values.sum() / has_score.sum().clamp(min=1)

    def scores(
        self,
        question_ids: Iterable[object],
        maps: Batch,
        boxes: Any = None,
        *,
        frames: str | None = None,
        fit: str = "stretch",
    ) -> Tensor:
        """The score of every step, question by question, and NaN where there is none.

        `question_ids`, `maps`, `boxes`, `frames` and `fit` are as for the loss.
        """
        return self._scored(question_ids, maps, boxes, frames, fit).or_nan()

    def _scored(self, question_ids: Any, maps: Batch, boxes: Any, frames: Any, fit: str) -> StepScores:
        if (axes := parse_axes(frames)) not in ((), (STEPS,)):
            raise AirError('The loss takes whole maps, or `frames="steps"`. Average any other axis first.')
        if isinstance(question_ids, str) or not isinstance(question_ids, Iterable):
            raise AirError(f"Give a list of ids, such as [{question_ids!r}], and a map for each.")
        questions, parts, places = self.study.codes(question_ids), [], []
        counts = self.study.plan.step_counts[questions]
        stacks = _of_one_shape(maps, boxes, len(questions), bool(axes))
        if axes and not isinstance(maps, Tensor):
            require_enough(maps, self._ids(questions), counts)
        for rows, stack, own_boxes in stacks:
            parts.append(self._score_stack(questions[rows], stack, own_boxes, bool(axes), fit))
            places.append(ranges(offsets_of(counts)[rows], counts[rows]))
        if len(parts) == 1:
            return parts[0]
        order = torch.as_tensor(np.argsort(np.concatenate(places)), device=parts[0].values.device)
        return StepScores(*(torch.cat(column)[order] for column in zip(*parts)))

    def _ids(self, questions: np.ndarray) -> list[str]:
        ids = self.study.catalog.ids
        return [ids[question] for question in questions.tolist()]

    def _score_stack(
        self, questions: np.ndarray, maps: Tensor, boxes: Any, per_step: bool, fit: str
    ) -> StepScores:
        study = self.study
        sizes, counts = study.catalog.sizes[questions], study.plan.step_counts[questions]
        ids, chosen = self._ids(questions), parse_fit(fit) or "stretch"
        proposals = placed_proposals(boxes, maps.shape[-1], sizes, ids, chosen)
        if not per_step:
            is_flat = study.manifest.conventions.zero_map_is_flat
            return score_steps(
                maps, study.plan.take(questions), sizes, proposals, chosen, empty_is_flat=is_flat
            )
        # The one value that is read back: a shifted stack would train every step on another's regions.
        has_map = np.zeros(maps.shape[:2], bool)
        if counts.min() < maps.shape[1] and not maps.is_meta:
            has_map = (maps.detach().flatten(2).abs() > 0).any(dim=2).cpu().numpy()
        require_fit(ids, has_map, counts)
        # Each step's map is scored on all of its question, as the step may build on the others.
        owners, steps = owners_of(counts), ranges(0, counts)
        own = maps.flatten(0, 1).index_select(
            0, torch.as_tensor(owners * maps.shape[1] + steps, device=maps.device)
        )
        plan = study.plan.take(questions[owners])
        crossed = score_steps(
            own, plan, sizes[owners], None if proposals is None else proposals[owners], chosen
        )
        diagonal = torch.as_tensor(offsets_of(counts[owners])[:-1] + steps, device=maps.device)
        return StepScores(*(column.index_select(0, diagonal) for column in crossed))


def _of_one_shape(
    maps: Batch, boxes: Any, count: int, per_step: bool
) -> list[tuple[np.ndarray, Tensor, Any]]:
    """The batch in stacks of one geometry, each with its rows and their boxes."""
    tensors: Sequence[Any] = maps if isinstance(maps, list | tuple) else [maps]
    if not all(isinstance(one, Tensor) and one.is_floating_point() for one in tensors):
        raise AirError("The loss takes tensors of floats. For other arrays, use `air_eval.score_maps`.")
    if len(devices := {str(one.device) for one in tensors}) > 1:
        raise AirError(f"The maps lie on {' and '.join(sorted(devices))}. Move them to one device.")
    shapes = [tuple(maps.shape[1:])] if isinstance(maps, Tensor) else [tuple(one.shape) for one in maps]
    axes = [*["steps"] * per_step, *(["H", "W"] if boxes is None else ["P"])]
    misfit = next((shape for shape in shapes if len(shape) != len(axes) or 0 in shape), None)
    if misfit is not None or not count or len(maps) != count:
        given = tuple(maps.shape) if isinstance(maps, Tensor) else f"{len(maps)} of {misfit or shapes[:1]}"
        hint = ' A map for each step needs `frames="steps"`.' * (
            len(misfit or ()) > len(axes) and not per_step
        )
        raise AirError(f"For {count} ids give maps of ({count}, {', '.join(axes)}), and not {given}.{hint}")
    if boxes is not None and len(boxes) != count:
        raise AirError(f"For {count} ids give ({count}, P, 4) boxes, and not those of {len(boxes)} images.")
    if isinstance(maps, Tensor):
        return [(np.arange(count), maps, boxes)]
    alike = defaultdict(list)
    for row, shape in enumerate(shapes):
        alike[shape[per_step:], maps[row].dtype].append(row)
    stack = (lambda own: torch.nn.utils.rnn.pad_sequence(own, batch_first=True)) if per_step else torch.stack
    return [
        (
            np.array(rows),
            stack([maps[row] for row in rows]),
            None if boxes is None else as_array([boxes[row] for row in rows]),
        )
        for rows in alike.values()
    ]
