"""Products of matrices whose sides are a design's columns, between one pass and the next."""

from typing import Any

import numpy as np

from fastreg_kernels.shrinkage.products import ChosenVectors, combine, cross

from ..data.columns import Array

#: BLAS keeps to one thread under the first of these numbers of products. From the second on, its
#: threads are worth the tenth of a second for which they then spin beside ours.
_UNTHREADED, _WORTH_SPINNING = 1 << 16, 1 << 29


def multiply(a: Array, b: Array) -> Array:
    """Return the matrix product of a and b, without waking BLAS's threads unless that pays."""
    (count, inner), length = a.shape, b.shape[1]
    if count * inner * length <= _UNTHREADED:
        return a.dot(b)
    if count * inner * length >= _WORTH_SPINNING:
        return a @ b  # which, unlike `dot`, does not copy a strided view
    parts: Any = np.ascontiguousarray(b), length, np.arange(inner), inner
    rows, out = ChosenVectors(*parts), np.zeros((count, length))
    combine(length, rows, np.ascontiguousarray(a), 1, inner, 1.0, count, out, length)
    return out


def inner_products(a: Array, b: Array) -> Array:
    """Return `multiply(a, b.T)`, with no copy if both are stored by rows."""
    (count, length), others = a.shape, len(b)
    if not _UNTHREADED < count * length * others < _WORTH_SPINNING:
        return a.dot(b.T)
    parts: Any = np.ascontiguousarray(a), length, np.arange(count), count
    rows, out = ChosenVectors(*parts), np.zeros((others, count))
    cross(length, rows, others, np.ascontiguousarray(b), length, out, count)
    return out.T
