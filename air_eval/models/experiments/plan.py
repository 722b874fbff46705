"""What the supervision experiment trains, and on which data."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from air_eval.errors import AirError
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.human import human_dataset
from air_eval.models.data.loading import load_dataset
from air_eval.study.study import open_study
from air_eval.synthetic.world import World, WorldSize, write_world
from air_eval.workflow.decompose import decompose
from air_eval.workflow.gaze import score_gaze

WORLD_SEED = 1
"""The small presets were tuned on the world of seed 0."""

SHARED = {"scorer": "bilinear", "keep": "last"}
"""One scorer for all rows, so that only the supervision differs. No epoch is chosen by its score."""


class Variant(NamedTuple):
    label: str
    model: str
    published: float | None
    """The supplement's accuracy on GQA, in percent."""
    setting: tuple[str, str] | None = None
    """The one setting in which it differs from the rest."""

    def run(self, seed: int) -> str:
        """The name of its run, which is also its source's in the study."""
        return f"{self.model}-{'-'.join([*(self.setting or ()), f'seed{seed}'])}"


BASELINE = Variant("w/o supervision", "updown-o-soft", 51.31)
COMPETITORS = (
    Variant("PAAN", "updown-paan", 48.03),
    Variant("HAN", "updown-han", 49.96),
    Variant("ASM", "updown-asm", 52.96),
)
AIR_M = Variant("AiR-M", "updown-air-m", 53.46)
BLIND = Variant("Question only", "question-only", None)
CONTROLS = (
    Variant("w/o supervision, deep scorer", BASELINE.model, None, ("scorer", "deep")),
    Variant("AiR-M, deep scorer", AIR_M.model, None, ("scorer", "deep")),
    BLIND,
)
"""Rows that the supplement does not have."""
TABLE_5 = (
    BASELINE,
    *COMPETITORS,
    Variant("Single glimpse", "updown-air-m-single", 52.84),
    Variant("AiR-M w/o attention loss", "updown-air-m-no-attention-loss", 50.01),
    Variant("AiR-M w/o operation loss", "updown-air-m-no-operation-loss", 50.33),
    AIR_M,
    *CONTROLS,
)
TABLE_6 = (
    Variant("0.01", AIR_M.model, 62.02, ("phi", "0.01")),
    Variant("0.1", AIR_M.model, 62.11, ("phi", "0.1")),
    Variant("0.5", AIR_M.model, 62.57),  # the default, so Table 5's runs serve
    Variant("1", AIR_M.model, 61.93, ("phi", "1")),
    Variant("10", AIR_M.model, 61.39, ("phi", "10")),
)
FIGURE_2 = (BASELINE, *COMPETITORS, AIR_M)


class Splits(NamedTuple):
    training: Dataset
    validation: Dataset
    human: Dataset
    test: Dataset | None


@dataclass(frozen=True)
class Inputs:
    train_questions: Path
    train_scene_graphs: Path
    val_questions: Path
    val_scene_graphs: Path
    features: Path
    human: Path
    """A study whose source `H-Tot` is people's attention."""
    test_questions: Path | None = None
    """Where Table 5's accuracy is measured, if not on the validation questions."""
    images: Path | None = None
    glove: Path | None = None

    def __post_init__(self) -> None:
        if "H-Tot" not in open_study(self.human).sources:
            raise AirError(
                f"{self.human}: has no source H-Tot for HAN. Score people's maps or gaze there first."
            )

    def load(self) -> Splits:
        graphs, features = self.train_scene_graphs, self.features
        splits = Splits(
            load_dataset(self.train_questions, features, scene_graphs=graphs, cooccurrence=graphs),
            load_dataset(self.val_questions, features),
            human_dataset(self.human, features),
            load_dataset(self.test_questions, features) if self.test_questions else None,
        )
        if splits.test and not splits.test.answer_counts():
            raise AirError(
                f"{self.test_questions}: has no answers to measure an accuracy with. Give test-dev."
            )
        return splits


def synthetic_inputs(folder: Path, size: WorldSize) -> Inputs:
    """A synthetic world and its simulated observers in `folder`. What is there already is kept."""
    world, human = World(folder / "world"), folder / "observers"
    if not world.features("object").exists():
        write_world(folder / "world", size, seed=WORLD_SEED)
    questions, graphs = world.questions("train"), world.scene_graphs("train")
    study = (
        open_study(human)
        if (human / "study.json").exists()
        else decompose(human, questions, graphs, synthetic=True)
    )
    if "H-Tot" not in study.sources:
        score_gaze(study, world.scanpaths("train"), simulated=True)
    validation = world.questions("val"), world.scene_graphs("val")
    return Inputs(questions, graphs, *validation, world.features("object"), human, images=world.images)
