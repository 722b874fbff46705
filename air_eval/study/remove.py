"""`remove`: taking sources out of a study."""

from air_eval.study.folder import changing
from air_eval.study.sources import note_outdated
from air_eval.study.study import StudyLike, open_study


def remove(study: StudyLike, *sources: str) -> None:
    """Delete the scores, answers and kept maps of some sources. The files that they came from stay."""
    study = open_study(study)
    names = {study.source(name).name for name in sources}
    with changing(study.folder) as change, change.last_look() as manifest:
        manifest = study.require_current(manifest)
        removed = [manifest.sources.pop(name) for name in names & manifest.sources.keys()]
        study.commit(change, manifest, [file for record in removed for file in record.files])
    note_outdated(manifest, names)
