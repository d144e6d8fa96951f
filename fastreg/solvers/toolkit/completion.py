"""The matrix of a given rank that best fits some entries.

Alternating least squares is quick where the entries are plentiful. If it is slow to settle, it may
be heading for a false minimum, and MatrixIRLS (Kümmerle and Mayrink Verdun, 2021) gives it a better
start. That fits the entries exactly, and minimises a sum of smoothed logarithms of the singular
values by reweighted least squares, so it finds small ones as surely as large ones. Each of its
steps is U Aᵀ + B Vᵀ from U diag(sizes) Vᵀ, with UᵀB = 0, and comes from conjugate gradients.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastreg_kernels.engine.layout import round_up
from fastreg_kernels.toolkit.completion import BLOCK, product_entries, refit_rows

from ...data.columns import Array
from ...rows.products import multiply
from ...support.jobs import map_items, map_runs
from ..orthogonal import thin_qr

_MAX_STEPS = 200
#: The most sweeps of alternating least squares from a plain start, and from a good one.
_FEW_SWEEPS, _MOST_SWEEPS = 40, 2000
#: A singular value has stalled if it falls by less than a tenth in this many steps. A rate of
#: convergence is measured over as many.
_PATIENCE = 15
#: Each step's smoothing is at most this share of the last. Where the next singular value alone set
#: it, one problem in six ended at a false minimum in trials at rank 2 or 3.
_COOLING = 0.8
#: A fit to noisy entries has run off if its norm is this many times that of the end of IRLS. It is
#: then further from that than zero is.
_MOST_GROWTH = 1.5
#: Subspace iteration carries this many more vectors than the rank.
_SPARE = 5
#: From this many entries, two products are worth a thread each.
_MANY = 30_000
#: The multiplications in one job of a sweep.
_JOB = 1 << 21


class LowRank(NamedTuple):
    """The matrix U diag(sizes) Vᵀ."""

    u: Array
    sizes: Array
    v: Array

    def first(self, rank: int) -> "LowRank":
        return LowRank(*(np.ascontiguousarray(part[..., :rank]) for part in self))

    def factors(self, step: Array) -> tuple[Array, Array]:
        """Return L and R with L Rᵀ = U Aᵀ + B Vᵀ, for a step that has A above B."""
        a, b = step[: len(self.v)], step[len(self.v) :]
        return np.concatenate([self.u, b], 1), np.concatenate([a, self.v], 1)

    def itself(self) -> Array:
        """Return this matrix in the form of a step."""
        return np.vstack([self.v * self.sizes, np.zeros_like(self.u)])


class KnownEntries:
    """The known entries of a matrix, in order of rows."""

    def __init__(self, known: Array, values: Array) -> None:
        self.rows, self.columns = (np.ascontiguousarray(at, np.int64) for at in np.nonzero(known))
        self.values, self.shape = values, known.shape
        starts = np.searchsorted(self.rows, np.arange(len(known) + 1))
        pattern = csr_array((values, self.columns, starts), self.shape)
        self._patterns = pattern, pattern.T
        #: The entries by row and by column, with 64-bit indices.
        self.compressed = copy.copy(pattern), pattern.tocsc()
        for side in self.compressed:
            side.indptr, side.indices = (
                np.asarray(x, np.int64) for x in (side.indptr, side.indices)
            )

    def matrix(self, values: Array, transposed: bool = False) -> Any:
        """Return the sparse matrix that has these values at the entries."""
        matrix = copy.copy(self._patterns[transposed])  # SciPy's checks cost more than a product.
        matrix.data = values
        return matrix

    def of(self, left: Array, right: Array) -> Array:
        """Return the entries of left·rightᵀ."""
        out, factors = np.empty(len(self.rows)), [np.ascontiguousarray(f) for f in (left, right)]

        def fill(run: slice) -> None:
            places = self.rows[run], self.columns[run]
            product_entries(run.stop - run.start, *places, left.shape[1], *factors, out[run])

        map_runs(len(out), fill)
        return out

    def project(self, x: LowRank, values: Array) -> Array:
        """Return the step from x that is nearest to the sparse matrix of these values."""
        pairs = (self.matrix(values, True), x.u), (self.matrix(values), x.v)
        a, b = map_items(lambda pair: pair[0] @ pair[1], pairs, len(values) > _MANY)
        return np.vstack([a, _outside(x.u, b)])


def _solve_step(entries: KnownEntries, x: LowRank, smoothing: float) -> Array:
    """Return the step that fits the residuals under IRLS's penalty on the whole new matrix."""
    shares, n = smoothing / np.maximum(x.sizes, smoothing * (1 + 1e-3)), len(x.v)
    outer, core = shares / (1 - shares), 1 / (1 / np.multiply.outer(shares, shares) - 1)

    def weigh(step: Array) -> Array:
        out = step * outer
        out[:n] += multiply(x.v, multiply(x.v.T, step[:n]) * (core - outer))
        return out

    rest = entries.project(x, entries.values - entries.of(x.u * x.sizes, x.v)) - weigh(x.itself())
    scaling = 1 / (
        len(entries.values) / math.prod(entries.shape) + outer
    )  # Jacobi's preconditioner
    step, direction = np.zeros_like(rest), rest * scaling
    size = first = np.einsum("ij,ij", rest, direction)
    for _ in range(_MAX_STEPS):
        if size <= 1e-6 * first:
            break
        image = entries.project(x, entries.of(*x.factors(direction))) + weigh(direction)
        length = size / np.einsum("ij,ij", direction, image)
        step += length * direction
        rest -= length * image
        last, size = size, np.einsum("ij,ij", rest, scaled := rest * scaling)
        direction = scaled + size / last * direction
    return step


def _outside(basis: Array, columns: Array) -> Array:
    """Return the parts of some columns that are orthogonal to an orthonormal basis."""
    return columns - multiply(basis, multiply(basis.T, columns))


def _leading(left: Array, right: Array, sparse: Any, v: Array, rounds: int) -> LowRank:
    """Return the leading singular triplets of left·rightᵀ + sparse, by subspace iteration."""
    for _ in range(rounds):
        u = thin_qr(multiply(left, multiply(right.T, v)) + sparse @ v)[0]
        v, r = thin_qr(multiply(right, multiply(left.T, u)) + sparse.T @ u)
    turn_v, sizes, turn_u = np.linalg.svd(r)
    return LowRank(multiply(u, turn_u.T), sizes, multiply(v, turn_v))


def _reweight(entries: KnownEntries, v: Array, rank: int) -> LowRank:
    """Return the end of MatrixIRLS, from a guess at the leading right singular vectors."""
    zero = np.zeros((entries.shape[0], 1)), np.zeros((len(v), 1))
    best = found = _leading(*zero, entries.matrix(entries.values), v, 8)
    smoothing, least = math.inf, list[float]()
    for _ in range(_MAX_STEPS):
        sizes = found.sizes
        best = found if sizes[rank] < best.sizes[rank] else best
        least.append(best.sizes[rank])
        has_stalled = len(least) > _PATIENCE and least[-1] > 0.9 * least[-1 - _PATIENCE]
        if has_stalled or least[-1] <= 1e-14 * sizes[0]:
            break
        smoothing = max(min(_COOLING * smoothing, sizes[rank]), sizes[-1])
        x = found.first(max(rank, int(np.sum(sizes > 1.01 * smoothing))))
        left, right = x.factors(_solve_step(entries, x, smoothing) + x.itself())
        sparse = entries.matrix(entries.values - entries.of(left, right))
        found = _leading(left, right, sparse, found.v, 3)
    return best.first(rank)


def _sweep(side: Any, rank: int, own: Array, other: Array, relaxation: float) -> float:
    """Fit each row of a factor to that of a compressed matrix, and return the fall in the rss."""
    width, parts = own.shape[1], (side.indptr, side.indices, side.data)

    def refit(run: slice) -> float:
        gram = np.empty((width + 1) * width)
        return refit_rows(run.start, run.stop, *parts, rank, width, other, own, relaxation, gram)

    return sum(map_runs(len(own), refit, 1 + _JOB * len(own) // (side.nnz * width * width)))


def _alternate(entries: KnownEntries, v: Array, sweeps: int) -> tuple[Array, Array, bool]:
    """Return both factors after fitting each in turn from v, and whether they have converged.

    A slow iteration is over-relaxed by the factor that is best for its rate (Young, 1950).
    """
    rank, by_row, by_column = v.shape[1], *entries.compressed
    left, right = (np.zeros((side, round_up(rank, BLOCK))) for side in entries.shape)
    right[:, :rank], changes, relaxation = v, [math.inf], 1.0
    rss = total = float(np.einsum("i,i", entries.values, entries.values))
    for sweep in range(1, sweeps + 1):
        fall = _sweep(by_row, rank, left, right, relaxation)
        fall += _sweep(by_column, rank, right, left, relaxation)
        rss, span = max(rss - fall, 0.0), 1 if sweep <= _FEW_SWEEPS else _PATIENCE
        changes.append(change := math.sqrt(fall))
        # The changes to come shrink at this rate, unless they are only rounding.
        rate = (change / changes[-1 - span]) ** (1 / span)
        is_rounding = rate >= 1 and change <= 1e-12 * math.sqrt(total)
        if is_rounding or change <= 1e-8 * math.sqrt(rss) * max(1 - rate, 0):
            return left, right, True
        if sweep > _FEW_SWEEPS and not sweep % _PATIENCE and relaxation - 1 < rate < 1:
            plain_rate = (rate + relaxation - 1) ** 2 / rate / relaxation**2
            relaxation = min(2 / (1 + math.sqrt(1 - plain_rate)), 1.95)
    return left, right, False


def complete(entries: KnownEntries, rank: int) -> tuple[Array, bool]:
    """Return the best matrix of a rank under its lesser side, and whether the search converged.

    If the entries cannot support that rank, least squares runs off at the unknown ones. The answer
    is then that of IRLS, whose penalty holds them in.
    """
    known, rng = entries.matrix(entries.values), np.random.default_rng(0)
    v = start = rng.normal(size=(known.shape[1], min(rank + _SPARE, *known.shape)))
    for _ in range(3):
        v = thin_qr(entries.matrix(entries.values, True) @ (known @ v))[0]
    left, right, converged = _alternate(entries, v[:, :rank], _FEW_SWEEPS)
    if converged:
        return multiply(left, right.T), True

    def is_exact(left: Array, right: Array, tolerance: float) -> bool:
        misfit = entries.values - entries.of(left, right)
        return bool(np.sum(misfit**2) <= tolerance**2 * np.sum(entries.values**2))

    u, sizes, v = _reweight(entries, start, rank)
    # An exact fit may have a lower rank, and then only IRLS keeps the surplus at zero.
    if is_exact(u * sizes, v, 1e-12):
        return multiply(u * sizes, v.T), True
    left, right, converged = _alternate(entries, v, _MOST_SWEEPS)
    found = multiply(left, right.T)
    is_moderate = np.einsum("ij,ij", found, found) <= _MOST_GROWTH**2 * np.sum(sizes**2)
    if converged and (is_moderate or is_exact(left, right, 1e-8)):
        return found, True
    return multiply(u * sizes, v.T), False
