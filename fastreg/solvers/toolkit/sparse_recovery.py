"""The solution of an underdetermined system A x = b that is smallest in ℓp.

Every method here repeats one step: the solution of least weighted squares, from R of a reweighted
Aᵀ. With m equations in n unknowns it takes O(n m²) time and O(n m) memory.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ...data.columns import Array, Columns
from ...rows.factor import power_of_two
from ...rows.memory import MemoryRows
from ...support.frozen import quiet
from ..orthogonal import thin_qr
from ..qr import triangular_factor
from ..solution import least_squares
from ..symmetric import cholesky, divide
from .correlation import cross_products

MAX_STEPS = 100
#: Past this ratio of the sizes of A's columns, a plain QR of Aᵀ costs the small ones their digits.
_GRADED = 1e4
#: Up to this condition, a step that is only one of many may come from the normal equations.
_SQUARED = 1e8
#: Up to this size of A, NumPy's product is done before a pass would be set up.
_FEW_VALUES = 1 << 14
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


def recover(equations: Equations, p: float, lp_residuals: LpResiduals) -> Recovery | None:
    """Return the solution that is least in ℓp, or None if rounding keeps it from solving them."""
    matrix, target, r = equations
    if not (size := np.abs(target).max(initial=0)):
        return Recovery(np.zeros(matrix.shape[1]))
    target = target / size
    try:
        with quiet():
            if len(target) < matrix.shape[1]:
                x, converged = _smallest(System(matrix, target, r), p, lp_residuals)
            else:  # A square system has one solution, whatever the units of its unknowns.
                units = _peaks(matrix, 0)[0]
                x, converged = _smallest(System(matrix / units, target, None), p, lp_residuals)
                x = x / units
    except np.linalg.LinAlgError:
        return None
    misses = np.abs(np.einsum("ij,j", matrix, x) - target)
    if misses.max() <= 1e-9 or (misses <= 1e-9 * (1 + np.abs(matrix) @ np.abs(x))).all():
        return Recovery(size * x, converged)
    return None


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


def _sizes(matrix: Array, axis: int) -> Array:
    """Return the largest absolute value along an axis."""
    return np.maximum(matrix.max(axis, keepdims=True), -matrix.min(axis, keepdims=True))


def _peaks(matrix: Array, axis: int) -> Array:
    """Return powers of two near the largest absolute value along an axis."""
    return power_of_two(_sizes(matrix, axis))


def _is_graded(matrix: Array) -> bool:
    """Return whether the columns differ greatly in size."""
    sizes = _sizes(matrix, 0)
    return bool(sizes.max() > _GRADED * sizes.min(initial=np.inf, where=sizes > 0))


def _reveal_rank(matrix: Array, rounding: float) -> tuple[int, Array, Array]:
    """Return the rank, with the R and the order of a pivoted QR of the transpose."""
    from scipy.linalg import qr as pivoted_qr

    balanced = matrix / _peaks(matrix, 0)  # so that an unknown's units do not decide the rank
    r, order = pivoted_qr(balanced.T, mode="r", pivoting=True, overwrite_a=True)
    pivots = np.abs(np.diagonal(r))
    return int(np.sum(pivots > max(1e-13, 4 * rounding) * pivots[0])), r, order


def independent_equations(
    matrix: Array, target: Array, rounding: float, target_rounding: float
) -> Equations:
    """Return those of the equations that imply the rest.

    Raise ValueError if the rest contradict them. Each rounding is relative, and follows the dtype.
    """
    from scipy.linalg import solve_triangular
    from scipy.linalg.lapack import dtrcon

    scales = _peaks(matrix, 1)
    level = matrix / scales
    if len(level) < matrix.shape[1] and not _is_graded(level):
        r = triangular_factor(level.T)
        if dtrcon(r)[0] > max(_SQUARED**-0.5, 100 * rounding):
            return Equations(level, (target / scales)[:, 0], r)
    rank, r, order = _reveal_rank(level, rounding)
    if rank < min(matrix.shape):  # One long column may have set the scale of only some rows.
        others = _peaks(matrix / _peaks(matrix, 0), 1)
        if (again := _reveal_rank(matrix / others, rounding))[0] > rank:
            scales, (rank, r, order) = others, again
    matrix, target = matrix / scales, (target / scales)[:, 0]
    kept, rest = order[:rank], order[rank:]
    if len(rest):
        mixtures = solve_triangular(r[:rank, :rank], r[:rank, rank:]).T
        gaps = np.abs(mixtures @ target[kept] - target[rest])
        tolerance = max(1e-10, 100 * max(rounding, target_rounding))
        sizes = np.abs(mixtures).sum(axis=1) * np.abs(target[kept]).max(initial=0)
        if (wrong := gaps > tolerance * sizes).any():
            raise ValueError(
                f"A x = b is inconsistent: row {rest[wrong.argmax()]} of A follows from the "
                "others, but its value of b does not"
            )
    return Equations(matrix[kept], target[kept])


class System:
    """Independent equations, which are also kept as Qᵀx = c, where Q has orthonormal columns."""

    def __init__(self, matrix: Array, target: Array, r: Array | None) -> None:
        """Factorise the equations. Given the `r` of `Equations`, Q is formed only if needed."""
        from scipy.linalg import qr as pivoted_qr

        self.is_plain = r is not None
        if r is None and _is_graded(matrix):
            # Sorting and pivoting keep each unknown's digits (Cox and Higham, 1998).
            order = np.argsort(-_sizes(matrix, 0)[0], kind="stable")
            q, r, pivots = pivoted_qr(matrix.T[order], mode="economic", pivoting=True)
            self.q, matrix, target = q[np.argsort(order)], matrix[pivots], target[pivots]
        elif r is None:
            self.q, r = thin_qr(matrix.T)
        self.matrix, self.target, self.r = matrix, target, np.asfortranarray(r)
        self.c = self.divide(target, transposed=True)

    @cached_property
    def q(self) -> Array:
        q, r = thin_qr(self.matrix.T)
        return q * np.sign(r.diagonal()) if (r.diagonal() < 0).any() else q

    def divide(self, y: Array, transposed: bool = False) -> Array:
        """Return R⁻¹y, or R⁻ᵀy."""
        from scipy.linalg.blas import dtrsv

        return dtrsv(self.r, y, trans=transposed)

    def times(self, y: Array) -> Array:
        """Return Q y."""
        return np.einsum("ij,j", self.q, y)

    def project(self, x: Array) -> Array:
        """Return Qᵀx."""
        return np.einsum("ij,i", self.q, x)

    def solver(self, variances: Array, roughly: bool = False) -> Callable[[Array], Array]:
        """Return a function that solves with Qᵀ diag(variances) Q.

        The condition of that matrix is at most the range of the variances. `roughly` allows the
        normal equations where that is small.
        """
        from scipy.linalg.blas import dtrsv

        if roughly and variances.max() < _SQUARED * variances.min():
            if self.q.size <= _FEW_VALUES:
                gram = (self.q.T * variances) @ self.q
            else:
                rows = MemoryRows(Columns("Q", self.q), None, Columns("w", variances))
                gram = cross_products(rows).copy()
            if (factor := cholesky(gram)) is not None:
                return lambda y: divide(factor, y[:, None])[:, 0]
        r = np.asfortranarray(triangular_factor(self.q * np.sqrt(variances)[:, None]))
        return lambda y: dtrsv(r, dtrsv(r, y, trans=True))

    def nearest_solution(self, x: Array, variances: Array | None = None) -> Array:
        """Return the solution that is nearest to x in Σ change² / variances."""
        if variances is not None:
            x = x + variances * self.times(self.solver(variances)(self.c - self.project(x)))
        for _ in range(2):  # The second round corrects the rounding of the first.
            gap = self.divide(self.target - np.einsum("ij,j", self.matrix, x), transposed=True)
            plain = self.is_plain
            x = x + (np.einsum("ij,i", self.matrix, self.divide(gap)) if plain else self.times(gap))
        return x

    def on_support(self, order: Array) -> Array | None:
        """Return the solution in the fewest of these unknowns, taken in order, if they have one."""
        rows = MemoryRows(Columns("A", self.matrix[:, order]), Columns("b", self.target))
        solution = least_squares(rows)
        # What each run of unknowns from the first would leave unexplained.
        left = solution.rss[0] + np.append(np.cumsum(solution.factor[::-1, -1] ** 2)[::-1], 0)
        enough = left <= 1e-24 * np.sum(self.target**2)
        if not enough.any():
            return None
        support, x = order[: enough.argmax()], np.zeros(self.matrix.shape[1])
        rows = MemoryRows(Columns("A", self.matrix[:, support]), Columns("b", self.target))
        x[support] = np.nan_to_num(least_squares(rows).coefficients(True))
        return x

    def sparsify(self, x: Array) -> Array:
        """Return a nearly sparse solution with its small entries zero, if the rest suffice."""
        order = np.argsort(-np.abs(x), kind="stable")
        for count in (len(self.c), len(x)):  # Repeated columns can crowd out needed ones.
            sparse = self.on_support(order[:count])
            if sparse is not None:
                return sparse
        return self.nearest_solution(x)


def _basis_pursuit(system: System) -> Recovery:
    """Minimise Σ |x| by Mehrotra's (1992) interior-point method, with x = u − v and u, v > 0.

    Its dual is the largest c·y with every |Q y| at most 1, and `slack` is 1 ∓ Q y.
    """
    signs, scale = np.array([[1.0], [-1.0]]), np.abs(system.c).max()
    x = system.times(system.c / scale)
    parts = np.maximum(signs * x, 0) + np.abs(x).mean()
    slack = np.ones_like(parts)

    def newton(solve: Callable[[Array], Array], aim: Array) -> tuple[Array, Array]:
        """Return the changes that keep the constraints, and take parts times slacks to `aim`."""
        wanted = aim / slack
        gap = system.c / scale - system.project(wanted[0] - wanted[1])
        change = -signs * system.times(solve(gap))
        return wanted - parts - parts * change / slack, change

    def advance(values: Array, changes: Array, share: float) -> Array:
        return values + changes * share / max(share, -(changes / values).min())

    converged = True
    for _ in range(MAX_STEPS):
        if (gap := (parts * slack).sum()) <= 1e-12 * parts.sum():
            break
        solve = system.solver((parts / slack).sum(axis=0), roughly=True)
        d_parts, d_slack = newton(solve, np.zeros_like(parts))
        reached = np.sum(advance(parts, d_parts, 1) * advance(slack, d_slack, 1))
        aim = (reached / gap) ** 3 * gap / parts.size - d_parts * d_slack
        d_parts, d_slack = newton(solve, aim)
        parts, slack = advance(parts, d_parts, 0.995), advance(slack, d_slack, 0.995)
    else:
        converged = False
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
    basin = 0.01 * np.abs(known[known != 0]).min(initial=np.inf)
    x = system.nearest_solution(np.zeros(len(system.q)))
    for epsilon in np.geomspace(1, 1e-6, 13).tolist():
        for _ in range(MAX_STEPS):
            size = np.abs(x).max()
            variances = (np.square(x / size) + epsilon * epsilon) ** (1 - p / 2)
            before, x = x, variances * system.times(system.solver(variances, True)(system.c))
            if np.square((x - before) / size).sum() <= (0.01 * epsilon) ** 2:
                break
        if np.count_nonzero(known) < len(system.c) and np.abs(x - known).max() < basin:
            return known
    return system.sparsify(system.nearest_solution(x))


def _by_dual(system: System, p: float, lp_residuals: LpResiduals) -> Array:
    """Return the solution for p > 1 from the dual problem, which is an ℓq regression.

    With 1/p + 1/q = 1, x is a power of the Q y that has the least q-norm subject to c·y = 1.
    """
    power, pivot = p / (p - 1), int(np.abs(system.c).argmax())
    r = system.q[:, pivot]
    if len(system.c) > 1:
        rest = np.delete(system.q - np.outer(r, system.c / system.c[pivot]), pivot, axis=1)
        r = lp_residuals(rest, r, power)
    r = r / np.abs(r).max()
    x = np.sign(r) * np.abs(r) ** (power - 1)
    x *= np.sum(system.project(r) * system.c) / np.sum(x * r)
    # What is left of the constraints goes to the entries that are most sensitive to r.
    variances = np.maximum(np.abs(r), 1e-12) ** (power - 2)
    return system.nearest_solution(x, np.maximum(variances, 1e-12))
