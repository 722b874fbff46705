"""What the downloads of all data sets share."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Fetched:
    paths: dict[str, Path]
    """What is now in the folder, by what it holds."""
    commands: list[str]
    """What to run next."""


def address(mirror: str | None, published: str) -> str:
    return mirror.rstrip("/") if mirror else published
