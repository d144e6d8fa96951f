"""The solution of an underdetermined system A x = b that is smallest in ℓp.

Every method here repeats one step: the solution of least weighted squares, from R of a reweighted
Aᵀ. With m equations in n unknowns it takes O(n m²) time and O(n m) memory.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import linalg

from fastreg_kernels.toolkit import recovery as kernels

from ...data.columns import Array, Columns
from ...rows.factor import power_of_two
from ...rows.memory import MemoryRows
from ...support.frozen import once, quiet
from ..orthogonal import thin_qr
from ..qr import copy_of_factor
from ..solution import least_squares
from ..symmetric import cholesky
from .correlation import cross_products

MAX_STEPS = 100
#: Past this ratio of the sizes of A's columns, a plain QR of Aᵀ costs the small ones their digits.
_GRADED = 1e4
#: Up to this condition, a step that is only one of many may come from the normal equations.
_SQUARED = 1e8
#: Up to this size of A, NumPy's product is done before a pass would be set up.
_FEW_VALUES = 1 << 14
#: The values of ε, by which a power under 1 is smoothed.
_SMOOTHING = np.geomspace(1, 1e-6, 13).tolist()
#: Returns the residuals of the regression of y on X, with no intercept, that is least in ℓp.
LpResiduals: TypeAlias = Callable[[Array, Array, float], Array]


class Equations(NamedTuple):
    """Independent equations `matrix` · x = `target`, at a common scale."""

    matrix: Array
    target: Array
    #: R of the matrix's transpose, if that is well conditioned and so needs no pivoting.
    r: Array | None = None


class Recovery(NamedTuple):
    """A solution of least norm."""

    x: Array
    converged: bool = True


@quiet()
def recover(equations: Equations, p: float, lp_residuals: LpResiduals) -> Recovery | None:
    """Return the solution that is least in ℓp, or None if rounding keeps it from solving them.

    The target is overwritten.
    """
    (matrix, target, r), (m, n) = equations, equations.matrix.shape
    if not (size := kernels.normalise(m, target)):
        return Recovery(np.zeros(n))
    try:
        if m < n:
            x, converged = _smallest(System(matrix, target, r), p, lp_residuals)
        else:  # A square system has one solution, whatever the units of its unknowns.
            units = _column_peaks(matrix)
            x, converged = _smallest(System(matrix / units, target, None), p, lp_residuals)
            x = x / units
    except np.linalg.LinAlgError:
        return None
    return Recovery(x * size, converged) if kernels.solves(m, n, matrix, target, x) else None


def _smallest(system: "System", p: float, lp_residuals: LpResiduals) -> Recovery:
    """Return the solution of least norm, by the method that suits p."""
    equations, unknowns = system.matrix.shape
    if p == 2 or equations == unknowns:
        x = system.nearest_solution(np.zeros(unknowns))
        return Recovery(system.sparsify(x) if p <= 1 else x)
    if p > 1:
        return Recovery(_by_dual(system, p, lp_residuals))
    x, converged = _basis_pursuit(system)
    if p < 1:
        x = min(x, _reweight(system, p, x), key=lambda x: np.sum(np.abs(x[x != 0]) ** p))
    return Recovery(x, converged)


def _level(matrix: Array) -> tuple[Array, Array, bool]:
    """Return the rows over powers of two near their largest entries, and those powers.

    The last result is whether the columns then differ greatly in size.
    """
    m, n = matrix.shape
    level, scales, sizes = np.empty((m, n)), np.empty(m), np.empty(n)
    kernels.level_rows(m, n, np.ascontiguousarray(matrix), scales, level, sizes)
    return level, scales, kernels.spread(n, sizes) > _GRADED


def _column_sizes(matrix: Array) -> Array:
    """Return the largest absolute value in each column."""
    return np.maximum(matrix.max(0), -matrix.min(0))


def _column_peaks(matrix: Array) -> Array:
    """Return powers of two near the `_column_sizes`."""
    return power_of_two(_column_sizes(matrix))


def _reveal_rank(matrix: Array, rounding: float) -> tuple[int, Array, Array]:
    """Return the rank, with the R and the order of a pivoted QR of the transpose."""
    balanced = matrix / _column_peaks(matrix)  # so that an unknown's units do not decide the rank
    r, order = linalg.qr(balanced.T, mode="r", pivoting=True, overwrite_a=True)
    pivots = np.abs(np.diagonal(r))
    return int(np.sum(pivots > max(1e-13, 4 * rounding) * pivots[0])), r, order


def independent_equations(
    matrix: Array, target: Array, rounding: float, target_rounding: float
) -> Equations:
    """Return those of the equations that imply the rest.

    Raise ValueError if the rest contradict them. Each rounding is relative, and follows the dtype.
    """
    level, scales, is_graded = _level(matrix)
    if len(level) < matrix.shape[1] and not is_graded:
        r = copy_of_factor(level.T)
        if linalg.lapack.dtrcon(r.T, "I", "L")[0] > max(_SQUARED**-0.5, 100 * rounding):
            return Equations(level, target / scales, r)
    rank, r, order = _reveal_rank(level, rounding)
    if rank < min(matrix.shape):  # One long column may have set the scale of only some rows.
        others = _level(matrix / _column_peaks(matrix))[1]
        if (again := _reveal_rank(matrix / others[:, None], rounding))[0] > rank:
            scales, (rank, r, order) = others, again
    matrix, target = matrix / scales[:, None], target / scales
    kept, rest = order[:rank], order[rank:]
    if len(rest):
        mixtures = linalg.solve_triangular(r[:rank, :rank], r[:rank, rank:]).T
        gaps = np.abs(mixtures @ target[kept] - target[rest])
        tolerance = max(1e-10, 100 * max(rounding, target_rounding))
        sizes = np.abs(mixtures).sum(axis=1) * np.abs(target[kept]).max(initial=0)
        if (wrong := gaps > tolerance * sizes).any():
            raise ValueError(
                f"A x = b is inconsistent: row {rest[wrong.argmax()]} of A follows from the "
                "others, but its value of b does not"
            )
    return Equations(np.ascontiguousarray(matrix[kept]), target[kept])


class System:
    """Independent equations, which are also kept as Qᵀx = c, where Q has orthonormal columns."""

    def __init__(self, matrix: Array, target: Array, r: Array | None) -> None:
        """Factorise the equations. Given the `r` of `Equations`, Q is formed only if needed."""
        (m, n), self.is_plain = matrix.shape, r is not None
        if r is None and kernels.spread(n, sizes := _column_sizes(matrix)) > _GRADED:
            # Sorting and pivoting keep each unknown's digits (Cox and Higham, 1998).
            order = np.argsort(-sizes, kind="stable")
            q, r, pivots = linalg.qr(matrix.T[order], mode="economic", pivoting=True)
            self.basis = np.ascontiguousarray(q[np.argsort(order)].T)
            matrix, target = matrix[pivots], target[pivots]
        elif r is None:
            q, r = thin_qr(matrix.T)
            self.basis = np.ascontiguousarray(q.T)
        self.matrix, self.target, self.r, self._work = matrix, target, r, np.empty(m + n)

    @once
    def basis(self) -> Array:
        """The matrix Qᵀ."""
        q, r = thin_qr(self.matrix.T)
        return np.multiply(q.T, np.sign(r.diagonal())[:, None], order="C")

    @once
    def c(self) -> Array:
        return self._divide(self.target)

    def _divide(self, y: Array) -> Array:
        """Return R⁻ᵀy."""
        return linalg.blas.dtrsv(self.r.T, y, lower=True)

    def factor(self, variances: Array, roughly: bool = False) -> Array:
        """Return the triangular factor of Qᵀ diag(variances) Q.

        The condition of that matrix is at most the range of the variances. `roughly` allows the
        normal equations where that is small.
        """
        m, n = self.basis.shape
        kernels.weigh(m, n, self.basis, variances, weighed := np.empty((m, n)))
        if roughly and kernels.spread(n, variances) < _SQUARED:
            if m * n <= _FEW_VALUES:
                gram = weighed.dot(weighed.T)
            else:
                gram = cross_products(MemoryRows(Columns("Q", weighed.T))).copy()
            if (factor := cholesky(gram)) is not None:
                return factor
        return copy_of_factor(weighed.T)

    def weighted_step(self, x: Array, variances: Array, roughly: bool = False) -> Array:
        """Move x to the solution that is nearest in Σ change² / variances, and return it."""
        basis, r = self.basis, self.factor(variances, roughly)
        kernels.correct_weighted((*basis.shape, basis, r, self.c), variances, x, self._work)
        return x

    def nearest_solution(self, x: Array) -> Array:
        """Move x to the nearest solution, to within rounding, and return it."""
        if self.is_plain:
            kernels.correct((*self.matrix.shape, self.matrix, self.r, self.target), x, self._work)
            return x
        for _ in range(2):  # The second round corrects the rounding of the first.
            gap = self._divide(self.target - np.einsum("ij,j", self.matrix, x))
            x += np.einsum("i,ij", gap, self.basis)
        return x

    def on_support(self, order: Array) -> Array | None:
        """Return the solution in the fewest of these unknowns, taken in order, if they have one."""
        rows = MemoryRows(Columns("A", self.matrix[:, order]), Columns("b", self.target))
        solution = least_squares(rows)
        # What each run of unknowns from the first would leave unexplained.
        left = np.cumsum([solution.rss.item(0), *solution.factor[::-1, -1] ** 2])[::-1]
        enough = left <= 1e-24 * self.target.dot(self.target)
        if not enough[-1]:
            return None
        support, x = order[: enough.argmax()], np.zeros(self.matrix.shape[1])
        rows = MemoryRows(Columns("A", self.matrix[:, support]), Columns("b", self.target))
        x[support] = least_squares(rows).coefficients(True)
        x[np.isnan(x)] = 0
        return x

    def sparsify(self, x: Array) -> Array:
        """Return a nearly sparse solution with its small entries zero, if the rest suffice."""
        order = np.argsort(-np.abs(x), kind="stable")
        for count in (len(self.c), len(x)):  # Repeated columns can crowd out needed ones.
            sparse = self.on_support(order[:count])
            if sparse is not None:
                return sparse
        return self.nearest_solution(x.copy())


def _basis_pursuit(system: System) -> Recovery:
    """Minimise Σ |x| by an interior-point method, with x = u − v and u, v > 0.

    Its dual is the largest c·y with every |Q y| at most 1, whose slacks are 1 ∓ Q y.
    """
    basis, target = system.basis, system.c.copy()
    (m, n), scale = basis.shape, kernels.normalise(len(target), target)
    x, point, work = np.einsum("i,ij", target, basis), np.ones((4, n)), np.empty(6 * n + m)
    parts = point[:2]
    parts[:] = np.maximum([x, -x], 0) + np.abs(x).sum() / n
    variances = parts[0] + parts[1]
    for _ in range(MAX_STEPS):
        r = system.factor(variances, roughly=True)
        if converged := kernels.pursue((m, n, basis, r, target), variances, point, work):
            break
    x = system.nearest_solution(scale * (parts[0] - parts[1]))
    sparse = system.sparsify(x)
    # Where many solutions tie, the largest entries of their centre need not make one of them.
    return Recovery(
        sparse if np.abs(sparse).sum() <= (1 + 1e-9) * np.abs(x).sum() else x, converged
    )


def _reweight(system: System, p: float, known: Array) -> Array:
    """Minimise Σ (x² + ε²)^(p/2) as ε shrinks (Chartrand and Yin, 2008).

    It stops early once it is bound for the local minimum that is `known`.
    """
    basin, n = 0.01 * np.abs(known[known != 0]).min(initial=np.inf), len(known)
    x, variances = system.nearest_solution(np.zeros(n)), np.empty(n)
    for epsilon in _SMOOTHING:
        for _ in range(MAX_STEPS):
            size = kernels.smooth_variances(n, x, epsilon, p, variances)
            before, x = x, system.weighted_step(np.zeros(n), variances, roughly=True)
            change = (x - before) / size
            if np.einsum("i,i", change, change) <= (0.01 * epsilon) ** 2:
                break
        if np.count_nonzero(known) < len(system.c) and np.abs(x - known).max() < basin:
            return known
    return system.sparsify(system.nearest_solution(x))


def _by_dual(system: System, p: float, lp_residuals: LpResiduals) -> Array:
    """Return the solution for p > 1 from the dual problem, which is an ℓq regression.

    With 1/p + 1/q = 1, x is a power of the Q y that has the least q-norm subject to c·y = 1.
    """
    power, pivot = p / (p - 1), int(np.abs(system.c).argmax())
    r = system.basis[pivot]
    if len(system.c) > 1:
        rest = np.delete(system.basis.T - np.outer(r, system.c / system.c[pivot]), pivot, axis=1)
        r = lp_residuals(rest, r, power)
    r = r / np.abs(r).max()
    x = np.sign(r) * np.abs(r) ** (power - 1)
    x *= np.einsum("ij,j", system.basis, r).dot(system.c) / np.sum(x * r)
    # What is left of the constraints goes to the entries that are most sensitive to r.
    variances = np.maximum(np.abs(r), 1e-12) ** (power - 2)
    return system.nearest_solution(system.weighted_step(x, np.maximum(variances, 1e-12)))
