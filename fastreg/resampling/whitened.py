"""The quick way for least squares on data that fit the cache: several resamples in one pass."""

import threading

import numpy as np

from fastreg_kernels.engine.layout import PANEL, round_up
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.resampling.linear import solve_resamples, work_size

from ..data.columns import Array
from ..rows.base import Rows
from ..rows.schedule import job_size
from ..solvers.solution import Solution
from .scheme import Scheme

#: Floats in the whitened rows and one thread's counts, and the most columns.
_ROOM, _COLUMNS = 1 << 21, 128
#: Under this pivot, the normal equations could lose more than three digits.
_LEAST_PIVOT = 1e-3


def is_worthwhile(rows: Rows, n_rows: int) -> bool:
    """Return whether a whitened copy of so many of these rows is small enough to pay."""
    columns = rows.layout.p + rows.layout.k
    return not rows.costs.gram_rounding and columns <= _COLUMNS and n_rows * (columns + 8) <= _ROOM


class Whitened:
    """Least squares for resamples, from whitened rows. See `fastreg_kernels.resampling.linear`."""

    def __init__(self, rows: Rows, solution: Solution, scheme: Scheme) -> None:
        kept, self.scheme = solution.kept, scheme
        self.p, self.k = solution.rank, solution.n_responses
        self.z, filled = np.zeros((scheme.rows, round_up(self.p + self.k, PANEL))), 0
        for block, values in solution.per_row_blocks(rows, "weighted_residuals", "whitened"):
            used = scheme.used[block]
            part = self.z[filled : (filled := filled + int(used.sum()))]
            part[:, : self.p] = values.vectors[used][:, kept]
            part[:, self.p : self.p + self.k] = values.responses.T[used]
        self.coef, self.inverse = solution.coefficients(), solution.inverse()[:, kept]
        self.units = solution.column_scales / solution.response_scales[:, None]
        self._local, (n_rows, width) = threading.local(), self.z.shape
        cost = n_rows * (2 + 0.02 * width * width) + 0.02 * width**3 + 500
        #: Resamples in a job.
        self.size = job_size(cost, WIDTH)

    def solve(self, first: int, end: int) -> tuple[Array, Array]:
        """Return the coefficients of some resamples, and whether each can be trusted."""
        (rows, width), p, k = self.z.shape, self.p, self.k
        if not hasattr(self._local, "buffers"):
            self._local.buffers = np.empty((WIDTH, rows)), np.empty(work_size(width))
        counts, work = self._local.buffers
        starts = range(first, end, WIDTH)
        out = np.empty((len(starts), k * p + 1, WIDTH))
        for start, part in zip(starts, out, strict=True):
            solve_resamples(rows, p, k, width, self.z, self.scheme.draw(start, counts), work, part)
        found = out.transpose(0, 2, 1).reshape(-1, k * p + 1)[: end - first]
        moves = np.einsum("ij,bkj->bki", self.inverse, found[:, :-1].reshape(len(found), k, p))
        return self.coef + moves * self.units, found[:, -1] > _LEAST_PIVOT
