"""Scoring shards on a Dask cluster. Finished shards are kept, so that a rerun skips them."""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from operator import length_hint
from pathlib import Path
from typing import Any

from air_eval import __version__
from air_eval.errors import AirError, log
from air_eval.formats.journal import lasting_journal
from air_eval.parallel import WORKER_KILLED, in_order
from air_eval.progress import track
from air_eval.sources.source import Shard
from air_eval.study.study import Study
from air_eval.workflow.shards import ScoredBlock, Scorer, unpack_blocks

FINISHED = ".shards"
_SECONDS_TO_CONNECT = 15


class Cluster(ExitStack):
    """A context manager around the connection to a scheduler."""

    def __init__(self, address: str, study: Study) -> None:
        super().__init__()
        try:
            from distributed import Client
        except ImportError as error:
            raise AirError("`scheduler=` needs Dask. Install air-eval with its `cluster` extra.") from error
        try:
            self._client = self.enter_context(
                Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise AirError(f"{address}: no Dask scheduler answers there. Check the address.") from error
        self._study = study
        self._scorer: Any = None

    def score(
        self, scorer: Scorer, shards: Iterable[Shard], origin: str, keeps_maps: Callable[[], bool]
    ) -> Iterator[ScoredBlock]:
        """As `shards.score_here`. A lost worker's shards are run again by the scheduler."""
        path = self._study.folder / FINISHED / f"{_hash(origin)}.db"
        setting = (
            __version__,
            self._study.manifest.digest,
            [m.label for m in scorer.metrics],
            scorer.probes(),
            _stamps(origin),
        )
        setting_hash = _hash(setting)
        keys: list[str] = []
        skipped: set[str] = set()

        def submit(shard: Shard) -> Any:
            keep = keeps_maps()
            keys.append(_hash((setting_hash, shard, keep)))
            if (result := journal.recall(keys[-1], bytes)) is None:
                return self._client.submit(
                    _run, self._sent(scorer), _Opaque(shard), origin, keep, __version__, pure=False
                )
            skipped.add(keys[-1])
            finished: Future[bytes] = Future()
            finished.set_result(result)
            return finished

        threads = sum(self._client.nthreads().values())
        if not threads:
            log.info("The scheduler has no workers yet. Waiting for some.")
        # Dask warns of every task over 10 MB, which the study's plan and a shard that carries its maps are.
        with lasting_journal(path) as journal, warnings.catch_warnings(action="ignore", category=UserWarning):
            results = in_order(submit, shards, max(2 * threads, 16), _result)
            for number, result in enumerate(track(results, "Scoring", length_hint(shards))):
                if keys[number] not in skipped:
                    journal.store(keys[number], result)
                yield from unpack_blocks(result)
            journal.forget(journal.stored_keys().difference(keys))
        scored = len(keys) - len(skipped)
        log.info(f"{origin}: {scored} shards scored on the cluster, {len(skipped)} skipped as finished.")

    def _sent(self, scorer: Scorer) -> Any:
        """The scorer as a task's result. Unlike scattered data, that is remade if its workers die."""
        if self._scorer is None:
            self._scorer = self._client.submit(_Opaque.open, _Opaque(scorer), pure=False)
        return self._scorer


class _Opaque:
    """Keeps Dask from searching a large argument for tasks."""

    def __init__(self, content: Any) -> None:
        self._content = content

    def open(self) -> Any:
        return self._content


def _result(future: Any) -> bytes:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker as error:  # The scheduler has tried the shard on several.
        raise AirError(WORKER_KILLED) from error
    except CancelledError as error:
        raise AirError(
            "The Dask scheduler has gone. Start it, and run this again: finished shards are kept."
        ) from error


def _run(scorer: Scorer, shard: _Opaque, origin: str, keep_maps: bool, version: str) -> bytes:
    if version != __version__:
        raise AirError(f"A worker has air-eval {__version__}, and this is {version}. Install the same one.")
    return scorer(shard.open(), origin, keep_maps)


def _hash(value: object) -> str:
    return hashlib.sha256(pickle.dumps(value)).hexdigest()[:24]


def _stamps(origin: str) -> list[tuple[int, int]]:
    """Sizes and times of change: a shard names its files, and these tell whether they are the same."""
    paths = [Path(origin), *sorted(Path(origin).rglob("*"))]
    return [(status.st_size, status.st_mtime_ns) for status in (p.stat() for p in paths if p.is_file())]
