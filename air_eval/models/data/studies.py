"""A study's questions as a dataset, whatever its steps came from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from air_eval.datasets.shapes import world
from air_eval.datasets.shapes.files import IMAGE_SHAPE
from air_eval.errors import AirError
from air_eval.formats.features.store import FeatureStore
from air_eval.grading import rules
from air_eval.models.data.dataset import Dataset, Images
from air_eval.models.data.records import checked_columns
from air_eval.models.data.shapes import Pixels, query_text
from air_eval.steps.ids import Catalog
from air_eval.study.study import Study
from air_eval.workflow.orientation import check_orientation


@dataclass(kw_only=True, repr=False)
class StudyDataset(Dataset):
    """Answers are graded by the study's rule."""

    catalog: Catalog

    def normaliser(self) -> Callable[[str], str]:
        return rules.normaliser(self.catalog)

    def right_answers(self) -> Sequence[rules.Right]:
        return rules.right_answers(self.catalog, self.catalog.lookup(self.question_ids))

    def credit(self, predictions: Sequence[str]) -> np.ndarray:
        return rules.credit(self.catalog, self.catalog.lookup(self.question_ids), predictions)


def study_dataset(study: Study, store: FeatureStore, question_ids: Collection[str] | None = None) -> Dataset:
    """A study's questions, or those of them in `question_ids`, with their images' features."""
    dataset = _dataset(study, store, question_ids)
    check_orientation(study, store, dict.fromkeys(dataset.image_ids))
    return dataset


def pixel_dataset(study: Study, question_ids: Collection[str] | None = None) -> Dataset:
    """The same for a model of SHAPES, which reads the pictures themselves and the symbols of each query."""
    paths = {image_id: path for image_id in study.catalog.image_names if (path := study.photo(image_id))}
    if not paths or study.photos is None:
        raise AirError(f"{_name(study)}: has no pictures, and a model of SHAPES reads their pixels.")
    height, width, _ = IMAGE_SHAPE
    for image_id, path in paths.items():
        if study.picture_size(image_id) != (width, height):
            raise AirError(f"{path}: a model of SHAPES reads only pictures of {width}×{height} pixels.")
    pixels = Pixels(list(paths), np.stack([np.asarray(study.picture(image_id)) for image_id in paths]))
    pixels.path = study.photos.folder
    dataset = _dataset(study, pixels, question_ids)
    texts = {text: query_text(world.query_of(text)) for text in dict.fromkeys(dataset.questions)}
    return replace(dataset, questions=[texts[text] for text in dataset.questions])


def _dataset(study: Study, images: Images, question_ids: Collection[str] | None) -> Dataset:
    questions = study.questions
    if question_ids is not None:
        questions = questions[questions["question_id"].isin(question_ids)]
    columns = (
        questions[name].astype(object).fillna("") for name in ("image_id", "question", "answer", "type")
    )
    own, left_out = checked_columns(zip(questions["question_id"], *columns), images, _name(study))
    return StudyDataset(**own, images=images, left_out=left_out, catalog=study.catalog)


def _name(study: Study) -> object:
    return study.path or "the study"
