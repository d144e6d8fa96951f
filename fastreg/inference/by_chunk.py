"""A fit's members that have a value for each row, computed a chunk at a time."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from ..data.columns import Array
from ..rows.base import Rows

Method = TypeVar("Method", bound=Callable[..., Any])


class _Call:
    """A call of a fit's method, as a function of the chunk that it is to read."""

    def __init__(self, fit: Any, name: str, args: Any, options: dict[str, Any]) -> None:
        self.fit, self.name, self.args, self.options = fit, name, args, options

    def __call__(self, chunk: Rows) -> Array:
        fit = self.fit
        if chunk is not fit._kept_rows:
            fit = fit._without_rows()._replace(_kept_rows=chunk)
        member = getattr(type(fit), self.name)
        method = getattr(member, "compute", member)  # A `lazy` member holds its method there.
        return method.__wrapped__(fit, *self.args, **self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, (self.fit._without_rows(), self.name, self.args, self.options)


def by_chunk(method: Method) -> Method:
    """Decorate a fit's method whose result has an entry for each row, made from that row alone.

    The method then sees one chunk's rows at a time. The results are joined: lazily, for Dask.
    """

    @wraps(method)
    def on_all_rows(fit: Any, *args: Any, **options: Any) -> Any:
        return fit._rows().gather(_Call(fit, method.__name__, args, options))

    return cast(Method, on_all_rows)
