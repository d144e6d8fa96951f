"""M-estimation and MM-estimation."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from fastreg_kernels.irls.loop import EXHAUSTED
from fastreg_kernels.irls.losses import LOSSES, ROBUST_WEIGHTS, robust_rule
from fastreg_kernels.irls.rules import LOST
from fastreg_kernels.irls.scale import huber_variance, median_scale
from fastreg_kernels.linear import rows as outputs

from ...data.columns import Array
from ...inference.covariance.factored import Covariance
from ...inference.influence.measures import Influence
from ...inference.influence.reweighted import RobustInfluence
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...rows.base import Rows
from ...solvers.irls.driver import IRLS, Outcome, ReweightedSolution, output
from ...solvers.irls.high_breakdown import s_estimate
from ...solvers.irls.residual_fit import on_design, start_robust
from ...solvers.solution import Solution, least_squares
from ...support.alerts import RankWarning, warn
from ...support.checks import check_choice, check_limits, to_number
from ...support.frozen import lazy
from .. import refits
from ..fit import IterativeFit, Pick
from ..gaps import warn_of_gaps, warn_unconverged

#: Steps between looks for a cycle. Most short periods divide it.
_ROUND = 24
#: Of a fit that is only the start of another.
_START_TOLERANCE = 1e-10


class Unsupported(ReweightedSolution):
    """An estimate with `lost` coefficients, which keep their values but have no variance."""

    __slots__ = ("_lost",)

    def __init__(self, whole: ReweightedSolution, lost: Array) -> None:
        super().__init__(whole.layout, whole.state, whole.variance[0])
        self._lost = lost

    @property
    def kept(self) -> Array:
        return super().kept & ~self._lost

    def inverse(self, shifted: bool = False) -> Array:
        return Solution(self.layout, self.state).inverse(shifted)


class RobustFit(IterativeFit):
    """A robust fit. Its covariance is Huber's, as in R's `MASS::rlm`.

    That of an MM-estimate weights the design too, so that rejected leverage points do not count.

    >>> import fastreg as fr
    >>> fit = fr.robust(range(7), [0.1, 2, 3.9, 60, 8.2, 10, 11.9], loss="bisquare")
    >>> fit.robust_weights.round().astype(int)
    array([1, 1, 1, 0, 1, 1, 1])
    """

    _weighted: ReweightedSolution  # the last weighted fit
    _description: str
    _settings: dict[str, Any]  # the arguments that chose the estimate
    #: Of the residuals. It is 0 if more than half the rows lie exactly on the fit.
    scale: float

    @lazy
    def robust_weights(self) -> Array:
        """From 1 for an ordinary row down to 0 for a rejected one, without the caller's weights."""
        return _robust_weights(self._weighted, self._rows())

    def influence(self) -> Influence:
        """Deletion diagnostics of the last weighted fit.

        >>> import fastreg as fr
        >>> fit = fr.robust(range(7), [0.1, 2, 3.9, 60, 8.2, 10, 11.9], loss="bisquare")
        >>> int(fit.influence().std_resid.argmax())
        3
        """
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        return RobustInfluence.of(self._rows(), Covariance(self._weighted, None), True)

    def _title(self) -> str:
        return self._description

    def _measures(self, pick: Pick) -> list[str]:
        scale = f"Residual scale: {text.number(self.scale)} on {text.freedom(self.df_resid)}"
        return [scale, self._progress()]


@takes_formula
def robust(
    X: Any,
    y: Any,
    *,
    loss: str | None = None,
    tuning: Any = None,
    method: Literal["m", "mm"] = "m",
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    max_iter: int = 500,
    tol: float = 1e-18,
    missing: Literal["raise", "drop"] | None = None,
    progress: bool | None = None,
) -> RobustFit:
    """Solve Σ ψ(rᵢ / scale) xᵢ = 0, so that outliers count for less.

    Parameters
    ----------
    X, y, intercept, weights, offset, missing, progress
        As for `ols`, with one response.
    loss : str
        "huber" (the default), "bisquare" (the default for MM), "hampel", "andrews", "cauchy",
        "fair", "logistic", "talwar" or "welsch".
    tuning : float
        Where the loss begins to give way, in units of the scale. The default keeps 95% efficiency
        for normal errors. For "hampel" it is three corners, (2, 4, 8) by default, or the first.
    method : "m" or "mm"
        "m" starts from least squares and takes median|r| / 0.6745 as the scale at each step. It
        resists outliers in y. "mm" starts from an S-estimate and keeps its scale, and resists bad
        leverage points too. Its search is seeded, so it gives the same result each time.
    max_iter, tol
        The fit has converged when a step's squared length is under `tol` times Σ ψ².

    >>> import fastreg as fr
    >>> fit = fr.robust(range(7), [0, 2, 4, 60, 8, 10, 12], loss="bisquare")
    >>> fit.coef.round(6) + 0, float(fit.robust_weights[3])
    (array([0., 2.]), 0.0)
    """
    loss = to_loss(method, loss)
    corners = to_tuning(loss, tuning)
    check_limits(max_iter, tol)
    in_memory = 'method="mm"' if method == "mm" else None
    inputs = Inputs(
        X=X,
        y=y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        progress=progress,
    )
    source = to_rows(inputs, in_memory=in_memory)
    source.draw_sample()
    plain = least_squares(source)
    minimise = partial(_minimise, method, loss, corners, tol, max_iter)
    fit, outcome = minimise(source, plain)
    source.release()
    c = fit.controls

    scale = float(c.scale) if c.scale > c.least_scale else 0.0
    variance = huber_variance(fit.total, plain.n_obs, plain.rank, scale)
    weighted = ReweightedSolution(
        fit.layout, fit.finished_state(), scale**2, partial(robust_rule, loss)
    )
    lost = _lost_columns(plain, weighted)
    if method == "mm" and lost is None and scale:
        solution = _on_weighted_design(source, plain, weighted, variance)
    else:
        solution = on_design(plain, fit.pairs, variance)
    result = RobustFit(
        source,
        solution if lost is None else Unsupported(solution, lost),
        None,
        _weighted=weighted,
        _refit=partial(_refit, minimise),
        _settings=dict(loss=loss, tuning=tuning, method=method, tol=tol, max_iter=max_iter),
        _description=f"{method.upper()}-estimate with the {loss} loss",
        scale=float(scale / plain.residual_scales[0]),
        converged=outcome.converged,
        n_iter=outcome.steps,
    )
    warn_of_gaps(result, source)
    if lost is not None:
        warn(
            f"every row that could determine {text.name_list(result.names, lost)} was rejected as "
            "an outlier, so that coefficient is arbitrary and has no standard error",
            RankWarning,
        )
    if not outcome.converged:
        warn_unconverged(outcome.steps, max_iter)
    return result


def _on_weighted_design(
    source: Rows, plain: Solution, weighted: ReweightedSolution, variance: float
) -> ReweightedSolution:
    """Return the estimate with Yohai, Stahel and Zamar's (1991) covariance.

    That is Huber's, with each row of X weighted by its robust weight over their mean. Otherwise
    the leverage points that the fit has rejected would seem to make it precise.
    """
    mean_weight = float(np.nansum(_robust_weights(weighted, source))) / plain.n_obs
    return ReweightedSolution(
        plain.layout, weighted.state[: len(plain.state)], variance * mean_weight
    )


def _robust_weights(weighted: ReweightedSolution, source: Rows) -> Array:
    return weighted.rows(source, outputs.WEIGHTED_RESIDUALS | output(ROBUST_WEIGHTS)).responses[0]


def _lost_columns(plain: Solution, weighted: Solution) -> Array | None:
    """Those that the weights have made dependent on the others, if there are any."""
    part = slice(plain.layout.inverse, plain.layout.inverse + plain.layout.p)
    pivots = zip(plain.state[part].tolist(), weighted.state[part].tolist(), strict=True)
    lost = [own != 0 and not 0 < abs(other) * LOST < abs(own) for own, other in pivots]
    return np.array(lost) if any(lost) else None


def _minimise(
    method: str, loss: str, corners: tuple[float, ...], tol: float, max_iter: int,
    source: Rows, plain: Solution,
) -> tuple[IRLS, Outcome]:  # fmt: skip
    """Return the fit at its estimate, and how the last run ended."""
    fit, found = start_robust(source, plain, robust_rule(loss)), True

    def run(loss: str, corners: tuple[float, ...], tol: float) -> Outcome:
        fit.rule = robust_rule(loss)
        fit.controls.set_tuning(corners)
        fit.rescale = median_scale if method == "m" else None
        if loss == "talwar" and method == "m":
            return fit.settle(_run_past_cycles(fit, tol, max_iter))
        return fit.settle(fit.run(tol, max_iter))

    if method == "mm":
        found = s_estimate(fit, plain, max_iter)
    outcome = run(loss, corners, tol)
    if method == "m" and _lost_columns(plain, Solution(fit.layout, fit.state)) is not None:
        # Outliers can pull least squares so far from a small group that all its rows are rejected.
        # Huber's loss rejects none, and leads to the group's majority.
        outcome = run("huber", LOSSES["huber"].tuning, _START_TOLERANCE).after(outcome)
        outcome = run(loss, corners, tol).after(outcome)
    return fit, outcome if found else Outcome(EXHAUSTED, max_iter, False)


def _run_past_cycles(fit: IRLS, tol: float, max_iter: int) -> Outcome:
    """Where weights jump, a row and the scale can flip each other without end.

    A scale that has come round again is held, and then every step lowers the loss.
    """
    outcome, seen = Outcome(EXHAUSTED, 0, False), list[float]()
    while outcome.stop == EXHAUSTED and outcome.steps < max_iter:
        outcome = fit.run(tol, min(_ROUND, max_iter - outcome.steps)).after(outcome)
        scale = float(fit.controls.scale)
        if any(math.isclose(scale, earlier) for earlier in seen):
            fit.rescale = None
        seen.append(scale)
    return outcome


def _refit(minimise: Callable[..., Any], fit: RobustFit, counts: Array) -> Array:
    """On a copy of the rows, since weights here are precisions, and the scale is a median."""
    source = fit._rows().subset(refits.repeated(counts))
    plain = least_squares(source)
    refit, outcome = minimise(source, plain)
    coef = on_design(plain, refit.pairs, math.nan).coefficients()
    return refits.converged(coef, outcome.converged)


def to_loss(method: Any, loss: Any) -> str:
    check_choice("method", method, ("m", "mm"))
    if loss is None:
        loss = "huber" if method == "m" else "bisquare"
    check_choice("loss", loss, LOSSES)
    return loss


def to_tuning(loss: str, tuning: Any) -> tuple[float, ...]:
    default = LOSSES[loss].tuning
    if tuning is None:
        return default
    if len(default) == 1 or not np.ndim(tuning):
        first = to_number("tuning", tuning, "positive", lambda x: x > 0)
        return tuple(first * (corner / default[0]) for corner in default)
    corners = tuple(to_number("tuning", corner, "positive", lambda x: x > 0) for corner in tuning)
    if len(corners) != 3 or not corners[0] <= corners[1] < corners[2]:
        raise ValueError(f"tuning for {loss!r} must be three rising corners, not {tuning!r}")
    return corners
