"""Matching the question ids in a user's file to a study's. Ids are text: `0123` is not `123`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from air_eval.errors import AirError

UNKNOWN = -1


@dataclass(frozen=True)
class Catalog:
    """What a reader may need to know of a study's questions. A question's code is its position here."""

    ids: list[str]
    images: np.ndarray
    """Each question's position in `image_names` and `image_sizes`."""
    image_names: list[str]
    image_sizes: np.ndarray
    """(images, 2) width and height."""
    answer_column: pa.ChunkedArray
    accepted_column: pa.ChunkedArray | None = None
    """All the answers of the questions that accept several."""
    grading: str = "exact"
    """The name of the rule by which answers are compared."""

    @cached_property
    def rows(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids))))

    @cached_property
    def image_ids(self) -> list[str]:
        return [self.image_names[image] for image in self.images.tolist()]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.image_sizes[self.images]

    @cached_property
    def answers(self) -> list[str | None]:
        return self.answer_column.to_pylist()

    @cached_property
    def accepted(self) -> list[tuple[str, ...]]:
        """Each question's right answers, of which `answers` has the first."""
        alone = {answer: (answer,) if answer else () for answer in set(self.answers)}
        several = repeat(None) if self.accepted_column is None else self.accepted_column.to_pylist()
        return [tuple(own) if own else alone[first] for first, own in zip(self.answers, several)]

    @cached_property
    def _zero_led(self) -> dict[str, str]:
        """Each id that starts with a zero, under the text that it becomes when stored as a number."""
        return {i.lstrip("0") or "0": i for i in self.ids if i.startswith("0") and i != "0"}

    def as_text(self, ids: Sequence[Any], origin: object) -> list[str]:
        """Ids as text. A number is taken only where no id of the study could have decayed to it."""
        if set(map(type, ids)) <= {str}:
            return list(ids)
        return [str(i) if isinstance(i, str) else self._number_as_text(i, origin) for i in ids]

    def _number_as_text(self, value: Any, origin: object) -> str:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
        if not is_number or not float(value).is_integer():
            raise AirError(f"{origin}: {value!r} is not a question id. Write ids as text.")
        text = str(int(value))
        if text in self._zero_led:
            raise self._lost_zeros(text, origin)
        return text

    def _lost_zeros(self, text: str, origin: object) -> AirError:
        return AirError(
            f"{origin}: leading zeros were lost when its ids were stored as numbers: {text} may be "
            f"question {self._zero_led[text]!r}. Write the file again with ids as text."
        )

    def lookup(self, ids: Sequence[str]) -> np.ndarray:
        """The codes of text ids, `UNKNOWN` where the study has no such question."""
        if len(ids) == len(self.ids) and list(ids) == self.ids:
            return np.arange(len(ids))  # As from a run over the whole benchmark. It spares making `rows`.
        return np.fromiter(map(self.rows.get, ids, repeat(UNKNOWN)), np.int64, len(ids))

    def match(self, ids: Sequence[Any], origin: object) -> np.ndarray:
        """The codes of all the ids of one file, which may be text or numbers."""
        texts = self.as_text(ids, origin)
        codes = self.lookup(texts)
        self.check_zeros(texts, codes, origin)
        return codes

    def check_zeros(self, ids: Sequence[str], codes: np.ndarray, origin: object) -> None:
        """Refuse text ids that have been numbers, as after a spreadsheet.

        The sign is a file with no leading zero at all, holding an id that is a study's id without
        its zeros, and that is either unknown or given twice.
        """
        repeated = np.bincount(codes + 1)[codes + 1] > 1
        suspects = np.flatnonzero((codes == UNKNOWN) | repeated).tolist()
        if not suspects or any(i.startswith("0") for i in ids):
            return
        for position in suspects:
            if ids[position] in self._zero_led:
                raise self._lost_zeros(ids[position], origin)

    def require_overlap(self, ids: Sequence[Any], codes: np.ndarray, origin: object) -> None:
        if not len(ids):
            raise AirError(f"{origin}: holds no questions.")
        if (np.asarray(codes) == UNKNOWN).all():
            raise AirError(
                f"{origin}: none of its ids is a question of the study. It has {few(ids)}; the study has "
                f"{few(self.ids)}.\nIs it keyed by question id, and from the same split?"
            )


def few(ids: Sequence[Any]) -> str:
    """The first ids of a list, for a message."""
    return ", ".join(repr(str(i)[:40]) for i in ids[:3]) + (", …" if len(ids) > 3 else "")
