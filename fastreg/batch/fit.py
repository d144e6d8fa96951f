"""What the results of all batches have in common."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..data.columns import Array
from ..inference.covariance.factored import FactoredCovariance
from ..inference.derived import DerivedEstimate
from ..inference.estimates import Estimates
from ..inference.hypotheses import independent_rows, parse, term_columns
from ..inference.likelihood import InformationCriteria, gaussian_loglik
from ..inference.wald import WaldTest
from ..rows.step import Step
from ..solvers.null_space import NullSpace
from ..support.frozen import lazy, read_only
from ..support.progress import Progress
from ..support.saved import saved
from ..support.types import ArrayLike, Missing
from . import saving, status
from .covariance import (
    from_sandwiches,
    is_grouped,
    to_matrices,
    with_factors,
    with_single_fits,
)
from .influence import BatchInfluence
from .measures import Measures, Status
from .problems import Problems
from .running import COV_FACTORS, SANDWICH_FACTORS, Fitter, OutputSpec, check_unchanged, rerun
from .selection import select
from .tables import BatchReports


@saved(
    None,
    "names shape coef se df_test",
    keys="_group_keys",
    estimates="_estimates",
    status=saving.status_codes,
    model="_fitter",
    key_names="_key_names",
    key_ranks="_key_ranks",
    axes="_axes",
    coordinates="_coordinates",
    library="_library",
    omit="_problems _measures _alone _alone_members _null_spaces",
    restore=saving.restore,
)
class BatchFit(BatchReports):
    """Many fits. Each member is the single fit's, with the batch's axes in front.

    A fit that failed has NaN for its estimates, and its reason in `status`. `cov`, intervals and
    members with a value for each row are computed when first asked for, from the caller's arrays,
    and raise ValueError if those have changed.

    >>> import fastreg as fr
    >>> fits = fr.batch.ols([1, 2, 3, 1, 2, 3], [2, 4, 6.1, 9, 8, 7], by=list("aaabbb"))
    >>> fits.keys.tolist(), fits.ok.tolist(), fits["b"].coef.round(6).tolist()
    (['a', 'b'], [True, True], [10.0, -1.0])
    """

    #: The names of the coefficients.
    names: tuple[str, ...]
    #: The coefficients. They are NaN for an aliased column, and throughout a fit that failed.
    coef: Array
    #: The standard errors, of the kind that `cov=` chose.
    se: Array

    _problems: Problems | Callable[[], Problems] | None  # A selection's are picked when needed.
    _fitter: Any
    _measures: Measures
    _alone: Array  # the problems that the single fit's function fitted
    _alone_members: dict[str, Array]
    _PER_ROW = ("fitted", "resid", "robust_weights", "_influence")
    #: The members that `compact` must find while there are rows.
    _KEPT: ClassVar[tuple[str, ...]] = ()
    #: Those that depend on all the problems, so that a selection must find them beforehand.
    _OF_THE_WHOLE: ClassVar[tuple[str, ...]] = ()
    _WALD_ONLY = 'method must be "wald" for a batch, not {!r}; see fits[i]'
    _known_variance: Any = False
    #: The null spaces and each problem's place among them, or None if all have full rank.
    _null_spaces: tuple[NullSpace, Array] | None = None

    def __init__(
        self, problems: Problems, fitter: Fitter, missing: Missing, progress: bool | None
    ) -> None:
        with Progress(progress, problems.count, "fit") as bar:
            outputs, alone, members, _, is_clean = status.fit_all(problems, fitter, missing, bar)
        groups, shape = problems.groups, (*problems.shape, len(fitter.names))
        self.__dict__.update(
            shape=problems.shape,
            names=fitter.names,
            _group_keys=groups and read_only(groups.keys),
            coef=read_only(outputs.coef.reshape(shape)),
            se=read_only(outputs.se.reshape(shape)),
            _problems=problems,
            _fitter=fitter,
            _measures=outputs.measures,
            _key_names=groups.names if groups else (),
            _key_ranks=groups and groups.ranks,
            _axes={role: axis for role, axis in problems.axes.items() if role != "n"},
            _coordinates=problems.coordinates,
            _library=problems.library,
            _alone=alone,
            _alone_members=members,
        )
        if not is_clean or problems.total < problems.given_rows:
            status.warn_of_all(problems, outputs.measures, self._explain())

    def _explain(self) -> dict[int, str]:
        """Look into the fits that are not ok, and return what a warning can say of each status."""
        return {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.ok.size:,} fits, {self.ok.sum():,} of them ok>"

    def __getitem__(self, which: object) -> Any:
        """Return one problem as a single fit, by its key or by its place in a stack.

        For a problem that failed, this raises or warns as the single fit's function does. A Boolean
        array, a slice or a list gives a smaller batch, without fitting anything again.
        """
        places, labels = self._find(which)
        return select(self, places, labels) if np.ndim(places) else self._one(int(places))

    def _one(self, place: int) -> Any:
        if self._measures.status[place] == Status.MASKED:
            raise ValueError("that problem has no fit, because mask left it out")
        self._check_rows(place)
        return self._single(place)

    def _single(self, place: int) -> Any:
        """Fit one problem by the single fit's function."""
        return self._fitter.single(self._rows(), place)

    def _shaped(self, values: Array) -> Array:
        """Return a value for each problem, arranged along the batch's axes."""
        return values.reshape(self.shape)

    def _member(self, name: str, values: Array) -> Array:
        """Return a member as the kernels found it, with the single fits' values put in."""
        values = self._shaped(np.array(values, np.float64, order="C"))
        values.reshape(-1)[self._alone] = self._alone_members[name]
        return values

    @lazy
    def ok(self) -> Array:
        """Whether each fit converged, with an estimate for every coefficient."""
        return self._shaped(self._measures.status) == Status.OK

    @lazy
    def status(self) -> Array:
        """The word "ok", or a reason. Only "rank deficient" and "not converged" have estimates."""
        return status.to_words(self._shaped(self._measures.status))

    @lazy
    def n_obs(self) -> Array:
        """The number of rows in each fit, or 0 if it failed."""
        return self._shaped(self._measures.n_obs).astype(np.int64)

    @lazy
    def rank(self) -> Array:
        """The number of coefficients that were estimated."""
        return self._shaped(self._measures.rank).astype(np.int64)

    @lazy
    def df_resid(self) -> Array:
        """The residual degrees of freedom: `n_obs` − `rank`."""
        return self.n_obs - self.rank

    @lazy
    def _df(self) -> Array:
        """The residual degrees of freedom, with NaN where there are none."""
        return np.where(self.df_resid > 0, self.df_resid, np.nan)

    @lazy
    def df_test(self) -> Array:
        """The degrees of freedom of each fit's tests and intervals. Infinite for the normal."""
        if self._known_variance:
            return np.full(self.shape, np.inf)
        return np.where((own := self._shaped(self._measures.df_test)) > 0, own, self.df_resid)

    @lazy
    def _fitted_coef(self) -> Array:
        """The coefficients with NaN for aliased columns alone. Predictions are made from these."""
        return self.coef

    @lazy
    def _covariances(self) -> tuple[FactoredCovariance, dict[int, Array]]:
        """The covariances, from another run, and the `Factors` that `partial_wald` needs."""
        fitter, measures, p = self._replayer(), self._measures, len(self.names)
        is_classic, kept = fitter.cov == "classic", ~np.isnan(self._fitted_coef)
        out, alone = self._again(COV_FACTORS if is_classic else SANDWICH_FACTORS, fitter)
        places, factors = alone[:0], None
        if is_classic:
            roots = out.reshape(-1, p * p)
            roots *= np.sqrt(measures.variance)[:, None]
        else:
            is_signed = fitter.codes is not None and len(fitter.codes) > 1  # type: ignore[attr-defined]
            l2 = fitter.varying.get("l2", fitter.options.get("l2", 0.0))  # type: ignore[attr-defined]
            roots, places, factors = from_sandwiches(out, measures, alone, is_signed, l2 > 0)
        covariance = FactoredCovariance(
            root=roots.reshape(*self.shape, p, p),
            kept=kept,
            column_scales=np.ones(p),
            max_equations=self._shaped(measures.df_test) if is_grouped(fitter.cov) else math.inf,
            is_root_robust=not is_classic,
        )
        if len(alone):
            singles = status.refit(self._rows(), self._fitter, alone)
            places, factors = with_single_fits(places, factors, singles, kept.reshape(-1, p))
        if factors is None or not len(places):
            return covariance, {}
        return with_factors(covariance, places, factors)

    @lazy
    def _estimates(self) -> Estimates:
        """The estimates of all the problems."""
        spaces, places = self._null_spaces or (None, None)
        return Estimates(
            names=self.names,
            coef=self._fitted_coef,
            covariance=self._covariances[0],
            n_obs=self.n_obs,
            rank=self.rank,
            df_resid=self.df_resid,
            df_test=math.inf if self._known_variance else self.df_test,
            null_space=spaces,
            null_space_index=None if places is None else self._shaped(places),
            confounded=None if places is None else np.isnan(self.coef),
        )

    @lazy
    def cov(self) -> Array:
        """The covariance matrices of the coefficients."""
        covariance = self._covariances[0]
        matrices = to_matrices(covariance)
        if np.count_nonzero(unknown := np.isnan(self.se)):
            resting = covariance.unreplicated.coefficients if covariance.unreplicated else False
            # A negative variance, from clusters in several ways, is shown as it is.
            unknown &= ~(matrices.diagonal(0, -2, -1) < 0) | resting | np.isnan(self.coef)
            matrices[unknown[..., None] | unknown[..., None, :]] = np.nan
        return matrices

    def test(self, hypothesis: str) -> WaldTest:
        """Test linear equations in each fit. The test is NaN for a fit that cannot estimate them.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.test("x1 = 0").p_value.round(3)
        array([0.006, 0.077])
        """
        terms = term_columns(self.names, self._fitter.terms)
        rows, values, _ = parse(hypothesis, self.names, terms)
        return self._estimates.test(*independent_rows(rows, values, hypothesis))

    def derive(self, f: Callable[..., ArrayLike | float] | str) -> DerivedEstimate:
        """Estimate a function of each fit's coefficients. `f` is written as for a single fit.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.derive("-Intercept / x1").estimate.round(2)
        array([0.22, 5.56])
        """
        return self._estimates.derive(f)

    def _rows(self) -> Problems:
        if self._problems is None:
            raise ValueError(
                "this result is compact, as a loaded one is, so it no longer has its rows"
            )
        if callable(problems := self._problems):
            problems = self.__dict__["_problems"] = problems()
        return problems

    def _again(self, request: OutputSpec, fitter: Fitter) -> tuple[Array, Array]:
        """Run the batch once more for another output, and check that its rows are the same.

        Also return the problems whose single fits must give that output instead.
        """
        out, lost = rerun(self._rows(), fitter, request, self._measures)
        return out, np.union1d(self._alone, lost) if len(lost) else self._alone

    def _replayer(self) -> Fitter:
        """Return a fitter that arrives at these estimates again."""
        return self._fitter

    def _row_fitter(self) -> Fitter:
        """Return such a fitter for outputs that do not need the covariance."""
        return self._replayer()

    def _check_rows(self, b: int | None = None) -> None:
        """Raise if the rows have changed: all of them, or only those of one problem."""
        check_unchanged(self._rows(), self._fitter, self._measures, b)

    def _with_singles(self, values: Array, member: Callable[[Any], Array], chosen: Array) -> Array:
        """Put the chosen problems' own values among rows that lie end to end. Then rearrange."""
        problems = self._rows()
        for b, fit in status.refit(problems, self._fitter, chosen):
            values[problems.starts[b] : problems.starts[b + 1]] = member(fit)
        return problems.in_rows(values)

    def _per_row(self, step: Step, member: Callable[[Any], Array]) -> Array:
        """Return a value for each row, from a kernel's step or else a single fit's member."""
        planes, alone = self._again(OutputSpec.of_rows(step), self._row_fitter())
        return self._with_singles(planes[0, :, 0], member, alone)

    def influence(self) -> BatchInfluence:
        """Return leverage and the other deletion diagnostics, each within its own fit.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.influence().leverage[0].round(2)
        array([0.7, 0.3, 0.3, 0.7])
        """
        return self._influence

    @lazy
    def _influence(self) -> BatchInfluence:
        return BatchInfluence(self)

    def compact(self) -> Self:
        """Return these fits without their rows. They still predict, and keep their covariances.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 4], [[2, 4, 6, 9], [4, 3, 3, 1]])
        >>> fits.compact().predict([5]).round(2).ravel()
        array([11. ,  0.5])
        """
        for name in *self._KEPT, "_estimates":
            getattr(self, name)
        return self._replace(*self._PER_ROW, _problems=None)


@saved(None, "n_iter")
class IterativeBatch(BatchFit):
    """Fits that were found by iteration."""

    @lazy
    def converged(self) -> Array:
        """Whether each fit reached its optimum."""
        return self.ok | (self._shaped(self._measures.status) == Status.RANK_DEFICIENT)

    @lazy
    def n_iter(self) -> Array:
        """The number of steps taken by each fit."""
        return self._shaped(self._measures.n_iter).astype(np.int64)


@saved(None, "loglik")
class LikelihoodBatch(BatchFit, InformationCriteria):
    """Fits that have log-likelihoods, and so `aic` and `bic`."""

    loglik: Any
    #: The number of parameters that count besides the coefficients.
    _nuisance: Any
    if TYPE_CHECKING:  # A single fit's are numbers.
        aic: Any
        bic: Any

    @property
    def _parameters(self) -> Array:
        return self.rank + self._nuisance

    def _normal_loglik(self) -> Array:
        """Return the Gaussian log-likelihoods, from the kernels' residual sums of squares."""
        measures = self._measures
        found = gaussian_loglik(measures.objective, measures.n_obs, measures.loglik_constant)
        return self._shaped(found)
