"""The warnings that fastreg gives."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_withheld: ContextVar[set[type[Warning]] | None] = ContextVar("fastreg_withheld", default=None)


class RankWarning(UserWarning):
    """Something cannot be estimated, such as the coefficient of a collinear column. It is NaN.

    >>> import warnings, fastreg as fr
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = fr.ols([[1, 2], [2, 4], [4, 8]], [1, 3, 2])
    >>> caught[0].category is fr.RankWarning
    True
    """


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before it converged.

    >>> import warnings, fastreg as fr
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = fr.glm([1, 2, 3, 4], [0, 5, 1, 90], "poisson", max_iter=1)
    >>> caught[0].category is fr.ConvergenceWarning
    True
    """


class SeparationWarning(UserWarning):
    """The likelihood has no finite maximum.

    >>> import warnings, fastreg as fr
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = fr.glm([1, 2, 3, 4], [0, 0, 1, 1], "binomial")
    >>> caught[0].category is fr.SeparationWarning
    True
    """


class MissingDataWarning(UserWarning):
    """Rows with missing values were left out.

    >>> import warnings, fastreg as fr
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = fr.ols([1, 2, 3, None], [1, 3, 2, 5], missing="drop")
    >>> caught[0].category is fr.MissingDataWarning
    True
    """


@contextmanager
def withheld() -> Iterator[set[type[Warning]]]:
    """Collect the kinds of this thread's warnings instead of giving them."""
    token = _withheld.set(kinds := set[type[Warning]]())
    try:
        yield kinds
    finally:
        _withheld.reset(token)


def warn(message: str | Callable[[], str], category: type[Warning]) -> None:
    """Warn at the caller's own line, however deep in fastreg this is.

    A message that is costly to make may be a function, which a withheld warning does not call.
    """
    if (kinds := _withheld.get()) is not None:
        kinds.add(category)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastreg."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message if isinstance(message, str) else message(), category, stacklevel=level)
