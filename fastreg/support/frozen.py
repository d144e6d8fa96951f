"""Results are values: nothing in them can be set, and costly members are computed once."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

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


def quiet() -> np.errstate:
    """Return a context for arithmetic in which 0/0 is an undefined statistic, shown as NaN."""
    return np.errstate(all="ignore")
