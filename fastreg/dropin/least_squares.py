"""`scipy.optimize.least_squares`, served by the solver of `nls`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..data.columns import Array
from ..intake.curves.parameters import Bounds, BoundsLike
from ..solvers.lm.residuals import ResidualMinimum, Residuals, minimise_residuals
from ..solvers.lm.scipy_like import to_minimiser
from ..support.types import ArrayLike
from .scipy_options import UNBOUNDED, is_within, is_x_scale, to_bounds

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

_EPSILON = 2.0**-52
_MESSAGES = {
    1: "`gtol` termination condition is satisfied.",
    2: "`ftol` termination condition is satisfied.",
}


def least_squares(
    fun: Callable[..., object],
    x0: ArrayLike | float,
    jac: Callable[..., object] | str = "2-point",
    bounds: BoundsLike = UNBOUNDED,
    method: Literal["trf", "dogbox", "lm"] = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: ArrayLike | float | str | None = None,
    loss: Callable[..., object] | str = "linear",
    f_scale: float = 1.0,
    diff_step: ArrayLike | float | None = None,
    tr_solver: Literal["exact", "lsmr"] | None = None,
    tr_options: Mapping[str, object] | None = None,
    jac_sparsity: object = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
    callback: Callable[..., object] | None = None,
    workers: Callable[..., object] | int | None = None,
) -> "OptimizeResult":
    """Minimise ½ Σ ρ(fun(x, *args, **kwargs)²) over the vector x, within any bounds.

    The arguments, result and errors are those of `scipy.optimize.least_squares`. Every `method` is
    served by one solver, which converges further than SciPy's defaults do, so the tolerances and
    `x_scale` are checked and then ignored. `nfev` and `njev` count that solver's passes. SciPy
    itself gets bad input, the other options, the "arctan" loss and losses that are functions,
    residuals that are not float64, sparse Jacobians, and fits that fail or are singular.

    >>> import numpy as np, fastreg as fr
    >>> t = np.arange(5.0)
    >>> fr.least_squares(lambda p: p[0] * np.exp(-p[1] * t) - 3 * np.exp(-t / 2), [1, 1]).x
    array([3. , 0.5])
    """
    import scipy.optimize

    special: dict[str, object] = {
        "diff_step": diff_step,
        "tr_solver": tr_solver,
        "tr_options": tr_options,
        "jac_sparsity": jac_sparsity,
        "max_nfev": max_nfev,
        "callback": callback,
        "workers": workers,
        "x_scale": x_scale,
        "kwargs": kwargs,
    }
    special = {name: value for name, value in special.items() if value is not None}
    minimise, problem = to_minimiser(loss, f_scale), None
    plain = special.keys() <= {"x_scale", "kwargs"} and isinstance(verbose, int) and not verbose
    if plain and minimise and _are_served(method, jac, loss, (ftol, xtol, gtol)):
        problem = _to_start(x0, bounds, x_scale, method)
    if problem and minimise:
        residuals = Residuals(fun, jac if callable(jac) else None, args, kwargs or {})
        if found := minimise_residuals(residuals, *problem, minimise):
            members = _members(found, problem[1], method, str(loss), f_scale)
            status = 1 if members["optimality"] < (gtol or 0) else 2
            njev = None if method == "lm" and not callable(jac) else found.jacobians
            return scipy.optimize.OptimizeResult(
                members,
                nfev=found.passes,
                njev=njev,
                status=status,
                message=_MESSAGES[status],
                success=True,
            )
    return scipy.optimize.least_squares(
        fun,
        x0,
        jac,
        bounds,
        method,
        ftol,
        xtol,
        gtol,
        loss=loss,
        f_scale=f_scale,
        verbose=verbose,
        args=args,
        **special,
    )


def _are_served(method: object, jac: object, loss: object, tolerances: Sequence[object]) -> bool:
    """Return whether SciPy would take these options without an error or a warning."""
    given = [value for value in tolerances if value is not None]
    if not all(isinstance(value, int | float) and value >= _EPSILON for value in given):
        return False
    if not (callable(jac) or (isinstance(jac, str) and jac in ("2-point", "3-point", "cs"))):
        return False
    if method == "lm":
        return len(given) == len(tolerances) and loss == "linear"
    return bool(given) and method in ("trf", "dogbox")


def _to_start(
    x0: object, bounds: object, x_scale: object, method: str
) -> tuple[list[float], Bounds | None] | None:
    """Return the start and any bounds, or None if SciPy is to say what is wrong."""
    try:
        first = np.asarray(x0)
        limits = None if bounds is UNBOUNDED else to_bounds(bounds, first.size)
    except (ValueError, TypeError):
        return None
    if first.dtype.kind not in "biuf" or first.ndim > 1 or not first.size:
        return None
    start = first.astype(np.float64).ravel().tolist()
    if limits and (method == "lm" or not is_within(start, limits)):
        return None
    sound = math.isfinite(sum(start)) and (x_scale is None or is_x_scale(x_scale, len(start)))
    return (start, limits) if sound else None


def _members(
    found: ResidualMinimum, bounds: Bounds | None, method: str, loss: str, scale: float
) -> dict[str, Array | np.floating]:
    """Return the members of the result that describe the minimum, as SciPy defines them."""
    x, f, jacobian = found.point, found.residuals, found.jacobian
    if loss == "linear":
        cost, gradient = np.einsum("i,i", f, f), np.einsum("i,ij", f, jacobian)
    else:
        rho, slope, curvature = _loss_parts(loss, np.square(f / scale))
        cost, gradient = scale**2 * rho.sum(), np.einsum("i,ij", slope * f, jacobian)
        jacobian *= np.sqrt(np.maximum(curvature, _EPSILON))[:, None]
    active, free = np.zeros(len(x), int), gradient
    if bounds:
        active = (x == bounds[1]).astype(int) - (x == bounds[0])
        room = np.abs(np.where(gradient < 0, bounds[1], bounds[0]) - x)  # in the way downhill
        free = gradient * (np.where(room < math.inf, room, 1) if method == "trf" else room > 0)
    return {
        "x": x,
        "cost": 0.5 * cost,
        "fun": f,
        "jac": jacobian,
        "grad": gradient,
        "optimality": np.abs(free).max(),
        "active_mask": active,
    }


def _loss_parts(loss: str, z: Array) -> tuple[Array, Array, Array]:
    """Return ρ(z), ρ′ and the curvature ρ′ + 2zρ″."""
    if loss == "cauchy":
        return np.log1p(z), 1 / (1 + z), (1 - z) / (1 + z) / (1 + z)
    if loss == "huber":
        root = np.sqrt(np.maximum(z, 1))
        return np.where(z <= 1, z, 2 * root - 1), 1 / root, 1.0 * (z <= 1)
    root = np.sqrt(1 + z)
    return 2 * z / (root + 1), 1 / root, 1 / (root * (1 + z))
