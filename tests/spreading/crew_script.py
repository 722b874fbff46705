"""What each of three processes does for `test_crew.py`. It notes what came of each case in a file."""

import json
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import numpy as np

from air_eval import alone
from air_eval.errors import AirError, log
from air_eval.runtime import spreading
from air_eval.runtime.spreading import spread, this_crew

RANK = int(os.environ.get("RANK", 0))


@spread
def shared(count, work, take=list, option=None):
    crew = this_crew()
    crew.agree(lambda: {"the option": option})
    return crew.lead(take, crew.share(range(count), lambda own: map(work, own)))


def who(unit):
    return unit, RANK


def failing(at, error):
    def work(unit):
        if unit == at:
            raise error
        return np.zeros(100_000)

    return work


def slow():
    """Gloo's own limit is made far shorter than the waits."""
    spreading._links()._group._set_default_timeout(timedelta(seconds=0.1))
    return shared(
        6, lambda unit: time.sleep(0.5 * (unit == 1)), lambda all: (len([*all]), time.sleep(0.5))[0]
    )


def ahead():
    """The most results that were ever made and not yet taken."""

    def take(results):
        time.sleep(0.5)
        return max(len(list(Path().glob("made-*"))) - taken for taken, _ in enumerate(results))

    return shared(100, lambda unit: Path(f"made-{unit}").touch(), take)


def only_the_second():
    with alone():
        return shared(2, who) if RANK == 1 else None


@spread
def another():
    log.warning("Said once.")


def killed():
    """By its own hand. The others ignore torchrun's signal, as they would get none on another machine."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return shared(50, lambda unit: unit == 7 and os.kill(os.getpid(), signal.SIGKILL))


CASES = {
    "order": lambda: shared(50, who),
    "few": lambda: [shared(count, who) for count in (0, 1, 2)],
    "follower's mistake": lambda: shared(50, failing(20, AirError("Mend it."))),
    "leader's mistake": lambda: shared(50, failing(21, AirError("Mend it."))),
    "last unit's bug": lambda: shared(50, failing(49, KeyError("oops"))),
    "mistake in taking": lambda: shared(50, who, lambda _: Path("missing").read_text()),
    "other options": lambda: shared(5, who, option=RANK == 2),
    "other calls": lambda: another() if RANK == 1 else shared(5, who),
    "after failures": lambda: shared(50, who),
    "alone": only_the_second,
    "log": another,
    "slow": slow,
    "ahead": ahead,
    "killed": killed,
}

if __name__ == "__main__":
    outcomes = {}
    for name, case in CASES.items():
        try:
            outcomes[name] = case()
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
        Path(f"{RANK}.json").write_text(json.dumps(outcomes))
