"""Gaussian process regression."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from ...data.columns import Array, Columns, to_columns
from ...data.faults import raise_first_fault
from ...data.terms import Term
from ...inference.estimates import coefficient_names
from ...inference.prediction import Interval, new_rows, with_interval
from ...inference.wald import t_quantile
from ...intake.arguments import to_rows
from ...intake.inputs import Inputs
from ...intake.keywords import takes_formula
from ...reports import summary as text
from ...reports.reporting import Pick
from ...rows.base import Rows
from ...rows.factor import power_of_two
from ...solvers.priors.scales import KERNELS, Process, fit_process
from ...solvers.solution import least_squares
from ...support.alerts import ConvergenceWarning, warn
from ...support.checks import check_choice, to_at_least, to_number
from ...support.frozen import lazy, quiet, read_only
from ...support.saved import require, saved, shaped
from ...support.types import DataLike, DesignLike, Missing
from ..base_fit import BaseFit
from ..per_coefficient import Coefficients, PerCoefficient
from ..warnings import warn_dropped

#: The most inducing points. Time grows as their square for each row, and as their cube besides.
_MOST_INDUCING = 5000
#: A given scale may differ by this factor from the spread of its column or of y.
_EXTREME = 1e50


@saved("standardisation", "centres spreads")
class Standardisation(NamedTuple):
    """The mean and the standard deviation of each column of X, and then of y."""

    centres: Array
    spreads: Array

    @classmethod
    def of(cls, values: Array) -> "Standardisation":
        """Measure each row of a matrix, in any units. A constant one has the spread 0."""
        peaks = power_of_two(np.abs(values).max(axis=1))
        scaled = values / peaks[:, None]
        first = scaled[:, 0].copy()
        scaled -= first[:, None]
        return cls((first + scaled.mean(axis=1)) * peaks, scaled.std(axis=1) * peaks)

    def apply(self, values: Array) -> Array:
        """Standardise the rows of X, and of y if it follows, in place."""
        values -= self.centres[: len(values), None]
        values /= self.spreads[: len(values), None]
        return values


def _restore_process(**members: Any) -> Process:
    d, m = members["points"].shape
    require(members["kernel"] in KERNELS and d and 0 < m <= _MOST_INDUCING, "the kernel and points")
    shapes = {"lengths": (d,), "points": (d, m), "weights": (m,), "spread": (m, m)}
    arrays = {k: shaped(k, members[k], shapes[k]) for k in shapes if members[k] is not None}
    return Process(**members | arrays)


saved("process", "kernel lengths amplitude noise points weights spread", build=_restore_process)(
    Process
)


@saved(
    "gaussian_process",
    "loglik converged",
    process="_process",
    standardisation="_standard",
    omitted="_omitted",
)
class GaussianProcessFit(BaseFit):
    """A Gaussian process. Its `coef` are its scales: the amplitude, the noise and the lengths.

    >>> import fastreg as fr
    >>> fit = fr.gaussian_process([0, 1, 2], [1, 3, 2], length_scale=1, amplitude=1, noise=0.1)
    >>> fit.names, round(fit.loglik, 3)
    (('amplitude', 'noise', 'length_scale[x1]'), -5.944)
    """

    _normal = True
    _process: Process
    _standard: Standardisation
    #: The share of the process's variance at the rows that the inducing points leave out.
    _omitted: float
    #: The log marginal likelihood or, with inducing points, Titsias's lower bound on it.
    loglik: float
    #: Whether the search for the scales reached a maximum. If not, it gave a warning.
    converged: bool
    _PER_ROW = (*BaseFit._PER_ROW, "_whitener")

    @lazy
    def names(self) -> tuple[str, ...]:
        """The names of the scales."""
        columns = coefficient_names(self._columns, len(self.length_scale), False)
        return "amplitude", "noise", *(f"length_scale[{name}]" for name in columns)

    @lazy
    def terms(self) -> tuple[Term, ...]:
        """It is empty, since no scale is a term's coefficient."""
        return ()

    def _coefficients(self) -> Array:
        return np.array([self.amplitude, self.noise, *self.length_scale])

    @property
    def kernel(self) -> str:
        """The kernel's name."""
        return self._process.kernel

    @property
    def mean(self) -> float:
        """The sample mean of y, to which predictions return far from the data."""
        return float(self._standard.centres[-1])

    @property
    def amplitude(self) -> float:
        """The process's standard deviation."""
        return float(self._process.amplitude * self._standard.spreads[-1])

    @property
    def noise(self) -> float:
        """The noise's standard deviation."""
        return float(self._process.noise * self._standard.spreads[-1])

    @lazy
    def length_scale(self) -> Array:
        """A length for each column, in its own units. A very long one marks an idle column."""
        return self._process.lengths * self._standard.spreads[:-1]

    @lazy
    def inducing(self) -> Array | None:
        """The inducing points, with a row for each, or None if the fit is exact."""
        if self._process.spread is None:
            return None
        return self._process.points.T * self._standard.spreads[:-1] + self._standard.centres[:-1]

    @lazy
    def _whitener(self) -> Array:
        return self._process.whitener()

    def _posterior(self, x: Columns, whitener: Array | None = None) -> Array:
        """Return a row of means and, given the `whitener`, a row of their standard errors."""
        with quiet():
            found = self._process.predict(self._standard.apply(x.take(slice(None)).T), whitener)
        found *= self._standard.spreads[-1]
        found[0] += self.mean
        return found

    def _own_rows(self, output: Literal["fitted", "residuals"]) -> Array:
        rows = self._unchanged_rows()
        assert rows.y is not None
        y, fitted = rows.y.vector(), self._posterior(rows.x)
        return np.where(np.isnan(y), np.nan, fitted) if output == "fitted" else y - fitted

    def _predict_at(
        self, rows: Rows, interval: Interval | None, level: float, precisions: Columns | None
    ) -> list[Array]:
        rows.raise_fault(nan_allowed=True)
        multiple = t_quantile(level, math.inf) if interval else None
        found = self._posterior(rows.x, self._whitener if interval else None)
        found[0] += rows.row_offsets()
        if not interval:
            return [found]
        noise = self.noise if interval == "prediction" else None
        weights = precisions.vector() if precisions else None
        return list(with_interval(found[:1], found[1:], multiple, noise, weights))

    def _title(self) -> str:
        return f"Gaussian process with the {self.kernel} kernel"

    def _measures(self, pick: Pick) -> list[str]:
        lines = [f"Log marginal likelihood: {text.number(self.loglik, 7)}"]
        if self.inducing is not None:
            lines[0] += f" (a lower bound, from {text.count(len(self.inducing), 'inducing point')})"
            lines.append(f"Share of the process's variance that they omit: {self._omitted:.2g}")
        return lines + ["Did NOT converge"] * (not self.converged)


@takes_formula
def gaussian_process(
    X: DesignLike,
    y: DataLike,
    kernel: Literal["rbf", "matern32", "matern52"] = "rbf",
    *,
    length_scale: PerCoefficient = None,
    amplitude: float | None = None,
    noise: float | None = None,
    inducing: int | DataLike | None = None,
    missing: Missing = None,
) -> GaussianProcessFit:
    """Fit y as its sample mean, plus a stationary Gaussian process, plus independent noise.

    Parameters
    ----------
    X, y, missing
        As for `ols`, with one response.
    kernel : "rbf", "matern32" or "matern52"
        The squared exponential, or Matérn's kernel with ν = 3/2 or 5/2.
    length_scale : a number, a list with one for each column, or a dict by name
    amplitude, noise : float
        The standard deviations of the process and of the noise. Whichever of the three scales are
        not given maximise the marginal likelihood, with a length for each column.
    inducing : a count, or points that have the columns of X
        Asks for Titsias's (2009) approximation, which is also the default beyond 2,000 rows.

    >>> import numpy as np
    >>> import fastreg as fr
    >>> x = np.linspace(0, 6, 30)
    >>> fr.gaussian_process(x, np.sin(x), noise=0.01).predict([1.5]).round(2)
    array([1.])
    """
    check_choice("kernel", kernel, KERNELS)
    rows = to_rows(Inputs(X=X, y=y, missing=missing), in_memory="this model")
    assert rows.y is not None
    if rows.offset or not rows.x.count:
        raise ValueError("X must have a column, and a formula no offset, for gaussian_process")
    columns = Coefficients.of(rows)
    given = _to_scales(columns, amplitude, noise, length_scale)
    plain = least_squares(rows)  # which checks the values, and counts the rows
    values = np.vstack([rows.x.take(slice(None)).T, rows.y.vector()])
    if plain.dropped:
        values = values[:, ~np.isnan(values).any(axis=0)]
    standard = Standardisation.of(values := np.ascontiguousarray(values))
    spreads = standard.spreads
    if not spreads[-1] and np.isnan(given).any():
        raise ValueError("y is constant, so give all of length_scale, amplitude and noise")
    np.copyto(spreads, np.nan_to_num(np.append(given[2:], given[0]), nan=1.0), where=spreads == 0)
    with quiet():
        given /= np.append([spreads[-1]] * 2, spreads[:-1])
    if (given > _EXTREME).any() or (np.delete(given, 1) < 1 / _EXTREME).any():
        raise ValueError(
            "length_scale, amplitude or noise is extreme beside the spread of the data"
        )
    standard.apply(values)
    points = _to_inducing(inducing, rows, standard)
    found = fit_process(kernel, values[:-1], values[-1], given, points)
    warn_dropped(plain.dropped, rows.x.rows)
    if not found.converged:
        warn("the scales did not reach a maximum; give some of them", ConvergenceWarning)
    return GaussianProcessFit(
        rows,
        plain,
        loglik=float(found.loglik - plain.n_obs * math.log(spreads[-1])),
        converged=found.converged,
        _process=found.process,
        _standard=Standardisation(*map(read_only, standard)),
        _omitted=float(found.omitted),
    )


def _to_scales(columns: Coefficients, amplitude: Any, noise: Any, length_scale: Any) -> Array:
    """Return the amplitude, the noise and each length, with NaN for those that are to be fitted."""
    if amplitude is not None:
        amplitude = to_number("amplitude", amplitude, "positive and finite", lambda x: x > 0)
    if noise is not None:
        noise = to_number("noise", noise, "finite and not negative", lambda x: x >= 0)
    first = columns.intercept
    terms = [
        t._replace(columns=range(t.columns.start - first, t.columns.stop - first))
        for t in columns.terms
    ]
    slopes = Coefficients(columns.names[first:], False, terms)
    lengths = slopes.read("length_scale", length_scale, 1.0)
    slopes.refuse((lengths <= 0) | np.isinf(lengths), "length_scale must be positive and finite")
    lengths[slopes.read("length_scale", length_scale, 0.0) == 0] = np.nan  # Those were not given.
    return np.array([amplitude, noise, *lengths], np.float64)


def _to_inducing(inducing: Any, rows: Rows, standard: Standardisation) -> Array | int | None:
    """Return None, a count, or standardised points with a row for each coordinate."""
    if inducing is None:
        return None
    if np.isscalar(inducing):
        count = min(to_at_least("inducing", inducing, 1), rows.x.rows)
    else:
        if rows.x.spec and (hasattr(inducing, "columns") or isinstance(inducing, dict)):
            given = new_rows(rows.layout, rows.x.spec, inducing, None).x
        else:
            given = to_columns("inducing", inducing, rows.x.names)
        if given.count != rows.x.count or not (count := given.rows):
            raise ValueError(
                f"inducing must be a count, or points with {text.count(rows.x.count, 'column')}"
            )
        raise_first_fault([given], nan_allowed=False)
    if count > _MOST_INDUCING:
        raise ValueError(f"inducing may have at most {_MOST_INDUCING:,} points, but has {count:,}")
    return count if np.isscalar(inducing) else standard.apply(given.take(slice(None)).T)
