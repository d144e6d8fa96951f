"""Products of a matrix of predictors with a vector of parameters."""

from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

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
    if isinstance(a, Matrix) and (result := _combine(a.T, b)) is not None:
        return result
    if isinstance(b, Matrix) and (result := _combine(b, a)) is not None:
        return result
    return otherwise(a, b)


class Matrix(np.ndarray):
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
        return array.view(Matrix) if array.ndim == 2 else array if array.ndim else array[()]


class Vector(np.ndarray):
    """The parameters' symbols as one array, for a function that takes them so."""

    @staticmethod
    def of(symbols: Any) -> "Vector":
        """Return the array of these symbols."""
        vector = np.empty(len(symbols), object)
        vector[:] = symbols
        return vector.view(Vector)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Work on whole columns where possible, and refuse at once what would go row by row."""
        plain = [np.asarray(x) if isinstance(x, Vector) else x for x in operands]
        if ufunc is np.matmul and (result := _by_columns(*plain)) is not None:
            return result
        long = any(not isinstance(x, Symbol) and np.size(x) > _FEW for x in plain)
        if self.shape == (1,) and method == "__call__" and ufunc is not np.matmul and not options:
            return getattr(ufunc, method)(*(x[0] if x is self else x for x in operands))
        if long or "out" in options:
            raise Untraceable("works on one row at a time")
        result = getattr(ufunc, method)(*plain, **options)
        return result.view(Vector) if isinstance(result, np.ndarray) else result

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> Any:
        if function is np.dot and not options and (result := _by_columns(*operands)) is not None:
            return result
        if function is np.polyval and isinstance(operands[1], np.ndarray):
            return reduce(lambda total, term: total * operands[1] + term, operands[0], 0.0)
        if function in (np.outer, np.dot) and max(map(np.size, operands)) > _FEW:
            raise Untraceable("works on one row at a time")
        return super().__array_function__(function, kinds, operands, options)


def _by_columns(a: Any, b: Any) -> Any:
    """Return a @ b by whole columns if it is a real matrix and a vector of symbols, or None."""
    if isinstance(a, np.ndarray) and a.ndim == 2:
        return _combine(a.T, b)
    return _combine(b, a)
