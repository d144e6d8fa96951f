"""The solution of A x = b that is smallest in ℓp.

Every method here repeats one step: the solution of least weighted squares, from R of a reweighted
Aᵀ. With m equations in n unknowns it takes O(n m²) time and O(n m) memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.columns import Array, Columns, check_aligned, to_columns, to_vector
from ...dropin.qr import qr
from ...rows.memory import MemoryRows
from ...solvers.correlation import cross_products
from ...solvers.qr import triangular_factor
from ...solvers.solution import least_squares
from ...solvers.symmetric import cholesky, divide
from ...support.checks import to_number
from ...support.errors import BadValueError
from ...support.frozen import lazy, quiet
from ..gaps import warn_unconverged
from ..robust.lp import lp

_MAX_STEPS = 100
#: Past this ratio of the sizes of A's columns, a plain QR of Aᵀ costs the small ones their digits.
_GRADED = 1e4
#: Up to this condition, a step that is only one of many may come from the normal equations.
_SQUARED = 1e8
_UNSOLVED = (
    "A x = b cannot be solved to working precision, because the columns of A differ too much in "
    "size; give the unknowns more similar units"
)


def sparse_recover(A: Any, b: Any, p: float = 1) -> Array:
    """Minimise Σ |xⱼ|^p subject to A x = b, for `A` of shape (m, n) and any p ≥ 0.

    At p = 1 this is basis pursuit, and entries that should be zero are exactly zero. Below 1 the
    problem is not convex, and the result is a local minimum no worse than that of p = 1; at 0, the
    sum is the count of entries that are not zero. Equations may repeat one another, but if they
    have no solution, that raises ValueError.

    >>> import fastreg as fr
    >>> fr.sparse_recover([[1, 0, 1], [0, 1, 1]], [2, 2]).round(9)
    array([0., 0., 2.])
    """
    p = to_number("p", p, "finite and not negative", lambda p: p >= 0)
    sparse = type(A).__module__.startswith("scipy.sparse")
    left, right = to_columns("A", A.toarray() if sparse else A), to_vector("b", b)
    if not (left.rows and left.count):
        raise ValueError(f"A is empty: it has {left.rows} rows and {left.count} columns")
    check_aligned(left, (right,))
    matrix, target, r = _independent(left, right)
    if not (size := np.abs(target).max(initial=0)):
        return np.zeros(left.count)
    target = target / size
    try:
        with quiet():
            if len(target) < left.count:
                x = _smallest(System(matrix, target, r), p)
            else:  # A square system has one solution, whatever the units of its unknowns.
                units = _peaks(matrix, 0)[0]
                x = _smallest(System(matrix / units, target, None), p) / units
    except np.linalg.LinAlgError:
        raise ValueError(_UNSOLVED) from None
    misses = np.abs(np.einsum("ij,j", matrix, x) - target)
    if not misses.max() <= 1e-9 and not (misses <= 1e-9 * (1 + np.abs(matrix) @ np.abs(x))).all():
        raise ValueError(_UNSOLVED)
    return size * x


def _smallest(system: "System", p: float) -> Array:
    equations, unknowns = system.matrix.shape
    if p == 2 or equations == unknowns:
        x = system.mend(np.zeros(unknowns))
        return system.sharpen(x) if p <= 1 else x
    if p > 1:
        return _by_dual(system, p)
    x = _basis_pursuit(system)
    if p < 1:
        x = min(x, _reweight(system, p, x), key=lambda x: np.sum(np.abs(x[x != 0]) ** p))
    return x


def _finite(columns: Columns) -> tuple[Array, float]:
    """The values, and their relative rounding."""
    values = columns.take(slice(None))
    if not (finite := np.isfinite(values)).all():
        row, column = divmod(int(finite.argmin()), columns.count)
        place = columns.describe(row, column)
        raise BadValueError(
            f"{columns.argument} must be finite, but is {values[row, column]} at {place}"
        )
    kinds = (block.dtype if block.dtype.kind == "f" else float for block, _ in columns.blocks)
    return values, max(float(np.finfo(kind).eps) for kind in kinds)


def _sizes(matrix: Array, axis: int) -> Array:
    return np.maximum(matrix.max(axis, keepdims=True), -matrix.min(axis, keepdims=True))


def _peaks(matrix: Array, axis: int) -> Array:
    """Powers of two near the largest size along an axis."""
    return np.ldexp(1.0, np.frexp(_sizes(matrix, axis))[1] - 1)


def _is_graded(matrix: Array) -> bool:
    sizes = _sizes(matrix, 0)
    return bool(sizes.max() > _GRADED * sizes.min(initial=np.inf, where=sizes > 0))


def _reveal_rank(matrix: Array, rounding: float) -> tuple[int, Array, Array]:
    """With the R and the order of a pivoted QR of the transpose."""
    from scipy.linalg import qr as pivoted_qr

    balanced = matrix / _peaks(matrix, 0)  # so that an unknown's units do not decide the rank
    r, order = pivoted_qr(balanced.T, mode="r", pivoting=True, overwrite_a=True)
    pivots = np.abs(np.diagonal(r))
    return int(np.sum(pivots > max(1e-13, 4 * rounding) * pivots[0])), r, order


def _independent(left: Columns, right: Columns) -> tuple[Array, Array, Array | None]:
    """Equations that imply the rest, at a common scale. Raises if the rest contradict them.

    With R of their transpose, if they are plainly independent and its plain QR will do.
    """
    from scipy.linalg import solve_triangular
    from scipy.linalg.lapack import dtrcon

    (matrix, rounding), (target, target_rounding) = _finite(left), _finite(right)
    scales = _peaks(matrix, 1)
    level = matrix / scales
    if len(level) < left.count and not _is_graded(level):
        r = triangular_factor(level.T)
        if dtrcon(r)[0] > max(_SQUARED**-0.5, 100 * rounding):
            return level, (target / scales)[:, 0], r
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
        slack = max(1e-10, 100 * max(rounding, target_rounding))
        sizes = np.abs(mixtures).sum(axis=1) * np.abs(target[kept]).max(initial=0)
        if (wrong := gaps > slack * sizes).any():
            raise ValueError(
                f"A x = b is inconsistent: row {rest[wrong.argmax()]} of A follows from the "
                "others, but its value of b does not"
            )
    return matrix[kept], target[kept], None


class System:
    """Independent equations, also as Qᵀx = c, where Q has orthonormal columns."""

    def __init__(self, matrix: Array, target: Array, r: Array | None) -> None:
        """With the `r` of a well-conditioned system, Q is formed only if it is needed."""
        from scipy.linalg import qr as pivoted_qr

        self.is_plain = r is not None
        if r is None and _is_graded(matrix):
            # Sorting and pivoting keep each unknown's digits (Cox and Higham, 1998).
            order = np.argsort(-_sizes(matrix, 0)[0], kind="stable")
            q, r, pivots = pivoted_qr(matrix.T[order], mode="economic", pivoting=True)
            self.__dict__["q"], matrix, target = (
                q[np.argsort(order)],
                matrix[pivots],
                target[pivots],
            )
        elif r is None:
            self.__dict__["q"], r = qr(matrix.T)
        self.matrix, self.target, self.r = matrix, target, np.asfortranarray(r)
        self.c = self.divide(target, transposed=True)

    @lazy
    def q(self) -> Array:
        q, r = qr(self.matrix.T)
        return q * np.sign(r.diagonal()) if (r.diagonal() < 0).any() else q

    def divide(self, y: Array, transposed: bool = False) -> Array:
        """By R or Rᵀ."""
        from scipy.linalg.blas import dtrsv

        return dtrsv(self.r, y, trans=transposed)

    def times(self, y: Array) -> Array:
        return np.einsum("ij,j", self.q, y)

    def project(self, x: Array) -> Array:
        return np.einsum("ij,i", self.q, x)

    def solver(self, freedom: Array, roughly: bool = False) -> Callable[[Array], Array]:
        """Division by Qᵀ diag(freedom) Q, whose condition is at most the range of `freedom`."""
        from scipy.linalg.blas import dtrsv

        if roughly and freedom.max() < _SQUARED * freedom.min():
            gram = cross_products(MemoryRows(Columns("Q", self.q), None, Columns("w", freedom)))
            if (factor := cholesky(gram.copy())) is not None:
                return lambda y: divide(factor, y[:, None])[:, 0]
        r = np.asfortranarray(triangular_factor(self.q * np.sqrt(freedom)[:, None]))
        return lambda y: dtrsv(r, dtrsv(r, y, trans=True))

    def mend(self, x: Array, freedom: Array | None = None) -> Array:
        """The solution that is nearest to x in Σ change² / freedom."""
        if freedom is not None:
            x = x + freedom * self.times(self.solver(freedom)(self.c - self.project(x)))
        for _ in range(2):  # The second round corrects the rounding of the first.
            gap = self.divide(self.target - np.einsum("ij,j", self.matrix, x), transposed=True)
            plain = self.is_plain
            x = x + (np.einsum("ij,i", self.matrix, self.divide(gap)) if plain else self.times(gap))
        return x

    def on_support(self, order: Array) -> Array | None:
        """The solution in the fewest of these unknowns, taken in order, if they have one."""
        source = MemoryRows(Columns("A", self.matrix[:, order]), Columns("b", self.target))
        solution = least_squares(source)
        # What each run of unknowns from the first would leave unexplained.
        left = solution.rss[0] + np.append(np.cumsum(solution.factor[::-1, -1] ** 2)[::-1], 0)
        enough = left <= 1e-24 * np.sum(self.target**2)
        if not enough.any():
            return None
        support, x = order[: enough.argmax()], np.zeros(self.matrix.shape[1])
        source = MemoryRows(Columns("A", self.matrix[:, support]), Columns("b", self.target))
        x[support] = np.nan_to_num(least_squares(source).coefficients(True))
        return x

    def sharpen(self, x: Array) -> Array:
        """A nearly sparse solution, with its small entries made zero if the rest can do without."""
        order = np.argsort(-np.abs(x), kind="stable")
        for count in (len(self.c), len(x)):  # Repeated columns can crowd out needed ones.
            sharp = self.on_support(order[:count])
            if sharp is not None:
                return sharp
        return self.mend(x)


def _basis_pursuit(system: System) -> Array:
    """Mehrotra's interior-point method, on x = u − v with u and v positive.

    Its dual is the largest c·y with every |Q y| at most 1, and `slack` is 1 ∓ Q y.
    """
    signs, scale = np.array([[1.0], [-1.0]]), np.abs(system.c).max()
    x = system.times(system.c / scale)
    parts = np.maximum(signs * x, 0) + np.abs(x).mean()
    slack = np.ones_like(parts)

    def newton(solve: Callable[[Array], Array], aim: Array) -> tuple[Array, Array]:
        """Changes that keep the constraints, and take each part times its slack to `aim`."""
        wanted = aim / slack
        gap = system.c / scale - system.project(wanted[0] - wanted[1])
        change = -signs * system.times(solve(gap))
        return wanted - parts - parts * change / slack, change

    def advance(values: Array, changes: Array, share: float) -> Array:
        return values + changes * share / max(share, -(changes / values).min())

    for _ in range(_MAX_STEPS):
        if (gap := (parts * slack).sum()) <= 1e-12 * parts.sum():
            break
        solve = system.solver((parts / slack).sum(axis=0), roughly=True)
        d_parts, d_slack = newton(solve, np.zeros_like(parts))
        reached = np.sum(advance(parts, d_parts, 1) * advance(slack, d_slack, 1))
        aim = (reached / gap) ** 3 * gap / parts.size - d_parts * d_slack
        d_parts, d_slack = newton(solve, aim)
        parts, slack = advance(parts, d_parts, 0.995), advance(slack, d_slack, 0.995)
    else:
        warn_unconverged(_MAX_STEPS, _MAX_STEPS + 1)
    x = system.mend(scale * (parts[0] - parts[1]))
    sharp = system.sharpen(x)
    # Where many solutions tie, the largest entries of their centre need not make one of them.
    return sharp if np.abs(sharp).sum() <= (1 + 1e-9) * np.abs(x).sum() else x


def _reweight(system: System, p: float, known: Array) -> Array:
    """Minimise Σ (x² + blur²)^(p/2) as the blur shrinks (Chartrand and Yin, 2008).

    It stops early once it is bound for the local minimum that is `known`.
    """
    basin = 0.01 * np.abs(known[known != 0]).min(initial=np.inf)
    x = system.mend(np.zeros(len(system.q)))
    for blur in np.geomspace(1, 1e-6, 13).tolist():
        for _ in range(_MAX_STEPS):
            size = np.abs(x).max()
            freedom = (np.square(x / size) + blur * blur) ** (1 - p / 2)
            before, x = x, freedom * system.times(system.solver(freedom, True)(system.c))
            if np.square((x - before) / size).sum() <= (0.01 * blur) ** 2:
                break
        if np.count_nonzero(known) < len(system.c) and np.abs(x - known).max() < basin:
            return known
    return system.sharpen(system.mend(x))


def _by_dual(system: System, p: float) -> Array:
    """x is a power of the Q y of least conjugate norm with c·y = 1, which is a regression."""
    power, pivot = p / (p - 1), int(np.abs(system.c).argmax())
    r = system.q[:, pivot]
    if len(system.c) > 1:
        rest = np.delete(system.q - np.outer(r, system.c / system.c[pivot]), pivot, axis=1)
        r = lp(rest, r, power, intercept=False).resid
    r = r / np.abs(r).max()
    x = np.sign(r) * np.abs(r) ** (power - 1)
    x *= np.sum(system.project(r) * system.c) / np.sum(x * r)
    # What is left of the constraints goes to the entries that are most sensitive to r.
    freedom = np.maximum(np.abs(r), 1e-12) ** (power - 2)
    return system.mend(x, np.maximum(freedom, 1e-12))
