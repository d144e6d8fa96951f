"""The right side of a formula: learnt from one table, and then applied to it or to any other."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from ..data.columns import Array
from ..data.design import Coded, Design, Numeric, Term
from ..support.errors import BadValueError
from .coding import Coding, Indicators
from .evaluation import FormulaState
from .grammar import Parsed, products
from .limits import check_size
from .values import Categories, Value

#: The columns of one factor in a product.
Axis = Indicators | dict[str, Array]


class ModelSpec:
    """It holds nothing with a value for each row, so a compact fit keeps it."""

    #: Set by the first design.
    terms: tuple[Term, ...]
    #: The column that the fit's `weights` named, if any.
    weights: str | None = None
    #: The physical units of the fit's `weights` and `offset`, if they were pint arrays.
    weight_units: str | None = None
    offset_units: str | None = None

    def __init__(
        self,
        formula: str,
        parsed: Parsed,
        memory: FormulaState,
        values: Sequence[Value],
        missing: Array | None,
        offset: str | bool,
        rows: int = 0,
    ) -> None:
        """`offset` is the column that the argument of that name gave, or whether there was one.

        `rows` is for values that only stand for that many.
        """
        self.formula, self.parsed, self.memory, self.offset = str(formula), parsed, memory, offset
        self.codings = {
            i: Coding(parsed.factors[i].label, value, missing, rows)
            for i, value in enumerate(values)
            if isinstance(value, Categories)
        }
        spanning = tuple(isinstance(value, Categories) or value.spanning for value in values)
        self.products = products(parsed.terms, spanning, parsed.intercept)

    @property
    def variables(self) -> list[str]:
        """The columns that new rows must have."""
        pairs = (p for part in (*self.parsed.factors, *self.parsed.offsets) for p in part.inputs)
        names = [name for name, role in pairs if self.memory.origins.get((name, role)) == "rows"]
        return list(dict.fromkeys([*names, self.offset] if isinstance(self.offset, str) else names))

    @property
    def is_lagged(self) -> bool:
        """Whether a prediction needs the neighbouring new rows."""
        parts, terms = (*self.parsed.factors, *self.parsed.offsets), self.memory.terms
        return any(terms[part.label].has_lag for part in parts if part.code)

    def design(self, values: Sequence[Value], rows: int, missing: Array | None) -> Design:
        """`values` are those of the factors. If any has categories, `missing` must be known."""
        axes: dict[tuple[int, bool], Axis] = {}
        parts: list[Numeric | Coded] = []
        terms, count = [], int(self.parsed.intercept)
        for term, term_products in zip(self.parsed.terms, self.products, strict=True):
            factors = tuple(self.parsed.factors[i].label for i in term)
            name, first = ":".join(factors), count
            for product in term_products:
                for key in product:
                    if key not in axes:
                        axes[key] = self._axis(values, missing, *key)
                for part in _multiply(name, [axes[key] for key in product], rows, missing):
                    parts.append(part)
                    count += len(part.names)
            terms.append(Term(name, factors, range(first, count)))
        if not hasattr(self, "terms"):
            self.terms = tuple(terms)
        for old, new in zip(self.terms, terms, strict=True):
            if old != new:
                raise ValueError(
                    f"the term {old.name!r} has {len(new.columns)} columns for the new rows, but "
                    f"had {len(old.columns)} in the fit"
                )
        return Design(rows, tuple(parts), missing, self)

    def _axis(self, values: Sequence[Value], missing: Array | None, i: int, reduced: bool) -> Axis:
        value = values[i]
        if not isinstance(value, Categories):
            return dict(itertools.islice(value.columns.items(), int(reduced), None))
        coding, codes = self.codings[i], value.labels.codes
        places = coding.places(value.labels, missing)
        return coding.encode(
            codes if missing is None else np.where(missing, -1, codes), places, reduced
        )


def _names(axis: Axis) -> Sequence[str]:
    return axis.names if isinstance(axis, Indicators) else list(axis)


def _multiply(
    term: str, axes: list[Axis], rows: int, missing: Array | None
) -> Iterator[Numeric | Coded]:
    """All products of one column from each axis, with the first axis changing fastest."""
    if len(axes) == 1 and isinstance(only := axes[0], dict):
        yield Numeric(term, tuple(only), tuple(only.values()))
        return
    sizes = [len(_names(axis)) for axis in axes]
    coded = [axis for axis in axes if isinstance(axis, Indicators)]
    last = max((i for i, axis in enumerate(axes) if isinstance(axis, Indicators)), default=0)
    # A factor's columns are side by side unless a matrix comes before it.
    together = bool(coded) and not any(isinstance(a, dict) and len(a) > 1 for a in axes[:last])
    check_size(term, math.prod(sizes), 0 if together else 8 * rows)
    names = tuple(_names(axes[0]))
    for axis in axes[1:]:
        names = tuple([f"{earlier}:{name}" for name in _names(axis) for earlier in names])
    if not together:
        columns = [_numbers(axis, missing) for axis in axes[::-1]]
        yield Numeric(term, names, tuple(_times(term, c) for c in itertools.product(*columns)))
        return
    codes, width = coded[0].codes, len(coded[0].names)
    for axis in coded[1:]:
        codes = np.where((codes | axis.codes) < 0, np.int32(-1), codes + width * axis.codes)
        width *= len(axis.names)
    numeric = [list(axis.values()) for axis in axes[::-1] if isinstance(axis, dict)]
    for i, factors in enumerate(itertools.product(*numeric)):
        multiplier = _times(term, factors) if factors else None
        if multiplier is not None:
            _refuse_infinity(term, multiplier)  # It would go unread in a row whose code is -1.
        yield Coded(term, names[i * width : (i + 1) * width], codes, width, multiplier)


def _numbers(axis: Axis, missing: Array | None) -> list[Array]:
    if isinstance(axis, dict):
        return list(axis.values())
    columns = [axis.codes == j for j in range(len(axis.names))]
    if missing is not None:
        columns[0] = np.where(missing, np.nan, columns[0])
    return columns


def _times(term: str, columns: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        product = reduce(np.multiply, (c.astype(np.float64, copy=False) for c in columns))
    if len(columns) > 1 and len(product) and np.isnan(product.min()):
        for column in columns:  # Infinity times zero must not pass for a missing value.
            _refuse_infinity(term, column)
    return product


def _refuse_infinity(term: str, column: Array) -> None:
    if (infinite := np.isinf(column)).any():
        raise BadValueError(f"the term {term!r} has an infinite value at row {infinite.argmax()}")
