"""Data sets by name. A data set is a function that reads its files and gives `Question`s."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

from air_eval.registry import Registry
from air_eval.steps.question import Conventions, Question


class LeftOut(NamedTuple):
    """What a reader gives in place of a question that cannot be used.

    They are counted by `reason`, and the report names some by `question_id`.
    """

    reason: str
    question_id: str | int | None = None


Reader = Callable[..., Iterable[Question | LeftOut] | Any]
R = TypeVar("R", bound=Reader)


@dataclass(frozen=True)
class Benchmark:
    reader: Reader | str
    """The function, or where to import it from, as in `package.module:read`."""
    conventions: Conventions

    @property
    def read(self) -> Reader:
        return resolve_name(self.reader) if isinstance(self.reader, str) else self.reader


DATASETS: Registry[Benchmark] = Registry("data set", "air_eval.datasets", ["air_eval.datasets.built_in"])


def register_dataset(name: str, *, grading: str = "vqa", turn_photos: bool = True) -> Callable[[R], R]:
    """Add the data set `name` for `decompose`. `grading` and `turn_photos` are its `Conventions`.

    The function yields a `Question` or a `LeftOut` for each record. Its parameters say what it takes:
    `questions` and `scene_graphs` are the paths that the user gave. `photos.find(name)` gives a photo's path
    or None, and `photos.size(path)` its width and height. `save_photo(name, image)` stores a PIL image within
    the study. A parameter that has no default is required of the user.
    """

    def register(read: R) -> R:
        DATASETS[name] = Benchmark(read, Conventions(grading, turn_photos))
        return read

    return register
