"""Reading and replacing a study's manifest, such that nothing derived outlives what it came from.

Every scoring of a source has a stamp of its own. A baseline may be made from a source; correlations, reports
and figures are made from all. `commit` deletes whatever was made from a stamp that is gone, and
`require_unchanged` stops a command that has read one.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.study import migration
from air_eval.study.folder import Change, settle
from air_eval.study.manifest import FORMAT_VERSION, MANIFEST, Manifest


class _Version(msgspec.Struct):
    format_version: int


def read_manifest(root: Path) -> Manifest | None:
    """The folder's manifest, or None if it is not a study."""
    settle(root)
    path = root / MANIFEST
    if not path.exists():
        return None
    content = files.read_json(path, Any, "a study's manifest")
    with files.reading(path, "a study's manifest"):
        version = msgspec.convert(content, _Version).format_version
    if version > FORMAT_VERSION:
        raise AirError(
            f"{root}: is a study of format {version}, made by a later air-eval. Upgrade to open it."
        )
    with files.reading(path, "a study's manifest"):
        return msgspec.convert(migration.manifest_from_1(content) if version == 1 else content, Manifest)


@contextmanager
def last_look(change: Change) -> Iterator[Manifest | None]:
    """Hold off other writers, and give the manifest as it is now. Call `commit` inside."""
    with change.locked():
        yield read_manifest(change.root)


def changed_sources(before: Manifest, after: Manifest) -> list[str]:
    """The sources that were scored again or removed."""
    stamps = {name: record.stamp for name, record in after.sources.items()}
    return [name for name, record in before.sources.items() if stamps.get(name) != record.stamp]


def require_unchanged(
    root: Path, seen: Manifest, now: Manifest | None, sources: Iterable[str] | None = None
) -> Manifest:
    """Refuse work that has read these sources, by default all, if they are no longer as `seen`."""
    if now is None or (now.digest, now.stamp) != (seen.digest, seen.stamp):
        raise AirError(f"{root}: was decomposed again meanwhile. Run again.")
    used = set(seen.sources if sources is None else sources)
    if changed := [name for name in changed_sources(seen, now) if name in used]:
        raise AirError(f"{root}: {changed[0]} was scored again or removed meanwhile. Run again.")
    return now


def commit(
    change: Change, before: Manifest | None, after: Manifest, outdated_files: Iterable[str] = ()
) -> Manifest:
    """Store `after` less all that it outdates, and delete those files and all that only `before` lists."""
    notes = []
    if before is not None:
        after = msgspec.structs.replace(after, sources=dict(after.sources))
        while outdated := _outdated_sources(before, after):
            for record in map(after.sources.pop, outdated):
                notes.append(f"Removed {record.name}, which was made from the earlier {record.made_from}.")
        if after.published and (changed_sources(before, after) or before.stamp != after.stamp):
            after.published = {}
            notes.append("Removed the study's correlations, report and figures, which held earlier results.")
    after = msgspec.structs.replace(after, format_version=after.needed_version)
    change.commit(MANIFEST, after, {*before.files, *outdated_files} - set(after.files) if before else ())
    for note in notes:
        log.warning(note)
    return after


def _outdated_sources(before: Manifest, after: Manifest) -> list[str]:
    changed = changed_sources(before, after)
    return [name for name, record in after.sources.items() if record.made_from in changed]
