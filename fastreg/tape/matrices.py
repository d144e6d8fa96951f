"""Products of a matrix of predictors with a vector of parameters."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import add, mul
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .symbols import Symbol, Untraceable

#: An array with more entries than this is taken to have one for each row.
_FEW = 64


def _combine(vectors: Any, factors: Any) -> Any:
    """Return Σ vector · factor, or None unless those are a matrix and a vector of symbols."""
    flat = isinstance(factors, list | tuple) or getattr(factors, "ndim", 0) == 1
    if not (flat and isinstance(vectors, np.ndarray) and vectors.ndim == 2):
        return None
    if len(vectors) != len(factors) or getattr(factors, "dtype", object) != np.dtype(object):
        return None
    if not any(type(factor) is Symbol for factor in factors):
        return None
    return reduce(add, map(mul, factors, np.asarray(vectors)))


def _product(a: Any, b: Any, otherwise: Any) -> Any:
    """Return a @ b by whole columns if it is x times the parameters, or else by `otherwise`."""
    if isinstance(a, TracedMatrix) and (result := _combine(a.T, b)) is not None:
        return result
    if isinstance(b, TracedMatrix) and (result := _combine(b, a)) is not None:
        return result
    return otherwise(a, b)


class TracedMatrix(np.ndarray):
    """A real matrix x during tracing, which NumPy would multiply by symbols one row at a time."""

    def __matmul__(self, other: Any) -> Any:
        return _product(self, other, np.matmul)

    def __rmatmul__(self, other: Any) -> Any:
        return _product(other, self, np.matmul)

    def dot(self, b: Any) -> Any:  # type: ignore[override]
        return _product(self, b, np.ndarray.dot)

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> Any:
        inherited = super().__array_function__
        if function is np.dot and len(operands) == 2 and not options:
            return _product(operands[0], operands[1], lambda *x: inherited(function, kinds, x, {}))
        return inherited(function, kinds, operands, options)

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        """Return vectors and numbers that are computed from the matrix as ordinary NumPy ones."""
        return array.view(TracedMatrix) if array.ndim == 2 else array if array.ndim else array[()]


def as_matrix(value: Any) -> Any:
    """Return an argument as it is, unless it is a plain real matrix."""
    is_matrix = type(value) is np.ndarray and value.ndim == 2 and value.dtype.kind in "biuf"
    return value.view(TracedMatrix) if is_matrix else value


class Vector(NDArrayOperatorsMixin):
    """The parameters' symbols as one array, for a function that takes them so.

    It works on whole columns where it can, and refuses at once what would go row by row. It is no
    subclass of NumPy's array, since `A.dot` would then take it without asking.
    """

    def __init__(self, symbols: Any) -> None:
        self._symbols = symbols

    @staticmethod
    def of(symbols: Any) -> "Vector":
        """Return the vector of these symbols."""
        return Vector(np.fromiter(symbols, object, len(symbols)))

    def __len__(self) -> int:
        return len(self._symbols)

    def __iter__(self) -> Iterator[Any]:
        return map(_wrapped, self._symbols)

    def __getitem__(self, place: Any) -> Any:
        return _wrapped(self._symbols[place])

    def __setitem__(self, place: Any, value: Any) -> None:
        self._symbols[place] = _plain(value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "dot":
            return partial(np.dot, self)
        if callable(member := getattr(self._symbols, name)):
            return lambda *operands, **options: _wrapped(member(*operands, **options))
        return _wrapped(member)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """Return the symbols, unless NumPy is about to combine them with real numbers."""
        if dtype is not None:
            raise Untraceable("needs a real array")
        return self._symbols.copy() if copy else self._symbols

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        plain = list(map(_plain, operands))
        if ufunc is np.matmul and (result := _by_columns(*plain)) is not None:
            return result
        if self.shape == (1,) and method == "__call__" and ufunc is not np.matmul and not options:
            return getattr(ufunc, method)(*(x[0] if x is self else x for x in operands))
        if "out" in options or any(not isinstance(x, Symbol) and np.size(x) > _FEW for x in plain):
            raise Untraceable("works on one row at a time")
        return _wrapped(getattr(ufunc, method)(*plain, **options))

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        plain = tuple(map(_plain, operands))
        if function is np.inner:
            function, plain = np.dot, (plain[0], np.transpose(plain[1]))
        if function is np.dot and not options and (result := _by_columns(*plain)) is not None:
            return result
        if function is np.polyval and isinstance(plain[1], np.ndarray):
            return reduce(lambda total, term: total * plain[1] + term, plain[0], 0.0)
        if any(isinstance(x, np.ndarray) and x.dtype != object and x.size > _FEW for x in plain):
            raise Untraceable("works on one row at a time")
        return _wrapped(self._symbols.__array_function__(function, (np.ndarray,), plain, options))


def _plain(value: Any) -> Any:
    return value._symbols if isinstance(value, Vector) else value


def _wrapped(value: Any) -> Any:
    return Vector(value) if isinstance(value, np.ndarray) and value.dtype == object else value


def _by_columns(a: Any, b: Any) -> Any:
    """Return a @ b by whole columns if it is a real matrix and a vector of symbols, or None."""
    if isinstance(a, np.ndarray) and a.ndim == 2:
        return _combine(a.T, b)
    return _combine(b, a)
