"""What a formula's calls would learn from a whole column, found from its chunks.

Each learner is a plan. `column` gives a chunk's values of the call's input, with none missing.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS, cubic_spline
from scipy.linalg import eigh_tridiagonal

from ...data.columns import Array
from ...formula.bases import as_basis_spline
from ...formula.functions import FUNCTIONS
from ...rows.chunked.order_statistics import order_statistics
from ...rows.chunked.reader import ChunkJob, Plan

Column = Callable[[Any], Array]
#: The most distinct values that are held, to place the knots of a cubic spline.
_MOST_DISTINCT = 1 << 23


class Moments(NamedTuple):
    """The count, mean, sum of squares and range of some rows of a column or a matrix."""

    rows: int
    mean: Any
    squares: Any  # about the mean
    least: Any
    most: Any


def _moments_of(column: Column, chunk: Any) -> Moments | None:
    """Return one chunk's moments, or None if it has no values."""
    x = column(chunk)
    if not len(x):
        return None
    mean = x.mean(axis=0)
    return Moments(len(x), mean, ((x - mean) ** 2).sum(axis=0), x.min(axis=0), x.max(axis=0))


def _pool(a: Moments, b: Moments) -> Moments:
    """Return the moments of two sets of rows together (Chan, Golub and LeVeque, 1979)."""
    rows, gap = a.rows + b.rows, b.mean - a.mean
    squares = a.squares + b.squares + gap * gap * (a.rows * b.rows / rows)
    ends = np.minimum(a.least, b.least), np.maximum(a.most, b.most)
    return Moments(rows, a.mean + gap * (b.rows / rows), squares, *ends)


def _present(found: Any) -> Any:
    if found is None:
        raise ValueError("its input is missing in every row")
    return found


def _moments(column: Column) -> Plan:
    return _present((yield ChunkJob(partial(_moments_of, column), _pool)))


def _quantiles(column: Column, found: Moments, shares: Any) -> Plan:
    places = [float(share) * (found.rows - 1) for share in shares]
    return (yield from order_statistics(column, places, (found.least, found.most)))


def _scale(column: Column, options: dict[str, Any]) -> Plan:
    """Return a plan for the state of `scale`, `standardize` or `center`."""
    found = yield from _moments(column)
    centre, ddof = options.get("center", True), options.get("ddof", 1)
    scale = options.get("scale", options.get("rescale", False))
    centre = found.mean if centre is True else None if centre is False else np.array(centre)
    if scale is True:
        away = found.mean - (0 if centre is None else centre)
        scale = np.sqrt((found.squares + found.rows * away * away) / (found.rows - ddof))
    return {"ddof": ddof, "center": centre, "scale": None if scale is False else np.array(scale)}


def _recurrence(x: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """Return α and √β of the first orthogonal polynomials for some weighted points.

    The method is Lanczos's, with full reorthogonalisation (Gautschi, 2004).
    """
    centre = np.average(x, weights=weights)
    x, alphas, roots = x - centre, np.empty(count), np.empty(count)
    roots[0] = math.sqrt(weights.sum())
    basis = [np.sqrt(weights) / roots[0]]
    for k in range(count):
        following = x * basis[k]
        alphas[k] = centre + np.einsum("i,i", following, basis[k])
        if k + 1 < count:
            for earlier in basis[::-1] * 2:
                following -= np.einsum("i,i", following, earlier) * earlier
            peak = np.abs(following).max()
            roots[k + 1] = peak * math.sqrt(np.sum((following / peak) ** 2))
            basis.append(following / roots[k + 1])
    return alphas, roots


def _quadrature(count: int, *rules: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return at most `count` weighted points with the first 2·count moments of all those given.

    They are the nodes and weights of Gauss's rule (Golub and Welsch, 1969).
    """
    x, weights = (np.concatenate(part) for part in zip(*rules, strict=True))
    if len(np.unique(x[:1000])) <= count:
        points, places = np.unique(x, return_inverse=True)
        if len(points) <= count:
            return points, np.bincount(places, weights)
    alphas, roots = _recurrence(x, weights, count)
    points, vectors = eigh_tridiagonal(alphas - alphas[0], roots[1:])
    return points + alphas[0], (roots[0] * vectors[0]) ** 2


def _quadrature_of(column: Column, count: int, chunk: Any) -> tuple[Array, Array] | None:
    x = column(chunk)
    return _quadrature(count, (x, np.ones(len(x)))) if len(x) else None


def _poly(column: Column, options: dict[str, Any]) -> Plan:
    """Return a plan for the state of `poly`.

    Only the moments of the values matter, so Gauss's rule for each chunk stands for them.
    """
    if options["raw"]:
        return {}
    count = options["degree"] + 1
    job = ChunkJob(partial(_quadrature_of, column, count), partial(_quadrature, count))
    points, weights = _present((yield job))
    if len(points) < count:
        raise ValueError(f"degree {count - 1} needs at least {count} distinct values")
    alphas, roots = _recurrence(points, weights, count)
    return {"alpha": dict(enumerate(alphas)), "norms2": dict(enumerate(np.cumprod(roots**2)))}


def _between(column: Column, low: float, high: float, chunk: Any) -> Array:
    x = column(chunk)
    return x[(x >= low) & (x <= high)]


def _basis_spline(column: Column, options: dict[str, Any]) -> Plan:
    """Return a plan for the state of `bs`.

    The transform sets up its state on the two ends, and then its inner knots are replaced.
    """
    found, state = (yield from _moments(column)), dict[str, Any]()
    low, high = _bounds(found, options)
    TRANSFORMS["bs"](np.array([low, high]), **options, _state=state)
    ends = options["degree"] + 1
    if options["df"] and (count := len(state["knots"]) - 2 * ends):
        rule = getattr(options["extrapolation"], "value", options["extrapolation"])
        if rule != "extend" and (low > found.least or high < found.most):
            column = partial(_between, column, low, high)
            found = yield from _moments(column)
        shares = np.linspace(0, 1, count + 2)[1:-1]
        state["knots"][ends:-ends] = yield from _quantiles(column, found, shares)
    return state


def _bounds(found: Moments, options: dict[str, Any]) -> tuple[float, float]:
    low, high = options["lower_bound"], options["upper_bound"]
    return float(found.least if low is None else low), float(found.most if high is None else high)


def _distinct(*parts: Array) -> Array:
    """Return the sorted distinct values of some vectors, or raise if they are too many."""
    values = np.unique(np.concatenate(parts))
    if len(values) > _MOST_DISTINCT:
        raise ValueError(
            "its knots are quantiles of the distinct values, which needs them all in memory; "
            "give knots=, or use bs()"
        )
    return values


def _distinct_of(column: Column, chunk: Any) -> Array:
    return _distinct(column(chunk))


def _spline_state(options: dict[str, Any], x: Array) -> dict[str, Any]:
    """Return a cubic spline's state for sorted distinct values, from a few with their quantiles."""
    state: dict[str, Any] = {}
    cubic_spline.cubic_spline(np.linspace(x[0], x[-1], 2), **options, _state=state)
    shares = np.linspace(0, 1, len(state["knots"]))
    state = {}
    cubic_spline.cubic_spline(np.quantile(x, shares), **options, _state=state)
    return state


def _free_basis(column: Column, state: dict[str, Any], rule: Any, chunk: Any) -> Array:
    """Return a chunk's cubic splines before any constraint."""
    x = column(chunk)
    if getattr(rule, "value", rule) == "zero":  # The constraint is taken before rows are zeroed.
        rule = "extend"
    basis = cubic_spline.cubic_spline(x, extrapolation=rule, _state=state | {"constraints": None})
    return np.column_stack(list(basis.values()))


def _cubic_spline(column: Column, options: dict[str, Any]) -> Plan:
    """Return a plan for the state of `cr` or `cc`."""
    low, high = _bounds((yield from _moments(column)), options)
    options = options | {"lower_bound": low, "upper_bound": high}
    if options["knots"] is None:
        inside = partial(_distinct_of, partial(_between, column, low, high))
        state = yield ChunkJob(inside, _distinct, partial(_spline_state, options))
    else:
        state = _spline_state(options, np.array([low, high]))
    if isinstance(options["constraints"], str):
        basis = partial(_free_basis, column, dict(state), options["extrapolation"])
        state["constraints"] = (yield from _moments(basis)).mean[None]
    return state


_LEARNERS: dict[str, Callable[[Column, dict[str, Any]], Plan]] = {
    **dict.fromkeys(("center", "scale", "standardize"), _scale),
    **dict.fromkeys(("cc", "cr"), _cubic_spline),
    "bs": _basis_spline,
    "ns": lambda column, options: _basis_spline(column, as_basis_spline(**options)),
    "poly": _poly,
}


def learn_state(function: Any, column: Column, args: Any, options: dict[str, Any]) -> Plan | None:
    """Return a plan for the state of one of a formula's own transforms, or None for any other."""
    for name, learner in _LEARNERS.items():
        if function is FUNCTIONS[name]:
            bound = inspect.signature(function).bind(None, *args, **options)
            bound.apply_defaults()
            _, *given = bound.arguments.items()
            return learner(column, {key: value for key, value in given if key != "_state"})
    return None


def _variance(found: Moments, ddof: float) -> Any:
    return found.squares / (found.rows - ddof)


_STATISTICS: dict[str, Callable[[Moments, float], Any]] = {
    "mean": lambda found, _: found.mean,
    "sum": lambda found, _: found.mean * found.rows,
    "min": lambda found, _: found.least,
    "max": lambda found, _: found.most,
    "var": _variance,
    "std": lambda found, ddof: np.sqrt(_variance(found, ddof)),
}


def learn_summary(function: Any, column: Column, args: Any, options: dict[str, Any]) -> Plan | None:
    """Return a plan for NumPy's or pandas's mean, median and the like, or None for any other."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    name, library = name.removeprefix("nan"), module.partition(".")[0]
    if library not in ("numpy", "pandas", "builtins", ""):
        return None
    if name in _STATISTICS and not args and options.keys() <= {"ddof"}:
        return _statistic(column, name, options.get("ddof", int(library == "pandas")))
    wanted = [*args, *(options[key] for key in options.keys() & {"q"})]
    if name == "median" and not (args or options):
        return _quantile(column, 0.5)
    if name in ("quantile", "percentile") and len(wanted) == len(args) + len(options) == 1:
        return _quantile(column, np.divide(wanted[0], 100 if name == "percentile" else 1))
    return None


def learn_time_limit(
    function: Any, column: Column, args: Any, options: dict[str, Any]
) -> Plan | None:
    """Return a plan for the earliest or latest of some dates, or None for any other function."""
    name = getattr(function, "__name__", "")
    return None if name not in ("min", "max") or args or options else _time_limit(column, name)


def _time_limit(column: Column, name: str) -> Plan:
    job = ChunkJob(partial(_time_limit_of, column, name), min if name == "min" else max)
    return _present((yield job))


def _time_limit_of(column: Column, name: str, chunk: Any) -> Any:
    return getattr(times, name)() if len(times := column(chunk)) else None


def _statistic(column: Column, name: str, ddof: float) -> Plan:
    return _STATISTICS[name]((yield from _moments(column)), ddof)


def _quantile(column: Column, shares: Any) -> Plan:
    """Return a plan for some quantiles of a column."""
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError("its quantiles must lie between 0 and 1")
    values = yield from _quantiles(column, (yield from _moments(column)), np.ravel(shares))
    return np.reshape(values, np.shape(shares))[()]
