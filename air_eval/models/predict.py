"""Answering a file of questions with a checkpoint, or with several together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, require_free, write_whole
from air_eval.grading.performance import mean_credit
from air_eval.models.checkpoint import Checkpoint, load_checkpoint
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.loading import Files, as_paths, load_dataset
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.inference import BATCH_SIZE, Inferred, decide, prepare, probabilities
from air_eval.progress import track
from air_eval.runtime.spreading import spread, this_crew


@dataclass(frozen=True)
class Predictions:
    answers: pd.DataFrame
    """`question_id`, `type`, `prediction`, `confidence`, `answer`, and `credit` (NaN without an answer)."""
    left_out: dict[str, int]

    @property
    def accuracy(self) -> float | None:
        """None if no answer is known."""
        return mean_credit(self.answers["credit"].to_numpy())

    @property
    def by_type(self) -> pd.DataFrame:
        """`type`, the `questions` of it whose answer is known, and their `accuracy`."""
        known = self.answers.dropna(subset="credit")
        return known.groupby("type")["credit"].agg(questions="size", accuracy="mean").reset_index()


@spread
def predict(
    checkpoints: Files,
    questions: Files | Mapping[str, Any] | Dataset,
    *,
    features: PathLike | None = None,
    annotations: Files = (),
    dataset: str | None = None,
    out: PathLike | None = None,
    device: str = "auto",
    batch_size: int = BATCH_SIZE,
    replace: bool = False,
) -> Predictions:
    """Answer `questions`, `batch_size` at a time. Several `checkpoints` have their probabilities averaged.

    The store `features` and the format `dataset` default to those of training. `annotations` are VQA's
    files of answers. `out` gets the submission JSON, and `replace` overwrites it. `device` is `auto`,
    `cpu`, `cuda`, `cuda:N` or `mps`. Under torchrun, the processes share the batches.
    """
    crew = this_crew()
    if crew.leads and out is not None:
        require_free(Path(out), replace)
    crew.agree(lambda: {"the number of checkpoints": len(as_paths(checkpoints))})
    members = [load_checkpoint(path, device) for path in as_paths(checkpoints)]
    if not members:
        raise AirError("No checkpoint was given.")
    if isinstance(questions, Dataset):
        datasets = [questions] * len(members)
    else:
        kind = dataset or members[0].card.dataset
        stores = [features or member.find_features(kind) for member in members]
        loaded = {
            s: load_dataset(questions, s, dataset=kind, annotations=annotations)
            for s in dict.fromkeys(stores)
        }
        datasets = [loaded[store] for store in stores]
    data = datasets[0]
    if any(other.question_ids != data.question_ids for other in datasets):
        raise AirError(
            "The checkpoints' feature stores hold different images. Give one store with `features=`."
        )

    answers = Vocabulary(list(dict.fromkeys(answer for member in members for answer in member.card.answers)))
    batches, answerers = zip(*(prepare(member, own, batch_size) for member, own in zip(members, datasets)))

    def answer(own: Sequence[np.ndarray]) -> Iterator[dict[int, tuple[str, float]]]:
        for batch in _averaged(members, [one(own) for one in answerers], answers):
            yield decide(data, answers, [batch])

    parts = crew.share(batches[0], answer)
    if not crew.leads:
        return crew.told()
    decided = {row: one for part in track(parts, "Answering", len(batches[0])) for row, one in part.items()}
    predictions = [decided[row][0] for row in range(len(data))]
    if out is not None:
        write_whole(Path(out), msgspec.json.encode(data.submission(predictions)))
    columns = {
        "question_id": data.question_ids,
        "type": data.types,
        "prediction": predictions,
        "confidence": [decided[row][1] for row in range(len(data))],
        "answer": data.answers,
        "credit": data.credit(predictions),
    }
    return crew.tell(Predictions(pd.DataFrame(columns), data.left_out))


def _averaged(
    members: Sequence[Checkpoint], outputs: Sequence[Iterator[Inferred]], answers: Vocabulary
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and their mean probabilities. Members' answers are matched by text, as their orders may differ."""
    columns = [answers.look_up(member.card.answers) for member in members]
    for results in zip(*outputs):
        rows = results[0][0]
        mean = np.zeros((len(rows), len(answers)), np.float32)
        for own, (_, _, output) in zip(columns, results):
            mean[:, own] += probabilities(output) / len(members)
        yield rows, mean
