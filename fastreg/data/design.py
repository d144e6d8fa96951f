"""A formula's design before its factors are expanded."""

from typing import Any, NamedTuple

from .sparse import Array


class Term(NamedTuple):
    """A term of a model, other than the intercept."""

    name: str
    #: What it is a product of. It is marginal to a term that has all these and more.
    factors: tuple[str, ...]
    #: Its positions in the fit's `names`.
    columns: range


class Numeric(NamedTuple):
    """Columns of numbers, each a vector of any dtype that kernels read."""

    term: str
    names: tuple[str, ...]
    columns: tuple[Array, ...]


class Coded(NamedTuple):
    """Columns of which at most one is not zero in each row."""

    term: str
    names: tuple[str, ...]
    #: For each row, as int32, which column that is, or -1 for none.
    codes: Array
    #: The number of columns.
    width: int
    #: That column's value, as float64, or None for 1. It is finite wherever `codes` is not -1.
    multiplier: Array | None


class Design(NamedTuple):
    """The columns after the intercept, in order. A term may have several parts."""

    rows: int
    parts: tuple[Numeric | Coded, ...]
    #: With coded parts, a mask of the rows that lack any value, whose codes are all -1. It is None
    #: if there are no such rows. Numeric parts show their own missing values as NaN.
    missing: Array | None
    #: How to make the same columns from another table.
    recipe: Any
