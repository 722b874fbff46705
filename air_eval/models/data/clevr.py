"""CLEVR as a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from air_eval.datasets.clevr.questions import read_clevr
from air_eval.errors import AirError
from air_eval.models.data.dataset import DataFiles, Dataset
from air_eval.models.data.records import columns_with_images
from air_eval.models.registry import FORMATS


@dataclass(kw_only=True, repr=False)
class Clevr(Dataset):
    format = "clevr"

    def submission(self, predictions: Sequence[str]) -> Any:
        return [
            {"question_index": int(question_id.rpartition("-")[2]), "answer": prediction}
            for question_id, prediction in zip(self.question_ids, predictions)
        ]


def load_clevr(files: DataFiles) -> Clevr:
    if files.annotations or files.scene_graphs is not None:
        raise AirError(
            "CLEVR's question files hold all it needs. Leave out `annotations=` and `scene_graphs=`."
        )
    store = files.store()
    records = [record for path in files.questions for record in read_clevr(path)]
    columns, left_out = columns_with_images(records, store, files.questions)
    return Clevr(**columns, images=store, left_out=left_out)


FORMATS.add_built_in("clevr", load_clevr)
