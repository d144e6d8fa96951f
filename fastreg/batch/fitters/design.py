"""What the fitters of models with a design share: their lanes, sandwiches and compiled loops."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np

from fastreg_kernels.batch.evaluation import evaluate_each, evaluate_lanes
from fastreg_kernels.batch.job import Job, Machine
from fastreg_kernels.batch.lane_groups import LaneSandwich
from fastreg_kernels.batch.lanes import Lanes, Plan
from fastreg_kernels.batch.linear import LinearPasses
from fastreg_kernels.batch.reweighted import Reweighted
from fastreg_kernels.batch.sandwiches import LoopSandwich, replace_errors
from fastreg_kernels.engine.layout import Layout, plan
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear.factor import TOLERANCE

from ...data.columns import Array, Columns
from ...data.labels import take_rows, to_roles
from ...inference.covariance.estimator import CovEstimator
from ...inference.covariance.newey_west import Lagged
from ...inference.estimates import coefficient_names
from ...rows.base import Rows
from ...rows.buffers import bundle
from ...rows.descriptors import reader_of
from ...rows.memory import MemoryRows
from ...rows.step import Step
from ...solvers.irls.driver import IRLS
from ...solvers.irls.passes import loop_jobs
from ...solvers.qr import FREE_REFINEMENT, linear_passes
from ...support.saved import require, saved
from ..lanes import ROOM, new_lanes, stride_for, to_points
from ..problems import Problems
from ..running import (
    ESTIMATES,
    HAND_OVER,
    Fitter,
    OutputSpec,
    Tier,
    Worker,
    buffer_parts,
    calling,
    digits,
    in_lanes,
    new_machine,
)
from . import sandwiches

#: With more coefficients, a fit's own work dwarfs that of calling it from Python.
_MOST_COLUMNS = 128

#: The row steps that give the linear predictor, and y less that.
FITTED = Step(outputs.row_step, 0, option=outputs.FITTED)
RESIDUALS = Step(outputs.row_step, 0, option=outputs.RESIDUALS)
#: The flags of a row step that gives the two factors of the scores.
SCORES = outputs.WEIGHTED_RESIDUALS | outputs.WHITENED


@saved(
    None,
    "names intercept columns terms units cov",
    omit="*",
    restore=lambda own: require(type(own.intercept) is bool, "the intercept and its type"),
)
class DesignFitter(Fitter):
    """A model whose problems have the parts X, y, weights and offset."""

    #: The single fit's function.
    function: Callable[..., Any]
    #: Past this many values in a problem, the general loop is faster than a lane.
    lane_values = 1 << 13
    group_values = 3 << 19
    #: Whether the model is least squares, whose clustered covariance allows for its rank.
    is_linear = False
    #: The covariance's estimator, and the codes of any role that it has, with a row for each way.
    estimator: CovEstimator[Any] | None = None
    codes: Array | None = None
    #: Each problem's estimates, with 0 for an aliased column, for a run that only evaluates them.
    coef: Array | None = None

    def __init__(self, problems: Problems, intercept: bool, **options: Any) -> None:
        """`options` are passed to the single fit's function."""
        x = problems.parts["X"]
        self.names = coefficient_names(x.names, x.count, intercept)
        self.intercept, self.options = intercept, options
        #: What picks the columns of new rows: a formula's `ModelSpec`, their names, or None.
        self.columns = x.spec or x.names
        self.terms = x.spec.terms if x.spec else ()
        #: The physical units of each part that there is, or None for plain numbers.
        self.units = {name: part.units for name, part in problems.parts.items()}
        self.compiled = self.fits_kernels = len(self.names) <= _MOST_COLUMNS
        #: For each of the covariance's roles, its vectors with a label for each row.
        self.roles: dict[str, list[Any]] = {}

    def use_covariance(
        self, problems: Problems, estimator: CovEstimator[Any] | None, roles: Mapping[str, Any]
    ) -> Problems:
        """Take what `choose_covariance` returned, and check that it suits the problems.

        Return those, with one more part if any label is missing: NaN there, to drop the row.
        """
        if estimator is None:
            return problems
        self.cov, self.estimator = estimator.name, estimator
        self.options |= {"cov": estimator.name, **estimator.options}
        for role, ways in to_roles(roles, problems.parts["X"].table).items():
            problems.check_aligned(ways)
            self.roles[role] = [way.labels for way in ways]
            if self.cov in sandwiches.KINDS:  # Codes are quicker to read than labels.
                self.codes = sandwiches.to_codes(role, ways)
                self.roles[role] = [np.ma.masked_less(own, 0, copy=False) for own in self.codes]
        indexes = (part.index for part in problems.parts.values() if part.index is not None)
        estimator.check_order(next(indexes, None), problems.groups)
        if self.codes is None or self.codes.min(initial=0) >= 0:
            return problems
        gaps = np.where((self.codes < 0).any(axis=0), np.nan, 0.0)
        block, role = gaps if problems.groups else gaps[None, :, None], estimator.roles[0]
        part = Columns.from_blocks(role, len(gaps), [(block, 1)], flat=True)
        return problems.with_parts({**problems.parts, role: part})

    def layout(self, with_offset: bool) -> Layout:
        """Return the layout that new rows must have."""
        has_offset = with_offset and "offset" in self.units
        return plan(1, len(self.names), 1, self.intercept, False, has_offset, False, 0, 0)

    def evaluating(self, coef: Array) -> Self:
        """Return the fitter for FITTED and RESIDUALS, which fits again only where terms cancel."""
        return self.but(coef=coef)

    def select(self, places: Array) -> Self:
        return super().select(places).but(coef=None if self.coef is None else self.coef[places])

    def tiers(self, problems: Problems, request: OutputSpec) -> list[Tier]:
        tiers = super().tiers(problems, request) if self.has_kernels else [HAND_OVER]
        if self.coef is None:
            return tiers
        coef, rows = to_points(self.coef), DesignFitter.lane_rows(self, problems, request)

        def lane_worker(problems: Problems, rows: int, job: Job) -> Worker:
            return calling(evaluate_lanes, job, self.lanes(problems, rows)[0], coef)

        each = Tier(lambda job: calling(evaluate_each, job, self.plan(problems, 0), coef))
        return [*in_lanes(problems, rows, lane_worker, 1.0), each, *tiers]

    def options_of(self, b: int) -> dict[str, Any]:
        """Return the options that problem b's single fit has."""
        return self.options | {name: values.item(b) for name, values in self.varying.items()}

    def arguments(self, problems: Problems, b: int) -> dict[str, Any]:
        """Return the arguments of the single fit's function for problem b."""
        arguments: dict[str, Any] = {**problems.one(b), **self.options_of(b)}
        for role, ways in self.roles.items():
            arguments[role] = [take_rows(labels, problems.rows_of(b)) for labels in ways]
        return arguments | {"intercept": self.intercept, "missing": "drop"}

    def single(self, problems: Problems, b: Any) -> Any:
        return self.function(**self.arguments(problems, b))

    def lane_rows(self, problems: Problems, request: OutputSpec) -> int:
        if self.cov == "classic":
            return self.lane_values // (problems.columns + 1)
        return ROOM // WIDTH // (problems.columns + 1)

    def plan(self, problems: Problems, rows: int) -> Plan:
        """Return the layout of the columns in lanes of so many rows."""
        first = int(self.intercept)
        offset = "offset" in self.units and first + problems.first_columns.get("offset", -1)
        shared = problems.differ_only_in("y", "offset")
        return Plan(len(self.names), first, stride_for(rows), first, offset, shared)

    def lanes(self, problems: Problems, rows: int, spare: int = 0) -> tuple[Lanes, Array]:
        """Return a thread's lanes, with room for `spare` more rows, and the `tolerances`."""
        plan = self.plan(problems, rows + spare + self._lags(rows))  # Moving sums pass the end.
        floats = (plan.first + problems.columns) * plan.stride
        return new_lanes(problems, plan, floats), self.tolerances(problems)

    def tolerances(self, problems: Problems) -> Array:
        """Return the relative rounding in each column, starting with any intercept."""
        return _tolerances(self.intercept, *[(x.dtype, count) for x, count in problems.blocks])

    def sandwich(self, problems: Problems, lanes: Lanes) -> LaneSandwich:
        """Return a thread's means of finding the covariance in these lanes."""
        if self.cov == "classic" or self.estimator is None:
            return sandwiches.CLASSIC
        spare = new_lanes(problems, lanes.plan, len(np.asarray(lanes.data)))
        return sandwiches.new_sandwich(self.estimator, self.is_linear, self.codes, spare)

    def loop_sandwich(self, problems: Problems, scores: Step) -> LoopSandwich:
        """Return the same for a general loop, whose whitened rows come from the step `scores`."""
        if self.cov == "classic":
            return sandwiches.CLASSIC_LOOP
        rows = min(DesignFitter.lane_rows(self, problems, ESTIMATES), problems.most_rows)
        lanes = self.lanes(problems, rows)[0]
        own = scores.job, lanes, self.sandwich(problems, lanes)
        return LoopSandwich(replace_errors.address, rows, *own)

    def _lags(self, rows: int) -> int:
        """Return the lags for so many rows or times, or 0 for a covariance that has none."""
        if self.cov == "classic" or not isinstance(self.estimator, Lagged):
            return 0
        return min(self.estimator.count_lags(rows), rows)

    @property
    def has_kernels(self) -> bool:
        """Whether the kernels can find the covariance. If not, single fits do."""
        if self.cov not in sandwiches.KINDS:
            return self.cov == "classic"
        return self.cov == "cluster" or self.codes is None or len(self.codes) == 1

    def buffer_rows(self, problems: Problems, job: Job) -> Rows:
        """Return the job's buffer as the rows of a single fit."""
        parts = buffer_parts(problems, job)
        weights, offset = parts.get("weights"), parts.get("offset")
        return MemoryRows(parts["X"], parts["y"], weights, offset, self.intercept)


@lru_cache(maxsize=64)
def _tolerances(intercept: bool, *blocks: tuple[np.dtype[Any], int]) -> Array:
    """Return the `tolerances` for blocks of these dtypes, with so many columns each."""
    own = [max(2.0 ** (1 - reader_of(dtype).digits), TOLERANCE) for dtype, _ in blocks]
    return np.repeat([TOLERANCE, *own], [int(intercept), *(count for _, count in blocks)])


def linear_machine(problems: Problems, rows: Rows) -> tuple[Machine, LinearPasses]:
    """Set up least squares on the `rows` of a job's buffer."""
    machine = new_machine(rows, np.zeros(rows.layout.state_size), digits(problems))
    return machine, LinearPasses(*(step.job for step, _, _ in linear_passes(rows.layout)))


def irls_machine(fit: IRLS, precisions: list[int], tol: float, max_steps: int) -> Reweighted:
    """Set up IRLS on a job's buffer, from a fit to it whose controls have been set."""
    passes = loop_jobs(fit.layout, fit.rule, fit.rescale)
    machine = new_machine(fit.rows, fit.state, precisions)
    precise = FREE_REFINEMENT // fit.layout.p
    return bundle(Reweighted, machine, *passes, fit.controls.copy().values, precise, tol, max_steps)
