"""Keys that tie a file's step maps to the steps that they were made for."""

from collections.abc import Iterable

from air_eval.study.step_names import steps_key, stored_names
from air_eval.study.study import Study

_AT_ONCE = 1 << 16


def steps_keys(study: Study, question_ids: Iterable[str]) -> list[str]:
    """For each question, a digest of its steps' names in their order. Regions do not enter it."""
    ids = list(question_ids)
    parts = (ids[first : first + _AT_ONCE] for first in range(0, len(ids), _AT_ONCE))
    return [steps_key(steps) for part in parts for steps in stored_names(study, part)]
