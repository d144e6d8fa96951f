"""The null space of a design, which tells what the design can estimate.

x·coef is estimable if x is orthogonal to every v with X v = 0 (Searle, 1971). R gives one such v
for each aliased column. They are known only to within rounding: changing the columns by theirs
moves X v by some length ρ, and x·v by up to ρ √h, where h is the leverage of x. So x passes if
|x·v| ≤ ρ √h, a test that does not depend on units or on distances from zero.

So that thousands of aliased columns cost no more than one, the test is applied to two fixed
pseudo-random mixtures of the null vectors, and ρ and h are estimated from eight such vectors.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fastreg_kernels.engine.layout import Layout

from ..data.columns import Array, Columns
from ..data.sparse import Sparse

MIXTURES, _PROBES = 2, 8
#: A column may be off by this many times the rounding that decided the rank, or by this share of
#: its centred length, which covers an R that came from the Gram matrix of sparse columns.
_MARGIN, _LEAST_ROUNDING = 4, 1e-9
#: Stands for 1 / ρ in a column of zeros, which has no rounding, so that any value there fails.
_EXACT = 1e200
#: Both sides of the test are multiplied by this, so that columns in tiny units do not overflow.
_UNIT = 2.0**-40
#: Values in the rows that are tested at once.
_BLOCK = 1 << 18
_CACHED_ROWS = 3000


class NullSpace(NamedTuple):
    """The null space of a design, as a test of which rows it can estimate.

    Row x is estimable if no entry of x @ `directions` exceeds the length of x @ `allowance`.

    Rows are in the caller's units, and start with 1 for an intercept. The null spaces of several
    designs have a leading axis on each member.
    """

    directions: Array
    allowance: Array
    #: Which columns take part in any dependence.
    involved: Array
    #: Which take part in the dependence of a column that was marked as lost.
    confounded: Array

    def of_design(self, index: int) -> "NullSpace":
        """Pick one of several null spaces."""
        return NullSpace(*(member[index] for member in self))

    def estimable(self, x: Columns) -> Array:
        """Tell which rows are estimable. The intercept's column, if there is one, is implied."""
        first, count = len(self.directions) - x.count, self.directions.shape[1]
        vectors = np.hstack([self.directions, self.allowance])
        # Rows of a narrow dtype have rounding of their own, whatever the design had.
        own_rounding = np.abs(self.directions[first:]) * narrow_rounding(x)[:, None]
        found = np.empty(x.rows, bool)
        dense = sum(width for block, width in x.blocks if not isinstance(block, Sparse))
        step = 1 + min(_BLOCK // (dense + vectors.shape[1]), _CACHED_ROWS)
        with np.errstate(all="ignore"):
            for start in range(0, x.rows, step):
                rows = slice(start, min(start + step, x.rows))
                products = product(x, rows, vectors[first:]) + vectors[:first].sum(axis=0)
                gaps, spread = np.abs(products[:, :count]), products[:, count:]
                if own_rounding.any():
                    gaps -= product(x, rows, own_rounding, absolute=True)
                allowed = np.sqrt(np.einsum("ij,ij->i", spread, spread))
                found[rows] = np.all([gap <= allowed for gap in gaps.T], axis=0)
        return found


def narrow_rounding(x: Columns) -> Array:
    """Return the relative rounding of each column that is float32 or float16, and 0 for others."""
    each = [2 * np.finfo(b.dtype).eps if b.dtype.char in "ef" else 0.0 for b, _ in x.blocks]
    return np.repeat(np.array(each, np.float64), [width for _, width in x.blocks])


def product(x: Columns, rows: slice, matrix: Array, absolute: bool = False) -> Array:
    """Multiply some rows of x, or their absolute values, by a matrix. Sparse blocks stay sparse."""
    size = abs if absolute else lambda values: values
    order: Any = "C" if x.sparse else "F"  # NumPy is slow along short rows.
    total, first = np.zeros((rows.stop - rows.start, matrix.shape[1]), order=order), 0
    dense, places = [], list[int]()
    for block, width in x.blocks:
        own = matrix[first : first + width]
        if not isinstance(block, Sparse):
            dense.append(block[rows])
            places += range(first, first + width)
        elif block.pointers is not None:
            total += size(block.compressed(rows)) @ own
        else:
            codes = block.codes[rows]
            values = 1.0 if block.values is None else size(block.values[rows])
            total += own[np.maximum(codes, 0)] * np.where(codes >= 0, values, 0.0)[:, None]
        first += width
    if dense:
        stack = dense[0] if len(dense) == 1 and dense[0].ndim == 2 else np.column_stack(dense)
        total += (matrix[places].T @ size(stack).T).T
    return total


def from_states(
    layout: Layout, states: Array, lost: Array | bool = False, aliased: Array | None = None
) -> NullSpace:
    """Find the null spaces of finished least-squares states, one to a row. See `null_space`."""
    p = layout.p
    if len(states) >= p:  # NumPy is quickest along its longest axis, if that is contiguous.
        states = np.asfortranarray(states)
    kept, lengths, norms, tolerances, shifts, scales = (
        states[:, at : at + p]
        for at in (
            *(layout.inverse, layout.length, layout.norm),
            *(layout.tolerance, layout.shift, layout.scale),
        )
    )
    r = states[:, layout.factor :][:, : layout.tails]
    r = r.reshape(len(states), -1, layout.columns)[:, :p, :p]
    shifts = shifts * layout.intercept
    sizes = np.hypot(
        lengths, shifts * r[:, :1, :1].sum(axis=1)
    )  # Subtracting the shift was rounded too.
    rounding = np.maximum(_MARGIN * tolerances * sizes, _LEAST_ROUNDING * norms)
    return null_space(r, kept != 0, rounding, shifts, scales, lost, aliased)


def null_space(
    r: Array,
    kept: Array,
    rounding: Array,
    shifts: Array,
    scales: Array,
    lost: Array | bool = False,
    aliased: Array | None = None,
) -> NullSpace:
    """Find the null spaces of several designs from their triangular factors.

    `r` has the shape (designs, p, p), and is the factor of X · `scales` − `shifts`. Its rows count
    only where `kept`. The other arrays are (designs, p), and `rounding` is the length by which each
    column may be off. `aliased` marks the columns that depend on earlier ones, by default all that
    are not kept. `lost` marks those of them whose dependences are to give `confounded`.
    A single design's `r` may have just the rows that count.
    """
    p, aliased = r.shape[-1], ~kept if aliased is None else aliased
    probes, mixtures = _fixed_vectors(p)
    empty = aliased & (rounding == 0)
    # With unit rows in place of the missing ones, column j of R⁻¹ is the null vector of column j.
    if r.shape[1] < p:
        solve = partial(_solve_short, r[0], kept[0])
    else:
        triangle = r * kept[:, :, None]
        triangle[:, np.arange(p), np.arange(p)] += ~kept
        solve = partial(_solve, triangle)
    with np.errstate(all="ignore"):
        moves = solve(_scale_rows(rounding, probes), transposed=True)
        shares = np.where(aliased & ~empty, 1 / _lengths(moves), 0.0)
        shares /= np.sqrt(np.maximum(np.count_nonzero(shares, axis=1), 1))[:, None]
        sides = [_scale_rows(weights, mixtures) for weights in (shares, shares * lost)]
        sides.append(_scale_rows(kept, probes))
        vectors = solve(np.concatenate(sides, axis=2), transposed=False)
        vectors[:, 0] -= np.einsum("bj,bjk->bk", shifts[:, 1:], vectors[:, 1:])
        sizes, allowed = np.abs(vectors), _lengths(vectors[..., 2 * MIXTURES :])
        involved, confounded = (
            np.maximum(sizes[..., at], sizes[..., at + 1]) > allowed for at in (0, MIXTURES)
        )
        vectors *= (_UNIT * scales)[:, :, None]
    directions = np.where(empty[:, :, None], _EXACT * mixtures, vectors[..., :MIXTURES])
    allowance = vectors[..., 2 * MIXTURES :].copy("K")
    return NullSpace(directions, allowance, involved | aliased, confounded | (aliased & lost))


@lru_cache(maxsize=16)
def _fixed_vectors(p: int) -> tuple[Array, Array]:
    """Return probes G, for which the length of z G is about that of z, and the mixtures' weights.

    The first probe is exact, so an intercept's share of a leverage is never underestimated.
    """
    random = np.random.default_rng(0)
    mixtures = random.uniform(0.5, 1.5, (p, MIXTURES)) * random.choice([-1, 1], (p, MIXTURES))
    if p <= _PROBES:
        return np.eye(p), mixtures
    probes = np.zeros((p, _PROBES))
    probes[0, 0] = 1
    probes[1:, 1:] = random.uniform(-1, 1, (p - 1, _PROBES - 1)) * np.sqrt(3 / (_PROBES - 1))
    return probes, mixtures


def _scale_rows(weights: Array, matrix: Array) -> Array:
    """Return diag(w) @ matrix for each row w of the weights, with the designs' axis contiguous."""
    return np.multiply(weights[:, :, None], matrix, order="F")


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("bjk,bjk->bj", vectors, vectors))


def _solve_short(r: Array, kept: Array, sides: Array, transposed: bool) -> Array:
    """Do `_solve` for one design, whose triangle has the rows `r` where `kept`, and else I's."""
    own, others, side = r[None, :, kept], r * ~kept, sides[0]
    if not transposed:
        side[kept] -= others @ side
    if len(r):
        side[kept] = _solve(own, side[None, kept], transposed)[0]
    if transposed:
        side -= others.T @ side[kept]
    return sides


def _solve(triangles: Array, sides: Array, transposed: bool) -> Array:
    """Overwrite `sides` by upper triangular solves, looping over the fewer of designs and rows."""
    count, p, _ = triangles.shape
    if count < p:
        from scipy.linalg.lapack import dtrtrs

        for triangle, side in zip(triangles, sides, strict=True):
            side[:] = dtrtrs(triangle.T, side, lower=True, trans=not transposed)[0]
        return sides
    for j in range(p) if transposed else reversed(range(p)):
        known = slice(j) if transposed else slice(j + 1, p)
        entries = triangles[:, known, j] if transposed else triangles[:, j, known]
        sides[:, j] -= np.einsum("bi,bik->bk", entries, sides[:, known])
        sides[:, j] /= triangles[:, j, j, None]
    return sides
