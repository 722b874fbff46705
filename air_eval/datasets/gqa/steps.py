"""From GQA's questions and scene graphs to steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from air_eval.attention.shapes import Shapes
from air_eval.datasets.gqa import files as gqa
from air_eval.datasets.gqa.lookup import MISSING, numbers_in
from air_eval.datasets.gqa.programs import OPERATIONS, GqaQuestion
from air_eval.datasets.gqa.regions import NO_STAND_IN, UNKNOWN_CATEGORY, Corrected
from air_eval.datasets.gqa.released import Released
from air_eval.datasets.gqa.scenes import Scenes
from air_eval.datasets.producer import Producer, R
from air_eval.datasets.subsets import Subset
from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.steps.decomposed import Decomposed
from air_eval.steps.ids import few
from air_eval.steps.plan import GroundedSteps
from air_eval.steps.question import Conventions

Protocol = Literal["corrected", "released"]
NO_SCENE = "no scene graph for its image"
NO_PROGRAM = "no program"


class Gqa(Producer):
    """The inputs are paths, or the dictionaries that GQA's files hold.

    `cooccurrence` is the training scene graphs: by default a `train_sceneGraphs.json` beside `scene_graphs`,
    else `scene_graphs` itself.
    """

    def __init__(
        self,
        questions: gqa.Records,
        scene_graphs: gqa.Records,
        cooccurrence: gqa.Records | None = None,
        protocol: Protocol = "corrected",
    ) -> None:
        if protocol not in get_args(Protocol):
            raise AirError(f"{protocol!r} is not a protocol. Choose corrected or released.")
        self._questions, graphs = _locate(questions, gqa.QUESTIONS), _locate(scene_graphs, gqa.SCENE_GRAPHS)
        if cooccurrence is None and not isinstance(graphs, Mapping):
            cooccurrence = gqa.training_graphs_beside(graphs[0])
        self._has_training, self._graphs = cooccurrence is not None, _describe(graphs)
        training = graphs if cooccurrence is None else _locate(cooccurrence, gqa.TRAINING_SCENE_GRAPHS)

        with files.reading(self._graphs, "GQA's scene graphs"):
            self._scenes = scenes = Scenes(gqa.read_scene_columns(graphs), wraps=protocol == "released")
        counts = gqa.read_cooccurrence(training)
        self._rules = rules = Released if protocol == "released" else Corrected

        @cache
        def partners(name: str) -> list[int] | None:
            if name not in counts:
                return None
            top = counts.top(name, latest_first=rules.latest_partners_first)
            return numbers_in(scenes.name_number, top).tolist()

        self._partners, self._rejections = partners, rules.rejections(scenes) | {MISSING: NO_SCENE}
        self._shapes = Shapes.of(scenes.boxes)
        self._is_asked_about = np.zeros(len(scenes.sizes), bool)
        self._about_absent = 0
        origin = Path(_describe(training)).name + ("" if self._has_training else " itself")
        inputs = {"questions": self._questions, "scene_graphs": graphs, "cooccurrence": training}
        super().__init__(
            origin=_describe(self._questions),
            conventions=Conventions("exact", turn_photos=False, zero_map_is_flat=protocol == "released"),
            inputs={role: [] if isinstance(paths, Mapping) else paths for role, paths in inputs.items()},
            settings={"protocol": protocol, "co-occurrence": f"{origin} ({counts.scene_count} scenes)"},
            operations=OPERATIONS,
            images=dict(zip(scenes.number_of, zip(*scenes.sizes.T.tolist()))),
        )

    def run(self, then: Callable[[Decomposed], R], subset: Subset) -> Iterator[R]:
        def work(questions: dict[str, GqaQuestion]) -> tuple[R, set[str], np.ndarray, int]:
            left_out: Counter[str] = Counter()
            dropped, met = subset.sift(questions, left_out)
            for question_id in dropped:
                del questions[question_id]
            scenes = numbers_in(self._scenes.number_of, [one.image_id for one in questions.values()])
            decomposed = self._ground(questions, scenes, left_out)
            about_absent = 0 if self._has_training else _count_about_absent(decomposed.steps)
            return then(decomposed), met, scenes[scenes != MISSING], about_absent

        for result, met, scenes, about_absent in gqa.map_questions(self._questions, work):
            subset.met |= met
            self._is_asked_about[scenes] = True
            self._about_absent += about_absent
            yield result

    def _ground(
        self, questions: dict[str, GqaQuestion], scenes: np.ndarray, left_out: Counter[str]
    ) -> Decomposed:
        kept, numbers = {}, []
        dropped: defaultdict[str, list[str]] = defaultdict(list)
        for (question_id, question), scene in zip(questions.items(), scenes.tolist()):
            if not question.semantic and scene != MISSING:
                dropped[NO_PROGRAM].append(question_id)
            elif scene in self._rejections:
                dropped[self._rejections[scene]].append(question_id)
            else:
                kept[question_id] = question
                numbers.append(scene)
        records, images = kept.values(), np.array(numbers, np.int32)
        return Decomposed(
            ids=list(kept),
            image_ids=[question.image_id for question in records],
            sizes=self._scenes.sizes[images],
            texts=[question.question for question in records],
            answers=[question.answer for question in records],
            types=[question.types.structural if question.types else None for question in records],
            steps=self._rules(kept, images, self._scenes, self._partners).ground(),
            shapes=self._shapes,
            left_out=left_out + Counter({reason: len(ids) for reason, ids in dropped.items()}),
            left_out_ids=dropped,
            images=images,
        )

    def conclude(self) -> dict[str, int]:
        with files.naming(self._graphs):
            lost = self._scenes.count_lost(self._is_asked_about)
        if self._is_asked_about.any() and not self._has_training:
            log.warning(
                "No training scene graphs were found, so co-occurrence comes from the scenes themselves. "
                f"This affects {self._about_absent:,} steps about absent objects. "
                f'Give `cooccurrence="{gqa.TRAINING_SCENE_GRAPHS}"`.'
            )
        return lost

    def explain_nothing(self, left_out: Counter[str]) -> str:
        if set(left_out) != {NO_SCENE}:
            return super().explain_nothing(left_out)
        images = [question.image_id for question in next(gqa.read_questions(self._questions)).values()]
        return (
            f"none of its images ({few(list(dict.fromkeys(images)))}) has a scene graph "
            f"({few(list(self.images))}).\nGQA has scene graphs for train and val only, so testdev and test "
            "questions cannot be scored. Give both files of one split."
        )


def _count_about_absent(steps: GroundedSteps) -> int:
    has_none = np.array([gap in (UNKNOWN_CATEGORY, NO_STAND_IN) for gap in steps.gaps], bool)
    return int((steps.stand_in | has_none).sum())


def _locate(source: gqa.Records, usual: str) -> gqa.Located:
    return source if isinstance(source, Mapping) else gqa.locate(source, usual)


def _describe(source: gqa.Located) -> str:
    if isinstance(source, Mapping):
        return gqa.IN_MEMORY
    return str(source[0] if len(source) == 1 else source[0].parent)
