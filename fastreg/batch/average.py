"""The mean of a batch's coefficients, with errors from their spread (Fama and MacBeth, 1973)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.columns import Array
from ..data.order import check_spelling
from ..inference.covariance.factored import FactoredCovariance
from ..inference.derived import DerivedEstimate, to_quantity
from ..inference.estimates import Estimates
from ..inference.hypotheses import parse
from ..inference.wald import WaldTest
from ..reports import summary as text
from ..reports.reporting import InferenceReports, Pick
from ..rows.factor import power_of_two
from ..support.checks import to_at_least
from ..support.frozen import lazy, quiet
from ..support.saved import saved
from ..support.types import ArrayLike


@saved("batch.ols:average", "lags n_fits")
class AverageFit(InferenceReports):
    """The result of a batch's `average`. `n_obs` counts the problems that estimate anything.

    >>> import fastreg as fr
    >>> mean = fr.batch.ols([1, 2, 3], [[2, 4, 6], [1, 2, 3], [3, 6, 9]]).average()
    >>> mean.params["x1"], mean.se[1].round(3).item(), mean.df_test
    (2.0, 0.577, 2)
    """

    #: The lags of the Newey–West covariance.
    lags: int
    #: For each coefficient, the number of problems that estimate it.
    n_fits: Array

    def __repr__(self) -> str:
        return f"<AverageFit: {text.count(len(self.names), 'coefficient')} of {self.n_obs:,} fits>"

    @lazy
    def df_test(self) -> Any:
        """`n_fits` − 1: a number or, if the coefficients differ in it, an array."""
        df = np.maximum(self.n_fits - 1, 0)
        return df if np.ptp(df) else df.item(0)

    def _among(self, involved: Any) -> InferenceReports:
        """Return the estimates with the least degrees of freedom of the `involved` coefficients."""
        df = int(np.maximum(self.n_fits[involved] - 1, 0).min())
        return self._replace(_estimates=self._estimates._replace(df_test=df))

    def test(self, hypothesis: str) -> WaldTest:
        """Test linear equations jointly, on the least `df_test` of the coefficients in them.

        >>> import fastreg as fr
        >>> mean = fr.batch.ols([1, 2, 3], [[2, 4, 6], [1, 2, 3], [3, 6, 9]]).average()
        >>> round(mean.test("x1 = 1").p_value, 3)
        0.225
        """
        rows = parse(hypothesis, self.names, self._term_columns)[0]
        involved = rows.any(axis=0) & (self.n_fits > 0)
        return InferenceReports.test(self._among(involved) if involved.any() else self, hypothesis)

    def derive(self, f: Callable[..., ArrayLike | float] | str) -> DerivedEstimate:
        """Estimate a function of the means, on the least `df_test` of those that it takes.

        >>> import fastreg as fr
        >>> mean = fr.batch.ols([1, 2, 3], [[2, 4, 6], [1, 2, 3], [3, 6, 9]]).average()
        >>> round(mean.derive("1 / x1").estimate, 3)
        0.5
        """
        return self._among(to_quantity(f, self.names)[1])._estimates.derive(f)

    def _title(self) -> str:
        return f"Fama-MacBeth average of {text.count(self.n_obs, 'fit')}"

    def _measures(self, pick: Pick) -> list[str]:
        lines = [f"Newey-West errors with {text.count(self.lags, 'lag')}"] * bool(self.lags)
        if (least := self.n_fits.min()) < self.n_obs:
            lines.append(f"Some coefficients are estimated by only {text.count(least, 'fit')}")
        return lines


def average(fits: Any, coef: Array, lags: int) -> AverageFit:
    """Return the means of a batch's `coef`, which is NaN where a problem has no estimate."""
    lags, p = to_at_least("lags", lags, 0), len(fits.names)
    if lags and len(fits.shape) > 1:
        raise ValueError(
            f"lags needs problems in one sequence, but the batch's shape is {fits.shape}"
        )
    series = np.ascontiguousarray(coef.reshape(-1, p)[_in_time(fits) if lags else slice(None)].T)
    known = ~np.isnan(series)
    counts, problems = known.sum(axis=1), int(known.any(axis=0).sum())
    if problems < 2:
        raise ValueError(f"average needs at least 2 fits with estimates, but there are {problems}")
    if lags >= problems:
        raise ValueError(
            f"lags must be less than the {problems:,} fits with estimates, but is {lags}"
        )
    series, known = (own[:, known.any(axis=0)] for own in (series, known))
    with quiet():
        means = np.where(known, series, 0).sum(axis=1) / counts
        deviations = np.where(known, series - means[:, None], 0)
        units = power_of_two(np.abs(deviations).max(axis=1))  # Squares may overflow.
        deviations /= units[:, None]
        root = np.array([_moving_sums(own, lags) for own in deviations])
        # A coefficient's variance closes up the gaps in its own series. Its correlations cannot.
        for j in np.flatnonzero((counts < problems) & root.any(axis=1)):
            closed = _moving_sums(deviations[j, known[j]], lags)
            root[j] *= np.linalg.norm(closed) / np.linalg.norm(root[j])
        root /= np.sqrt(np.maximum(counts * (counts - 1.0), 1) * (lags + 1))[:, None]
    triangle = np.zeros((p, p))
    triangle[: root.shape[1]] = np.linalg.qr(root.T, "r")
    covariance = FactoredCovariance(
        triangle.T.copy(), counts > 1, units, max_equations=problems - 1, is_root_robust=True
    )
    rank, df = int(np.count_nonzero(counts)), problems - 1
    spec = getattr(fits._fitter, "columns", None)
    return AverageFit(
        _estimates=Estimates(fits.names, means, covariance, problems, rank, df, df),
        lags=lags,
        n_fits=counts,
        _spec=None if isinstance(spec, tuple) else spec,
        _library=fits._library,
    )


def _in_time(fits: Any) -> Array | slice:
    """Return the problems in the order of their keys, as a categorical declares it if one does."""
    order = slice(None) if fits._key_ranks is None else np.argsort(fits._key_ranks)
    if (keys := fits.keys) is not None:
        for part in [keys[name] for name in keys.dtype.names or ()] or [keys]:
            distinct = np.fromiter(dict.fromkeys(part[order].tolist()), object)
            check_spelling(distinct, "the key that lags follows")
    return order


def _moving_sums(values: Array, lags: int) -> Array:
    """Return all the sums of `lags` + 1 neighbours, with zeros beyond the ends.

    Their squares add up to `lags` + 1 times the Bartlett-weighted sum of products (Newey and West,
    1987).
    """
    return np.convolve(values, np.ones(lags + 1))
