"""A study's questions, grouped by photo so that each photo is encoded once."""

import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
from PIL.Image import Image

from air_eval.errors import AirError, log
from air_eval.formats.files import read_bytes
from air_eval.grading.rules import rule_of
from air_eval.sources.source import list_reasons
from air_eval.study.study import Study
from air_eval.vlm.adapter import Adapter, Encoded, Posed
from air_eval.vlm.reading import Reading
from air_eval.vlm.recorder import Extra
from air_eval.workflow.score import score_maps

BATCH_SIZE = 16
SHAPE_TOLERANCE = 0.02


@dataclass(frozen=True)
class Photo:
    study: Study
    image_id: str
    path: Path
    question_ids: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    answers: list[tuple[str, ...]] = field(default_factory=list)
    """Each question's accepted answers, if it has any."""

    @cached_property
    def key(self) -> str:
        """Changes with the picture and with its questions, so that no stale work is resumed."""
        asked = repr((self.question_ids, self.questions, self.answers, self.study.manifest.conventions))
        return hashlib.sha256(asked.encode() + read_bytes(self.path)).hexdigest()

    @property
    def key_with_regions(self) -> str:
        """The same, for work that also depends on the study's steps and regions."""
        return f"{self.key} {self.study.manifest.digest} {self.scene_size}"

    @property
    def scene_size(self) -> tuple[int, int]:
        """The width and height that the regions refer to."""
        width, height = self.study.catalog.sizes[self.study.catalog.rows[self.question_ids[0]]].tolist()
        return width, height

    def picture(self) -> Image:
        picture = self.study.picture(self.image_id)
        assert picture is not None
        return picture


def read_photos(
    adapter: Adapter, photos: list[Photo], images: list[Encoded], extras: Collection[Extra], batch_size: int
) -> list[list[Reading]]:
    posed = [Posed(image, photo.questions, photo.answers) for photo, image in zip(photos, images)]
    return adapter.read_all(posed, extras, rule_of(photos[0].study.catalog), batch_size)


def checked_batch_size(size: int | None) -> int:
    if size is not None and size < 1:
        raise AirError(f"The batch size must be at least 1, not {size}.")
    return size or BATCH_SIZE


def gather_photos(
    study: Study, limit: int | None = None, *, need_regions: bool = False
) -> tuple[list[Photo], dict[str, int]]:
    """The first `limit` questions that a model can be asked, and counts of those that it cannot."""
    if limit is not None and limit < 1:
        raise AirError(f"The limit must be at least 1, not {limit}.")
    scorable = with_regions(study)
    paths = {image_id: study.photo(image_id) for image_id in study.questions["image_id"].unique()}
    photos: dict[str, Photo] = {}
    left_out: Counter[str] = Counter()
    taken, size_of = 0, cache(partial(_size, study))
    for row, answers in zip(study.questions.itertuples(), study.catalog.accepted):
        if (path := paths[row.image_id]) is None:
            left_out["no photo"] += 1
        elif not (isinstance(row.question, str) and row.question.strip()):
            left_out["no question text"] += 1
        elif need_regions and row.question_id not in scorable:
            left_out["no regions"] += 1
        elif taken == limit:
            left_out["beyond the limit"] += 1
        elif size_of(row.image_id) is None:
            left_out["unreadable photo"] += 1
        else:
            photo = photos.setdefault(row.image_id, Photo(study, row.image_id, path))
            photo.question_ids.append(row.question_id)
            photo.questions.append(row.question.strip())
            photo.answers.append(answers)
            taken += 1
    reasons = list_reasons(left_out)
    if not photos:
        raise AirError(
            f"{study.path or 'The study'}: no question can be asked ({reasons}). "
            "A pretrained model needs the questions' text, and the photos. Give their folder with `images=`."
        )
    if left_out:
        log.warning(
            "Left out %s of %s questions: %s.", f"{left_out.total():,}", f"{len(study.questions):,}", reasons
        )
    if odd := [photo for photo in photos.values() if _has_other_shape(photo, size_of(photo.image_id))]:
        log.warning(
            f"{len(odd):,} of {len(photos):,} photos, such as {odd[0].path.name}, have another shape than "
            "the study has for them. If they were cropped, padded or turned, their scores are wrong."
        )
    return list(photos.values()), dict(left_out)


def _size(study: Study, image_id: str) -> tuple[int, int] | None:
    """The whole photo is decoded, so that a broken one cannot end a long run half way."""
    try:
        return picture.size if (picture := study.picture(image_id)) else None
    except AirError:
        return None


def _has_other_shape(photo: Photo, size: tuple[int, int] | None) -> bool:
    across, down = np.divide(photo.scene_size, size or np.nan)
    return abs(across - down) > SHAPE_TOLERANCE * down


def with_regions(study: Study) -> set[str]:
    """The ids of the questions that have a step with a region."""
    return set(study.steps.loc[study.steps["no_region"].isna(), "question_id"])


def step_scores(study: Study, question_id: str, grids: np.ndarray) -> np.ndarray:
    """(..., steps): the AiR-E of each of (..., H, W) maps for one question; NaN where there is none."""
    maps = grids.reshape(-1, *grids.shape[-2:])
    scores = score_maps(study, [question_id] * len(maps), maps, grid="stored")["air_e"]
    return scores.to_numpy().reshape(*grids.shape[:-2], -1)
