"""SHAPES as a dataset. Models read a query's symbols ("is red above circle"), as in Zhu et al. (2017)."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from air_eval.datasets.shapes.files import ShapesSplit, example_ids, read_shapes, split_of, symbols
from air_eval.datasets.shapes.world import GRID, query_type, to_cells
from air_eval.errors import AirError
from air_eval.formats.features.store import FeatureBatch, cell_boxes
from air_eval.models.batch import Batch
from air_eval.models.data.dataset import DataFiles, Dataset
from air_eval.models.data.vocabulary import PADDING, Vocabulary
from air_eval.models.registry import FORMATS
from air_eval.models.structured.lenet import CELL_VALUES
from air_eval.models.structured.network import question_starts
from air_eval.synthetic.shapes_symmetry import SYMMETRIES, meaning

_CELLS = GRID * GRID
# For each symmetry, which of an image's 9 × 3 planes, one per cell and colour, each new plane is.
_PLANES = np.array([(3 * symmetry.cells[:, None] + symmetry.channels).ravel() for symmetry in SYMMETRIES])


class Pixels:
    """Images read like a feature store's: a cell's features are its 3 × 10 × 10 pixel values, from 0 to 1."""

    kind = "pixels"
    channels = CELL_VALUES
    grid = (GRID, GRID)
    path: Path | None = None

    def __init__(self, image_ids: Sequence[str], images: np.ndarray) -> None:
        self._rows = {image_id: row for row, image_id in enumerate(image_ids)}
        self._cells = np.moveaxis(to_cells(images), -1, 3).reshape(-1, _CELLS, CELL_VALUES)

    def __contains__(self, image_id: object) -> bool:
        return image_id in self._rows

    def read(self, image_ids: Sequence[str]) -> FeatureBatch:
        count = len(image_ids)
        pixels = self._cells[[self._rows[image_id] for image_id in image_ids]] * np.float32(1 / 255)
        return FeatureBatch(pixels, np.full(count, _CELLS), np.tile(cell_boxes(*self.grid), (count, 1, 1)))


@dataclass(kw_only=True, repr=False)
class ShapesDataset(Dataset):
    format = "shapes"

    variants: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """What training may turn each question into, by index into `SYMMETRIES`. Empty: no augmentation."""

    def groups(self) -> Sequence[Hashable]:
        """Equal questions stay together, so that a batch encodes few."""
        return self.questions

    def augment(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """One random symmetry for each run of equal questions."""
        if not self.variants:
            return batch
        starts = question_starts(batch.words)
        asked = batch.words[starts].tolist()
        chosen = np.empty(len(asked), np.int64)
        for run, (words, draw) in enumerate(zip(asked, rng.random(len(asked)))):
            options = self._coded_variants[tuple(word for word in words if word != PADDING)]
            chosen[run], new_words = options[int(draw * len(options))]
            words[: len(new_words)] = new_words
        run_of = starts.cumsum(0) - 1
        planes = 3 * _CELLS * batch.image_of[:, None] + torch.from_numpy(_PLANES[chosen])[run_of]
        images = batch.images.view(-1, CELL_VALUES // 3).index_select(0, planes.flatten())
        return replace(
            batch,
            images=images.view(len(batch), _CELLS, CELL_VALUES),
            image_of=torch.arange(len(batch)),
            words=torch.tensor(asked)[run_of],
        )

    @cached_property
    def _coded_variants(self) -> dict[tuple[int, ...], list[tuple[int, list[int]]]]:
        encode = Vocabulary.of_words(self.questions).encode  # the vocabulary that training builds
        return {
            tuple(encode(question)): [(symmetry, encode(new)) for symmetry, new in options.items()]
            for question, options in self.variants.items()
        }


def shapes_dataset(
    splits: Mapping[str, ShapesSplit], *, augment_avoiding: Collection[str] | None = None
) -> ShapesDataset:
    """Splits, by name, as one dataset. A question's type is its query's length.

    With `augment_avoiding`, the queries held out for validation and testing, training sees each example
    under a random symmetry, but never one that turns its query into one of those, or into a new
    wording of one.
    """
    ids = [own for name, split in splits.items() for own in example_ids(name, len(split.queries))]
    queries = [query for split in splits.values() for query in split.queries]
    texts = {query: query_text(query) for query in dict.fromkeys(queries)}
    types = {query: query_type(query) for query in texts}
    return ShapesDataset(
        question_ids=ids,
        questions=[texts[query] for query in queries],
        image_ids=ids,
        answers=["yes" if answer else "no" for split in splits.values() for answer in split.answers],
        types=[types[query] for query in queries],
        images=Pixels(ids, np.concatenate([split.images for split in splits.values()])),
        variants={} if augment_avoiding is None else _variants(texts, set(map(query_text, augment_avoiding))),
    )


def load_shapes(files: DataFiles) -> ShapesDataset:
    if files.features or files.annotations or files.scene_graphs is not None:
        raise AirError("A SHAPES split has its own images and answers. Give `questions=` alone.")
    splits = {split_of(path).name: read_shapes(path) for path in files.questions}
    if len(splits) < len(files.questions):
        raise AirError("Two SHAPES splits have the same name. Give each once.")
    return shapes_dataset(splits)


def query_text(query: str) -> str:
    """What a model reads."""
    return " ".join(symbols(query))


def _variants(texts: Mapping[str, str], held_out: set[str]) -> dict[str, dict[int, str]]:
    if shared := held_out.intersection(texts.values()):
        raise AirError(f"The held-out query {min(shared)!r} is among the training queries. Train without it.")
    own, avoided = set(texts.values()), set(map(meaning, held_out))
    known = {word for text in own for word in text.split()}
    return {
        text: {
            index: new
            for index, symmetry in enumerate(SYMMETRIES)
            if (new := query_text(symmetry.rewrite(query))) in own
            or (meaning(new) not in avoided and known.issuperset(new.split()))
        }
        for query, text in texts.items()
    }


FORMATS.add_built_in("shapes", load_shapes)
