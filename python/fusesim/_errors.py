class Error(Exception):
    """Bad input. The message names the flag, or the file and line, and the cause."""


class CheckFailed(Error):  # noqa: N818 (named as in C++)
    """A schedule has a race, a deadlock or a wrong result, or a run or a trace can never end."""


class Declined(Exception):  # noqa: N818 (named as in C++)
    """A schedule function raises this, with the reason, for a shape that it does not serve."""


class ResultWarning(UserWarning):
    """A reason to trust a result less. Each is also in the result's `warnings`."""
