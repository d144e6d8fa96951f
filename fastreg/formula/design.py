"""A design's columns, as products of factors. Indicators stay as codes, and are never expanded."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..data.columns import Array, Block
from ..data.faults import is_finite
from ..data.sparse import from_codes
from ..support.errors import BadValueError
from ..support.jobs import map_runs
from .coding import Indicators
from .limits import check_size

#: The columns of one factor in a product.
Axis = Indicators | dict[str, Array]


class Numeric(NamedTuple):
    """Columns of numbers, each a vector of any dtype that kernels read."""

    names: tuple[str, ...]
    columns: tuple[Array, ...]


class Coded(NamedTuple):
    """Columns of which at most one is not zero in each row."""

    names: tuple[str, ...]
    #: For each row, as int32, which column that is, or -1 for none.
    codes: Array
    #: That column's value, as float64, or None for 1. It is finite wherever `codes` is not -1.
    multiplier: Array | None


Part = Numeric | Coded


def to_blocks(parts: Iterable[Part], missing: Array | None) -> list[tuple[Block, int]]:
    """Return a design as the blocks that kernels read, each with its number of columns.

    Numeric parts show their own gaps as NaN, and the first coded part shows the `missing` rows.
    """
    blocks: list[tuple[Block, int]] = []
    for part in parts:
        if isinstance(part, Numeric):
            blocks += [(column, 1) for column in part.columns]
        elif width := len(part.names):
            blocks.append((from_codes(width, part.codes, part.multiplier, missing), width))
            missing = None
    return blocks


def _names(axis: Axis) -> Sequence[str]:
    return axis.names if isinstance(axis, Indicators) else list(axis)


def multiply(term: str, axes: list[Axis], rows: int, missing: Array | None) -> Iterator[Part]:
    """Yield all products of one column from each axis, with the first axis changing fastest."""
    if len(axes) == 1 and isinstance(only := axes[0], dict):
        yield Numeric(tuple(only), tuple(only.values()))
        return
    sizes = [len(_names(axis)) for axis in axes]
    coded = [axis for axis in axes if isinstance(axis, Indicators)]
    last = max((i for i, axis in enumerate(axes) if isinstance(axis, Indicators)), default=0)
    # A factor's columns are side by side unless a matrix comes before it.
    together = bool(coded) and not any(isinstance(a, dict) and len(a) > 1 for a in axes[:last])
    if len(axes) > 1:  # A lone factor was checked when it was coded.
        check_size(term, math.prod(sizes), 0 if together else 8 * rows)
    names = tuple(_names(axes[0]))
    for axis in axes[1:]:
        names = tuple([f"{earlier}:{name}" for name in _names(axis) for earlier in names])
    if not together:
        columns = [_numbers(axis, missing) for axis in axes[::-1]]
        yield Numeric(names, tuple(_times(term, c) for c in itertools.product(*columns)))
        return
    codes, width = coded[0].codes, len(coded[0].names)
    for axis in coded[1:]:
        codes = np.where((codes | axis.codes) < 0, np.int32(-1), codes + width * axis.codes)
        width *= len(axis.names)
    numeric = [list(axis.values()) for axis in axes[::-1] if isinstance(axis, dict)]
    for i, factors in enumerate(itertools.product(*numeric)):
        multiplier = _times(term, factors) if factors else None
        yield Coded(names[i * width : (i + 1) * width], codes, multiplier)


def _numbers(axis: Axis, missing: Array | None) -> list[Array]:
    """Return an axis as dense columns, of which the first shows the missing rows."""
    if isinstance(axis, dict):
        return list(axis.values())
    columns = [axis.codes == j for j in range(len(axis.names))]
    if missing is not None:
        columns[0] = np.where(missing, np.nan, columns[0])
    return columns


def _times(term: str, columns: Sequence[Array]) -> Array:
    """Return the product of some columns as a new vector."""
    product = np.empty(len(columns[0]))

    def fill(run: slice) -> bool:
        product[run] = columns[0][run]
        for column in columns[1:]:
            product[run] *= column[run]
        return is_finite(product[run])

    with np.errstate(all="ignore"):
        if all(map_runs(len(product), fill)):
            return product
    for column in *columns, product:  # Infinity could give NaN, or go unread beside a code of −1.
        _refuse_infinity(term, column)
    return product


def _refuse_infinity(term: str, column: Array) -> None:
    if (infinite := np.isinf(column)).any():
        raise BadValueError(f"the term {term!r} has an infinite value at row {infinite.argmax()}")
