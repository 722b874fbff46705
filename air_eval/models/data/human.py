"""People's attention from a study, as weights on the regions that a model sees."""

from dataclasses import replace

import numpy as np

from air_eval.attention.raster import render
from air_eval.errors import AirError, log
from air_eval.formats.features.store import open_features
from air_eval.formats.files import PathLike
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.studies import study_dataset
from air_eval.study.study import StudyLike, open_study

SIDE = 128


def human_dataset(study: StudyLike, features: PathLike, source: str = "H-Tot") -> Dataset:
    """The questions of `study` that have a map in `source`, for training HAN.

    Each region of the store `features` weighs the map's mean inside it.
    """
    study, store = open_study(study), open_features(features)
    if source not in study.sources:
        raise AirError(f"{study.path}: has no source {source!r}. Score people's maps or gaze there first.")
    if (record := study.sources[source]).maps_kept < record.scored:
        raise AirError(
            f"{study.path}: kept only {record.maps_kept:,} of the {record.scored:,} maps of {source}. "
            "Score it again with a larger `keep_maps=`."
        )
    catalog = study.catalog
    weights: dict[str, np.ndarray | None] = {}
    for maps in study.maps(source):
        for index, question_id in enumerate(maps.question_ids):
            row = catalog.rows[question_id]
            weights[question_id] = None  # without features it is counted below, with the reason
            if catalog.image_ids[row] in store:
                picture = render(maps, index, tuple(catalog.sizes[row]), (SIDE, SIDE))
                weights[question_id] = region_means(picture.clip(min=0), store.boxes(catalog.image_ids[row]))
    usable = [question_id for question_id, own in weights.items() if own is None or own.sum() > 0]
    if empty := len(weights) - len(usable):
        log.warning(
            f"{source}: {empty:,} maps are left out, as they put nothing on any of the image's regions."
        )
    dataset = study_dataset(study, store, usable)
    human = np.zeros((len(dataset), store.regions), np.float32)
    for target, own in zip(human, map(weights.get, dataset.question_ids)):
        assert own is not None
        target[: len(own)] = own / own.sum()
    return replace(dataset, human=human)


def region_means(picture: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The mean of an (H, W) picture in each box of fractions. Pixels on an edge count in part."""
    height, width = picture.shape
    down, across = _cover(boxes[:, 1], boxes[:, 3], height), _cover(boxes[:, 0], boxes[:, 2], width)
    return ((down @ picture) * across).sum(1) / np.maximum(down.sum(1) * across.sum(1), 1e-12)


def _cover(start: np.ndarray, stop: np.ndarray, pixels: int) -> np.ndarray:
    edges = np.arange(pixels)
    return (stop[:, None] * pixels - edges).clip(0, 1) - (start[:, None] * pixels - edges).clip(0, 1)
