"""Signs that a study's questions do not suit the way in which the model is run."""

import re
from collections.abc import Sequence

from air_eval.errors import log
from air_eval.grading.rules import rule_of
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.methods import METHODS
from air_eval.vlm.photos import Photo
from air_eval.vlm.replies import MAX_ANSWER_TOKENS
from air_eval.vlm.tuned import Overlap, thumbnail

_ASKS_FOR_A_DESCRIPTION = re.compile(
    r"(?i)\b(describe|(description|caption) (of|for)|caption) (the|this) (image|photo|picture|scene)\b"
)


def warn_of_overlap(adapter: Adapter, photos: Sequence[Photo]) -> Overlap:
    """Find the photos that the model was tuned on."""
    if not adapter.tuning.photos:
        return Overlap(len(photos))
    overlap = adapter.tuning.overlap([thumbnail(photo.picture()) for photo in photos])
    for warning in overlap.warnings:
        log.warning(warning)
    return overlap


def warn_of_misfits(adapter: Adapter, photos: Sequence[Photo], method: str) -> tuple[str, ...]:
    """Log the warnings before a long run begins, and return them to be stored with its results."""
    return warn_for_each(adapter, photos, [method])[method]


def warn_for_each(
    adapter: Adapter, photos: Sequence[Photo], methods: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """The same for several methods. What they share is said once."""
    questions = [question for photo in photos for question in photo.questions]
    alike = sum(bool(_ASKS_FOR_A_DESCRIPTION.search(one)) for one in questions)
    rule = rule_of(photos[0].study.catalog)
    long = sum(adapter.is_too_long(right, rule) for photo in photos for right in photo.answers)
    warnings: dict[str, list[str]] = {method: [] for method in methods}
    for method, own in warnings.items():
        if alike and method in METHODS and "generic" in METHODS[method].extras:
            own.append(
                f"{alike:,} of {len(questions):,} questions ask for a description, and the method {method} "
                "takes away the attention that such a request gets. Their maps show only how two wordings "
                "differ. Let the model generate its description instead."
            )
        if long:
            own.append(
                f"The right answers to {long:,} of {len(questions):,} questions are longer than the "
                f"{MAX_ANSWER_TOKENS} tokens that a reply may have, so no reply to them can be right."
            )
    for warning in dict.fromkeys(warning for own in warnings.values() for warning in own):
        log.warning(warning)
    return {method: tuple(own) for method, own in warnings.items()}
