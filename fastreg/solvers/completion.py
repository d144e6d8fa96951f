"""The matrix of a given rank that best fits some entries.

The first stage is MatrixIRLS (Kümmerle and Mayrink Verdun, 2021). It fits the entries exactly, and
minimises a sum of smoothed logarithms of the singular values by reweighted least squares. It finds
small singular values as surely as large ones. If the entries have noise, the surplus singular
values stop shrinking. Damped Newton steps among the matrices of the given rank (Vandereycken, 2013)
then lead on to least squares.

Both solve for a step U Aᵀ + B Vᵀ from U diag(sizes) Vᵀ, with UᵀB = 0, by conjugate gradients.
"""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastreg_kernels.toolkit.completion import product_entries

from ..data.columns import Array
from ..rows.products import multiply
from ..support.jobs import map_items, map_runs
from .orthogonal import thin_qr

_MAX_STEPS = 200
#: A singular value or a residual has stalled if it falls by less than a tenth in this many steps.
_PATIENCE = 15
#: Each step's smoothing is at most this share of the last. Where the next singular value alone set
#: it, one problem in six ended at a false minimum in trials at rank 2 or 3.
_COOLING = 0.8
#: Subspace iteration carries this many more vectors than the rank.
_SPARE = 5
#: From this many entries, two products are worth a thread each.
_MANY = 30_000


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


class Entries:
    """The known entries of a matrix, in order of rows."""

    def __init__(self, known: Array, values: Array) -> None:
        self.rows, self.columns = (np.ascontiguousarray(at, np.int64) for at in np.nonzero(known))
        self.values, self.shape = values, known.shape
        starts = np.searchsorted(self.rows, np.arange(len(known) + 1))
        pattern = csr_array((values, self.columns, starts), self.shape)
        self._patterns = pattern, pattern.T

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

    def residuals(self, x: LowRank) -> Array:
        return self.values - self.of(x.u * x.sizes, x.v)

    def project(self, x: LowRank, values: Array) -> Array:
        """Return the step from x that is nearest to the sparse matrix of these values."""
        pairs = (self.matrix(values, True), x.u), (self.matrix(values), x.v)
        a, b = map_items(lambda pair: pair[0] @ pair[1], pairs, len(values) > _MANY)
        return np.vstack([a, _outside(x.u, b)])


def _solve_step(
    entries: Entries, x: LowRank, residuals: Array, smoothing: float, is_newton: bool
) -> tuple[Array, bool]:
    """Return the step that fits the residuals under IRLS's weights, and whether it was found.

    IRLS penalises the whole new matrix. For Newton's method the weights only damp the step, and the
    curvature of the set of matrices of this rank counts too.
    """
    shares, n = smoothing / np.maximum(x.sizes, smoothing * (1 + 1e-3)), len(x.v)
    outer, core = shares / (1 - shares), 1 / (1 / np.multiply.outer(shares, shares) - 1)
    misfit, transposed = entries.matrix(residuals), entries.matrix(residuals, True)

    def weigh(step: Array) -> Array:
        out, inside = step * outer, multiply(x.v.T, step[:n])
        out[:n] += multiply(x.v, inside * (core - outer))
        if is_newton:
            out[:n] -= _outside(x.v, transposed @ step[n:]) / x.sizes
            out[n:] -= _outside(x.u, misfit @ _outside(x.v, step[:n])) / x.sizes
        return out

    rest = entries.project(x, residuals) - (0 if is_newton else weigh(x.itself()))
    scaling = 1 / (len(residuals) / math.prod(entries.shape) + outer)  # Jacobi's preconditioner
    step, direction = np.zeros_like(rest), rest * scaling
    size = first = np.einsum("ij,ij", rest, direction)
    for _ in range(_MAX_STEPS):
        if size <= 1e-6 * first:
            return step, True
        image = entries.project(x, entries.of(*x.factors(direction))) + weigh(direction)
        if (curvature := np.einsum("ij,ij", direction, image)) <= 0:
            return step if step.any() else direction, True
        step += size / curvature * direction
        rest -= size / curvature * image
        last, size = size, np.einsum("ij,ij", rest, scaled := rest * scaling)
        direction = scaled + size / last * direction
    return step, False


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


def _has_stalled(values: list[float]) -> bool:
    return len(values) > _PATIENCE and values[-1] > 0.9 * values[-1 - _PATIENCE]


def _reweight(entries: Entries, rank: int) -> tuple[LowRank, float]:
    """Return the end of the first stage, and the first singular value that it leaves out."""
    (m, n), width = entries.shape, min(rank + _SPARE, *entries.shape)
    start = np.random.default_rng(0).normal(size=(n, width))
    found = _leading(np.zeros((m, 1)), np.zeros((n, 1)), entries.matrix(entries.values), start, 8)
    best, smoothing, least = found, math.inf, list[float]()
    for _ in range(_MAX_STEPS):
        sizes = found.sizes
        best = found if sizes[rank] < best.sizes[rank] else best
        least.append(best.sizes[rank])
        if _has_stalled(least) or least[-1] <= 1e-14 * sizes[0]:
            break
        smoothing = max(min(_COOLING * smoothing, sizes[rank]), sizes[-1])
        x = found.first(max(rank, int(np.sum(sizes > 1.01 * smoothing))))
        step = _solve_step(entries, x, entries.residuals(x), smoothing, False)[0]
        left, right = x.factors(step + x.itself())
        sparse = entries.matrix(entries.values - entries.of(left, right))
        found = _leading(left, right, sparse, found.v, 3)
    return best.first(rank), least[-1]


def complete(entries: Entries, rank: int) -> tuple[Array, bool]:
    """Return the best matrix of a rank under its lesser side, and whether the search converged."""
    x, damping = _reweight(entries, rank)
    residuals, converged, unsolved = entries.residuals(x), False, list[float]()
    rounding = 1e-15 * math.sqrt(np.sum(entries.values**2))
    for _ in range(_MAX_STEPS):
        length = math.sqrt(np.sum(residuals**2))
        if converged := length <= rounding:
            break
        step, is_solved = _solve_step(entries, x, residuals, max(damping, 1e-16 * x.sizes[0]), True)
        # If there is no minimum, the unknown entries run off, and the steps become singular.
        unsolved += [length] * (not is_solved)
        if _has_stalled(unsolved):
            break
        (u, left), (v, right) = map(thin_qr, x.factors(step + x.itself()))
        turn_u, sizes, turn_v = np.linalg.svd(left @ right.T)
        trial = LowRank(multiply(u, turn_u[:, :rank]), sizes[:rank], multiply(v, turn_v[:rank].T))
        moved = entries.residuals(trial)
        change = math.sqrt(np.sum((moved - residuals) ** 2))
        if math.sqrt(np.sum(moved**2)) <= length + rounding:
            x, residuals, damping = trial, moved, damping / 4
        else:
            damping = min(max(8 * damping, 1e-4 * x.sizes[-1]), x.sizes[0])
        if converged := change <= 1e-8 * length + 10 * rounding:
            break
    return multiply(x.u * x.sizes, x.v.T), converged
