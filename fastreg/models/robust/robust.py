"""M-estimation and MM-estimation."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...data.columns import Array
from ...inference.covariance.factored import FactoredCovariance, factored_covariance
from ...inference.influence.definitions import ROBUST
from ...inference.influence.measures import Influence
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...solvers.irls.robust import DEFAULT_TUNING, RobustOptions, minimise_loss, refit_robust
from ...solvers.irls.solution import ReweightedSolution
from ...solvers.refits import repeated
from ...solvers.streamed import streamed_weights
from ...support.alerts import RankWarning, warn
from ...support.checks import check_choice, check_limits, to_number
from ...support.frozen import lazy
from ...support.saved import saved
from ...support.types import ColumnLike, DataLike, DesignLike, Missing
from ..fit import IterativeFit, Pick
from ..warnings import warn_of_omissions, warn_unconverged

Tuning = float | Sequence[float] | None


saved("robust options", "method loss tuning tol max_iter")(RobustOptions)


@saved("robust", "scale", options="_settings", omit="_weighted _lost")
class RobustFit(IterativeFit):
    """A robust fit. Its covariance is Huber's, as in R's `MASS::rlm`.

    That of an MM-estimate weights the design too, so that rejected leverage points do not count.

    >>> import fastreg as fr
    >>> fit = fr.robust(range(7), [0.1, 2, 3.9, 60, 8.2, 10, 11.9], loss="bisquare")
    >>> fit.robust_weights.round().astype(int)
    array([1, 1, 1, 0, 1, 1, 1])
    """

    _has_margins = True
    #: The last weighted least-squares fit.
    _weighted: ReweightedSolution
    #: Marks any coefficients that only rejected rows determine. They have values but no variance.
    _lost: Array | None
    _settings: RobustOptions
    #: The residuals' scale. It is 0 if more than half the rows lie exactly on the fit.
    scale: float

    @lazy
    def _cov_factors(self) -> FactoredCovariance:
        found = factored_covariance(self._solution, flat=True)
        return found if self._lost is None else found._replace(kept=found.kept & ~self._lost)

    @lazy
    def robust_weights(self) -> Array:
        """Each row's weight, from 1 down to 0 for a rejected one, without the caller's weights."""
        rows, weighted = self._rows(), self._weighted
        found = streamed_weights(weighted, rows, self._settings.loss)
        return weighted.rule_output(rows, "robust_weights")[0] if found is None else found

    def influence(self) -> Influence:
        """Return deletion diagnostics of the last weighted fit.

        >>> import fastreg as fr
        >>> fit = fr.robust(range(7), [0.1, 2, 3.9, 60, 8.2, 10, 11.9], loss="bisquare")
        >>> int(fit.influence().std_resid.argmax())
        3
        """
        return self._influence

    @lazy
    def _influence(self) -> Influence:
        return Influence(self._rows(), self._weighted, ROBUST)

    @staticmethod
    def _refit(fit: "RobustFit", counts: Array) -> Array:
        """Refit on a copy of the rows, as weights here are precisions and the scale is a median."""
        return refit_robust(fit._rows().subset(repeated(counts)), fit._settings)

    def _title(self) -> str:
        return f"{self._settings.method.upper()}-estimate with the {self._settings.loss} loss"

    def _measures(self, pick: Pick) -> list[str]:
        scale = f"Residual scale: {text.number(self.scale)} on {text.freedom(self.df_resid)}"
        return [scale, self._progress()]


@takes_formula
def robust(
    X: DesignLike,
    y: DataLike,
    *,
    loss: str | None = None,
    tuning: Tuning = None,
    method: Literal["m", "mm"] = "m",
    intercept: bool = True,
    weights: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    max_iter: int = 500,
    tol: float = 1e-18,
    missing: Missing = None,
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
    options = RobustOptions(method, loss, to_tuning(loss, tuning), tol, max_iter)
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
    rows = to_rows(inputs, in_memory=in_memory)
    estimate = minimise_loss(rows, options)
    fit = RobustFit(
        rows,
        estimate.solution,
        None,
        scale=estimate.scale,
        converged=estimate.outcome.converged,
        n_iter=estimate.outcome.steps,
        _lost=estimate.lost,
        _weighted=estimate.weighted,
        _settings=options,
    )
    warn_of_omissions(fit, rows)
    if estimate.lost is not None:
        warn(
            f"every row that could determine {text.name_list(fit.names, estimate.lost)} was "
            "rejected as an outlier, so that coefficient is arbitrary and has no standard error",
            RankWarning,
        )
    if not fit.converged:
        warn_unconverged(fit.n_iter, max_iter)
    return fit


def to_loss(method: str, loss: str | None) -> str:
    """Check the method and the loss, and return the loss or the method's default."""
    check_choice("method", method, ("m", "mm"))
    if loss is None:
        loss = "huber" if method == "m" else "bisquare"
    check_choice("loss", loss, DEFAULT_TUNING)
    return loss


def to_tuning(loss: str, tuning: Any) -> tuple[float, ...]:
    """Check `tuning`, and return the loss's one constant or three corners."""
    default = DEFAULT_TUNING[loss]
    if tuning is None:
        return default
    if len(default) == 1 or not np.ndim(tuning):
        first = to_number("tuning", tuning, "positive", lambda x: x > 0)
        return tuple(first * (corner / default[0]) for corner in default)
    corners = tuple(to_number("tuning", corner, "positive", lambda x: x > 0) for corner in tuning)
    if len(corners) != 3 or not corners[0] <= corners[1] < corners[2]:
        raise ValueError(f"tuning for {loss!r} must be three rising corners, not {tuning!r}")
    return corners
