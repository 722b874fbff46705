"""The ids of what was left out, where nothing else in a study tells them. The counts are in its manifest."""

from collections.abc import Mapping, Sequence
from itertools import chain

import pyarrow as pa

from air_eval.columns import as_table, texts

OF_SOURCE, OF_STUDY = "left-out", "left-out.parquet"
"""The key of a source's table, and the decomposition's file. There is none if nothing was left out."""


def ids_table(ids: Mapping[str, Sequence[str]]) -> pa.Table:
    reasons = [reason for reason, own in ids.items() for _ in own]
    return as_table({"reason": texts(reasons), "id": texts(list(chain.from_iterable(ids.values())))})
