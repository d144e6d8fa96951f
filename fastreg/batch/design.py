"""What the batches of models with a design share: their machines, and their predictions."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np

from fastreg_kernels.batch import sandwich_lanes
from fastreg_kernels.batch.job import Job, Machine
from fastreg_kernels.batch.lanes import Lanes, Plan
from fastreg_kernels.batch.linear import LinearPasses
from fastreg_kernels.batch.reweighted import Reweighted
from fastreg_kernels.batch.rows import hand_over
from fastreg_kernels.irls import loop
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import GRADIENT, QR_PASS, TOLERANCE

from ..data.columns import Array
from ..data.order import check_order
from ..inference.covariance import sandwich
from ..inference.estimability import describe_columns
from ..inference.prediction import Prediction, check_interval
from ..models.separation import describe_separation
from ..rows.base import Rows
from ..rows.memory import MemoryRows
from ..rows.step import Step
from ..solvers.irls.driver import IRLS, reweighted_steps
from ..solvers.qr import FREE_REFINEMENT, linear_passes
from ..support.frozen import lazy, read_only
from . import status
from .fit import BatchFit
from .lanes import ROOM, bundle, new_lanes, stride_for
from .measures import Status
from .null_spaces import NullSpaces, find_null_spaces
from .prediction import inestimable_rows, linear_parts, linear_rows, with_interval
from .problems import Problems
from .running import Fitter, OutputSpec, Worker, buffer_parts, digits, new_machine

#: With more coefficients, a fit's own work dwarfs that of calling it from Python.
_MOST_COLUMNS = 128


class DesignFitter(Fitter):
    """`options` are passed to the single fit's function."""

    #: Past this many values in a problem, the general loop is faster than a lane.
    lane_values = 1 << 13
    group_values = 3 << 19

    def __init__(self, problems: Problems, intercept: bool, **options: Any) -> None:
        x = problems.parts["X"]
        self.names = ("Intercept",) * intercept + (
            x.names or tuple(f"x{j + 1}" for j in range(x.count))
        )
        self.intercept, self.options = intercept, options
        self.has_offset = "offset" in problems.parts
        #: What picks the columns of new rows.
        self.columns = x.design.recipe if x.design else x.names
        self.compiled = self.fits_kernels = len(self.names) <= _MOST_COLUMNS
        self.clusters: list[Array] = []

    def use_covariance(self, problems: Problems, cov: Any, clusters: Any, lags: Any) -> None:
        """Check these arguments. Sandwiches are found in lanes, or else by single fits."""
        x = problems.parts["X"]
        request = sandwich.check_request(cov, clusters, lags, x.table)
        problems.check_aligned(request.groupings)
        self.clusters = [np.ma.masked_less(way.codes, 0) for way in request.groupings]
        self.options |= {"cov": cov, "lags": lags}
        self.cov, self.lags = cov, request.lags
        if cov == "HAC" and request.lags != 0:
            indexes = (part.index for part in problems.parts.values() if part.index is not None)
            check_order(next(indexes, None), 'cov="HAC"', problems.groups, either_way=True)

    def classic(self) -> Self:
        """For outputs that do not depend on `cov`."""
        other = copy.copy(self)
        other.cov = "classic"
        return other

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        if self.cov == "classic":
            return self.lane_values // (problems.columns + 1)
        return 0 if len(self.clusters) > 1 else ROOM // WIDTH // (problems.columns + 1)

    def lanes(self, problems: Problems, rows: int, spare: int = 0) -> tuple[Lanes, Array]:
        """With room for `spare` more rows. Also returns the rounding in each column."""
        first = int(self.intercept)
        if self.cov == "HAC":  # Its runs reach past the end.
            rows += min(sandwich.count_lags(self.lags, rows), rows)
        plan = Plan(len(self.names), first, stride_for(rows + spare), first)
        plan.offset = self.has_offset and first + problems.first_column("offset")
        plan.shared = all(map(problems.is_shared, problems.parts.keys() - {"y", "offset"}))
        floats = (first + problems.columns) * plan.stride
        return new_lanes(problems, plan, floats), self.tolerances(problems)

    def tolerances(self, problems: Problems) -> Array:
        found = [TOLERANCE] * self.intercept
        for bits, (_, count) in zip(digits(problems), problems.blocks, strict=True):
            found += [max(2.0 ** (1 - bits), TOLERANCE)] * count
        return np.array(found)

    def sandwich(self, rows: int, linear: bool) -> sandwich_lanes.Sandwich:
        table = slots = np.zeros(1, np.int64)
        if self.cov == "cluster":
            table = np.ascontiguousarray(np.ma.getdata(self.clusters[0]), np.int64)
            slots = np.full(table.max() + 1, -1)
        elif self.cov == "HAC":
            table = np.array([min(sandwich.count_lags(self.lags, n), n) for n in range(rows + 1)])
        kind = getattr(sandwich_lanes, self.cov.upper())
        return bundle(sandwich_lanes.Sandwich, kind, linear, table, slots)

    @property
    def has_loop(self) -> bool:
        """Whether the general loop serves. If not, what the lanes leave goes to single fits."""
        return self.cov == "classic"

    def worker(self, problems: Problems, job: Job) -> Worker:
        return self.loop(problems, job) if self.has_loop else partial(hand_over, job)

    def loop(self, problems: Problems, job: Job) -> Worker:
        """The general loop."""
        raise NotImplementedError

    def arguments(self, problems: Problems, b: int) -> dict[str, Any]:
        """Of the single fit's function."""
        arguments: dict[str, Any] = {**problems.one(b), **self.options}
        if self.clusters:
            rows = problems.rows_of(b)
            arguments["clusters"] = [codes[rows] for codes in self.clusters]
        return arguments | {"intercept": self.intercept, "missing": "drop"}

    def source(self, problems: Problems, job: Job) -> Rows:
        """The job's buffer."""
        parts = buffer_parts(problems, job)
        weights, offset = parts.get("weights"), parts.get("offset")
        return MemoryRows(parts["X"], parts["y"], weights, offset, self.intercept)

    def linear_machine(self, problems: Problems, job: Job) -> tuple[Machine, LinearPasses]:
        """Set up least squares on the job's buffer."""
        return linear_machine(problems, self.source(problems, job))


def linear_machine(problems: Problems, source: Rows) -> tuple[Machine, LinearPasses]:
    machine = new_machine(source, np.zeros(source.layout.state_size), digits(problems))
    return machine, LinearPasses(*(step.job for step, _, _ in linear_passes(source.layout)))


def reweighted(fit: IRLS, precisions: list[int], tol: float, max_steps: int) -> Reweighted:
    """From a fit to a job's buffer, whose controls have been set."""
    steps = reweighted_steps(fit.layout, fit.rule, fit.rescale, False, 1)
    passes = (steps[stage].job for stage in (QR_PASS, GRADIENT, loop.SEPARATION_CHECK, loop.SIZES))
    machine, precise = (
        new_machine(fit.source, fit.state, precisions),
        FREE_REFINEMENT // fit.layout.p,
    )
    return bundle(Reweighted, machine, *passes, fit.controls.copy().values, precise, tol, max_steps)


class DesignBatch(BatchFit):
    _fitter: DesignFitter
    #: The residual standard error, for a model whose new responses have an interval.
    _noise: Any = None
    #: None if every problem has full rank.
    _null_spaces: NullSpaces | None = None
    #: As `coef`, but NaN for aliased columns alone. Predictions are made from these.
    _fitted_coef: Array

    def _conclude(self) -> None:
        self.__dict__["_fitted_coef"] = self.coef
        causes = {}
        if self._measures.status.max() > Status.OK:
            self._find_null_spaces()
            causes = self._causes()
        status.warn_of_all(self._rows(), self._measures, causes)

    def _find_null_spaces(self) -> None:
        """Find what deficient problems can estimate, and blank coefficients that lost a level."""
        aliased = np.isnan(self.coef).reshape(-1, len(self.names))
        aliased &= (self._measures.status <= Status.NOT_CONVERGED)[:, None]
        if not aliased.any():
            return
        complete = self._measures.n_dropped == 0
        spaces, places = found = find_null_spaces(self._rows(), self._fitter, aliased, complete)
        self.__dict__["_null_spaces"] = found
        confounded = (spaces.confounded[places] & (places >= 0)[:, None]).reshape(self.coef.shape)
        for name in ("coef", "se"):
            self.__dict__[name] = read_only(np.where(confounded, np.nan, getattr(self, name)))

    def _causes(self) -> dict[int, str]:
        """Name the columns or levels behind the statuses that the batch warns of."""
        problems, causes = self._rows(), {}
        x = problems.parts["X"]
        if self._null_spaces is not None:
            involved = np.logical_or.reduce(self._null_spaces.spaces.involved)
            names = describe_columns(self.names, involved, x.design.recipe if x.design else None)
            causes[Status.RANK_DEFICIENT] = f". The dependences involve {names}"
        separated = np.flatnonzero(self._measures.status == Status.SEPARATED)
        for b, fit in status.refit(problems, self._fitter, separated[:1]):
            if cause := describe_separation(fit, x, problems.rows_of(b)):
                causes[Status.SEPARATED] = f". The cause there is {cause}"
        return causes

    def _single(self, place: int) -> Any:
        fit, p = super()._single(place), len(self.names)
        shown, fitted = (coef.reshape(-1, p)[place] for coef in (self.coef, self._fitted_coef))
        confounded = np.isnan(shown) & ~np.isnan(fitted)
        return fit._confounding(confounded) if confounded.any() else fit

    def _where_estimable(self, values: Array) -> Array:
        """Blank, in place, fitted values or residuals at rows that the fits cannot predict."""
        if self._null_spaces is not None and "weights" in self._rows().parts:
            values[inestimable_rows(self)] = np.nan
        return values

    def _row_fitter(self) -> Fitter:
        return self._fitter.classic()

    def _linear_step(self, wanted: int) -> Step:
        return Step(outputs.row_step, 0, option=wanted)

    @lazy
    def fitted(self) -> Array:
        """In the shape of y. NaN at dropped rows, and throughout a fit that failed."""
        step = self._linear_step(outputs.FITTED)
        return self._where_estimable(self._per_row(step, lambda fit: fit.fitted))

    @lazy
    def resid(self) -> Array:
        """y − `fitted`."""
        step = self._linear_step(outputs.RESIDUALS)
        return self._where_estimable(self._per_row(step, lambda fit: fit.resid))

    def predict(
        self,
        new: Any,
        *,
        by: Any = None,
        offset: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        scale: str = "response",
        weights: Any = None,
    ) -> Any:
        """Predictions: an array or, with `interval`, a `Prediction`.

        `new` of shape (m, p) is given to every fit, and one of shape (..., m, p) has each fit's own
        rows. Either way the result has the batch's axes and then m. For groups, `by` instead
        gives each new row's key, and the result has one value for each row, which is NaN for an
        unknown key. After a formula, the keys are taken from `new` if it has their columns. A row
        that its fit cannot estimate, such as a level that the group lacks, gives NaN.

        >>> import fastreg as fr
        >>> fits = fr.batch.ols([1, 2, 3, 1, 2, 3], [2, 4, 6, 9, 8, 7], by=list("aaabbb"))
        >>> fits.predict([4, 5]), fits.predict([4, 5], by=["b", "a"])
        (array([[ 8., 10.],
               [ 6.,  5.]]), array([ 6., 10.]))
        """
        check_interval(interval, scale, self._noise is not None)
        rows = linear_rows(self, new, by, offset, weights, interval)
        parts = with_interval(
            self, rows, *linear_parts(self, rows, bool(interval)), interval, level
        )
        if scale == "response":
            parts = self._to_response(parts)
        return Prediction(*parts) if interval else parts[0]

    def _to_response(self, parts: list[Array]) -> list[Array]:
        return parts
