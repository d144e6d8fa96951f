"""Passes over a design with many sparse columns, at a cost that follows its entries.

Any step can run on such a design, since its tiles can be expanded. A `SparseGram` gives the same
totals and outputs for the common steps without that, or declines: see `sparse.steps` for how.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from fastreg_kernels.engine.layout import COUNTS, OFFSET, WEIGHT, Layout, round_up
from fastreg_kernels.irls import state as irls
from fastreg_kernels.irls import steps as reweighted
from fastreg_kernels.jit import Compiled
from fastreg_kernels.jit.target import WIDTH
from fastreg_kernels.linear import rows as outputs
from fastreg_kernels.linear import steps as linear
from fastreg_kernels.sparse import factor, steps
from fastreg_kernels.sparse.entries import NONE
from fastreg_kernels.sparse.tiles import spare_columns

from ..data.columns import Array, Columns
from ..data.sparse import Sparse
from ..support.frozen import once
from .base import Costs, Rows
from .factor import MOST_LOSS, column_squares, eliminate_all, invert_factor, keeps_digits
from .products import multiply
from .sparse_design import SparseDesign, times
from .step import RowValues, Step

#: A QR pass costs only a few gradient passes, but it squares the condition of the sparse columns.
SPARSE_COSTS = Costs(qr_ratio=4.0, gram_rounding=1e-9)

#: A sparse column that keeps less than this share of its square is taken to depend on the others.
#: Unless it proves to do so exactly, the Gram matrix has too few digits, and these passes decline.
_SUSPECT, _EXACT = 1e-6, 1e-12
#: They also decline if more than this share of such a column lies along later ones.
_STRAYED = 1e-9
#: If a dense column keeps less than this share of its length, it is projected a second time.
#: With more than this share of its square, a reweighted fit need not project it at all.
_CANCELLED = 1e-4
#: Rows that show how common a reference level is.
_SAMPLE = 4096
#: Floats between tasks' totals. Within a page, one core's prefetches would take another's sums.
_GAP = 512


def find_gram(rows: Rows, make_rows: Callable[..., Rows]) -> "SparseGram | None":
    """Return the passes for a sparse design, or None unless they would save time."""
    blocks = [block for block, _ in rows.x.blocks if isinstance(block, Sparse)]
    count, entries = sum(block.width for block in blocks), sum(block.most for block in blocks)
    typical = sum(len(block.codes) for block in blocks) / max(rows.x.rows, 1)
    pays = count > 16 + 4 * typical and rows.x.rows * count * rows.layout.p > 2e7
    # The passes read either one compressed matrix or any number of factors, but not both.
    readable = len(blocks) == 1 or all(block.pointers is None for block in blocks)
    suited = pays and readable and all(block.is_moderate for block in blocks)
    return SparseGram(rows, blocks, entries, make_rows) if suited else None


class SparseGram(SparseDesign):
    """The passes of a sparse design, which factorise the Gram matrix of its sparse columns.

    `inner` has the dense columns, and then one of zeros in which to test for dependence. `most`
    bounds the entries in a row.
    """

    def __init__(
        self, rows: Rows, blocks: list[Sparse], most: int, make_rows: Callable[..., Rows]
    ) -> None:
        super().__init__(rows, blocks)
        x, self.most = rows.x, most
        zeros = np.broadcast_to(0.0, (x.rows,))
        kept = Columns(x.argument, zeros)
        kept.blocks = (*(pair for pair in x.blocks if not isinstance(pair[0], Sparse)), (zeros, 1))
        kept.count = len(self.dense) + 1 - rows.intercept
        self.pitch = round_up(len(self.dense) + 1 + self.layout.k, WIDTH)
        parts = rows.y, rows.weights, rows.offset, rows.intercept, rows.drop, rows.k
        self.inner = make_rows(kept, *parts, spare_columns(most) + self.pitch)
        self.side, self._cost = len(self.sparse) + 1, 4.0 + 2 * self.typical + len(self.dense)
        self.stride = self.side if most > 1 else 0
        self._describe()

    def verify(self) -> None:
        """Raise if the dense columns have changed since the last pass."""
        self.inner.map(Step(outputs.row_step, self._cost), self._state(None), 0)

    def _state(
        self, state: Array | None, tables: int = 0, precise: bool = True, reference: int = -1
    ) -> Array:
        """Return the state for passes over `inner`, with room for `tables` floats at its end."""
        own, whole, k = self.inner.layout, self.layout, self.layout.k
        at = steps.coefficients_at(own)
        small = np.zeros(at + 2 * k * self.side + tables)
        small[own.scale : own.shift] = 1
        sizes = len(self.blocks), self.most, self.side - 1, self.pitch
        header = self._descriptions.ctypes.data, *sizes, self._is_incomplete, precise, reference
        small[at - steps.HEADER : at].view(np.int64)[:] = header
        if state is None:
            return small
        to, places, pairs, scales = self._copied
        small[to] = state.take(places)
        controls = state[whole.state_size :][: irls.CONTROLS]
        small[own.state_size :][: len(controls)] = controls
        sparse = small[at:][: 2 * k * self.side].reshape(k, 2 * self.side)
        np.multiply(state.take(pairs), state.take(scales), out=sparse[:, :-2])
        return small

    @once
    def _intercept_has_squares(self) -> bool:
        return bool(self.layout.intercept) and all(block.values is None for block in self.blocks)

    @once
    def _is_incomplete(self) -> bool:
        return any(len(block.missing[0]) for block in self.blocks)

    @once
    def _copied(self) -> tuple[Array, Array, Array, Array]:
        """Places in a state of `inner`, and those in the whole design's that they are copies of.

        Then come the places there of the sparse columns' coefficients, and of their scales.
        """

        def places(layout: Layout, columns: Array) -> tuple[Array, Array]:
            read = np.append(columns, layout.p + np.arange(layout.k))
            extras = layout.scale + layout.columns + np.array([WEIGHT, OFFSET])
            pairs = np.arange(layout.coef_dd, layout.rss).reshape(layout.k, layout.p, 2)[:, columns]
            others = layout.scale + read, layout.shift + read, extras, pairs.ravel()
            return np.concatenate(others), pairs.reshape(layout.k, 2 * len(columns))

        to, whole = places(self.inner.layout, np.arange(len(self.dense)))[0], self.layout
        scales = np.repeat(whole.scale + self.sparse, 2)
        return to, places(whole, self.dense)[0], places(whole, self.sparse)[1], scales

    def __setstate__(self, members: dict[str, Any]) -> None:
        self.__dict__.update(members)
        self._describe()

    def _describe(self) -> None:
        """Note where the sparse blocks now lie in memory."""
        self._descriptions = np.concatenate([block.description for block in self.blocks])

    def reduce(self, step: Step, state: Array, total: Array) -> bool:
        """Fill `total` as `step` would, or return False."""
        whole = self.layout
        if step.run in (linear.plain_qr_step, linear.weighted_qr_step):
            reference = self._find_reference()
            sums = self._pass(step, self._state(state, reference=reference), steps.GRAM)
            return self._factor(step, state, sums, total, reference)
        if step.run is linear.gradient_step:
            self._take_gradient(self._pass(step, self._state(state), steps.GRADIENT), state, total)
            return True
        if step.run is not reweighted.rule_step:
            return False
        controls = irls.controls_in(whole, state)
        curvature = steps.CLASS_PAIRS if controls.multinomial else steps.GRAM
        parts = (0, steps.GRADIENT, steps.GRADIENT | curvature)[step.option]
        precise = bool(controls.double_double)
        inverse = self.whitening(state) if parts & steps.CLASS_PAIRS else None
        if parts & steps.CLASS_PAIRS and inverse is None:
            return False
        squares = steps.NO_SQUARES if self._intercept_has_squares else 0
        scores = steps.WITH_SCORES if parts & steps.GRAM and not precise else 0
        sums = self._pass(step, self._state(state, 0, precise), parts | squares | scores)
        if scores:
            end = int(sums[0])
            found = sums[end + self.inner.layout.p :: self.pitch][: self.side]
            sums[end - 2 * self.side : end : 2], found[:] = found, 0
        total[: irls.SUMS] = sums[steps.SUMS_AT :][: irls.SUMS]
        if parts:
            gradient = total[irls.SUMS : irls.gradient_end(whole)]
            self._take_gradient(sums, state, gradient)
            if not precise:
                highs = gradient.reshape(whole.k, -1)[:, ::2]
                highs[:, self.sparse] -= state[whole.shift + self.sparse] * highs[:, :1]
        if not parts & curvature or not total[irls.LOSS] + total[irls.FAULT] < np.inf:
            return True  # Such a point is rejected, whatever its R.
        rest = total[irls.gradient_end(whole) :]
        if inverse is None:
            return self._factor(step, state, sums, rest)
        self.whiten_class_pairs(sums[int(sums[0]) :], inverse, bool(squares), rest)
        return True

    def _find_reference(self) -> int:
        """Return the factor whose columns seem to leave least of the intercept, or -1."""
        left = {
            b: np.count_nonzero(block.codes[:: 1 + block.rows // _SAMPLE] == NONE)
            for b, block in enumerate(self.blocks)
            if self.layout.intercept and block.values is None and block.pointers is None
        }
        return min(left, key=left.__getitem__, default=-1)

    def _pass(self, step: Step, small: Array, parts: int) -> Array:
        """Make one pass, and return the `parts` of a total that `sparse.steps.qr_step` adds."""
        own, side, stride = self.inner.layout, self.side, self.stride
        size, has_r = steps.SUMS_AT + irls.SUMS, parts & (steps.GRAM | steps.PROJECT)
        size += 2 * own.k * (own.p + 1 + side) if parts & steps.GRADIENT else 0
        square, pairs = (side - 1) * stride + side, own.k * (own.k + 1) // 2
        size += square if parts & steps.GRAM else 0
        size += side * self.pitch + own.counts + COUNTS if has_r else 0
        products = self.typical**2 / 2 + own.p**2 / 50
        cost = self._cost + (products if parts & steps.GRAM else 0)
        if parts & steps.CLASS_PAIRS:
            size += pairs * (side * self.pitch + square) + (own.k * own.pivots) ** 2
            cost += pairs * (products + self._cost)
        total = np.empty(size + _GAP)
        parts |= 0 if stride else steps.DIAGONAL
        run, rule = steps.qr_step, step.rule
        job = Step(run, cost, steps.merge, len(total), option=parts, rule=rule, every=step.every)
        self.inner.reduce(job, small, total)
        return total[:size]

    def _take_gradient(self, sums: Array, state: Array, total: Array) -> None:
        """Copy a pass's gradient into `total`, in the order of the whole design."""
        own, whole, d = self.inner.layout, self.layout, len(self.dense)
        pairs = sums[steps.SUMS_AT + irls.SUMS : int(sums[0])].reshape(own.k, -1, 2)
        out = total.reshape(own.k, whole.p + 1, 2)
        out[:, self.dense], out[:, -1] = pairs[:, :d], pairs[:, own.p]
        out[:, self.sparse] = pairs[:, own.p + 1 : -1] * state[whole.scale + self.sparse, None]

    def _factor(
        self, step: Step, state: Array, sums: Array, total: Array, reference: int = -1
    ) -> bool:
        """Make R from the sums of a GRAM pass, or return False if they have too few digits.

        The sparse columns' factor is Cholesky's. The dense columns and the responses are projected
        off them, twice if that cancels, and the rest is factorised by QR. For `reference`, see
        `steps.REFERENCE`.
        """
        own, side, pitch, d = self.inner.layout, self.side, self.pitch, len(self.dense)
        count, stride = side - 1, self.stride
        cross = sums[int(sums[0]) :][: side * pitch].reshape(side, pitch)
        u = sums[int(sums[0]) + side * pitch :]
        pivots = u[:: stride + 1][:count]
        if step.rule and self._intercept_has_squares:
            pivots[:] = cross[:count, 0]
        squares = pivots.copy()
        if not (np.isfinite(cross[:count]).all() and np.isfinite(squares).all()):
            total[:] = np.nan  # The driver finds the bad value or sets the scales.
            return not step.rule
        if stride:
            eliminate_all(count, stride, u, _SUSPECT * squares)
        else:
            np.sqrt(squares, out=pivots)
        assemble = partial(self._assemble, state, u, stride, reference, total)

        # Any mixture of the suspects must lie in the span of the other sparse columns.
        small = self._state(state, side * pitch, False, reference)
        coef = small[-side * pitch :].reshape(side, pitch)
        suspects = np.flatnonzero((pivots == 0) & (squares > 0))
        coef[suspects, d] = (2 + np.sin(suspects * suspects + 1.0)) / np.sqrt(squares[suspects])
        mixture = (coef[:count, d] ** 2 * squares).sum()
        factor.solve(count, stride, u, pitch, cross, True)
        for j in suspects:
            cross[:j, d] -= u[j::stride][:j] * coef[j, d]
        whitened, factored = cross[:count].copy(), sums[-own.counts - COUNTS :]
        if not len(suspects) and self._downdate(factored, whitened, bool(step.rule)):
            assemble(whitened, factored)
            return True
        for again in (False, True):
            factor.solve(count, stride, u, pitch, cross, False)
            coef[:count] += cross[:count]
            sums = self._pass(step, small, steps.PROJECT)
            cross = sums[int(sums[0]) :][: side * pitch].reshape(side, pitch)
            factored = sums[-own.counts - COUNTS :]
            r = factored[: own.tails].reshape(own.pivots, own.columns)
            lengths = np.sqrt(column_squares(whitened)[: own.p] + column_squares(r)[: own.p])
            if not np.isfinite(factored).all():
                total[:] = np.nan
                return not step.rule
            if again or not (np.diagonal(r)[: own.p] < _CANCELLED * lengths).any():
                break
            factor.solve(count, stride, u, pitch, cross, True)
            whitened += cross[:count]
            if column_squares(cross[:count])[d] > _STRAYED**2 * mixture:
                return False
        if column_squares(r)[d] > _EXACT**2 * (coef[:count, d] ** 2 * squares).sum():
            return False
        assemble(whitened, factored)
        return True

    def _downdate(self, factored: Array, whitened: Array, reweighted: bool) -> bool:
        """Take S's share out of the factor of [D, y], if that leaves enough digits.

        Least squares refines its coefficients and its residuals, so those need only a few.
        """
        own, d = self.inner.layout, len(self.dense)
        r = factored[: own.tails].reshape(own.pivots, own.columns)
        gram = np.einsum("ki,kj->ij", r[:, :d], r[:, : own.p + own.k])
        ahead = whitened[:, : own.p + own.k]
        rest = gram - np.einsum("ki,kj->ij", ahead[:, :d], ahead)
        u, loss = rest[:, :d].copy(), 1 / _CANCELLED if reweighted else MOST_LOSS
        eliminate_all(d, d, u, np.zeros(d))
        if not (np.diagonal(u).all() and keeps_digits(rest, u, gram.diagonal(), loss)):
            return False
        effects, responses = rest[:, own.p :].copy(), slice(own.p, own.p + own.k)
        factor.solve(d, d, u, own.k, effects, True)
        whole = column_squares(r[:, responses]) + factored[own.tails :][responses]
        left = whole - column_squares(ahead[:, responses]) - column_squares(effects)
        if not reweighted and not (left > _SUSPECT * whole).all():
            return False
        r[:] = 0
        r[:d, :d], r[:d, responses], factored[own.tails :][responses] = np.triu(u), effects, left
        return True

    def _assemble(
        self, state: Array, u: Array, stride: int, reference: int, total: Array,
        whitened: Array, factored: Array,
    ) -> None:  # fmt: skip
        """Rotate the factor of [S, D, y] into that of the columns in their own order."""
        own, whole, d, count = self.inner.layout, self.layout, len(self.dense), self.side - 1
        k, small = own.k, factored[: own.tails].reshape(own.pivots, own.columns)
        total[count * whole.columns : whole.counts] = 0
        r = total[: whole.tails].reshape(whole.pivots, whole.columns)
        scales, taken = state[whole.scale + self.sparse], np.empty(count)
        ends = [0, *accumulate((block.width for block in self.blocks), initial=0)]
        first, end = ends[reference + 1 : reference + 3]
        factor.place_rows(
            count, stride, u, self.sparse, scales, r, whole.columns, first, end, taken
        )
        whitened[:, 0] += taken  # from the intercept, to leave the reference level
        columns = [*range(d), *range(own.p, own.p + k)]
        places = [*self.dense, *range(whole.p, whole.p + k)]
        r[:count, places], r[count : count + d, places] = whitened[:, columns], small[:d, columns]
        responses = slice(own.p, own.p + k)
        total[whole.tails + whole.p :][:k] = (
            column_squares(small[d:, responses]) + factored[own.tails :][responses]
        )
        total[whole.counts :][:COUNTS] = factored[own.counts :]
        full = int(self.dense[self.dense < self.sparse[-1]].max(initial=0)) + 1
        for i, j in enumerate(self.dense.tolist()):
            factor.raise_column(r, whole.columns, j, count + i, full)
        factor.make_positive(r, whole.columns, whole.p)
        r[0, self.sparse] -= state[whole.shift + self.sparse] * r[0, 0]

    def map(self, step: Step, state: Array, out: Array) -> bool:
        """Fill `out` as `step` would, or return False."""
        if step.run is reweighted.abs_residual_step and self.layout.k == 1:
            small = self._state(state, 0, bool(irls.controls_in(self.layout, state).double_double))
            self.inner.map(Step(steps.abs_residual_step, self._cost), small, 0, out)
            return True
        is_known = step.run in (outputs.row_step, reweighted.row_step)
        if not is_known or step.option & outputs.PER_COLUMN:
            return False
        if not step.option & outputs.LEVERAGE:
            self.run_rows(self._state(state), step.option, step.rule, out)
            return True
        if not self.repays_inverse:
            return False
        small, squares = self.length_state(state, *self.inverse(state))
        lengths = state[self.layout.length + self.sparse] / state[self.layout.scale + self.sparse]
        if (squares * lengths**2 > 1 / _SUSPECT).any():  # too ill-conditioned to be squared
            return False
        self.run_rows(small, step.option, step.rule, out)
        return True

    def row_value_blocks(
        self, rows: Rows, step: Step, state: Array, widths: tuple[int, ...]
    ) -> Iterator[tuple[slice, RowValues]]:
        """Yield the outputs of a step that has a value for each column, as products with R⁻¹."""
        option = step.option & ~outputs.PER_COLUMN | outputs.SQRT_WEIGHTS
        planes = rows.row_values(replace(step, option=option), state, (widths[0], 1, widths[2], 0))
        dense, sparse = self.inverse(state)
        if step.option & outputs.DFBETA_ROWS:
            inverse = invert_factor(self.layout, state, shifted=False)
            dense, sparse = dense @ inverse.T, sparse @ inverse.T
        for run in self.slices(rows.x.rows, self.layout.p):
            roots = planes.sqrt_weights[run]
            vectors = times(self.scaled(state, run, np.nan_to_num(roots)), (dense, sparse))
            yield run, RowValues(planes.responses[:, run], roots, planes.leverage[run], vectors)

    def run_rows(self, small: Array, wanted: int, rule: Compiled | None, out: Array) -> None:
        """Fill `out` with the wanted outputs for each row, given a state of `inner`."""
        self.inner.map(Step(steps.row_step, self._cost, option=wanted, rule=rule), small, 0, out)

    def length_state(self, state: Array, dense: Array, sparse: Array) -> tuple[Array, Array]:
        """Return a state whose leverage is ‖x M‖², and the squared lengths that may cancel in it.

        M has rows as `inverse` gives them. A rotation leaves the dense ones with only d columns,
        and overwrites the sparse ones.
        """
        side, pitch, d = self.side, self.pitch, len(self.dense)
        rows = side + self.inner.layout.p
        basis, triangle = np.linalg.qr(dense.T)
        small = self._state(state, rows * pitch + side * side)
        tables = small[-rows * pitch - side * side : -side * side].reshape(rows, pitch)
        tables[: side - 1, :d], tables[side : side + d, :d] = multiply(sparse, basis), triangle.T
        sparse -= multiply(tables[: side - 1, :d], basis.T)
        small[-side * side :].reshape(side, side)[:-1, :-1] = multiply(sparse, sparse.T)
        return small, column_squares(sparse.T)
