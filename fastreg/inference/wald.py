"""Wald inference, for any fit that has coefficients and their covariance."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..data.columns import Array
from ..solvers.solution import Solution
from ..support.frozen import Frozen, lazy, quiet
from .covariance.factored import Covariance
from .hypotheses import parse


class WaldTest(NamedTuple):
    """A test of linear equations in the coefficients.

    It is an F test on `df` and `df_resid` degrees of freedom, the latter being the fit's `df_test`.
    Where that is infinite because the dispersion is known, it is a χ² test.

    >>> import fastreg as fr
    >>> result = fr.ols([1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]).test("x1 = 2")
    >>> round(result.p_value, 3), result.df, result.df_resid
    (0.576, 1, 2)
    """

    statistic: Any
    p_value: Any
    df: int
    df_resid: Any


def t_quantile(level: float, df: float) -> float:
    """The multiple of a standard error that gives a two-sided interval."""
    from scipy.special import stdtrit

    if not isinstance(level, Real):
        raise TypeError(f"level must be a number, not {level!r}")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, but is {level}")
    return float(-stdtrit(df, (1 - float(level)) / 2)) if df else np.nan


def f_tail(statistic: Any, df: int, df_resid: float) -> Any:
    from scipy.special import chdtrc, fdtrc

    return chdtrc(df, df * statistic) if df_resid == np.inf else fdtrc(df, df_resid, statistic)


class Inference(Frozen):
    """With several responses, each member has a leading axis for them."""

    _solution: Solution
    _flat: bool  # the response was a vector

    @lazy
    def names(self) -> tuple[str, ...]:
        raise NotImplementedError

    @lazy
    def _covariance(self) -> Covariance:
        raise NotImplementedError

    @lazy
    def _labels(self) -> tuple[str, ...]:
        """One for each of a response's coefficients."""
        return self.names

    def _each(self, values: Array) -> Any:
        """Drop the responses' axis if there was just a vector."""
        if not self._flat:
            return values
        return values[0] if values.ndim > 1 else float(values[0])

    @lazy
    def coef(self) -> Array:
        """The coefficients, in the order of `names`. NaN for an aliased column."""
        return self._solution.coefficients(self._flat)

    @property
    def n_obs(self) -> int:
        """Rows in the fit: those with a positive weight and no missing value."""
        return self._solution.n_obs

    @property
    def rank(self) -> int:
        """How many coefficients were estimated."""
        return self._solution.rank

    @property
    def df_resid(self) -> int:
        """`n_obs` − `rank`."""
        return self._solution.df_resid

    @property
    def df_test(self) -> float:
        """The degrees of freedom of the t and F distributions behind tests and intervals.

        They are `df_resid`, or one less than the number of clusters (the lesser number, if there
        are two sets). Where the dispersion is known they are infinite, which gives the normal.
        """
        return self._covariance.df_test

    @lazy
    def se(self) -> Array:
        """Standard errors, of the kind that `cov=` chose."""
        return self._each(self._covariance.se())

    @lazy
    def cov(self) -> Array:
        """The covariance matrix of the coefficients."""
        return self._each(self._covariance.matrix())

    @lazy
    def statistic(self) -> Array:
        """`coef` / `se`."""
        with quiet():
            return self.coef / self.se

    @lazy
    def p_values(self) -> Array:
        """Two-sided, from the t distribution on `df_test` degrees of freedom."""
        from scipy.special import stdtr

        return 2 * stdtr(self.df_test, -np.abs(self.statistic))

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Array:
        """Lower and upper confidence limits, in a row for each coefficient."""
        if not isinstance(method, str) or method != "wald":
            raise ValueError(f'method must be "wald" for this model, not {method!r}')
        half = t_quantile(level, self.df_test) * self.se
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    def test(self, hypothesis: str) -> WaldTest:
        """Test linear equations jointly, with the fit's own covariance.

        Equations are separated by commas, and one with no right side equals zero. Put a name in
        back-quotes if it could be read as a number.

        >>> import fastreg as fr
        >>> fit = fr.ols([[1, 2], [2, 1], [3, 5], [4, 3], [5, 4]], [3.1, 2.9, 8.2, 6.9, 9.0])
        >>> fit.test("x1 = x2, Intercept = 0").df
        2
        """
        rows, values = parse(hypothesis, self._labels)
        unknown = ~self._solution.kept | np.isnan(self.coef).reshape(-1, len(self._labels))[0]
        if (aliased := rows.any(axis=0) & unknown).any():
            name = self._labels[aliased.argmax()]
            raise ValueError(f"hypothesis involves {name!r}, which is aliased and has no estimate")
        rows, values = independent_rows(rows, values, hypothesis)
        squares, df, df_test = self._covariance.wald(rows, values), len(rows), self.df_test
        statistic = squares if self._solution.known_variance else squares / df
        return WaldTest(
            self._each(statistic), self._each(f_tail(squares / df, df, df_test)), df, df_test
        )


def independent_rows(rows: Array, values: Array, text: str) -> tuple[Array, Array]:
    """Leave out equations that follow from earlier ones, and refuse those that contradict them."""

    def rank(matrix: Array) -> int:
        for axis in (0, 1):
            size = np.abs(matrix).max(axis=axis, keepdims=True)
            matrix = matrix / np.where(size > 0, size, 1)
        return int(np.linalg.matrix_rank(matrix))

    if rank(rows) == len(rows):
        return rows, values
    if not rows.any() or rank(np.column_stack([rows, values])) > rank(rows):
        raise ValueError(
            f"hypothesis {text!r} contradicts itself or says nothing of the coefficients"
        )
    chosen: list[int] = []
    for i in range(len(rows)):
        if rank(rows[[*chosen, i]]) > len(chosen):
            chosen.append(i)
    return rows[chosen], values[chosen]
