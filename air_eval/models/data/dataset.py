"""Questions with their images. A format with other rules for answers subclasses `Dataset`."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Protocol

import msgspec
import numpy as np

from air_eval.errors import AirError, log
from air_eval.formats.features.store import FeatureBatch, FeatureStore, open_features
from air_eval.grading.rules import Right, accepted, compare_answers, normalise_answer
from air_eval.models.batch import Batch
from air_eval.models.data.programs import Programs
from air_eval.models.data.vocabulary import Vocabulary


class Images(Protocol):
    """A `FeatureStore`, or anything else that reads like one."""

    @property
    def kind(self) -> str:
        """`object`, `grid` or `pixels`."""

    @property
    def channels(self) -> int: ...

    @property
    def grid(self) -> tuple[int, int] | None: ...

    @property
    def path(self) -> Path | None: ...

    def __contains__(self, image_id: object) -> bool: ...

    def read(self, image_ids: Sequence[str]) -> FeatureBatch: ...


@dataclass(frozen=True)
class DataFiles:
    """What the user named. Each format takes what it needs."""

    questions: tuple[Any, ...]
    """Paths; for GQA, also questions in memory."""
    features: Path | None = None
    annotations: tuple[Path, ...] = ()
    scene_graphs: Any = None
    cooccurrence: Any = None

    def store(self) -> FeatureStore:
        if self.features is None:
            raise AirError(
                "The images' features are needed. Give `features=`, made by `air_eval.make_features()`."
            )
        return open_features(self.features)


@dataclass(kw_only=True, repr=False)
class Dataset:
    format: ClassVar[str] = "gqa"
    """The name under which its loader is registered."""

    question_ids: list[str]
    questions: list[str]
    image_ids: list[str]
    answers: list[str | None]
    types: list[str | None]
    images: Images
    left_out: dict[str, int] = field(default_factory=dict)
    programs: Programs | None = None
    human: np.ndarray | None = None
    """(questions, regions) people's attention."""

    def __len__(self) -> int:
        return len(self.question_ids)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} questions>"

    def fingerprint(self) -> str:
        """Of the questions, their supervision, and the features of a few images."""
        digest = hashlib.sha256()
        for column in (self.question_ids, self.questions, self.image_ids, self.answers):
            digest.update(msgspec.json.encode(column))
        arrays = [self.images.read(self.image_ids[:: max(1, len(self) // 8)]).features, self.human]
        for array in arrays + list(vars(self.programs).values() if self.programs else ()):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return f"{len(self):,} questions (#{digest.hexdigest()[:10]})"

    def answer_counts(self) -> Counter[str]:
        return Counter(answer for answer in self.answers if answer is not None)

    def answer_targets(
        self, rows: np.ndarray, vocabulary: Vocabulary, rng: np.random.Generator
    ) -> np.ndarray:
        """`Batch.answers` for training."""
        return vocabulary.look_up(self.answers[row] for row in rows)

    def groups(self) -> Sequence[Hashable]:
        """What the recipe's `questions_per_image` keeps together."""
        return self.image_ids

    def augment(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """A training batch, changed at random."""
        return batch

    def choices(self, row: int) -> Sequence[str] | None:
        """The answers to choose from, for a multiple-choice question."""
        return None

    def normaliser(self) -> Callable[[str], str]:
        return normalise_answer

    def right_answers(self) -> Sequence[Right]:
        return self.answers

    def right_codes(self, vocabulary: Sequence[str]) -> list[list[int] | None]:
        """For each question, which of a model's answers are right. None if no right answer is known."""
        normalise, places = self.normaliser(), defaultdict(list)
        for code, answer in enumerate(vocabulary):
            places[normalise(answer)].append(code)

        @cache
        def codes(answers: tuple[str, ...]) -> list[int] | None:
            return sorted({code for a in answers for code in places[normalise(a)]}) if answers else None

        return [codes(accepted(right)) for right in self.right_answers()]

    def credit(self, predictions: Sequence[str]) -> np.ndarray:
        """Each question's accuracy, NaN where its answer is not known."""
        return compare_answers(predictions, self.answers)

    def submission(self, predictions: Sequence[str]) -> Any:
        """What the dataset's evaluation server takes, to be written as JSON."""
        return [{"questionId": q, "prediction": p} for q, p in zip(self.question_ids, predictions)]


def rows_with_images(
    image_ids: Sequence[str], images: Images, origin: object
) -> tuple[list[int], dict[str, int]]:
    """The questions whose image is there, and a count of the others, of which it warns."""
    if not image_ids:
        raise AirError(f"{origin}: holds no questions.")
    rows = [row for row, image_id in enumerate(image_ids) if image_id in images]
    missing = len(image_ids) - len(rows)
    if not missing:
        return rows, {}
    example = next(image_id for image_id in image_ids if image_id not in images)
    if not rows:
        raise AirError(
            f"{images.path}: has none of the images of {origin}, such as {example!r}."
            " Give `features=` made from those images, or from the study itself."
        )
    log.warning(
        f"{origin}: {missing:,} of {len(image_ids):,} questions are left out, as {images.path} lacks their"
        f" images (such as {example!r})."
    )
    return rows, {"no features for the image": missing}
