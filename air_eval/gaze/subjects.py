"""Whether the files of one experiment mean the same people by their names."""

from collections.abc import Iterable, Sequence

from air_eval.errors import AirError, doubt
from air_eval.grading.rules import normalise_answer
from air_eval.steps.ids import few


def require_one_spelling(subjects: Iterable[str], origin: str) -> None:
    """Refuse names that differ only in case, a final full stop or leading zeros."""
    spellings: dict[str, str] = {}
    for subject in dict.fromkeys(subjects):
        if (other := spellings.setdefault(normalise_answer(subject).lstrip("0"), subject)) != subject:
            raise AirError(f"{origin}: are {other!a} and {subject!a} one subject? Spell each in one way.")


def compare_subjects(with_gaze: Sequence[str], listed: Sequence[str], origin: str) -> None:
    """Check the people who have gaze against those of `origin`, a file of trials or answers."""
    require_one_spelling([*with_gaze, *listed], origin)
    missing = sorted(set(with_gaze) - set(listed))
    # If nobody matches, the caller has an error to raise.
    if 0 < len(missing) < len(set(with_gaze)):
        lacking = f"{len(missing):,} of the subjects who have gaze: {few(missing)}"
        doubt(origin, f"The table of trials or answers lacks {lacking}.")
