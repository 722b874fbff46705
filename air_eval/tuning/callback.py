"""AiR-E on a validation study, while transformers' `Trainer` runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import torch

from air_eval.analysis.metrics import STEP_METRICS
from air_eval.errors import AirError
from air_eval.formats.cache import CACHE_MB
from air_eval.ragged import slices
from air_eval.study.study import StudyLike, open_study
from air_eval.tuning.lessons import Lessons
from air_eval.tuning.maps import AttentionMaps
from air_eval.vlm.loading import adapt
from air_eval.vlm.methods import DEFAULT_METHOD
from air_eval.vlm.photos import BATCH_SIZE
from air_eval.workflow.score import score_maps


class AirCallback:
    """Logs `eval_air_e`, `eval_own_step` and `eval_specificity`, each a mean over its scored steps.

    It does so at each of the trainer's evaluations or, if it makes none, after each epoch. It writes only to
    the cache of features, and leaves the model's mode as it was. Add it with `trainer.add_callback`.

    Args:
        trainer: A `transformers.Trainer` of a pretrained model or a `PeftModel`.
        study: The validation questions, with their photos.
        processor: By default the trainer's `processing_class`.
        every: Score after so many training steps, in place of after each epoch.
        method: `contrast`, `relative` or `mean`.
        resolution, instruction: See `load_pretrained`.
        limit: Take only the first so many questions.
        cache: Megabytes on disk for the photos' features, while the vision tower is frozen.
    """

    def __init__(
        self,
        trainer: Any,
        study: StudyLike,
        processor: Any = None,
        *,
        every: int | None = None,
        method: str = DEFAULT_METHOD,
        resolution: int | None = None,
        instruction: str | None = None,
        limit: int | None = None,
        cache: float = CACHE_MB,
    ) -> None:
        processor = trainer.processing_class if processor is None else processor
        if not hasattr(processor, "image_processor"):
            raise AirError("Give the model's `processor`, which prepares photos as well as text.")
        if every is not None and every < 1:
            raise AirError(f"`every` is a number of steps, 1 or more, not {every}.")
        self._trainer, self._every = trainer, every
        with _evaluating(trainer.model):
            adapter = adapt(trainer.model, processor, resolution=resolution, instruction=instruction)
        self._lessons = Lessons(open_study(study), limit)
        self._maps = AttentionMaps(adapter, self._lessons, method=method, cache=cache)

    def scores(self) -> dict[str, float]:
        """The model's scores now. One that no step has is left out."""
        study, tables = self._lessons.study, []
        with _evaluating(self._trainer.model):
            for photo in self._lessons.photos:
                for ids in (photo.question_ids[rows] for rows in slices(len(photo.questions), BATCH_SIZE)):
                    maps = self._maps(ids, answers=False)
                    whole = score_maps(study, ids, torch.stack(maps.whole), grid="stored")
                    steps = score_maps(study, ids, maps.steps, grid="stored", frames="steps")
                    tables.append(steps.assign(air_e=whole["air_e"]))
        means = pd.concat(tables)[["air_e", *STEP_METRICS]].mean().dropna()
        return {f"eval_{name}": float(mean) for name, mean in means.items()}

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        metrics.update(self._log(control))  # for `metric_for_best_model`

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._every and state.global_step % self._every == 0 and not control.should_evaluate:
            self._log(control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._every and args.eval_strategy == "no":
            self._log(control)

    def __getattr__(self, event: str) -> Callable[..., None]:
        # In place of the base class TrainerCallback: air_eval's names must import without transformers.
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda *_, **__: None

    def _log(self, control: Any) -> dict[str, float]:
        scores, is_due = self.scores(), control.should_log
        self._trainer.log(dict(scores))
        control.should_log = is_due  # Logging clears it, and the step's own loss would be lost.
        return scores


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Each module gets its own mode back, as frozen parts are often kept in evaluation mode."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
