"""Two sides, such as a grid's or a frame's, as users give them."""

import re
from typing import Any

from air_eval.errors import AirError


def parse_sides(value: Any, argument: str, *words: str) -> Any:
    """Two positive numbers, from a pair or from text such as `7x7`. None and `words` pass as they are."""
    if value is None or (isinstance(value, str) and value in words):
        return value
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    if not (match := re.fullmatch(r"([1-9]\d*)[xX×]([1-9]\d*)", text.strip())):
        raise AirError(f"`{argument}` is {value!r}. Give two numbers such as 24x32, or {' or '.join(words)}.")
    return int(match[1]), int(match[2])
