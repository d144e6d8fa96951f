"""The labels and the memory with which a batch's kernels find a robust covariance."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastreg_kernels.batch import lane_groups
from fastreg_kernels.batch.lane_groups import INTEGERS, LaneSandwich
from fastreg_kernels.batch.lanes import Lanes, Plan
from fastreg_kernels.batch.sandwich_lanes import use_sandwich
from fastreg_kernels.batch.sandwiches import LoopSandwich
from fastreg_kernels.engine.sweep import Pass
from fastreg_kernels.jit.target import WIDTH

from ...data.columns import Array
from ...data.labels import Grouping, declared_order, factorise
from ...inference.covariance.driscoll_kraay import time_order
from ...inference.covariance.estimator import CovEstimator
from ...inference.covariance.newey_west import Lagged
from ...rows.buffers import aligned, bundle
from ..lanes import UNUSED

#: The kinds of covariance that the kernels can compute. Any other is left to single fits.
KINDS = {
    name: getattr(lane_groups, name.upper())
    for name in ("HC0", "HC1", "HC2", "HC3", "cluster", "CR3", "HAC", "driscoll_kraay")
}
NO_LANES = bundle(Lanes, Plan(), *[UNUSED] * 5)
#: What the lanes and the general loops take for the classic covariance.
CLASSIC = bundle(LaneSandwich, 0, lane_groups.CLASSIC, False, 0, 0, *[UNUSED] * 4, NO_LANES)
CLASSIC_LOOP = LoopSandwich(0, 0, Pass(), NO_LANES, CLASSIC)


def to_codes(role: str, ways: Sequence[Grouping]) -> Array:
    """Return a row of codes for each way, with −1 for a missing label. Times keep their order."""
    if role != "time":
        return np.array([way.codes for way in ways], np.int64)
    rows = []
    for way in ways:
        codes, times, _ = factorise(role, way.labels, "one label", False)
        ranks = np.argsort(time_order(times, declared_order(role, way.labels)))
        rows.append(np.append(ranks, -1)[codes])
    return np.array(rows, np.int64)


@lru_cache(maxsize=16)
def _lag_table(estimator: Lagged[Any], stop: int) -> Array:
    """Return the lags for each length of series before `stop`, or that length if it is less."""
    return np.array([min(estimator.count_lags(n), n) for n in range(stop)])


def new_sandwich(
    estimator: CovEstimator[Any], is_linear: bool, codes: Array | None, spare: Lanes
) -> LaneSandwich:
    """Return a thread's means of finding a covariance, in lanes that are like the `spare` ones."""
    kind, plan = KINDS[estimator.name], spare.plan
    rows = plan.stride // WIDTH
    table = _lag_table(estimator, rows) if isinstance(estimator, Lagged) else UNUSED
    labels = (0, 0, UNUSED) if codes is None else (*codes.shape, codes)
    memory = np.empty(INTEGERS * rows, np.int64), aligned(plan.p * plan.stride, np.empty)
    return bundle(
        LaneSandwich, use_sandwich.address, kind, is_linear, *labels, table, *memory, spare
    )
