"""`remove`: taking sources out of a study."""

import msgspec

from air_eval.study import revisions
from air_eval.study.folder import changing
from air_eval.study.study import StudyLike, open_study


def remove(study: StudyLike, *sources: str) -> None:
    """Delete the named `sources` of a `study`, and all that was made from them.

    The files that they came from stay.
    """
    study = open_study(study)
    names = {study.source(name).name for name in sources}
    with changing(study.folder) as change, revisions.last_look(change) as now:
        now = revisions.require_unchanged(study.folder, study.manifest, now, ())
        kept = {name: record for name, record in now.sources.items() if name not in names}
        study.manifest = revisions.commit(change, now, msgspec.structs.replace(now, sources=kept))
