"""What the results of all batches have in common."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastreg_kernels.batch import job as j

from ..data.columns import Array
from ..data.keys import key_list, to_key
from ..inference.hypotheses import parse
from ..inference.wald import WaldTest, f_tail, independent_rows
from ..rows.memory import DataChangedError
from ..rows.step import Step
from ..support.frozen import Frozen, lazy, quiet, read_only
from ..support.progress import Progress
from . import reports, status
from .axes import Axes
from .covariance import BatchCovariance
from .inference import f_tails, limits, t_quantiles, t_tails
from .influence import BatchInfluence, InfluenceSpec
from .problems import Problems
from .running import Fitter, OutputSpec, run


class BatchFit(Frozen):
    """Many fits. Each member is the single fit's, with the batch's axes in front.

    A fit that failed has NaN for its estimates, and its reason in `status`. `cov`, intervals and
    members with a value for each row are computed when first asked for, from the caller's arrays,
    and raise ValueError if those have changed.

    >>> import fastreg as fr
    >>> fits = fr.batch.ols([1, 2, 3, 1, 2, 3], [2, 4, 6.1, 9, 8, 7], by=list("aaabbb"))
    >>> fits.keys.tolist(), fits.ok.tolist(), fits["b"].coef.round(6).tolist()
    (['a', 'b'], [True, True], [10.0, -1.0])
    """

    #: The batch's axes.
    shape: tuple[int, ...]
    #: Of the coefficients.
    names: tuple[str, ...]
    #: The sorted keys of the groups, with a field for each if there are several. None for a stack.
    keys: Array | None
    #: NaN for an aliased column, and throughout a fit that failed.
    coef: Array
    se: Array

    _problems: Problems | None
    _fitter: Any
    _measures: Array
    _key_names: tuple[str, ...]
    _axes: Axes  # the labels of a stack's problems and columns
    _library: str | None
    _alone: Array  # the problems that the single fit's function fitted
    _alone_members: dict[str, Array]
    #: The members that `_member` must take from such fits.
    _MEMBERS: tuple[str, ...] = ()
    _PER_ROW = ("fitted", "resid", "robust_weights", "_influence")
    _known_variance = False

    def __init__(self, problems: Problems, fitter: Fitter, missing: Any, progress: Any) -> None:
        with Progress(progress, problems.count, "fit") as bar:
            outputs = run(problems, fitter, OutputSpec(), bar)
            if missing == "raise":
                status.raise_missing(problems, outputs.measures)
            alone, members = status.finish(problems, fitter, outputs, self._MEMBERS, bar)
        groups, shape = problems.groups, (*problems.shape, len(fitter.names))
        self.__dict__.update(
            shape=problems.shape,
            names=fitter.names,
            keys=groups and read_only(groups.keys),
            coef=read_only(outputs.coef.reshape(shape)),
            se=read_only(outputs.se.reshape(shape)),
            _problems=problems,
            _fitter=fitter,
            _measures=outputs.measures,
            _key_names=groups.names if groups else (),
            _axes={role: axis for role, axis in problems.axes.items() if role != "n"},
            _library=problems.library,
            _alone=alone,
            _alone_members=members,
        )
        self._conclude()

    def _conclude(self) -> None:
        """Finish a batch whose problems have all been fitted, and warn of those that are not ok."""
        status.warn_of_all(self._rows(), self._measures)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.ok.size:,} fits, {self.ok.sum():,} of them ok>"

    def __getitem__(self, which: Any) -> Any:
        """One problem as a single fit, with its summary and plots: by key, or by place in a stack.

        For a problem that failed, this raises or warns as the single fit's function does.
        """
        self._rows()
        if self.keys is None:
            place = self._numbers[which]
            if np.ndim(place):
                raise IndexError(f"{which!r} does not pick one fit from a stack of {self.shape}")
        elif (place := self._places.get(to_key(which))) is None:
            raise KeyError(f"no group has the key {which!r}")
        self._check_rows(int(place))
        return self._single(int(place))

    def _single(self, place: int) -> Any:
        """Fit one problem by the single fit's function."""
        return self._fitter.single(self._rows(), place)

    __iter__ = None

    @lazy
    def _numbers(self) -> Array:
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    @lazy
    def _places(self) -> dict[Any, int]:
        assert self.keys is not None
        return {key: b for b, key in enumerate(key_list(self.keys))}

    def _plane(self, measure: int) -> Array:
        return self._measures[measure].reshape(self.shape)

    def _member(self, name: str, values: Array) -> Array:
        """`values`, which come from the kernels' measures, with those of the single fits put in."""
        values = np.array(values, np.float64)
        values.reshape(-1)[self._alone] = self._alone_members[name]
        return values

    @lazy
    def ok(self) -> Array:
        """Whether each fit converged, with an estimate for every coefficient."""
        return self._plane(j.STATUS) == j.OK

    @lazy
    def status(self) -> Array:
        """The word "ok", or a reason. Only "rank deficient" and "not converged" have estimates."""
        words = np.array(["", *(reason for reason, _ in status.REASONS.values())], object)
        return words[self._plane(j.STATUS).astype(np.intp)]

    @lazy
    def n_obs(self) -> Array:
        """Rows in each fit, or 0 if it failed."""
        return self._plane(j.USED).astype(np.int64)

    @lazy
    def rank(self) -> Array:
        """How many coefficients were estimated."""
        return self._plane(j.RANK).astype(np.int64)

    @lazy
    def df_resid(self) -> Array:
        """`n_obs` − `rank`."""
        return self.n_obs - self.rank

    @lazy
    def _df(self) -> Array:
        """`df_resid`, with NaN for none."""
        return np.where(self.df_resid > 0, self.df_resid, np.nan)

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of each fit's tests and intervals. Infinite for the normal."""
        if self._known_variance:
            return np.full(self.shape, np.inf)
        return np.where((own := self._plane(j.DF_TEST)) > 0, own, self.df_resid)

    @lazy
    def _df_test(self) -> Array:
        """`df_test`, with NaN for none."""
        return np.where(self.df_test > 0, self.df_test, np.nan)

    @lazy
    def statistic(self) -> Array:
        """`coef` / `se`."""
        with quiet():
            return self.coef / self.se

    @lazy
    def p_values(self) -> Array:
        """Two-sided, from t or, for a known dispersion, the normal distribution."""
        if not self._known_variance:
            return t_tails(self.statistic, self._df_test)
        from scipy.special import ndtr

        return 2 * ndtr(-np.abs(self.statistic))

    def _multiples(self, level: float) -> Array:
        """Of a standard error, for each fit's intervals."""
        return t_quantiles(level, self._df_test)

    def conf_int(self, level: float = 0.95, method: str = "wald") -> Array:
        """Lower and upper Wald limits, along a last axis.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.conf_int()[:, 1].round(1)
        array([[ 1.6,  3. ],
               [-2. ,  0.2]])
        """
        if not isinstance(method, str) or method != "wald":
            raise ValueError(f'method must be "wald" for a batch, not {method!r}; see fits[i]')
        return limits(self.coef, self.se, self._multiples(level))

    @lazy
    def _covariance(self) -> BatchCovariance:
        roots, alone = self._again(OutputSpec(j.COV_FACTOR), self._replayer())
        roots *= np.sqrt(self._measures[j.VARIANCE])[:, None, None]
        covariance = BatchCovariance(roots, self._fitter.cov != "classic")
        for b, fit in status.refit(self._rows(), self._fitter, alone):
            covariance.set_problem(b, fit._cov_factors)
        return covariance

    @lazy
    def cov(self) -> Array:
        """The covariance matrices of the coefficients."""
        p = len(self.names)
        matrices = self._covariance.matrices().reshape(*self.shape, p, p)
        if (unknown := np.isnan(self.se)).any():
            matrices[unknown[..., None] | unknown[..., None, :]] = np.nan
        return matrices

    def test(self, hypothesis: str) -> WaldTest:
        """Test linear equations in each fit. Where they involve an aliased column, it is NaN.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.test("x1 = 0").p_value.round(3)
        array([0.006, 0.077])
        """
        rows, values = independent_rows(*parse(hypothesis, self.names), hypothesis)
        squares, df = self._wald(rows, values), len(rows)
        if self._known_variance:
            return WaldTest(squares, f_tail(squares / df, df, math.inf), df, math.inf)
        return WaldTest(squares / df, f_tails(squares / df, df, self._df_test), df, self.df_test)

    def _wald(self, rows: Array, values: Array) -> Array:
        """Return each fit's χ² statistic for rows·coef = values."""
        used = rows.any(axis=0)
        gaps = self.coef.reshape(-1, len(self.names))[:, used] @ rows[:, used].T - values
        squares = self._covariance.wald(rows, gaps).reshape(self.shape)
        if self._fitter.cov == "cluster":  # G clusters can test at most G − 1 equations.
            squares[self._plane(j.DF_TEST) < len(rows)] = np.nan
        return squares

    def _rows(self) -> Problems:
        if self._problems is None:
            raise ValueError("this result has been made compact, so it no longer has its rows")
        return self._problems

    def _again(self, request: OutputSpec, fitter: Fitter) -> tuple[Array, Array]:
        """Run the batch once more for another output, and check that its rows are the same.

        Also returns the problems whose single fits must give that output instead.
        """
        with Progress(False, None, "") as bar:
            outputs = run(self._rows(), fitter, request, bar)
        if np.count_nonzero(outputs.measures[j.CHECKSUM] != self._measures[j.CHECKSUM]):
            raise DataChangedError
        # The general loop may not take a problem that a lane did.
        lost = outputs.measures[j.STATUS] > j.UNCONVERGED
        lost = (lost & (self._measures[j.STATUS] <= j.UNCONVERGED)).nonzero()[0]
        return outputs.out, np.union1d(self._alone, lost) if len(lost) else self._alone

    def _replayer(self) -> Fitter:
        """What arrives at these estimates again."""
        return self._fitter

    def _row_fitter(self) -> Fitter:
        """The same, for outputs that do not need their covariance."""
        return self._replayer()

    def _check_rows(self, b: int | None = None) -> None:
        """Raise if the rows have changed: all of them, or only those of one problem."""
        problems, reader = self._rows(), copy.copy(self._fitter)
        problems = problems.without(reader.trusted) if reader.trusted else problems
        reader.compiled, reader.has_one_design, reader.trusted = False, False, ""
        with Progress(False, None, "") as bar:
            found = run(problems if b is None else problems.only(b), reader, OutputSpec(), bar)
        known = self._measures[j.CHECKSUM, slice(None) if b is None else b]
        if np.count_nonzero(found.measures[j.CHECKSUM] != known):
            raise DataChangedError

    def _row_planes(self, step: Step, planes: int = 1, width: int = 1) -> tuple[Array, Array]:
        """A row step's output, with the problems' rows end to end, and the problems it omits."""
        return self._again(OutputSpec(j.ROWS, step, planes, width), self._row_fitter())

    def _with_singles(self, values: Array, member: Callable[[Any], Array], chosen: Array) -> Array:
        """Put the chosen problems' own values among rows that lie end to end. Then rearrange."""
        problems = self._rows()
        starts = problems.starts
        for b, fit in status.refit(problems, self._fitter, chosen):
            values[starts[b] : starts[b + 1]] = member(fit)
        return problems.in_rows(values)

    def _per_row(self, step: Step, member: Callable[[Any], Array]) -> Array:
        planes, alone = self._row_planes(step)
        return self._with_singles(planes[0, :, 0], member, alone)

    def influence(self) -> BatchInfluence:
        """Leverage, Cook's distance and the other deletion diagnostics, each within its own fit.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.influence().leverage[0].round(2)
        array([0.7, 0.3, 0.3, 0.7])
        """
        return self._influence

    @lazy
    def _influence(self) -> BatchInfluence:
        return BatchInfluence(self)

    def _recipe(self) -> InfluenceSpec:
        raise NotImplementedError

    def compact(self) -> Self:
        """These fits without their rows. They still predict, and keep their covariances.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.compact().predict([5]).round(2).ravel()
        array([11. ,  0.5])
        """
        self._covariance  # noqa: B018
        small = copy.copy(self)
        for name in self._PER_ROW:
            small.__dict__.pop(name, None)
        small.__dict__["_problems"] = None
        return small

    def tidy(
        self, conf_int: bool = False, *, level: float = 0.95, exponentiate: bool = False
    ) -> Any:
        """A table with a row for each coefficient of each fit, led by the keys.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.tidy()["term"].tolist()
        ['Intercept', 'x1', 'Intercept', 'x1']
        """
        return reports.tidy(self, conf_int, level, exponentiate)

    def glance(self) -> Any:
        """A table with a row for each fit: its keys, `status` and statistics.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.glance()["nobs"].tolist()
        [4, 4]
        """
        return reports.glance(self)

    def augment(self) -> Any:
        """A table with a row for each row of data, with its fitted value and its influence.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.augment()[".resid"].round(1).tolist()[:4]
        [0.2, -0.1, -0.4, 0.3]
        """
        return reports.augment(self)

    def summary(self) -> str:
        """How the fits ended, and the spread of each coefficient among those that are `ok`.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.summary().splitlines()[0]
        '2 fits (ok: 2)'
        """
        return reports.summary(self)


class IterativeBatch(BatchFit):
    @lazy
    def converged(self) -> Array:
        """Whether each fit reached its optimum."""
        return self.ok | (self._plane(j.STATUS) == j.ALIASED)

    @lazy
    def n_iter(self) -> Array:
        """Steps taken by each fit."""
        return self._plane(j.STEPS).astype(np.int64)


class LikelihoodBatch(BatchFit):
    loglik: Any
    #: Parameters that count besides the coefficients.
    _nuisance: Any

    @lazy
    def aic(self) -> Array:
        """Akaike's criterion. As in R, an estimated variance counts as a parameter."""
        return -2 * self.loglik + 2 * (self.rank + self._nuisance)

    @lazy
    def bic(self) -> Array:
        """Schwarz's criterion."""
        with quiet():
            return -2 * self.loglik + np.log(self.n_obs) * (self.rank + self._nuisance)

    def _normal_loglik(self) -> Array:
        """With the variance at its maximum."""
        n, rss = self.n_obs, self._plane(j.OBJECTIVE)
        with quiet():
            return (self._plane(j.CONSTANT) - n * (np.log(math.tau * rss / n) + 1)) / 2
