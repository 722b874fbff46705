"""File names for things that users have named."""

import hashlib
import re

from air_eval.reporting.escape import file_stem


def distinct_stem(name: str) -> str:
    """Keeps `a/b` apart from `a-b`, `A` from `a` on any disk, and `a` with an ending from `a-intervals`."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,79}", name) and not name.endswith("-intervals"):
        return name
    return f"{file_stem(name)}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
