"""The `released` protocol: where the AiR authors' script departs from `corrected`, one method each."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from air_eval.datasets.gqa.object_sets import EMPTY
from air_eval.datasets.gqa.programs import OPERATIONS, Form, GqaQuestion, Link, Programs, outline
from air_eval.datasets.gqa.regions import NO_TERM, UNKNOWN_CATEGORY, WHOLE_SCENE, Corrected
from air_eval.datasets.gqa.scenes import Scenes
from air_eval.steps.plan import CONSTANT, MAX

MISFILED = {"verify shape": "filter", "filter length": "verify", "filter brightness": "verify"}


@lru_cache(maxsize=1 << 13)
def shifted_outline(form: Form) -> list[Link]:
    """Dependencies are moved back by the number of `exist`s met so far, right or not."""
    lines = [line for line, (written, _) in enumerate(form) if written.strip() != "exist"]
    steps: list[Link] = []
    for number, (line, step) in enumerate(zip(lines, outline(form))):
        written, dependencies = form[step.line]
        shifted = [earlier - (line - number) for earlier in dependencies]
        in_range = all(earlier >= -number for earlier in shifted)
        after = tuple(earlier % number for earlier in shifted) if in_range else step.after
        depth = steps[after[0]].depth + 1 if after else 1
        steps.append(Link(MISFILED.get(written, step.operation), step.topic, step.line, after, depth))
    return steps


class Released(Corrected):
    latest_partners_first = True

    @staticmethod
    def rejections(scenes: Scenes) -> dict[int, str]:
        empty = np.delete(np.arange(len(scenes.sizes)), scenes.scene_of).tolist()
        damaged = scenes.scene_of[~scenes.has_pixels].tolist()
        return dict.fromkeys(empty, "its scene has no objects (released protocol)") | dict.fromkeys(
            damaged, "a box of its scene has no pixels (released protocol)"
        )

    def read(self, questions: Mapping[str, GqaQuestion]) -> Programs:
        """A filter's attribute keeps the spaces around it."""
        programs = Programs.of(questions, shifted_outline)
        filters = (programs.operations == OPERATIONS.index("filter")).tolist()
        choices = zip(programs.attributes, programs.arguments)
        return replace(programs, attributes=[both[is_filter] for both, is_filter in zip(choices, filters)])

    def find_categories(self, rows: np.ndarray) -> None:
        """Only ids make a category present; an absent one with no stand-in scores a constant."""
        owners, groups = self.groups_by_ids(rows)
        is_read = self.are("select")[rows[owners]] | (np.diff(owners, prepend=-1) > 0)
        self.present(rows[owners[is_read]], groups[is_read])
        rows, categories = np.delete(rows, owners), self.categories
        self.absent(rows, [name.split(" ")[0] for name in categories.labels[rows]])
        rows = rows[categories.kinds[rows] == NO_TERM]
        categories.kinds[rows], categories.constants[rows] = (
            CONSTANT,
            categories.gaps[rows] == UNKNOWN_CATEGORY,
        )
        categories.gaps[rows[categories.labels[rows] == "scene"]] = WHOLE_SCENE

    def relate(self, rows: np.ndarray) -> None:
        """Later steps stay on the earlier category when this one is absent."""
        super().relate(rows)
        rows = rows[(self.programs.after_counts[rows] > 0) & (self.objects_of(rows) == EMPTY)]
        rows = rows[self.objects_of(self.above(rows)) != EMPTY]
        self.category[rows] = self.category[self.above(rows)]

    def filter(self, rows: np.ndarray) -> None:
        """All that was handed on is filtered. If nothing is left, the step repeats the one above."""
        self.stay(rows)
        self.handed_on[rows] = kept = self.having(rows, self.handed_on[rows])
        self.add_terms(rows[kept != EMPTY], MAX, kept[kept != EMPTY])
        rows, above = rows[kept == EMPTY], self.above(rows[kept == EMPTY])
        self.labels[rows], self.gaps[rows] = self.labels[above], self.gaps[above]
        self.add_scores(rows, above)

    def inspect(self, rows: np.ndarray) -> None:
        """Only a category's first name counts. The whole scene scores 0.5, and no object 0."""
        self.stay(rows)
        is_scene, is_present = self.gaps[rows] == WHOLE_SCENE, self.objects_of(rows) != EMPTY
        self.add_terms(rows[is_scene], CONSTANT, np.full(is_scene.sum(), EMPTY), 0.5)
        self.add_category(rows[~is_scene & ~is_present])
        rows = rows[is_present]
        owners, groups = self.categories.groups_of(self.category[rows])
        named = self.sets_of(np.arange(len(rows)), groups[np.diff(owners, prepend=-1) > 0], len(rows))
        pools = self.sets.within(self.handed_on[rows], named)
        self.add_terms(rows, np.where(pools != EMPTY, MAX, CONSTANT), pools)

    def compare(self, rows: np.ndarray) -> None:
        self.join(rows)
        self.add_maxima(rows)

    def middles(self, objects: np.ndarray) -> np.ndarray:
        return self.scenes.corners[objects]
