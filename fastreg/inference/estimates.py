"""`Estimates`, the record that inference is made from, and the members that it gives a result."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..solvers.null_space import NullSpace
from ..support.frozen import lazy, quiet
from ..support.result import Result
from ..support.types import ArrayLike
from .covariance.factored import FactoredCovariance
from .derived import DerivedEstimate, to_quantity
from .hypotheses import TermColumns, independent_rows, parse
from .wald import WaldStatistics, WaldTest, f_tail

#: An arbitrary value for a coefficient that has no estimate, neither zero nor round.
_ARBITRARY = 0.137


class Estimates(NamedTuple):
    """Coefficients and their covariance, in the caller's units and free of any solver's state.

    The arrays may have leading axes, for several responses or for the problems of a batch. The
    counts are numbers or, where they differ from problem to problem, arrays with those axes.
    """

    names: tuple[str, ...]
    #: (..., p), with NaN for an aliased column.
    coef: Array
    covariance: FactoredCovariance
    #: None if the model does not know it.
    n_obs: Any
    rank: Any
    df_resid: Any
    #: The degrees of freedom of t and F. The number infinity means that the dispersion is known.
    df_test: Any
    #: The design's null space, or None at full rank.
    null_space: NullSpace | None = None
    #: If the problems have null spaces of their own: which is each one's, or −1 for none.
    null_space_index: Array | None = None
    #: (..., p): marks the coefficients that would compare with a level that has no rows.
    confounded: Array | None = None

    def test(self, rows: Array, values: Array) -> WaldTest:
        """Test rows·coef = values by F or, if the dispersion is known, by χ².

        The rows must be independent. The test is NaN for a fit that cannot estimate them.
        """
        squares, df = self.wald(rows, values)
        if not self.covariance.kept.all():
            squares = np.where(self.inestimable(rows).any(axis=-1), np.nan, squares)
        return self.to_test(squares, df, rows)

    def to_test(self, squares: Array, df: int, rows: Array) -> WaldTest:
        """Return the test whose χ² is that of `df` of the equations with these `rows`."""
        f, df_test = self.covariance.to_f(squares, df, self.df_test, rows)
        statistic = squares if not isinstance(df_test, np.ndarray) and df_test == math.inf else f
        p_value = f_tail(f, df, df_test)
        if squares.ndim == 0:
            return WaldTest(float(statistic), float(p_value), df, df_test)
        return WaldTest(statistic, p_value, df, df_test)

    def wald(self, rows: Array, values: Any = 0.0, partial: bool = False) -> tuple[Array, int]:
        """Return Wald's χ² for the independent equations rows·coef = values, and their number.

        With `partial`, which needs one design, the test leaves out the combinations of them that
        rest on one cluster or row, and has fewer degrees of freedom. χ² is NaN if none is left.
        Aliased coefficients count as zero, so the equations are those of the model without them.
        """
        if not len(rows):
            return np.full(self.coef.shape[:-1], np.nan), 0
        kept = self.covariance.kept
        coef = self.coef if kept.all() else np.where(kept, self.coef, 0.0)
        used = rows.any(axis=0)  # Another coefficient may have overflowed.
        return self.covariance.wald(rows, coef[..., used] @ rows[:, used].T - values, partial)

    def wald_that_zero(self, columns: Sequence[int] | Array) -> tuple[Array, int]:
        """Return the partial `wald` test that the coefficients at these positions are zero."""
        rows = np.zeros((len(columns), len(self.names)))
        rows[np.arange(len(columns)), columns] = 1
        return self.wald(rows, partial=True)

    def without_aliased(
        self, in_terms: Array, rows: Array, values: Array
    ) -> tuple["Estimates", Array, Array]:
        """Leave out the equations that whole terms bring for their aliased columns, in one design.

        `in_terms` marks the equations of those terms. If no other column is aliased, the rest of
        them compare the models with and without the terms, whichever level is the reference.
        """
        aliased = np.isnan(self.coef).reshape(-1, len(self.names)).any(axis=0)
        kept, confounded = ~(in_terms & rows[:, aliased].any(axis=1)), self.confounded
        if not kept.any():
            return self, rows, values
        if confounded is not None and rows[in_terms][:, aliased].any(axis=0).all():
            confounded = confounded & ~rows[in_terms].any(axis=0)
        return self._replace(confounded=confounded), rows[kept], values[kept]

    def derive(self, f: Callable[..., ArrayLike | float] | str) -> DerivedEstimate:
        """Return a function of the coefficients, with the covariance G V Gᵀ for its Jacobian G.

        Aliased coefficients count as zero. The function is estimable if its gradient is, both there
        and at another value of theirs, since a gradient may vanish at one point by chance.
        """
        from ..solvers.jacobian import values_and_jacobian

        function, positions = to_quantity(f, self.names)
        axes, coef = self.coef.shape[:-1], self.coef[..., positions]
        aliased = np.isnan(coef)
        scales = np.broadcast_to(self.covariance.se(), self.coef.shape)[..., positions]
        roots = self.covariance.root[..., positions, :]
        roots = np.broadcast_to(roots, (*axes, *roots.shape[-2:]))
        roots = roots.reshape(math.prod(axes), *roots.shape[-2:])

        def linearise(stand_in: float) -> tuple[Array, Array]:
            points = np.where(aliased, stand_in, coef).reshape(-1, len(positions))
            values, slopes = values_and_jacobian(
                function, points, scales.reshape(points.shape), roots
            )
            rows = np.zeros((*axes, math.prod(values.shape[1:]), len(self.names)))
            rows[..., positions] = slopes.reshape(*rows.shape[:-1], len(positions))
            return values.reshape(axes + values.shape[1:]), rows

        values, rows = linearise(0.0)
        unknown = self._lacks_estimate(rows).any(axis=-1)
        if aliased.any():
            unknown |= self._lacks_estimate(linearise(_ARBITRARY)[1]).any(axis=-1)
        return self.delta_method(np.where(unknown.reshape(values.shape), np.nan, values), rows)

    def delta_method(self, values: Array, rows: Array) -> DerivedEstimate:
        """Return functions of the coefficients, given their values and a gradient row for each.

        One has no standard error if it is not finite, or rests on an unidentified coefficient.
        """
        unidentified = (rows != 0) & (~self.covariance.kept & ~np.isnan(self.coef))[..., None, :]
        has_error = np.isfinite(values).reshape(rows.shape[:-1]) & ~unidentified.any(axis=-1)
        covariance = self.covariance.of_combinations(rows, has_error)
        df_test = covariance.df_of_each(self.df_test)
        return DerivedEstimate(
            estimate=values if values.ndim else float(values),
            df_test=df_test.reshape(values.shape)[()] if covariance.satterthwaite else df_test,
            _covariance=covariance,
            _is_vector=values.ndim > self.coef.ndim - 1,
        )

    def inestimable(self, rows: Array) -> Array:
        """Mark the coefficients that keep these equations from being tested."""
        unidentified = rows.any(axis=0) & ~np.isnan(self.coef) & ~self.covariance.kept
        return self._lacks_estimate(rows).any(axis=-2) | unidentified

    def _lacks_estimate(self, rows: Array) -> Array:
        """Mark the coefficients that leave each of these `rows` (..., q, p) without an estimate.

        A row may involve an aliased or confounded coefficient only if it is estimable as a whole
        (Searle, 1971), as a contrast of two levels is when the reference level has no rows.
        """
        aliased = np.isnan(self.coef)
        blank = aliased if self.confounded is None else aliased | self.confounded
        found = blank[..., None, :] & (rows != 0)
        if self.null_space is None or not found.any():
            return found
        if (index := self.null_space_index) is None:
            return found & ~are_estimable(rows, self.null_space)[..., None]
        doubtful = (index >= 0) & found.any(axis=(-2, -1))
        spaces = NullSpace(*(member[index[doubtful]] for member in self.null_space))
        own_rows = np.broadcast_to(rows, found.shape)[doubtful]
        found[doubtful] &= ~are_estimable(own_rows, spaces)[..., None]
        return found


@quiet()
def are_estimable(rows: Array, space: NullSpace) -> Array:
    """Return whether each row is orthogonal to the null space. See `NullSpace`."""
    # A multinomial model has a copy of the design's columns for each class.
    *axes, count, width = rows.shape
    classes = width // (p := space.directions.shape[-2])
    by_class = rows.reshape(*axes, count * classes, p)
    allowed = np.linalg.norm(by_class @ space.allowance, axis=-1, keepdims=True)
    passed = (np.abs(by_class @ space.directions) <= allowed).all(axis=-1)
    return passed.reshape(*axes, count, classes).all(axis=-1)


def coefficient_names(
    columns: tuple[str, ...] | None, count: int, intercept: bool
) -> tuple[str, ...]:
    """Return "Intercept", if there is one, and then the columns' names or else x1, x2, ..."""
    return ("Intercept",) * intercept + (columns or tuple([f"x{j + 1}" for j in range(count)]))


class Inference(WaldStatistics, Result):
    """The members that a result has by way of its `_estimates`.

    With several responses, each has a leading axis for them.
    """

    _estimates: Estimates

    @lazy
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self._estimates.names

    @lazy
    def coef(self) -> Array:
        """The coefficients, in the order of `names`. NaN for an aliased column."""
        return self._estimates.coef.copy()

    @lazy
    def n_obs(self) -> Any:
        """The number of rows in the fit."""
        return self._estimates.n_obs

    @lazy
    def rank(self) -> int:
        """The number of coefficients that were estimated."""
        return self._estimates.rank

    @lazy
    def df_resid(self) -> Any:
        """The residual degrees of freedom: `n_obs` − `rank`."""
        return self._estimates.df_resid

    @lazy
    def df_test(self) -> float:
        """The degrees of freedom of tests and intervals. They are infinite for the normal."""
        return self._estimates.df_test

    @lazy
    def _cov_factors(self) -> FactoredCovariance:
        return self._estimates.covariance

    @lazy
    def se(self) -> Array:
        """The standard errors. If the model takes `cov=`, they are of the kind that it chose."""
        return self._cov_factors.se()

    @lazy
    def cov(self) -> Array:
        """The covariance matrix of the coefficients."""
        return self._cov_factors.matrix()

    @lazy
    def _term_columns(self) -> TermColumns:
        """The positions of the coefficients that each term's name stands for in `test`."""
        return {}

    def test(self, hypothesis: str) -> WaldTest:
        """Test linear equations jointly, with the fit's own covariance.

        Equations are separated by commas, and one with no right side equals zero. Put a name in
        back-quotes if it could be read as a number. A coefficient that has no estimate may appear
        only in an equation that is estimable as a whole, such as a contrast of two levels.

        A term's name, such as "C(year)", says that all its coefficients are zero. Those of its
        columns that are aliased add no degrees of freedom.

        >>> import fastreg as fr
        >>> fit = fr.ols([[1, 2], [2, 1], [3, 5], [4, 3], [5, 4]], [3.1, 2.9, 8.2, 6.9, 9.0])
        >>> fit.test("x1 = x2, Intercept = 0").df
        2
        """
        estimates = self._estimates
        names = estimates.names
        rows, values, in_terms = parse(hypothesis, names, self._term_columns)
        if not estimates.covariance.kept.all():
            estimates, rows, values = estimates.without_aliased(in_terms, rows, values)
            if (found := estimates.inestimable(rows)).any():
                name = names[found.argmax() % len(names)]
                is_held = name in np.compress(np.ravel(getattr(self, "at_bound", [])), names)
                fault = "on a bound and has no error" if is_held else "aliased and has no estimate"
                raise ValueError(f"hypothesis involves {name!r}, which is {fault}")
        return estimates.test(*independent_rows(rows, values, hypothesis))

    def derive(self, f: Callable[..., ArrayLike | float] | str) -> DerivedEstimate:
        """Estimate a function of the coefficients, with its standard error by the delta method.

        The arguments of `f` name any of the coefficients, in any order, and a sole argument `coef`
        gets them all as a vector. It returns a number or a vector. `f` may also be text, such as
        "-x1 / (2 * x2)" or "exp(x1), exp(x2)", with names as in `test`. The errors come from the
        fit's own `cov`, and the limits from its t or normal distribution (Oehlert, 1992).

        >>> import fastreg as fr
        >>> fit = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8])
        >>> fit.derive(lambda x1: 1 / x1).conf_int().round(3)
        array([0.412, 0.619])
        """
        return self._estimates.derive(f)
