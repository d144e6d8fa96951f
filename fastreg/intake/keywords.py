"""The keywords `formula` and `data`, as R and statsmodels name a model's first arguments."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, Protocol, TypeVar, cast, overload

from ..support.types import DataLike

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class ModelFunction(Protocol[P, R_co]):
    """A model's function as type checkers see it: with its own signature, or with `data=`."""

    __name__: str

    @overload
    def __call__(self, *args: P.args, **options: P.kwargs) -> R_co: ...
    @overload
    def __call__(self, formula: str, *args: Any, data: DataLike, **options: Any) -> R_co: ...


def takes_formula(model: Callable[P, R_co]) -> ModelFunction[P, R_co]:
    """Let the keywords `formula` and `data` stand for a model's first two parameters."""

    @wraps(model)
    def call(*args: Any, **options: Any) -> Any:
        if options and ("data" in options or "formula" in options):
            args = _in_place(model.__name__, args, options)
        return model(*args, **options)

    return cast("ModelFunction[P, R_co]", call)


def _in_place(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    """Move the two keywords from `options` to the front of the positional arguments."""
    if "formula" in options:
        args = options.pop("formula"), *args
    if not (args and isinstance(args[0], str)):
        raise TypeError(
            f'formula and data go together, and formula is a string: {name}("y ~ x", data=table). '
            "Without a formula, pass the columns themselves, as in table['x']"
        )
    return (args[0], options.pop("data"), *args[1:]) if "data" in options else args
