"""R from the Gram matrix of dense columns, at half the arithmetic of Householder reflections.

A Cholesky factor magnifies rounding by κ² where reflections do so by κ, so it serves only where κ
is small. A sample of the rows shows which columns make κ large. Those, and the responses, are
replaced in each tile by their residuals from the sample's regressions on earlier columns. That
changes the data by no more than reflections would, and is undone in the factor. The method is
preconditioned CholeskyQR (Fan, Guo and Lin, 2021), for only the columns that need it. If that
would be dear because each column is much like the one before, as lags and spectra are, the columns
are first differenced once or twice, as in Cochrane and Orcutt (1949).

The sample affects the speed alone: the factor of all the rows is accepted only if it passes
`keeps_digits` and leaves enough of each response. If the sample shows that it would not, or that
preconditioning would cost too much, reflections are used at once.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fastreg_kernels.engine.layout import MAX_HEIGHT, USED, Layout, round_up
from fastreg_kernels.engine.rank import LANES
from fastreg_kernels.engine.sums import merge_sums
from fastreg_kernels.linear import gram, steps
from fastreg_kernels.linear.gram import CERTIFIED, POOR_DESIGN, POOR_RESPONSES, PRODUCTS

from ..data.columns import Array
from ..support.frozen import quiet
from .factor import MOST_LOSS, column_squares, eliminate_all, estimate_loss, keeps_digits
from .schedule import PIPELINE_COLUMNS, pipeline_copies
from .step import Step

#: With fewer columns, reading the rows takes most of the time of either method.
_LEAST_COLUMNS = 2
#: Rough nanoseconds of reflections that repay the sample and the further calls.
_LEAST_EFFORT = 3e5
#: Rows for each column in the least sample, and samples in the least data.
_SAMPLE_ROWS, _LEAST_SAMPLES = 2.5, 3
#: A sample grows to this many tiles while it is under one in `_SPARSEST` of the rows.
_SAMPLE_TILES, _SPARSEST = 16, 128
#: Preconditioning is dearer than reflections if the depths add up to more than about this times p².
_MOST_DEPTH = 0.2
#: The share of the permitted loss that a sample may show, so that all the rows will seldom fail.
_MARGIN = 0.6
#: A column is differenced if the one before explains this share of its variance.
_LEAST_SHARED = 0.5
#: The rounding of a third round of differences could grow as the first two are undone.
_MOST_DIFFERENCES = 2


def pays(layout: Layout, step: Step, rows: int) -> bool:
    """Return whether a step is the QR update of all the rows, at a size that suits `DenseGram`."""
    return (
        step.run in (steps.plain_qr_step, steps.weighted_qr_step)
        and step.every == 1
        and layout.p >= max(_LEAST_COLUMNS, 2 * layout.k)
        and rows * step.cost >= _LEAST_EFFORT
        and rows >= _LEAST_SAMPLES * _least_sample(layout)
    )


def _least_sample(layout: Layout) -> int:
    return round_up(int(_SAMPLE_ROWS * layout.p), MAX_HEIGHT)


@lru_cache(maxsize=256)
def summing_step(layout: Layout, copies: int, every: int) -> Step:
    """Return the step that sums one tile in `every`. With no `copies`, it skips the design."""
    width = layout.p + layout.k
    return Step(
        gram.gram_step,
        cost=layout.columns * (0.5 + (0.01 * width if copies else 0.1 * layout.k)),
        merge=merge_sums,
        size=PRODUCTS + (copies * width or layout.k) * layout.columns,
        shifted=bool(layout.plain),
        option=copies,
        pipelined=layout.pivots > PIPELINE_COLUMNS and copies > 0,
        every=every,
    )


class DenseGram:
    """One attempt at the total of a QR pass over rows in memory.

    `sweep(step, state, start, stop, total)` sums some rows and returns their checksum, and `verify`
    takes the checksum of them all.
    """

    def __init__(
        self,
        layout: Layout,
        rows: int,
        sweep: Callable[[Step, Array, int, int, Array], int],
        verify: Callable[[int], None],
        state: Array,
    ) -> None:
        self.layout, self.rows, self.sweep, self.verify = layout, rows, sweep, verify
        width = layout.p + layout.k
        #: The solver's scales and shifts, and then the preconditioner, at first the identity.
        self.state = np.append(state[: layout.factor], 0.0)
        self.squares, self.least = np.empty(width), np.empty(width)

    def factor(self, total: Array) -> bool:
        """Fill `total` as a QR pass would, or return False."""
        layout, least = self.layout, _least_sample(self.layout)
        if layout.pivots > PIPELINE_COLUMNS and self.rows < _SPARSEST // 4 * least:
            # Such a sample is too large to waste, so it is the first rows, in pairs of tiles.
            known, every = round_up(least, 2 * MAX_HEIGHT), 1
        else:
            wanted = max(least, min(self.rows // _SPARSEST, _SAMPLE_TILES * MAX_HEIGHT))
            known, every = 0, self.rows // wanted
        sums = self._sum(0, known or self.rows, every)[0]
        verdict = self._judge(sums, total, final=False)
        # A second try has the factor of all the rows, in case the sample was unlike them.
        for _ in range(2):
            if verdict is None:
                break
            differences = 0
            while (cost := self._precondition(total, differences)) is None:
                if differences == _MOST_DIFFERENCES or not self._difference(total, differences):
                    return False
                differences += 1
            if cost or not known:  # The sums so far are of no more use, and may be large.
                known, sums = 0, np.empty(0)
            sums = self._sum_all(known, sums)
            if (verdict := self._judge(sums, total, final=True)) == CERTIFIED:
                return True
            known = self.rows if verdict == POOR_RESPONSES and not cost else 0
        if np.isfinite(self.squares).all():
            return False
        total[:] = np.nan  # The solver finds the bad value or sets the scales.
        return True

    def _precondition(self, total: Array, differences: int) -> int | None:
        """Choose a preconditioner by which the rows behind `total` pass, and return its cost."""
        layout, p, rows = self.layout, self.layout.p, total[self.layout.counts + USED]
        allowed = _MARGIN * MOST_LOSS * rows / max(rows - p, rows / 2, 1)
        depth, budget, probes = 0, int(_MOST_DEPTH * p * (p + 20)), np.empty(LANES * p)
        u = np.empty_like(total)
        self._make_room(budget + p)  # for the column that breaks the budget
        while depth <= p < rows:
            u[:], self.state[layout.factor] = total, differences
            cost: int = gram.precondition(layout, u, depth, budget, probes, self.state)
            if cost < 0:
                break
            factor = u[: p * layout.columns].reshape(p, -1)
            if estimate_loss(factor, self._judged(column_squares(factor))) <= allowed:
                self._make_room(cost)
                return cost + differences * p
            # No one column is weak, but the later ones between them nearly give an early one.
            depth = 4 * depth or 2
        return None

    def _make_room(self, depths: int) -> None:
        """Resize the state for differences, responses, and design columns of these total depths."""
        layout, whole = self.layout, self.layout.k + _MOST_DIFFERENCES
        size = layout.factor + 1 + whole * (gram.ENTRY + layout.p) + layout.p * gram.ENTRY + depths
        self.state.resize(size, refcheck=False)

    @quiet()
    def _difference(self, total: Array, number: int) -> bool:
        """Difference the columns of R that are much like the one before, if any, and note how."""
        layout, p = self.layout, self.layout.p
        r = total[: p * layout.columns].reshape(p, -1)[:, :p]
        centred = r[layout.intercept :]
        squares = column_squares(centred)
        products = np.einsum("ij,ij->j", centred[:, :-1], centred[:, 1:])
        slopes = products / squares[:-1]
        slopes = np.where(slopes * products > _LEAST_SHARED * squares[1:], slopes, 0.0)
        r[:, 1:] -= slopes * r[:, :-1]
        entry = self.state[layout.factor + 1 + number * (gram.ENTRY + p) :][: gram.ENTRY + p]
        entry[: gram.ENTRY + 1], entry[gram.ENTRY + 1 :] = 0, slopes
        return bool(slopes.any())

    def _judged(self, squares: Array) -> Array:
        """Return the squares whose errors matter. One in the intercept's only moves the centre."""
        squares[: self.layout.intercept] = 0
        return squares[: self.layout.p]

    def _sum(self, start: int, stop: int, every: int = 1) -> tuple[Array, int]:
        """Return the counts and the products of some rows, and their checksum."""
        copies = pipeline_copies(self.layout, (stop - start) // every)
        step = summing_step(self.layout, copies, every)
        checksum = self.sweep(step, self.state, start, stop, sums := np.empty(step.size))
        size = (step.size - PRODUCTS) // copies
        for first in range(PRODUCTS + size, step.size, size):
            sums[PRODUCTS : PRODUCTS + size] += sums[first : first + size]
        sums.resize(PRODUCTS + size, refcheck=False)  # which frees the other copies
        return sums, checksum

    def _sum_all(self, known: int, sums: Array) -> Array:
        """Return the sums of all the rows, given the design's `sums` over the first `known`."""
        layout, p, checksum = self.layout, self.layout.p, 0
        if known:
            step = summing_step(layout, 0, 1)
            checksum = self.sweep(step, self.state, 0, known, own := np.empty(step.size))
            products = own[PRODUCTS:].reshape(layout.k, layout.columns)[:, : p + layout.k]
            sums[PRODUCTS:].reshape(-1, layout.columns)[:, p : p + layout.k] = products.T
        if known < self.rows:
            later, rest = self._sum(known, self.rows)
            sums, checksum = np.add(sums, later, sums) if known else later, checksum + rest
        self.verify(checksum)
        return sums

    def _judge(self, sums: Array, total: Array, final: bool) -> int | None:
        """Make R from the sums, and return its verdict, if it is `final`.

        Returns None if the sums are out of range.
        """
        layout, products = self.layout, sums[PRODUCTS:].reshape(-1, self.layout.columns)
        u = products.copy()
        if not gram.least_pivots(layout, self.state, u, self.squares, self.least):
            return None
        eliminate_all(layout.p + layout.k, layout.columns, u, self.least)
        verdict: int = gram.assemble(layout, self.state, u, self.squares, self.least, total)
        total[layout.counts :] = sums[1:PRODUCTS]
        u = total[: layout.tails].reshape(-1, layout.columns)  # R has the same pivots as U.
        is_sound = final and keeps_digits(products, u, self._judged(self.squares))
        return verdict if is_sound else POOR_DESIGN
