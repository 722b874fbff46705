"""Messages between torchrun's processes. They go over Gloo, apart from any group of the user's."""

import atexit
import os
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from air_eval.errors import AirError, log

_FOR_EVER = timedelta(days=365)
"""Slow work is no failure. A process that dies closes its connections, and that ends the wait."""
_TO_MEET = timedelta(minutes=30)
_SECONDS_TO_WONDER = 60
_TO_PART = timedelta(seconds=10)
_MOST_UNREAD = 8
_LENGTH_BYTES = 8
_ALONE = "Every process must make the same calls. To run in one, use `with air_eval.alone():`."


class LostProcess(AirError):
    """Another process has ended without a word."""


class Links:
    """This process's connections, which last until it ends."""

    def __init__(self) -> None:
        try:
            store, self.rank, self.size = next(distributed.rendezvous("env://", timeout=_TO_MEET))
            # torchrun keeps its store when it restarts the processes.
            store = distributed.PrefixStore(f"air/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
            self._meet(store)
            self._group: Any = distributed.ProcessGroupGloo(store, self.rank, self.size, _TO_MEET)
        except AirError:
            raise
        except (RuntimeError, ValueError) as error:
            raise LostProcess(
                f"Cannot reach the other processes ({str(error).splitlines()[0]}). Start them with torchrun, "
                "and on several machines set GLOO_SOCKET_IFNAME to their network's interface."
            ) from error
        self._call, self._failed = 0, False
        self._unread: dict[int, deque[list[Any]]] = defaultdict(deque)
        self._of_failed_calls: list[Any] = []
        atexit.register(self._part)

    def _meet(self, store: distributed.Store) -> None:
        """Only the leader may have had long work to do first."""
        store.set(f"here/{self.rank}", "")
        started, has_wondered = time.monotonic(), False
        while not store.check([f"here/{rank}" for rank in range(self.size)]):
            waited = time.monotonic() - started
            if waited > _TO_MEET.total_seconds() and not self.rank:
                raise AirError(f"The other processes have not joined this call. {_ALONE}")
            if waited > _SECONDS_TO_WONDER and not has_wondered:
                log.warning(f"Still waiting for the other processes. {_ALONE}")
                has_wondered = True
            time.sleep(0.05)

    def send(self, rank: int, message: object) -> None:
        """Returns at once, unless `rank` has left many messages unread."""
        self._post(rank, message)
        with _reaching(rank):
            while len(self._unread[rank]) > _MOST_UNREAD:
                for sending in self._unread[rank].popleft():
                    sending.wait(_FOR_EVER)

    def send_last(self, rank: int, message: object) -> None:
        """Never waits, and never fails."""
        with suppress(LostProcess):
            self._post(rank, message)

    def _post(self, rank: int, message: object) -> None:
        content = bytearray(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        parts = bytearray(len(content).to_bytes(_LENGTH_BYTES)), content
        with _reaching(rank):
            self._unread[rank].append([self._group.send(_tensors(one), rank, self._call) for one in parts])

    def receive(self, rank: int) -> Any:
        return pickle.loads(self._read(rank, int.from_bytes(self._read(rank, _LENGTH_BYTES))))

    def _read(self, rank: int, length: int) -> bytearray:
        content = bytearray(length)
        with _reaching(rank):
            self._group.recv(_tensors(content), rank, self._call).wait(_FOR_EVER)
        return content

    def end_call(self, *, failed: bool) -> None:
        """What a failed call has left unread cannot reach the next, whose messages have another tag."""
        unread, self._unread = self._unread, defaultdict(deque)
        self._call, self._failed = self._call + 1, failed
        for rank, messages in unread.items():
            for sending in (part for message in messages for part in message):
                if failed:
                    self._of_failed_calls.append(sending)
                else:
                    with _reaching(rank):
                        sending.wait(_FOR_EVER)

    def _part(self) -> None:
        """After a failure the leader goes first, as torchrun would stop it before it has said why."""
        with suppress(RuntimeError):
            if self._failed and self.rank:
                self._group.recv(_tensors(bytearray(1)), 0, self._call + 1).wait(_TO_PART)
            elif self._failed:
                for sending in self._of_failed_calls:
                    sending.wait(_TO_PART)
        # Gloo's threads must end before Python does.
        del self._group, self._unread, self._of_failed_calls


def _tensors(content: bytearray) -> list[torch.Tensor]:
    return [torch.frombuffer(content, dtype=torch.uint8)]


@contextmanager
def _reaching(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LostProcess(
            f"Process {rank} has ended early. It was stopped, ran out of memory, or did not make this call."
        ) from error
