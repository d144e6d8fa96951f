"""The keywords `formula` and `data`, as R and statsmodels name a model's first arguments."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Model = TypeVar("Model", bound=Callable[..., Any])


def takes_formula(model: Model) -> Model:
    """Let the keywords `formula` and `data` stand for a model's first two parameters."""

    @wraps(model)
    def call(*args: Any, **options: Any) -> Any:
        if options and ("data" in options or "formula" in options):
            args = _in_place(model.__name__, args, options)
        return model(*args, **options)

    return cast(Model, call)


def _in_place(name: str, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    """Move the two keywords from `options` to the front of the positional arguments."""
    if "formula" in options:
        args = options.pop("formula"), *args
    if not (args and isinstance(args[0], str)):
        raise TypeError(
            f'formula and data go together, and formula is a string: {name}("y ~ x", data=table)'
        )
    return (args[0], options.pop("data"), *args[1:]) if "data" in options else args
