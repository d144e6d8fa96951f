"""The data arguments that models share, checked and joined into a source."""

from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

import numpy as np

from ..data.columns import check_aligned, to_columns, to_vector
from ..data.faults import BadValueError, missing_message
from ..data.labels import Grouping
from ..engine.source import Source

_REAL: Any = (float, int, Real)  # the quick tests first


def to_source(X: Any, y: Any, intercept: Any, weights: Any, offset: Any, missing: Any) -> Source:
    """Shapes and types are checked here. Values are checked by the first pass over them."""
    if intercept is not True and intercept is not False:
        if not isinstance(intercept, np.bool_ | int) or intercept not in (0, 1):
            raise TypeError(f"intercept must be True or False, not {intercept!r}")
        intercept = bool(intercept)
    if type(missing) is not str or missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')
    x, response = to_columns("X", X), to_columns("y", y)
    if not (x.rows and x.count and response.rows and response.count):
        empty = response if x.rows and x.count else x
        raise ValueError(
            f"{empty.argument} is empty: it has {empty.rows} rows and {empty.count} columns"
        )
    if weights is not None:
        weights = to_vector("weights", weights)
    if offset is not None:
        offset = to_vector("offset", offset)
    check_aligned(x, (response, weights, offset))
    return Source(x, response, weights, offset, intercept, missing == "drop")


def to_single_source(
    X: Any, y: Any, intercept: Any, weights: Any, offset: Any, missing: Any
) -> Source:
    """For the models that take one response."""
    source = to_source(X, y, intercept, weights, offset, missing)
    assert source.y is not None
    if source.y.count != 1:
        raise ValueError(f"y must have one value per row, but has {source.y.count} columns")
    source.y.flat = True
    return source


def check_choice(argument: str, value: Any, choices: Collection[str], context: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}{context}, not {value!r}")


def to_number(argument: str, value: Any, rule: str, allows: Callable[[float], bool]) -> float:
    """A finite real number for which `allows` holds. `rule` says that in words."""
    if not isinstance(value, _REAL) or isinstance(value, bool):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    if not (-1e308 < value < 1e308 and allows(float(value))):
        raise ValueError(f"{argument} must be {rule}, but is {value}")
    return float(value)


def check_limits(max_iter: Any, tol: Any) -> None:
    if not isinstance(max_iter, (int, np.integer)):
        raise TypeError(f"max_iter must be a whole number, not {max_iter!r}")
    if not 1 <= max_iter < 2**53:
        raise ValueError(f"max_iter must be at least 1 and under 2**53, but is {max_iter}")
    to_number("tol", tol, "between 0 and 1", lambda x: 0 < x < 1)


def with_groupings(source: Source, groupings: list[Grouping]) -> Source:
    """Check cluster labels against the rows. A missing label counts as a missing value."""
    check_aligned(source.x, (source.y, source.weights, source.offset, *groupings))
    if not any(way.codes.min() < 0 for way in groupings):
        return source
    unlabelled = np.any([way.codes < 0 for way in groupings], axis=0)
    if not source.drop:
        raise BadValueError(missing_message("clusters", f"row {unlabelled.argmax()}"))
    source.raise_fault(nan_allowed=True)
    return source.reweighted(np.where(unlabelled, np.nan, source.row_weights()))
