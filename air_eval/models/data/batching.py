"""Which questions go together, and the tensors that they make."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.utils import data

from air_eval.errors import AirError
from air_eval.formats.features.store import FeatureStore
from air_eval.models.batch import Batch
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.padding import padded, take_rows
from air_eval.models.data.vocabulary import UNKNOWN, Vocabulary
from air_eval.parallel import WORKER_KILLED
from air_eval.ragged import offsets_of


class Order(NamedTuple):
    """A batch to be made. Its randomness comes from `seed` alone, so any process makes the same one."""

    rows: np.ndarray
    seed: tuple[int, ...] | None = None
    """None for evaluation, which gets no answers, programs or augmentation."""


class Batcher(data.Dataset):
    def __init__(
        self, dataset: Dataset, words: Vocabulary, answers: Vocabulary, programs: bool = False
    ) -> None:
        self.dataset, self._answers = dataset, answers
        self._programs = dataset.programs if programs else None
        self._text_of, texts = _factorize(dataset.questions)
        encoded = [words.encode(text) for text in texts]
        self._word_offsets = offsets_of(np.array([len(codes) for codes in encoded]))
        self._words = np.fromiter(chain.from_iterable(encoded), np.int32)
        self.unknown_share = float((self._words == UNKNOWN).mean())
        """Of the words of the distinct questions."""
        self._image_of, self._image_ids = _factorize(dataset.image_ids)
        self._group_of, _ = _factorize(dataset.groups())

    def shuffled(self, size: int, together: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        """An epoch's batches: every question once, those of an image in runs of up to `together`."""
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(self.dataset))
        if together > 1:
            rows = rows[np.argsort(self._group_of[rows], kind="stable")]
            groups = self._group_of[rows]
            runs = np.cumsum((np.arange(len(rows)) - np.searchsorted(groups, groups)) % together == 0) - 1
            rows = rows[np.argsort(rng.permutation(runs[-1] + 1)[runs], kind="stable")]
        return _cut(rows, size)

    def by_image(self, size: int) -> list[np.ndarray]:
        """Batches for evaluation, in which an image's questions are next to each other."""
        return _cut(np.argsort(self._image_of, kind="stable"), size)

    def load(self, orders: Sequence[Order], device: torch.device, workers: int = 0) -> Iterable[Batch]:
        """The batches on `device`, made ahead of time by `workers` processes."""
        loader = data.DataLoader(
            _ReturningErrors(self),
            batch_size=None,
            sampler=orders,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # or it would draw from the caller's random numbers
        )
        for batch in loader:
            if isinstance(batch, Exception):
                raise batch
            yield batch.to(device)

    def __getitem__(self, order: Order) -> Batch:
        rows, seed = order
        batch = self._inputs(rows)
        if seed is None:
            return batch
        rng = np.random.default_rng(seed)
        batch = replace(
            batch, answers=torch.from_numpy(self.dataset.answer_targets(rows, self._answers, rng))
        )
        if self._programs is not None:
            steps, operations, targets = self._programs.take(rows, batch.per_question(batch.boxes))
            batch = replace(batch, steps=steps, operations=operations, targets=targets)
        if self.dataset.human is not None:
            batch = replace(batch, human=torch.from_numpy(self.dataset.human[rows, : batch.boxes.shape[1]]))
        return self.dataset.augment(batch, rng)

    def _inputs(self, rows: np.ndarray) -> Batch:
        distinct, image_of = np.unique(self._image_of[rows], return_inverse=True)
        store, ids = self.dataset.images, self._image_ids[distinct].tolist()
        images = store.read(ids, as_stored=True) if isinstance(store, FeatureStore) else store.read(ids)
        words, is_word = take_rows(self._word_offsets, self._text_of[rows])
        return Batch(
            images=torch.from_numpy(images.features),
            image_of=torch.from_numpy(image_of),
            present=torch.from_numpy(np.arange(images.boxes.shape[1]) < images.counts[:, None]),
            boxes=torch.from_numpy(images.boxes),
            words=torch.from_numpy(padded(self._words[words], is_word)).long(),
            lengths=torch.from_numpy(is_word.sum(1)),
            grid=self.dataset.images.grid,
        )


class _ReturningErrors(data.Dataset):
    """A DataLoader would raise a worker's error with the whole traceback as its message."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    def __getitem__(self, order: Order) -> Batch | Exception:
        try:
            return self._batcher[order]
        except (AirError, MemoryError) as error:
            return error


@contextmanager
def watching_loaders() -> Iterator[None]:
    """For the whole loop over `Batcher.load`: torch reports a lost worker from a signal, at any line."""
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith("DataLoader worker"):
            raise
        if "shared memory" in str(error):
            raise AirError("A worker process ran out of shared memory. Give fewer `workers=`.") from error
        raise AirError(WORKER_KILLED) from error


def _factorize(values: Sequence) -> tuple[np.ndarray, np.ndarray]:
    return pd.factorize(np.fromiter(values, object, len(values)))


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
