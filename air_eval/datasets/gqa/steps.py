"""From GQA's questions and scene graphs to steps."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from air_eval.attention.shapes import Shapes
from air_eval.datasets.gqa import files as gqa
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
            self._scenes = Scenes(gqa.read_scene_graphs(graphs), wraps=protocol == "released")
        counts = gqa.read_cooccurrence(training)
        self._rules = (Released if protocol == "released" else Corrected)(self._scenes, counts)
        self._shapes = Shapes.of(self._scenes.boxes)
        self._asked_about: set[int] = set()
        self._about_absent = 0
        origin = Path(_describe(training)).name + ("" if self._has_training else " itself")
        inputs = {"questions": self._questions, "scene_graphs": graphs, "cooccurrence": training}
        super().__init__(
            origin=_describe(self._questions),
            conventions=Conventions("exact", turn_photos=False, zero_map_is_flat=protocol == "released"),
            inputs={role: [] if isinstance(paths, Mapping) else paths for role, paths in inputs.items()},
            settings={"protocol": protocol, "co-occurrence": f"{origin} ({counts.scene_count} scenes)"},
            operations=OPERATIONS,
            images={name: (scene.width, scene.height) for name, scene in self._scenes.by_image.items()},
        )

    def run(self, then: Callable[[Decomposed], R], subset: Subset) -> Iterator[R]:
        def work(questions: dict[str, GqaQuestion]) -> tuple[R, set[str], set[int], int]:
            left_out: Counter[str] = Counter()
            dropped, met = subset.sift(questions, left_out)
            for question_id in dropped:
                del questions[question_id]
            decomposed, scenes = self._ground(questions, left_out), self._scenes.by_image
            images = {question.image_id for question in questions.values()} & scenes.keys()
            about_absent = 0 if self._has_training else _count_about_absent(decomposed)
            return then(decomposed), met, {scenes[image].number for image in images}, about_absent

        for result, met, scenes, about_absent in gqa.map_questions(self._questions, work):
            subset.met |= met
            self._asked_about |= scenes
            self._about_absent += about_absent
            yield result

    def _ground(self, questions: dict[str, GqaQuestion], left_out: Counter[str]) -> Decomposed:
        kept, programs, numbers, rules = {}, [], [], self._rules
        dropped: defaultdict[str, list[str]] = defaultdict(list)
        for question_id, question in questions.items():
            scene = self._scenes.by_image.get(question.image_id)
            if scene is None or not question.semantic:
                dropped[NO_PROGRAM if scene else NO_SCENE].append(question_id)
            elif reason := rules.rejects(scene):
                dropped[reason].append(question_id)
            else:
                try:
                    programs.append(rules.ground(question, scene))
                except AirError as error:
                    raise AirError(f"question {question_id!r}: {error}. Mend or remove it.") from error
                kept[question_id] = question
                numbers.append(scene.number)
        records, images = kept.values(), np.array(numbers, np.int32)
        return Decomposed(
            ids=list(kept),
            image_ids=[question.image_id for question in records],
            sizes=self._scenes.sizes[images],
            texts=[question.question for question in records],
            answers=[question.answer for question in records],
            types=[question.types.structural if question.types else None for question in records],
            programs=programs,
            shapes=self._shapes,
            left_out=left_out + Counter({reason: len(ids) for reason, ids in dropped.items()}),
            left_out_ids=dropped,
            images=images,
        )

    def conclude(self) -> dict[str, int]:
        with files.naming(self._graphs):
            lost = self._scenes.count_lost(self._asked_about)
        if self._asked_about and not self._has_training:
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


def _count_about_absent(decomposed: Decomposed) -> int:
    gaps = (UNKNOWN_CATEGORY, NO_STAND_IN)
    return sum(step.stand_in or step.gap in gaps for steps in decomposed.programs for step in steps)


def _locate(source: gqa.Records, usual: str) -> gqa.Located:
    return source if isinstance(source, Mapping) else gqa.locate(source, usual)


def _describe(source: gqa.Located) -> str:
    if isinstance(source, Mapping):
        return gqa.IN_MEMORY
    return str(source[0] if len(source) == 1 else source[0].parent)
