"""The one way in for data: arrays, formulas and chunks, checked and joined into a source."""

from typing import Any

import numpy as np

from ..data.columns import Array, Columns
from ..data.labels import to_classes
from ..data.lazy import check_in_memory, is_chunked
from ..data.outcomes import holds_labels, successes
from ..formula import Binomial
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..solvers.solution import Solution, least_squares
from ..support.errors import BadValueError
from ..support.progress import Progress
from .arrays import array_source

_FLAG: Any = (int, np.bool_)


class HopefulSource(MemoryRows):
    """Rows that may be dropped, read as if none will be, which is a fifth quicker."""

    __slots__ = ()

    def raise_fault(self, nan_allowed: bool) -> None:
        raise BadValueError  # with no search for it: `solve` tries again

    def solve(self) -> tuple[Rows, Solution]:
        """Least squares, and the ordinary source that it came from."""
        parts = self.x, self.y, self.weights, self.offset, self.intercept
        try:
            solution = least_squares(self, final=True)
        except BadValueError:
            source = MemoryRows(*parts, True)
        else:
            source = MemoryRows(*parts, False)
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
    *,
    by: Any = None,
    rolling: bool = False,
    binomial: bool = False,
) -> Rows:
    """Shapes and types are checked here. Values are checked by the first pass over them.

    X and y may be a formula and a table. Then a row that lacks a label in `clusters` gives no
    factor a level, and `hopeful` allows a `HopefulSource`.

    Data that are larger than memory give a source that is not `resident`. A model that cannot use
    one gives its own name as `in_memory`.

    A formula's lags stay within the groups of `by`. If the fit is `rolling`, a term that would use
    later rows is refused. A `binomial` response may be labels of two levels or, in a formula,
    `cbind(successes, failures)`.
    """
    if (intercept is not True and intercept is not False) or missing is not None:
        intercept = check_options(intercept, missing)
    if progress is not None:
        Progress(progress, None, "row")  # It checks the argument.
    if binomial and isinstance(X, str):
        X = Binomial(X)
    plain = type(X) is np.ndarray and type(y) is np.ndarray and weights is None and offset is None
    if not plain and (is_chunked(y) if isinstance(X, str) else is_chunked(X, y, weights, offset)):
        if not in_memory:
            from .chunked.arrays import to_chunked_source

            return to_chunked_source(
                X, y, intercept, weights, offset, missing, clusters, progress, binomial
            )
        check_in_memory(in_memory, X, y, weights, offset)
    if isinstance(X, str):
        from ..formula.intake import to_arguments

        drop = missing != "raise"
        found = to_arguments(
            X,
            y,
            intercept,
            weights,
            offset,
            drop,
            clusters,
            hopeful=hopeful,
            by=by,
            rolling=rolling,
        )
        kind = HopefulSource if drop and found.incomplete is None else Rows
        return kind(*found[:5], bool(found.incomplete))
    try:
        return array_source(X, y, intercept, weights, offset, missing == "drop")
    except TypeError:
        if not (binomial and holds_labels(y)):
            raise
    return array_source(X, successes(y), intercept, weights, offset, missing == "drop")


def check_options(intercept: Any, missing: Any) -> bool:
    if not isinstance(intercept, _FLAG) or intercept not in (0, 1):
        raise TypeError(f"intercept must be True or False, not {intercept!r}")
    if missing is not None and (type(missing) is not str or missing not in ("raise", "drop")):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')
    return bool(intercept)


def to_class_source(
    X: Any, y: Any, intercept: Any, weights: Any, missing: Any
) -> tuple[Array, Columns, Rows]:
    """Return a response's classes in order, each row's place among them, and the source."""
    check_in_memory("this model", X, y)
    if not isinstance(X, str):
        classes, labels = to_classes("y", y)
        source = to_source(X, labels, intercept, weights, None, missing, in_memory="this model")
        return classes, labels, source
    from ..formula.intake import to_arguments

    intercept = check_options(intercept, missing)
    found = to_arguments(X, y, intercept, weights, None, missing != "raise", labelled=True)
    assert found.classes is not None
    return found.classes, found.y, MemoryRows(*found[:5], bool(found.incomplete))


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
    *,
    by: Any = None,
    rolling: bool = False,
    binomial: bool = False,
) -> Rows:
    """For the models that take one response. Most of them need all their rows in memory."""
    arguments = X, y, intercept, weights, offset, missing, clusters, False, progress, in_memory
    source = to_source(*arguments, by=by, rolling=rolling, binomial=binomial)
    assert source.y is not None
    if source.y.count != 1:
        raise ValueError(
            f"{source.y.argument} must have one value per row, but has {source.y.count} columns"
        )
    source.y.flat = True
    return source
