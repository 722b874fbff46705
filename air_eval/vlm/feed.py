"""Taking a study's photos through a model, batch by batch, into a journal."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, compress, islice, tee
from typing import Any, Protocol, Self, TypeVar

import torch
from PIL.Image import Image

from air_eval.errors import AirError
from air_eval.formats.journal import Journal
from air_eval.progress import track_questions
from air_eval.runtime.spreading import summary, this_crew
from air_eval.vlm.adapter import Adapter, Encoded
from air_eval.vlm.keeping import FeatureCache
from air_eval.vlm.packing import packed
from air_eval.vlm.photos import Photo, checked_batch_size
from air_eval.vlm.recorder import Extra
from air_eval.vlm.tower import Staged

BYTES_AHEAD = 2**28
"""Of the pixels that wait for the model."""


class Pictured(Protocol):
    def picture(self) -> Image: ...


Item = TypeVar("Item", bound=Pictured)
Result = TypeVar("Result")
Work = Callable[[list[Item], list[Encoded[Any]]], Sequence[Result]]
"""From the photos of one pass, and what the model has made of them, to a result for each."""


class Feed:
    """A thread decodes and preprocesses the next photos while the model runs. It ends with the `with`."""

    def __init__(self, adapter: Adapter, batch_size: int | None = None, cache: float | None = None) -> None:
        self.adapter, self.batch_size = adapter, checked_batch_size(batch_size)
        self._cache = FeatureCache(adapter, cache)
        self._thread, self._prepare = ThreadPoolExecutor(1), adapter.for_another_thread().prepare

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)

    def batches(self, photos: Iterable[Photo]) -> list[list[Photo]]:
        """Neighbours with up to `batch_size` questions in all. A photo that has more is alone."""
        return list(packed(photos, lambda photo: len(photo.questions), self.batch_size))

    def finish(
        self,
        journal: Journal,
        photos: Sequence[Photo],
        key: Callable[[Photo], str],
        work: Work[Photo, Any],
        label: str,
        extras: Collection[Extra] = (),
    ) -> None:
        """Store each photo's result under its `key`, unless it is there.

        Rounding depends on a photo's neighbours, so a batch that is partly done runs again as a whole.
        The crew shares the batches, and only its leader's `journal` counts.
        """
        crew, batches, done = this_crew(), self.batches(photos), journal.stored_keys()
        crew.agree(lambda: {"the batch size": self.batch_size, "the photos": summary(list(map(key, photos)))})
        is_left = crew.lead(lambda: [not done.issuperset(map(key, batch)) for batch in batches])
        left = list(compress(batches, is_left))

        def by_batch(own: Sequence[list[Photo]]) -> Iterator[list[Any]]:
            with closing(self.run(own, work, extras)) as results:
                yield from (list(islice(results, len(batch))) for batch in own)

        results = chain.from_iterable(crew.share(left, by_batch))
        if not crew.leads:
            return
        to_do = list(chain(*left))
        sizes, total = [len(photo.questions) for photo in to_do], sum(len(one.questions) for one in photos)
        for photo, result in zip(track_questions(to_do, sizes, label, total), results, strict=True):
            if key(photo) not in done:
                journal.store(key(photo), result)

    def run(
        self,
        batches: Iterable[Sequence[Item]],
        work: Work[Item, Result],
        extras: Collection[Extra] = (),
        displace: bool = True,
    ) -> Generator[Result, None, None]:
        """The result of each item, in order. `displace` lets their features push others from the cache."""
        batches, coming = tee(batches)
        prepared = self._ahead(chain.from_iterable(coming))
        keeper = partial(self._cache, displace=displace)
        for batch in batches:
            items = iter(batch)
            passes = self.adapter.encode_all(islice(prepared, len(batch)), self.batch_size, extras, keeper)
            while images := _next_pass(passes):
                results = work(list(islice(items, len(images))), images)
                del images  # before the next pass takes as much memory
                yield from results

    def _ahead(self, items: Iterable[Pictured]) -> Generator[Any, None, None]:
        waiting, depth = deque[Future[Any]](), 1
        for item in items:
            waiting.append(self._thread.submit(self._prepared, item))
            while len(waiting) > depth:
                yield (prepared := waiting.popleft().result())
                if isinstance(prepared, Staged):
                    size = sum(one.nbytes for one in prepared.of_tower.values())
                    depth = max(1, min(self.batch_size, BYTES_AHEAD // size))
        while waiting:
            yield waiting.popleft().result()

    def _prepared(self, item: Pictured) -> Any:
        return self._prepare(item.picture())


def stored_result(journal: Journal, key: str, kind: type[Result]) -> Result:
    """What `Feed.finish` has stored."""
    if (result := journal.recall(key, kind)) is None:
        raise AirError("Another run has changed this one's unfinished work. Give each its own `out=`.")
    return result


@torch.no_grad()
def _next_pass(passes: Iterator[list[Encoded[Any]]]) -> list[Encoded[Any]]:
    return next(passes, [])
