"""Products of a matrix of predictors with a vector of parameters."""

from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from .symbols import Symbol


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
