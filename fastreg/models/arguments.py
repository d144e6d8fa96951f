"""The data arguments that models share, checked and joined into a source."""

from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

import numpy as np

from ..data.checks import to_whole
from ..data.columns import Array, Columns, check_aligned, real_array, to_columns, to_vector
from ..data.faults import BadValueError, missing_message
from ..data.labels import Grouping, to_classes
from ..data.lazy import check_in_memory, is_chunked
from ..engine.solution import Solution, least_squares
from ..engine.source import Source
from ..progress import Progress

_REAL: Any = (float, int, Real)  # the quick tests first
_FLAG: Any = (int, np.bool_)


class HopefulSource(Source):
    """Rows that may be dropped, read as if none will be, which is a fifth quicker."""

    __slots__ = ()

    def raise_fault(self, nan_allowed: bool) -> None:
        raise BadValueError  # with no search for it: `solve` tries again

    def solve(self) -> tuple[Source, Solution]:
        """Least squares, and the ordinary source that it came from."""
        parts = self.x, self.y, self.weights, self.offset, self.intercept
        try:
            solution = least_squares(self, final=True)
        except BadValueError:
            source = Source(*parts, True)
        else:
            source = Source(*parts, False)
            source.checksum = self.checksum
            return source, solution
        return source, least_squares(source, final=True)


def to_source(
    X: Any,
    y: Any,
    intercept: Any,
    weights: Any,
    offset: Any,
    missing: Any,
    clusters: Any = None,
    hopeful: bool = False,
    progress: Any = None,
    in_memory: str | None = None,
) -> Source:
    """Shapes and types are checked here. Values are checked by the first pass over them.

    X and y may be a formula and a table. Then a row that lacks a label in `clusters` gives no
    factor a level, and `hopeful` allows a `HopefulSource`.

    Data that are larger than memory give a source that is not `resident`. A model that cannot use
    one gives its own name as `in_memory`.
    """
    if (intercept is not True and intercept is not False) or missing is not None:
        intercept = check_options(intercept, missing)
    if progress is not None:
        Progress(progress, None, "row")  # It checks the argument.
    plain = type(X) is np.ndarray and type(y) is np.ndarray and weights is None and offset is None
    if not plain and (is_chunked(y) if isinstance(X, str) else is_chunked(X, y, weights, offset)):
        if not in_memory:
            from ..chunks.intake import to_chunked_source

            return to_chunked_source(X, y, intercept, weights, offset, missing, clusters, progress)
        check_in_memory(in_memory, X, y, weights, offset)
    if isinstance(X, str):
        from ..formula.intake import to_arguments

        drop = missing != "raise"
        found = to_arguments(X, y, intercept, weights, offset, drop, clusters, hopeful=hopeful)
        kind = HopefulSource if drop and found.incomplete is None else Source
        return kind(*found[:5], bool(found.incomplete))
    return array_source(X, y, intercept, weights, offset, missing == "drop")


def array_source(X: Any, y: Any, intercept: bool, weights: Any, offset: Any, drop: bool) -> Source:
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
    return Source(x, response, weights, offset, intercept, drop)


def check_options(intercept: Any, missing: Any) -> bool:
    if not isinstance(intercept, _FLAG) or intercept not in (0, 1):
        raise TypeError(f"intercept must be True or False, not {intercept!r}")
    if missing is not None and (type(missing) is not str or missing not in ("raise", "drop")):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')
    return bool(intercept)


def to_class_source(
    X: Any, y: Any, intercept: Any, weights: Any, missing: Any
) -> tuple[Array, Columns, Source]:
    """For a response of labels: the sorted labels, each row's place among them, and the source."""
    check_in_memory("this model", X, y)
    if not isinstance(X, str):
        classes, labels = to_classes("y", y)
        source = to_source(X, labels, intercept, weights, None, missing, in_memory="this model")
        return classes, labels, source
    from ..formula.intake import to_arguments

    intercept = check_options(intercept, missing)
    found = to_arguments(X, y, intercept, weights, None, missing != "raise", labelled=True)
    assert found.classes is not None
    return found.classes, found.y, Source(*found[:5], bool(found.incomplete))


def to_single_source(
    X: Any,
    y: Any,
    intercept: Any,
    weights: Any,
    offset: Any,
    missing: Any,
    clusters: Any = None,
    progress: Any = None,
    in_memory: str | None = "this model",
) -> Source:
    """For the models that take one response. Most of them need all their rows in memory."""
    source = to_source(
        X, y, intercept, weights, offset, missing, clusters, False, progress, in_memory
    )
    assert source.y is not None
    if source.y.count != 1:
        raise ValueError(
            f"{source.y.argument} must have one value per row, but has {source.y.count} columns"
        )
    source.y.flat = True
    return source


def check_choice(argument: str, value: Any, choices: Collection[str], context: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}{context}, not {value!r}")


def to_number(argument: str, value: Any, rule: str, allows: Callable[[float], bool]) -> float:
    """A finite real number for which `allows` holds. `rule` says that in words."""
    if not isinstance(value, _REAL) or isinstance(value, (bool, np.timedelta64)):
        raise TypeError(f"{argument} must be a number, not {value!r}")
    if isinstance(value, np.floating):  # A narrow one would overflow in the comparison.
        value = float(value)
    if not (-1e308 < value < 1e308 and allows(float(value))):
        raise ValueError(f"{argument} must be {rule}, but is {value}")
    return float(value)


def to_finite(argument: str, value: Any) -> Array:
    """Finite numbers in any shape, as float64."""
    values = real_array(argument, value).astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite, but has {values[~np.isfinite(values)][0]}")
    return values


def to_count(argument: str, value: Any) -> int:
    if not 1 <= to_whole(argument, value) < 2**53:
        raise ValueError(f"{argument} must be at least 1 and under 2**53, but is {value}")
    return int(value)


def check_limits(max_iter: Any, tol: Any) -> None:
    to_count("max_iter", max_iter)
    to_number("tol", tol, "between 0 and 1", lambda x: 0 < x < 1)


def with_groupings(source: Source, groupings: list[Grouping]) -> Source:
    """Check cluster labels against the rows. A missing label counts as a missing value."""
    if not source.resident:  # Each chunk is checked as it is read.
        return source
    check_aligned(source.x, (source.y, source.weights, source.offset, *groupings))
    if not any(way.codes.min() < 0 for way in groupings):
        return source
    unlabelled = np.any([way.codes < 0 for way in groupings], axis=0)
    if not source.drop:
        raise BadValueError(missing_message("clusters", f"row {unlabelled.argmax()}"))
    source.raise_fault(nan_allowed=True)
    return source.reweighted(np.where(unlabelled, np.nan, source.row_weights()))
