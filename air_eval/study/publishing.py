"""Writing what is made of a study's scores: into the study, or to a place of the user's choice."""

from collections.abc import Mapping
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.study import revisions
from air_eval.study.decomposition_files import FILES
from air_eval.study.folder import LISTING, Change, changing, is_writable
from air_eval.study.manifest import MANIFEST, Manifest
from air_eval.study.study import Study

REPORT, CHOSEN_REPORT = "report", "report-chosen"
"""The folders of a study's report, and of one on some of its sources."""


def takes_results(study: Study) -> bool:
    """Whether results can be saved in the study. If that is for lack of permission, it says so."""
    if study.path and not is_writable(study.path):
        log.warning(f"{study.path}: is read-only, so nothing is saved in it. Give `out=` for a file.")
        return False
    return study.path is not None


def publish(study: Study, seen: Manifest, folder: str, contents: Mapping[str, bytes]) -> None:
    """Add files that were made from `seen` to the study. In a `folder` they replace all earlier ones."""
    named = {Path(folder, name).as_posix(): content for name, content in contents.items()}
    with changing(study.folder) as change, revisions.last_look(change) as now:
        now = revisions.require_unchanged(study.folder, seen, now)
        earlier = now.published.get(folder, [])
        _stage(change, named, earlier)
        published = now.published | {folder: sorted({*named, *([] if folder else earlier)})}
        study.manifest = revisions.commit(change, now, msgspec.structs.replace(now, published=published))


def publish_to(out: Path, contents: Mapping[str, bytes]) -> None:
    """Replace the files that an earlier call put in a folder with these."""
    with changing(out) as change, change.locked():
        listing = out / LISTING
        earlier = files.read_json(listing, list[str], "a list of files") if listing.exists() else []
        _stage(change, contents, earlier)
        change.commit(LISTING, sorted(contents), earlier)


def name_within(study: Study, out: Path) -> str:
    """The name that a path has in the study; empty if it lies outside."""
    place, root = out.resolve(), study.folder.resolve()
    return place.relative_to(root).as_posix() if place.is_relative_to(root) else ""


def require_outside(study: Study, out: Path) -> None:
    """Under the study's own names, a file would be taken for one that the study keeps up to date."""
    name = name_within(study, out)
    is_own = name in (".", REPORT, CHOSEN_REPORT, "show", MANIFEST, *FILES, *study.manifest.files)
    if is_own or name.startswith(("scores/", "sources/")) or fnmatch(name, "correlations*.csv"):
        raise AirError(f"{out}: belongs to the study. Leave out `out=`, or give another.")


def _stage(change: Change, contents: Mapping[str, bytes], earlier: list[str]) -> None:
    for name, content in contents.items():
        if name not in earlier and (change.root / name).exists():
            raise AirError(f"{change.root / name}: was not made by air. Move it, and run again.")
        change.file(name).write_bytes(content)
