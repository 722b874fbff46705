"""The names of a source's files."""

from urllib.parse import quote

import pyarrow as pa

from air_eval.errors import AirError
from air_eval.limits import MAX_NAME_BYTES

FRAMES, STEP_MAPS, ANSWERS = "frames", "step-maps", "answers"
DIGEST_KEY = b"air_eval.digest"


def _file_name(name: str) -> str:
    """A source's name with all that could mean something to a file system percent-encoded."""
    encoded = quote(name, safe=" +=,@()")
    return encoded if encoded == encoded.strip(".") else encoded.replace(".", "%2E")


def check_name(name: str, what: str = "source", argument: str = "`name=`") -> None:
    if not name or name != name.strip() or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise AirError(
            f"{name[:100]!r} cannot name a {what}. Give a {argument} of 1 to {MAX_NAME_BYTES} bytes, on one "
            "line, with no space at either end."
        )


def check_group(group: str | None) -> None:
    if group:
        check_name(group, "group", "name")


def scores_file(name: str) -> str:
    return f"scores/{_file_name(name)}.parquet"


def table_file(name: str, key: str) -> str:
    return f"sources/{_file_name(name)}/{key}.parquet"


def maps_file(name: str) -> str:
    return f"sources/{_file_name(name)}/maps.msgpack"


def step_maps_file(name: str) -> str:
    return f"sources/{_file_name(name)}/{STEP_MAPS}.msgpack"


def proposals_file(name: str) -> str:
    """The boxes of the maps that are not kept."""
    return f"sources/{_file_name(name)}/proposals.msgpack"


def no_frames() -> pa.Table:
    types = {"question": pa.int32(), "step": pa.int16(), "frame": pa.int16(), "air_e": pa.float64()}
    return pa.schema(types).empty_table()
