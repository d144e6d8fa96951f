"""Members with a value for each row, for fits whose rows may not be in memory."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


def by_chunk(method: Method) -> Method:
    """For a fit's method that gives an array of rows, each of which depends on its own row alone.

    If the rows come in chunks, it runs on each, and the results are joined: lazily, for Dask.
    """

    @wraps(method)
    def anywhere(fit: Any, *args: Any, **options: Any) -> Any:
        if fit._rows().resident:
            return method(fit, *args, **options)
        from .chunked_members import gather_member

        return gather_member(fit, method.__name__, args, options)

    return cast(Method, anywhere)
