"""The starts of a batch of ready curves, which are found by a run of their own."""

from contextlib import suppress

import numpy as np

from fastreg_kernels.batch.guesses import guess_each
from fastreg_kernels.batch.job import Job
from fastreg_kernels.nonlinear.guesses import STARTS

from ...data.columns import Array
from ...solvers.lm import ready
from ...support.errors import FitError
from ..lanes import to_points
from ..lazy import map_blocks
from ..measures import Status
from ..problems import Problems
from ..running import ESTIMATES, Tier, Worker, calling, run_tiers
from ..starts import StartsAndBounds
from .curves import CurveFitter

#: Floats in a thread's tables, which serve all problems that have one x.
_TABLES = 1 << 20


def _guess(problems: Problems, fitter: CurveFitter, start: Array) -> StartsAndBounds:
    """Return the fitter's box with these starts, whose NaN are replaced wherever they can be."""
    fitter = fitter.but(box=fitter.box._replace(start=start))
    if not problems.is_lazy:
        return _search(problems, fitter)
    count, p = problems.count, len(fitter.names)
    first, others = np.full((count, p), np.nan), np.full((count, STARTS - 1, p), np.nan)
    for places, box in map_blocks(_search, problems, fitter):
        first[places], others[places] = box.start, box.others
    return fitter.box._replace(start=first, others=others)


def _search(problems: Problems, fitter: CurveFitter) -> StartsAndBounds:
    """Return the fitter's box with the starts that the search finds for problems in memory."""
    model, box, start = fitter.model_of(), fitter.box, fitter.box.start
    if fitter.varying:
        start = np.broadcast_to(start, (problems.count, len(model.names)))
    bounds = ready.search_bounds(fitter.model_of((slice(None), None)), start, box.lower, box.upper)
    found = np.full((problems.count, STARTS, bounds.shape[-1]), np.nan)
    positive = fitter.options.loss == "poisson"

    def new_worker(job: Job) -> Worker:
        search = ready.new_search(fitter.model, bounds, positive, job.shape.capacity, _TABLES)
        last = np.ones(2 * job.shape.stride)
        return calling(guess_each, job, search, search.sizes, to_points(bounds), last, found)

    tier = Tier(new_worker, fitter.cost)
    codes = run_tiers(problems, [tier], len(model.names), ESTIMATES).measures.status
    for b in np.flatnonzero(codes == Status.HANDED_OVER).tolist():
        with suppress(FitError):
            own, rows = bounds[b if len(bounds) > 1 else 0], fitter.curve_of(problems, b).rows
            found[b] = ready.guess_rows(model, own, positive, rows)
    free = ready.free_places(model) if model.fixed else slice(None)
    first, others = (np.ascontiguousarray(found[:, k, free]) for k in (0, slice(1, None)))
    ready.to_usual_forms(model, first, None, bounds[:, 0, free], bounds[:, 1, free])
    return box._replace(start=first, others=others)


def self_started(problems: Problems, fitter: CurveFitter, shared: list[int]) -> StartsAndBounds:
    """Return the box of a ready curve with all its starts.

    If some parameters are `shared`, the others are sought again with those at their medians.
    """
    given = fitter.box.start
    if not np.isnan(given).any():
        return fitter.box
    ready.check_predictor(fitter.model, fitter.x)
    if problems.differ_only_in("y", "weights"):
        ready.check_sign(fitter.model, problems.parts["x"].array)
    box = _guess(problems, fitter, given)
    if not (shared and np.isfinite(box.start).any()):
        return box
    held = np.array(np.broadcast_to(given, box.start.shape))
    found = np.sort(box.start[:, shared][np.isfinite(box.start).all(axis=1)], axis=0)
    held[:, shared] = found[len(found) // 2]  # The mean of two slopes of opposite signs is no use.
    return _guess(problems, fitter, held)
