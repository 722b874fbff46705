"""`group`: saying which sources share a table."""

import msgspec

from air_eval.errors import AirError
from air_eval.study import revisions
from air_eval.study.folder import changing
from air_eval.study.source_files import check_group
from air_eval.study.study import StudyLike, open_study


def group(study: StudyLike, name: str, *sources: str) -> None:
    """Put some sources in one table of the next report. Nothing is scored again.

    Args:
        study: A study, or its folder.
        name: The group's name. `""` takes the sources out of their groups.
        sources: The sources' names.
    """
    study = open_study(study)
    check_group(name)
    if not sources:
        raise AirError(f"Name the sources of the group {name!r} after it.")
    for record in map(study.source, sources):
        if record.info.kind == "baseline":
            raise AirError(f"{record.name} is a baseline, which stands beneath every group. Leave it out.")
    with changing(study.folder) as change, revisions.last_look(change) as now:
        now = revisions.require_unchanged(study.folder, study.manifest, now, sources)
        moved = {source: now.sources[source].in_group(name) for source in sources}
        study.manifest = revisions.commit(
            change, now, msgspec.structs.replace(now, sources=now.sources | moved)
        )
