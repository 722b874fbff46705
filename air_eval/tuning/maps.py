"""A pretrained model's maps inside a training step."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from air_eval.errors import AirError, log
from air_eval.formats.cache import CACHE_MB
from air_eval.grading.rules import rule_of
from air_eval.runtime.spreading import under_torchrun
from air_eval.study.study import StudyLike, open_study
from air_eval.tuning.lessons import Lessons
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.keeping import FeatureCache, is_frozen
from air_eval.vlm.methods import DEFAULT_METHOD, METHODS, Method
from air_eval.vlm.weights import input_device

DIFFERENTIABLE = ("contrast", "relative", "mean")


def differentiable_method(name: str) -> Method:
    if name not in DIFFERENTIABLE:
        raise AirError(
            f"There is no method {name!r} that can be trained. Choose from: {', '.join(DIFFERENTIABLE)}."
        )
    return METHODS[name]


@dataclass(frozen=True)
class MapBatch:
    """In the order of the ids, on the model's device and in float32. Grids are stretched over the photo."""

    whole: list[Tensor]
    """Each question's (H, W)."""
    steps: list[Tensor]
    """Each question's (steps, H, W). A step that no word names has zeros."""
    answer_losses: Tensor
    """Minus the log-probability of each question's right answer; NaN where it has none, or if not asked."""


class AttentionMaps:
    """The maps that `air_eval.attend()` would write, as tensors with gradients. Call it with question ids.

    The result has each question's `whole` map, the maps of its `steps`, and `answer_losses`, which are minus
    the log-probabilities of the right answers. The model runs with autocast off and no attention dropout.

    Args:
        model: What `adapt` or `load_pretrained` returned. It runs in whichever mode it is in at the call.
        study: Has the questions, their steps and their photos.
        method: `contrast`, `relative` or `mean`. No gradient goes through the generic prompt.
        cache: Megabytes on disk for the photos' features, while the vision tower is frozen.
    """

    def __init__(
        self,
        model: Adapter,
        study: StudyLike | Lessons,
        *,
        method: str = DEFAULT_METHOD,
        cache: float = CACHE_MB,
    ) -> None:
        if not isinstance(model, Adapter):
            raise AirError("Wrap the model first, with air_eval.adapt(model, processor).")
        self._adapter, self._method = model, differentiable_method(method)
        self._cache, self._has_warned = FeatureCache(model, cache), False
        self._lessons = study if isinstance(study, Lessons) else Lessons(open_study(study))
        self.question_ids = self._lessons.question_ids
        """Those that have a text and a photo, photo by photo."""

    def __call__(self, question_ids: Iterable[str], *, answers: bool = True) -> MapBatch:
        """Run the model on `question_ids`. Without `answers`, it stops before the right answers."""
        adapter, lessons, catalog = self._adapter, self._lessons, self._lessons.study.catalog
        if torch.is_grad_enabled() and adapter.model.is_activation_checkpointing:
            raise AirError(
                "Maps have no gradients under gradient checkpointing, which runs the layers again without "
                "recording them. Call activation_checkpointing_disable(), and go back one photo at a time."
            )
        if torch.is_grad_enabled() and under_torchrun() and not self._has_warned:
            self._has_warned = True
            log.warning(
                "AttentionMaps runs the model itself, so DistributedDataParallel does not average its "
                "gradients, and each process trains a model of its own. Use one process."
            )
        ids = [catalog.ids[code] for code in lessons.study.codes(question_ids).tolist()]
        if not ids:
            raise AirError("Give at least one question id.")
        adapter.device = input_device(adapter.model)  # A Trainer moves the model.
        maps: dict[str, Tensor] = {}
        losses: dict[str, Tensor] = {}
        self._cache.model_may_have_changed()
        keeper = self._cache if is_frozen(adapter) else None
        for photo in lessons.by_photo(ids):
            own, said = adapter.follow(
                next(adapter.encode_all([adapter.prepare(photo.picture())], keeper=keeper))[0],
                photo.questions,
                list(map(lessons.parts, photo.question_ids)),
                self._method,
                photo.answers if answers else [()] * len(photo.answers),
                rule_of(catalog),
            )
            maps.update(zip(photo.question_ids, own))
            losses.update(zip(photo.question_ids, -said))
        return MapBatch(
            [maps[one][0] for one in ids],
            [maps[one][1:] for one in ids],
            torch.stack([losses[one] for one in ids]),
        )
