"""The error that means "mend your input", and the log that carries warnings."""

import logging

log = logging.getLogger("air_eval")


class AirError(ValueError):
    """A user's mistake. The message, one or two lines, names the file, the record and the mend."""
