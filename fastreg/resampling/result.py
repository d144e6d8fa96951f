"""The result of `bootstrap`."""

from typing import Literal, TypeAlias

import numpy as np

from ..data.columns import Array
from ..data.new_tables import make_table
from ..inference.wald import t_quantile
from ..reports import summary as text
from ..support.checks import check_choice
from ..support.frozen import lazy, quiet
from ..support.result import Result
from ..support.types import Frame

#: The ways to make confidence limits from the samples.
Limits: TypeAlias = Literal["percentile", "basic", "normal"]

OK = "ok"
ONE_UNIT = "resampling cannot show the variance of what rests on one row or cluster"
#: Any one unit is absent from 25% to 37% of resamples, and any two from under 14%. A coefficient
#: that more than this share of them lose is taken to rest on one.
_MOST_LOST = 0.2


class Bootstrap(Result):
    """A fit's coefficients in each resample. It is immutable, and holds none of the fit's rows.

    Statistics have the shape of `coef`, and each leaves out the resamples that lack its value.
    They are NaN for a coefficient that rests on one row or cluster.

    >>> import fastreg as fr
    >>> boot = fr.bootstrap(fr.ols(range(10), [1, 3, 4, 8, 9, 10, 14, 15, 16, 20]), seed=1)
    >>> boot.se.round(1)
    array([0.4, 0.1])
    """

    #: The coefficients of the fit itself.
    coef: Array
    #: The coefficients' names.
    names: tuple[str, ...]
    #: With a leading axis for the resamples. NaN where one failed or lost a coefficient.
    samples: Array
    #: For each resample: "ok", or why it lacks some or all of the coefficients.
    status: Array
    #: Pass this as `seed` to get the same resamples again.
    seed: int
    _terms: dict[str, Array]  # the columns that name a coefficient in a table
    _library: str
    _description: str
    _method: Limits  # the default of `conf_int`

    def __repr__(self) -> str:
        return f"<Bootstrap: {text.count(self.n_resamples, 'resample')} of {self._description}>"

    @property
    def n_resamples(self) -> int:
        """The number of resamples, including those that failed."""
        return len(self.samples)

    @lazy
    def ok(self) -> Array:
        """Whether each resample was fitted, with every coefficient."""
        return self.status == OK

    @lazy
    def _fitted(self) -> Array:
        """Whether each resample has any estimate."""
        return ~np.isnan(self.samples).reshape(self.n_resamples, -1).all(axis=1) | self.ok

    @lazy
    def _unsupported(self) -> Array:
        """Mark the coefficients that rest on one row or cluster, as the resamples' losses show.

        Such a coefficient fits that unit alike whenever it is drawn, so its samples hardly vary.
        """
        lost = np.isnan(self.samples[self._fitted]).sum(axis=0)
        return (lost > _MOST_LOST * self._fitted.sum()) & ~np.isnan(self.coef)

    @lazy
    def _kept(self) -> Array:
        """The samples that count, with NaN for the rest. A coefficient needs two or more."""
        if self.ok.all() and self.n_resamples > 1:
            return self.samples
        kept = self.samples[self._fitted] if self._fitted.any() else self.samples[:1]
        too_few = np.count_nonzero(~np.isnan(kept), axis=0) < 2
        return np.where(self._unsupported | too_few, np.nan, kept)

    @lazy
    def _lost(self) -> Array:
        """Mark the entries of `_kept` that do not count."""
        return np.isnan(self._kept)

    @lazy
    def _counts(self) -> Array:
        """The number of samples that each coefficient has, or NaN if it has none."""
        counts = len(self._lost) - self._lost.sum(axis=0)
        return np.where(counts, counts, np.nan)

    def _gaps(self, bias: Array | float) -> Array:
        """Return the samples less `coef` and a bias, with 0 for those that are lost."""
        gaps = self._kept - self.coef
        gaps -= bias
        gaps[self._lost] = 0
        return gaps

    @lazy
    def bias(self) -> Array:
        """The mean of the samples, less `coef`."""
        return self._gaps(0.0).sum(axis=0) / self._counts

    @lazy
    def _deviations(self) -> Array:
        """The samples less their mean, scaled so that their products sum to `cov`."""
        return self._gaps(self.bias) / np.sqrt(self._counts - 1)

    @lazy
    def se(self) -> Array:
        """The standard deviation of the samples."""
        return np.hypot.reduce(self._deviations, axis=0)  # Squares could overflow.

    @lazy
    def cov(self) -> Array:
        """The covariance of the samples, in the order of `coef.ravel()`."""
        flat = self._deviations.reshape(len(self._kept), -1)
        with quiet():
            return np.einsum("bi,bj->ij", flat, flat)

    def conf_int(self, level: float = 0.95, method: Limits | None = None) -> Array:
        """Return lower and upper confidence limits, in a row for each coefficient.

        "percentile" takes quantiles of the samples, "basic" reflects those about `coef`, and
        "normal" is `coef` ± z·`se`. The default is "percentile", except that an autoregression's is
        "basic": its estimates are biased, and quantiles would count that bias twice.

        >>> import fastreg as fr
        >>> boot = fr.bootstrap(fr.ols(range(10), [1, 3, 4, 8, 9, 10, 14, 15, 16, 20]), seed=1)
        >>> boot.conf_int(0.9, "normal")[1].round(1)
        array([1.9, 2.2])
        """
        method = self._method if method is None else method
        check_choice("method", method, ("percentile", "basic", "normal"))
        z = t_quantile(level, np.inf)
        if method == "normal":
            return np.stack([self.coef - z * self.se, self.coef + z * self.se], axis=-1)
        known = np.where(np.isnan(self._counts), 0.0, self._kept)  # NumPy warns of a NaN column.
        quantile = np.nanquantile if np.isnan(known).any() else np.quantile
        ends = quantile(known, [(1 - level) / 2, (1 + level) / 2], axis=0)
        lower, upper = np.where(np.isnan(self._counts), np.nan, ends)
        if method == "basic":
            lower, upper = 2 * self.coef - upper, 2 * self.coef - lower
        return np.stack([lower, upper], axis=-1)

    def _columns(self, level: float, method: Limits | None) -> dict[str, Array]:
        lower, upper = self.conf_int(level, method).reshape(-1, 2).T
        members = {"estimate": self.coef, "bias": self.bias, "std_error": self.se}
        flat = {name: values.ravel() for name, values in members.items()}
        return flat | {"conf_low": lower, "conf_high": upper}

    def tidy(self, *, level: float = 0.95, method: Limits | None = None) -> Frame:
        """Return a table with a row for each coefficient, with the limits of `conf_int`.

        >>> import fastreg as fr
        >>> boot = fr.bootstrap(fr.ols(range(10), [1, 3, 4, 8, 9, 10, 14, 15, 16, 20]), seed=1)
        >>> boot.tidy()["term"].tolist()
        ['Intercept', 'x1']
        """
        return make_table(self._terms | self._columns(level, method), self._library)

    def summary(self) -> text.Summary:
        """Return the table of `tidy` as text.

        >>> import fastreg as fr
        >>> boot = fr.bootstrap(fr.ols(range(10), [1, 3, 4, 8, 9, 10, 14, 15, 16, 20]), seed=1)
        >>> boot.summary().splitlines()[0]
        'Bootstrap: 1,000 resamples of 10 rows'
        """
        labels = [
            text.label(":".join(map(str, key))) for key in zip(*self._terms.values(), strict=True)
        ]
        numbers = zip(*self._columns(0.95, None).values(), strict=True)
        table = [["", "Estimate", "Bias", "Std. error", "2.5%", "97.5%", ""]]
        table += [
            [label, *map(text.number, row), ""] for label, row in zip(labels, numbers, strict=True)
        ]
        title = f"Bootstrap: {text.count(self.n_resamples, 'resample')} of {self._description}"
        notes = [f"Left out: {failures(self.status[~self._fitted]) or 'none'}"]
        if partial := np.count_nonzero(self._fitted & ~self.ok):
            notes.append(f"Left out for some coefficients: {partial:,} rank deficient")
        if self._unsupported.any():
            names = text.name_list(labels, self._unsupported.ravel())
            notes.append(f"No standard error for {names}: {ONE_UNIT}")
        return text.summarise([text.Report(title, table, notes, [f"Seed: {self.seed}"])])


def failures(status: Array) -> str:
    """Return a phrase that counts the resamples that failed for each reason."""
    reasons, counts = np.unique(status[status != OK], return_counts=True)
    return ", ".join(f"{count:,} {reason}" for reason, count in zip(reasons, counts, strict=True))
