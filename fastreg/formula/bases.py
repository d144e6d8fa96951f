"""formulaic's polynomials and splines, with its arguments and states, but quicker; and R's `ns`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS, basis_spline, poly
from formulaic.utils.stateful_transforms import stateful_transform

from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.maths.splines import evaluate_splines

from ..data.columns import Array, to_finite
from ..data.faults import is_finite, nan_rows
from ..data.times import TO_NUMBERS, is_time
from ..support.checks import to_count, to_number
from ..support.jobs import LONG_RUN, map_items, map_runs
from .limits import UNSEEN_ADVICE

#: Rows that repay setting up cubic splines.
_MANY = 2000
_BS = inspect.signature(basis_spline)


def apply_transform(
    function: Any, state: dict[str, Any], learning: bool, x: Any, /, *args: Any, **options: Any
) -> Any:
    """Return a stateful transform of x. Missing rows would spoil the state, so are left out."""
    x, absent = present_rows(x)
    known = x if absent is None else x[~absent]
    if learning and not len(known):
        return x
    result = _QUICKER.get(function, function)(known, *args, _state=state, **options)
    if function is poly and learning and state:
        degree = result.shape[1]
        if all(len(np.unique(rows)) <= degree for rows in (known[:1000], known)):
            raise ValueError(f"degree {degree} needs at least {degree + 1} distinct values")

    def restore(values: Any) -> Any:
        if absent is None:
            return values
        full = np.full((len(x), *np.shape(values)[1:]), np.nan)
        full[~absent] = values
        return full

    bare: Any = getattr(result, "__wrapped__", result)
    bare = {k: restore(v) for k, v in bare.items()} if isinstance(bare, dict) else restore(bare)
    if isinstance(result, FactorValues):
        return FactorValues(bare, metadata=result.__formulaic_metadata__)
    return pd.Series(bare, copy=False) if getattr(bare, "ndim", 0) == 1 else bare


def present_rows(x: Any) -> tuple[Array, Array | None]:
    """Return the input of a transform as numbers, and a mask of any rows that lack one."""
    x = getattr(x, "__wrapped__", x)
    if is_time(x):
        raise TypeError(f"its input holds dates or durations; {TO_NUMBERS}")
    if is_finite(x := np.asarray(x, np.float64)):
        return x, None
    if np.isinf(x).any():
        row = np.argwhere(np.isinf(x))[0, 0]
        raise ValueError(f"its input has an infinite value at row {row}")
    return x, nan_rows(x)


def _scaled(function: Any, x: Array, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
    """Return `center` or `scale` of x, on threads if it is a long vector and has no options."""
    if args or options or x.ndim != 1 or len(x) <= LONG_RUN:
        return function(x, *args, _state=_state, **options)
    if not _state:
        function(x[:2], _state=_state)
        mean = _state["center"] = np.sum(map_runs(len(x), lambda run: x[run].sum())) / len(x)
        if _state["scale"] is not None:
            squares = map_runs(len(x), lambda run: np.square(x[run] - mean).sum())
            _state["scale"] = np.sqrt(np.sum(squares) / (len(x) - _state["ddof"]))
    found = np.empty(len(x))
    map_runs(len(x), lambda run: np.copyto(found[run], function(x[run], _state=_state)))
    return found


def _polynomials(x: Array, degree: Any = 1, raw: bool = False, *, _state: dict[str, Any]) -> Any:
    """Return orthogonal polynomials by the three-term recurrence (Forsythe, 1957).

    Its coefficients are learnt if the state is empty.
    """
    if raw or x.ndim != 1 or type(degree) is not int or degree < 1:
        return poly(x, degree, raw, _state=_state)
    learning = not _state
    centres, squares = _state.setdefault("alpha", {}), _state.setdefault("norms2", {0: len(x)})
    columns = np.empty((degree, len(x)))
    if learning:
        centres[0] = x.mean()

    def advance(k: int, run: slice) -> tuple[float, float]:
        column = np.subtract(x[run], centres[k], out=columns[k, run])
        if k:
            column *= columns[k - 1, run]
            column -= squares[k] / squares[k - 1] * (columns[k - 2, run] if k > 1 else 1)
        work = np.square(column)
        return work.sum(), np.multiply(work, x[run], out=work).sum()

    for k in range(degree):
        square, moment = map(sum, zip(*map_runs(len(x), partial(advance, k)), strict=True))
        if learning:
            squares[k + 1], centres[k + 1] = square, moment / square
    units = 1 / np.sqrt([[squares[k + 1]] for k in range(degree)])
    map_runs(len(x), lambda run: np.multiply(columns[:, run], units, out=columns[:, run]))
    return FactorValues(columns.T, column_names=tuple(str(k + 1) for k in range(degree)))


def _splines(x: Array, df: Any = None, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
    """Return B-splines by the recurrence of Cox (1972) and de Boor (1972).

    formulaic checks the arguments on the two ends of x, and takes any unusual case whole.
    """
    degree, constant = options.get("degree", 3), bool(options.get("include_intercept"))
    _check_range(x, _state, _BS.bind(x, df, *args, **options).arguments)
    usual = not args and x.ndim == 1 and len(x) and type(degree) is int and degree >= 0
    if not usual or options.keys() - {"degree", "knots", "include_intercept"}:
        return basis_spline(x, df, *args, _state=_state, **options)
    ends = basis_spline(np.array([x.min(), x.max()]), df, _state=(state := dict(_state)), **options)
    if df and not _state:
        inner = state["knots"][degree + 1 : -degree - 1]
        state["knots"][degree + 1 : -degree - 1] = _quantiles(x.copy(), len(inner))
    _state.update(state)
    knots = np.array(state["knots"], np.float64)
    if not (np.diff(knots[degree : len(knots) - degree]) > 1e-300).all():
        return basis_spline(x, df, _state=_state, **options)
    named = {k: column for k, column in enumerate(_evaluate(x, knots, degree)) if k or constant}
    return FactorValues(named, metadata=ends.__formulaic_metadata__)


def _range(state: dict[str, Any], options: Mapping[str, Any]) -> tuple[float, float] | None:
    """Return the ends beyond which a B-spline refuses values, or None if it takes any."""
    rule = options.get("extrapolation", "raise")
    low, high = (state.get(end, options.get(end)) for end in ("lower_bound", "upper_bound"))
    if getattr(rule, "value", rule) != "raise" or (low is None and high is None):
        return None
    return -np.inf if low is None else low, np.inf if high is None else high


def beyond_range(state: dict[str, Any], x: Any, /, *args: Any, **options: Any) -> Array | None:
    """Return a mask of the rows that a call of `bs` would refuse, or None if there are none."""
    if (ends := _range(state, _BS.bind(x, *args, **options).arguments)) is None:
        return None
    x = present_rows(x)[0]
    outside = (x < ends[0]) | (x > ends[1])
    return outside if outside.any() else None


def _check_range(x: Array, state: dict[str, Any], options: Mapping[str, Any]) -> None:
    """Raise ValueError for a value beyond a B-spline's ends, with more advice than formulaic's."""
    if (ends := _range(state, options)) is None:
        return
    low, high = ends
    if len(outside := x[(x < low) | (x > high)]):
        raise ValueError(
            f"the value {outside[0]:.15g} is outside the spline's range, {low:.15g} to {high:.15g}"
            '. Fit with extrapolation="extend" to continue its end pieces, "clip" to hold its end '
            'values or "na" for NaN, or with a wider lower_bound= and upper_bound=. ns() continues '
            "as a straight line" + (f". {UNSEEN_ADVICE}" if state else "")
        )


def _cubics(function: Any, x: Array, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
    """Return natural or cyclic cubic splines, which between their end knots are sums of B-splines.

    The weights of the sums interpolate formulaic's splines at the Greville abscissae (de Boor,
    1978).
    """
    if x.ndim != 1 or len(x) < _MANY or len(args) > 1 or options.keys() - {"df", "knots"}:
        return function(x, *args, _state=_state, **options)
    low, high = x.min(), x.max()
    if not _state:
        function(np.array([low, high]), *args, _state=_state, **options)
        if options.get("knots") is None:
            _state["knots"][1:-1] = _quantiles(
                np.unique(x), len(_state["knots"]) - 2, True
            ).tolist()
    knots = np.pad(np.array(_state["knots"], np.float64), 3, "edge")
    gaps = np.diff(knots[3:-3])
    if low < knots[0] or high > knots[-1] or not gaps.min() > 1e-6 * np.abs(knots).max():
        return function(x, *args, _state=_state, **options)
    points = np.clip((knots[1:-3] + knots[2:-2] + knots[3:-1]) / 3, knots[0], knots[-1])
    found = function(points, *args, _state=_state, **options)
    weights = np.linalg.solve(_evaluate(points, knots, 3).T, np.transpose([*found.values()]))
    named = dict(zip(found, _mixed(weights.T, _evaluate(x, knots, 3)), strict=True))
    return FactorValues(named, metadata=found.__formulaic_metadata__)


@stateful_transform
def natural_spline(
    x: Array,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: Any = None,
) -> Any:
    """Return the natural cubic splines of R's `ns` (Hastie, 1992), which are straight outside.

    They are the combinations of B-splines that have no curvature at either end, and are found from
    the QR decomposition of that constraint. The state is that of those B-splines.
    """
    from scipy.interpolate import BSpline

    if x.ndim != 1:
        raise ValueError("its input must be one column")
    if not _state:
        options = as_basis_spline(df, knots, lower_bound, upper_bound)
        low = x.min() if lower_bound is None else lower_bound
        high = x.max() if upper_bound is None else upper_bound
        basis_spline(np.array([low, high]), **options, _state=_state)
        if df and len(inside := x[(x >= low) & (x <= high)]):
            _state["knots"][4:-4] = _quantiles(inside, df - 1).tolist()
    padded = _knots_inside(np.array(_state["knots"], np.float64), may_move=df is not None)
    ends, width = padded[[0, -1]], padded[-1] - padded[0]
    on_unit = BSpline((padded - ends[0]) / width, np.eye(len(padded) - 4)[:, 1:], 3)
    weights = np.linalg.qr(on_unit([0, 1], 2).T + 0.0, "complete").Q[:, 2:].T  # with no −0
    within = np.clip(x, *ends)
    splines = _splines(within, _state=_state | {"knots": padded.tolist()})
    columns = _mixed(weights, np.array([*splines.values()]))
    beyond = np.flatnonzero(within != x)
    steps = (x[beyond] - within[beyond]) / width
    columns[:, beyond] += (weights @ on_unit([0, 1], 1).T)[:, (steps > 0).astype(np.intp)] * steps
    return dict(enumerate(columns, 1))


def as_basis_spline(df: Any, knots: Any, lower_bound: Any, upper_bound: Any) -> dict[str, Any]:
    """Check the arguments of `ns`, and return those of the `bs` that has the same knots."""
    bounds = {"lower_bound": lower_bound, "upper_bound": upper_bound}
    for name, end in bounds.items():
        bounds[name] = None if end is None else to_number(name, end, "finite", np.isfinite)
    return bounds | {
        "df": None if df is None else to_count("df", df) + 2,
        "knots": None if knots is None else np.sort(to_finite("knots", knots), None).tolist(),
        "degree": 3,
        "extrapolation": "clip",
    }


def _knots_inside(knots: Array, may_move: bool) -> Array:
    """Return a cubic spline's knots, or raise unless the inner ones lie between the ends.

    As in R, quantiles that fall on an end move an eighth of the way to the next inner knot.
    """
    low, high, inner = knots[0], knots[-1], knots[4:-4]
    if not low < high:
        raise ValueError(f"its range, {low:.15g} to {high:.15g}, is empty")
    for end, nearest in (low, np.min), (high, np.max):
        if may_move and len(others := inner[inner != end]):
            inner[inner == end] += (nearest(others) - end) / 8
    if len(stray := inner[(inner <= low) | (inner >= high)]):
        raise ValueError(
            f"its knots must lie strictly between {low:.15g} and {high:.15g}, but one is "
            f"{stray[0]:.15g}" + ", a value that most rows share; give knots=" * may_move
        )
    return knots


def _quantiles(values: Array, count: int, is_sorted: bool = False) -> Array:
    """Return the quantiles that cut some values into count + 1 equal shares. It reorders them."""
    places = np.arange(1, count + 1) * (1 / (count + 1)) * (len(values) - 1)
    below = places.astype(np.intp)
    above = np.minimum(below + 1, len(values) - 1)
    if not is_sorted:
        _select(values, np.append(below, above))
    return values[below] + (values[above] - values[below]) * (places - below)


def _select(values: Array, ranks: Array) -> None:
    """Put the values of some ranks in their sorted places. NumPy is quick for one at a time."""
    if len(values) < 8 * _MANY:
        values.sort()
    elif len(ranks):
        values.partition(cut := ranks[np.abs(2 * ranks - len(values)).argmin()])
        sides = (
            (values[:cut], ranks[ranks < cut]),
            (values[cut + 1 :], ranks[ranks > cut] - cut - 1),
        )
        map_items(lambda side: _select(*side), sides, len(values) > LONG_RUN)


def _evaluate(x: Array, knots: Array, degree: int) -> Array:
    """Return the values at x of the B-splines on some knots, with a row for each spline."""
    columns = np.empty((len(knots) - degree - 1, len(x)))

    def fill(run: slice) -> None:
        own, work = np.ascontiguousarray(x[run]), np.empty(len(knots) * (WIDTH + degree))
        to = columns.ravel()[run.start :]
        evaluate_splines(len(own), own, len(knots), knots, degree, work, len(x), to)

    map_runs(len(x), fill)
    return columns


def _mixed(weights: Array, columns: Array) -> Array:
    """Return weights @ columns, in runs that are too short for BLAS to wake its own threads."""
    found = np.empty((len(weights), columns.shape[1]))
    most = max((1 << 18) // weights.size, 256)
    map_runs(found.shape[1], lambda run: np.matmul(weights, columns[:, run], found[:, run]), most)
    return found


_QUICKER: dict[Any, Callable[..., Any]] = {
    poly: _polynomials,
    **{TRANSFORMS[name]: partial(_scaled, TRANSFORMS[name]) for name in ("center", "scale")},
    basis_spline: _splines,
    **{TRANSFORMS[name]: partial(_cubics, TRANSFORMS[name]) for name in ("cr", "cc")},
}
