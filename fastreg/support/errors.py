"""The errors that unusable data raise. All are kinds of ValueError."""

from typing import ClassVar


class BadValueError(ValueError):
    """An argument holds a value that no fit can use."""


class FitError(ValueError):
    """These data have no fit, for a reason that a batch reports instead of raising."""

    #: The reason, as the batch's `status` gives it.
    status: ClassVar[str]


class NoRowsError(FitError):
    """No row has a positive weight and all its values."""

    status = "no rows"

    def __init__(self, message: str = "") -> None:
        cause = "each has a missing value, or a weight or frequency of zero"
        super().__init__(message or f"no rows are left to fit: {cause}")


class OneClassError(FitError):
    """The response is at the same end of its range in every row."""

    status = "separated"


class OutOfRangeError(FitError, BadValueError):
    """The response has a value that its family does not allow."""

    status = "response out of range"


class BadStartError(FitError, BadValueError):
    """The search for a curve's parameters cannot begin from its start and bounds."""

    status = "invalid start"
