"""Studies of format 1, which were all GQA's. They are brought up to date in memory, as they are read.

The first change to such a study stores its manifest as format 2. Its tables stay as they are.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from air_eval.columns import lists, to_arrow, to_numpy

_ADDED = {
    "accepted": pa.list_(pa.string()),
    "tags": pa.list_(pa.struct({"name": pa.string(), "value": pa.string()})),
    "words": pa.string(),
    "after": pa.list_(pa.int16()),
    "file": pa.string(),
}
"""The columns that the Parquet files of format 1 lack. They are read as null."""


def manifest_from_1(old: dict[str, Any]) -> dict[str, Any]:
    for name, record in old.get("sources", {}).items():
        info, beginnings = record["info"], ("The boxes of", "It rests on only the first")
        info["map_warnings"] = [text for text in info.get("warnings", ()) if text.startswith(beginnings)]
        if info.get("kind") == "human":
            info["all_were_right"] = {"-Cor": True, "-Inc": False}.get(name[-4:])
    conventions = {
        "grading": "exact",
        "turn_photos": False,
        "zero_map_is_flat": old["protocol"] == "released",
        "synthetic": old.get("synthetic", False),
    }
    settings = {"protocol": old["protocol"], "co-occurrence": old["cooccurrence"]}
    return old | {"format_version": 2, "dataset": "gqa", "settings": settings, "conventions": conventions}


def with_columns(table: pa.Table, wanted: list[str], rows: int) -> pa.Table:
    columns = [table[name] if name in table.column_names else pa.nulls(rows, _ADDED[name]) for name in wanted]
    return pa.Table.from_arrays(columns, wanted, metadata=table.schema.metadata)


def with_combining(plan: pa.Table, operation_names: tuple[str, ...]) -> pa.Table:
    """In format 1, a step took the max of its terms if its operation was `or`."""
    if "takes_max" in plan.column_names:
        return plan
    chunks = [
        lists(
            np.diff(to_numpy(chunk.offsets)),
            to_arrow((to_numpy(chunk.values) == operation_names.index("or")).view(np.int8)),
        )
        for chunk in plan["operations"].chunks
    ]
    return plan.append_column("takes_max", pa.chunked_array(chunks))
