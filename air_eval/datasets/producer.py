"""What `decompose` runs: the source of a study's questions and steps."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from air_eval.datasets.subsets import Subset
from air_eval.errors import AirError
from air_eval.steps.decomposed import Decomposed
from air_eval.steps.question import Conventions

R = TypeVar("R")

OUTSIDE, NO_AREA = "a box outside the scene", "a box with no area"
_A_FEW = 2
_MOST = {OUTSIDE: 0.02}
"""Shares of the regions; for any other fault, a quarter. GQA has about one of each in 10,000."""


@dataclass(kw_only=True)
class Producer(ABC):
    """Most data sets give `Question`s to `FromQuestions`. One with millions of steps may subclass this."""

    origin: str
    """Its questions' file, for messages."""
    conventions: Conventions
    inputs: dict[str, list[Path]]
    settings: dict[str, str] = field(default_factory=dict)
    """What its steps depend on, for the study's signature."""
    operations: tuple[str, ...] = ()
    """Those that every study of it has, in their order."""
    images: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Sizes by image id, if it knows them beforehand."""
    photo_folder: Path | None = None
    """Where it has found photos, if the user has named no folder."""

    @abstractmethod
    def run(self, then: Callable[[Decomposed], R], subset: Subset) -> Iterator[R]:
        """Apply `then` to some thousands of questions at a time, in the worker that has decomposed them."""

    @abstractmethod
    def conclude(self) -> dict[str, int]:
        """After `run`, refuse or warn of what it has found. Returns the regions that cover no pixel."""

    def explain_nothing(self, left_out: Counter[str]) -> str:
        """Why no question is left."""
        if not left_out:
            return "holds no questions."
        return f"no question can be decomposed: {left_out.most_common(1)[0][0]}."


def require_few_faults(
    counts: Counter[str], first: Mapping[str, str], total: int, of: str, mend: str
) -> None:
    """A few faulty regions are slips. Many mean that all are measured in something else."""
    for fault, count in counts.items():
        if count > _A_FEW + _MOST.get(fault, 0.25) * total:
            raise AirError(f"{count:,} of the {total:,} {of} have {fault}, as in {first[fault]}.\n{mend}")
