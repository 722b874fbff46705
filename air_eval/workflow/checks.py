"""What must be checked, or said, before a stored source's numbers are shown."""

import math

import msgspec

from air_eval.analysis.metrics import is_metric
from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.study.study import Study
from air_eval.workflow.adding import SIGNED, scorer_of
from air_eval.workflow.baselines import check_unstamped


def checked_info(study: Study, name: str) -> SourceInfo:
    """A source's description, with the warnings that version 0.1.0 did not store."""
    record = study.source(name)
    if own := [metric for metric in record.probes if is_metric(metric)]:
        for metric, now in zip(own, scorer_of(study, own).probes()):
            if now is None or not math.isclose(now, record.probes[metric], rel_tol=1e-6, abs_tol=1e-9):
                raise AirError(f"{name} was scored with another definition of {metric}. Score it again.")
    if record.stamp:
        return record.info
    answers, some = study.answers(name), next(study.maps(name), None)
    warnings = [] if answers is None else list(answers.attrs.get("warnings", ()))
    if some is not None and (some.values < 0).any():
        warnings.append(f"Some {SIGNED}")
    if record.made_from is not None and record.made_from in study.sources:
        warnings += check_unstamped(study, record, record.made_from)
    return msgspec.structs.replace(record.info, warnings=(*record.info.warnings, *warnings))
