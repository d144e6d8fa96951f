"""Results are values: nothing in them can be set, and costly members are computed once."""

from collections.abc import Callable
from contextvars import Context, ContextVar
from functools import wraps
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


def read_only(value: T) -> T:
    """Return the value, with writing forbidden if it is an array."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value


class once(Generic[T]):
    """A cached property. Python 3.11's own takes a lock that all instances share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.compute(instance)
        return value


class lazy(once[T]):
    """A cached member of a result, which is read-only if it is an array."""

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.name] = self.compute(instance)
        if isinstance(value, np.ndarray):
            value.setflags(False)  # type: ignore[call-arg]  # A keyword would slow tiny fits.
        return value


class Frozen:
    """A base class for results, whose attributes can be neither set nor deleted."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"cannot set {name}: a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"cannot delete {name}: a {type(self).__name__} is immutable")

    def __setstate__(self, members: dict[str, Any]) -> None:
        self.__dict__.update(members)
        for value in members.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)


class ReadOnlyDict(dict[str, T]):
    """A dict that cannot be changed. Unlike a mapping proxy, it suits pandas, JSON and pickle."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this dict is read-only; change a copy of it")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _ignoring_errors() -> tuple[ContextVar[Any], Any]:
    """Return the context variable behind `np.errstate`, and its value for `all="ignore"`."""
    context = Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context.items()))


_ERRORS, _IGNORED = _ignoring_errors()


class quiet:
    """A context or decorator for arithmetic in which 0/0 is an undefined statistic, shown as NaN.

    It is `np.errstate(all="ignore")` in a third of the time.
    """

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = _ERRORS.set(_IGNORED)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _ERRORS.reset(self._token)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*args: P.args, **options: P.kwargs) -> T:
            token = _ERRORS.set(_IGNORED)
            try:
                return function(*args, **options)
            finally:
                _ERRORS.reset(token)

        return call
