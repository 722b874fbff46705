"""Training and measuring the experiment's runs. Several processes may share the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from air_eval.errors import log
from air_eval.formats.files import list_folder
from air_eval.formats.journal import Journal
from air_eval.formats.locks import claiming
from air_eval.models.attend import attend_checkpoint
from air_eval.models.data.dataset import Dataset
from air_eval.models.experiments.plan import BLIND, Inputs, Splits, Variant
from air_eval.models.predict import predict
from air_eval.models.registry import find_model
from air_eval.models.train import train
from air_eval.study.study import Study
from air_eval.workflow.score import score


class Result(msgspec.Struct):
    """Accuracies in percent, and means of AiR-E over the validation steps."""

    val_accuracy: float
    test_accuracy: float | None = None
    air_e: float | None = None
    """The whole map against each step's regions."""
    own_step_air_e: float | None = None
    """Map t against step t's regions. A step after the model's stop gets its last map."""
    by_operation: dict[str, float | None] = {}


@dataclass
class Runner:
    folder: Path
    journal: Journal
    inputs: Inputs
    splits: Splits
    study: Study
    preset: str
    settings: Mapping[str, Any]
    device: str
    workers: int
    quiet: bool

    def run_all(self, jobs: Sequence[tuple[Variant, int]]) -> dict[str, Result]:
        """Do the runs that no other process has taken, then wait for those that one has."""
        runs = {variant.run(seed): (variant, seed) for variant, seed in jobs}
        results: dict[str, Result] = {}
        for wait in (False, True):
            for name in [name for name in runs if name not in results]:
                with claiming(self.folder / name / ".claim", wait=wait) as is_ours:
                    if not is_ours:
                        continue
                    results[name] = self._result(*runs[name])
                log.info(f"{len(results)} of {len(runs)}: {name}, {results[name].val_accuracy:.1f}% right")
        return results

    def _result(self, variant: Variant, seed: int) -> Result:
        folder = self.folder / variant.run(seed)
        if not list_folder(folder):  # deleted, to have it trained again
            self.journal.forget([folder.name])
        return self.journal.remember(
            folder.name, Result, lambda: self._measure(self._train(variant, seed, folder), variant)
        )

    def _train(self, variant: Variant, seed: int, folder: Path) -> Path:
        known = find_model(variant.model).setting_names()
        settings = {key: value for key, value in self.settings.items() if key in known}
        if variant.model.endswith("no-attention-loss"):
            settings.pop("theta", None)
        if variant.setting:
            settings.update([variant.setting])
        return train(
            variant.model,
            self.splits.training,
            folder,
            validation=self.splits.validation,
            human=self.splits.human if variant.model == "updown-han" else None,
            preset=self.preset,
            settings=settings,
            seed=seed,
            glove=self.inputs.glove,
            device=self.device,
            workers=self.workers,
            resume=True,
            quiet=self.quiet,
        ).checkpoint

    def _measure(self, checkpoint: Path, variant: Variant) -> Result:
        def accuracy(data: Dataset) -> float:
            return 100 * float(predict(checkpoint, data, device=self.device).answers["credit"].mean())

        result = Result(
            accuracy(self.splits.validation), accuracy(self.splits.test) if self.splits.test else None
        )
        if variant == BLIND:
            return result
        name, bundle = checkpoint.parent.name, checkpoint.with_name("attention.npz")
        attend_checkpoint(
            checkpoint, self.study, bundle, self.inputs.features, device=self.device, replace=True, quiet=True
        )
        score(self.study, bundle, name=name, replace=True)
        scores = self.study.scores(name)
        result.air_e = float(scores["air_e"].mean())
        result.by_operation = scores.groupby("operation", observed=True)["air_e"].mean().to_dict()
        if self.study.sources[name].frames and self.study.sources[name].info.frame_kind == "step":
            frames = self.study.frame_scores(name)
            last = frames.groupby("question")["frame"].transform("max")
            own = frames["frame"] == frames["step"].clip(upper=last)
            result.own_step_air_e = float(frames["air_e"][own].mean())
        return result
