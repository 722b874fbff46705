"""Training and measuring the experiment's runs. Several processes may share the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from air_eval.errors import log
from air_eval.formats.files import read_json, replacing
from air_eval.models.attend import attend_checkpoint
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.human import human_dataset
from air_eval.models.data.loading import load_dataset
from air_eval.models.experiments.plan import BLIND, Inputs, Variant
from air_eval.models.predict import predict
from air_eval.models.registry import find_model
from air_eval.models.train import train
from air_eval.study.score import score
from air_eval.study.study import Study


class Result(msgspec.Struct):
    """Accuracies in percent, and means of AiR-E over the validation steps."""

    val_accuracy: float
    test_accuracy: float | None = None
    air_e: float | None = None
    """The whole map against each step's regions."""
    own_step_air_e: float | None = None
    """Map t against step t's regions, for the steps that the model took."""
    by_operation: dict[str, float | None] = {}


@dataclass
class Runner:
    folder: Path
    inputs: Inputs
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
        for patience in (0, -1):
            for name in [name for name in runs if name not in results]:
                try:
                    with FileLock(self.folder / name / ".claim", timeout=patience):
                        results[name] = self._result(*runs[name])
                except Timeout:
                    continue
                log.info(f"{len(results)} of {len(runs)}: {name}, {results[name].val_accuracy:.1f}% right")
        return results

    def _result(self, variant: Variant, seed: int) -> Result:
        path = self.folder / variant.run(seed) / "result.json"
        if not path.exists():
            result = self._measure(self._train(variant, seed, path.parent), variant)
            with replacing(path) as temporary:
                temporary.write_bytes(msgspec.json.encode(result))
        return read_json(path, Result, "a run's result")

    def _train(self, variant: Variant, seed: int, folder: Path) -> Path:
        known = find_model(variant.model).setting_names()
        settings = {key: value for key, value in self.settings.items() if key in known}
        if variant.model.endswith("no-attention-loss"):
            settings.pop("theta", None)
        if variant.setting:
            settings.update([variant.setting])
        inputs = self.inputs
        return train(
            variant.model,
            self._training,
            folder,
            validation=self._validation,
            human=human_dataset(inputs.human, inputs.features) if variant.model == "updown-han" else None,
            preset=self.preset,
            settings=settings,
            seed=seed,
            glove=inputs.glove,
            device=self.device,
            workers=self.workers,
            resume=True,
            quiet=self.quiet,
        ).checkpoint

    def _measure(self, checkpoint: Path, variant: Variant) -> Result:
        def accuracy(data: Dataset) -> float:
            return 100 * (predict(checkpoint, data, device=self.device).accuracy or 0)

        result = Result(accuracy(self._validation), accuracy(self._test) if self._test else None)
        if variant == BLIND:
            return result
        name, bundle = checkpoint.parent.name, checkpoint.with_name("attention.npz")
        attend_checkpoint(
            checkpoint, self.study, bundle, self.inputs.features, device=self.device, quiet=True
        )
        score(self.study, bundle, name=name, replace=True)
        scores = self.study.scores(name)
        result.air_e = float(scores["air_e"].mean())
        result.by_operation = scores.groupby("operation", observed=True)["air_e"].mean().to_dict()
        if self.study.sources[name].frames and self.study.sources[name].info.frame_kind == "step":
            frames = self.study.frame_scores(name)
            own = frames["frame"].to_numpy() == self.study.steps["step"].to_numpy()[frames["row"]]
            result.own_step_air_e = float(frames["air_e"][own].mean())
        return result

    @cached_property
    def _training(self) -> Dataset:
        graphs = self.inputs.train_scene_graphs
        return load_dataset(
            self.inputs.train_questions, self.inputs.features, scene_graphs=graphs, cooccurrence=graphs
        )

    @cached_property
    def _validation(self) -> Dataset:
        return load_dataset(self.inputs.val_questions, self.inputs.features)

    @cached_property
    def _test(self) -> Dataset | None:
        return (
            load_dataset(self.inputs.test_questions, self.inputs.features)
            if self.inputs.test_questions
            else None
        )
