"""The exact minimum of max w·|residual|, on any number of rows.

The exchange method solves the problem on a few candidate rows, in whitened coordinates and for a
step from the present coefficients. A pass then finds all the residuals in double-double, and the
worst join the candidates. So each round also refines the last, and no tolerance has units.
"""

from typing import NamedTuple

import numpy as np

from fastreg_kernels.linear.factor import NEGLIGIBLE
from fastreg_kernels.quantile.exchange import exchange

from ...data.columns import Array
from ...rows.base import Rows
from ..irls.quantile import NormEstimate
from ..irls.solution import on_design
from ..solution import Solution, least_squares

_MAX_ROUNDS = 100
#: At the optimum, the largest residual and those of the reference agree to this share.
_TOLERANCE = 1e-12
#: Multipliers start with about this much added, since ties among them could make the method cycle.
_PERTURBATION = 1e-12
#: Rows of unit length that are independent by less than this do not count as spanning a direction.
_INDEPENDENT = 1e-4
#: Exchanges between two chances to hear Ctrl-C take about this many products.
_PRODUCTS_AT_ONCE = 200_000_000


class Reference(NamedTuple):
    """Rank + 1 candidates, with their residuals' signs and their Lagrange multipliers."""

    places: Array
    signs: Array
    shares: Array


class _Candidates:
    """The rows that the exchange method sees, and the point that it has reached."""

    def __init__(self, rows: Rows, plain: Solution) -> None:
        self.rows, self.plain, self.point = rows, plain, plain
        self.roots = np.fmax(plain.sqrt_weights(rows), 0)
        self.unused = np.flatnonzero(self.roots == 0)
        self.numbers, self.whitened = np.empty(0, np.intp), np.empty((0, plain.rank))

    def moved(self, step: Array) -> Solution:
        """Return the solution that lies a whitened step from the present point."""
        whole = np.zeros(self.plain.n_columns)
        whole[self.plain.kept] = step
        return self.point.at(self.point.coef_dd, whole)

    def residuals(self, solution: Solution) -> Array:
        """Return w·residual in scaled units, with 0 for rows that are left out."""
        values = solution.per_row(self.rows, "weighted_residuals").responses[0]
        values[self.unused] = 0
        return np.multiply(values, self.roots, out=values)

    def admit(self, sizes: Array, limit: float) -> None:
        """Take the row of greatest size from each of many runs of rows, if that exceeds a limit.

        The greatest of all would often be neighbours. `sizes` is overwritten.
        """
        sizes[self.numbers] = sizes[self.unused] = -1
        runs = max(100 + 8 * self.plain.rank, len(self.numbers) // 2)
        if np.count_nonzero(beyond := sizes > limit) <= runs:
            new = np.flatnonzero(beyond)
        else:
            over = np.flatnonzero(beyond)
            length = -(-len(over) // runs)
            by_run = np.pad(sizes[over], (0, -len(over) % length), constant_values=-1)
            new = over[by_run.reshape(-1, length).argmax(axis=1) + np.arange(0, len(over), length)]
        if len(new):
            vectors = self.plain.per_row(self.rows.subset(new), "whitened").vectors
            self.numbers = np.append(self.numbers, new)
            self.whitened = np.vstack([self.whitened, vectors[:, self.plain.kept]])

    def table(self, r: Array) -> Array:
        """Return each candidate's weighted row, followed by its residual."""
        return np.column_stack([self.whitened * self.roots[self.numbers, None], r[self.numbers]])

    def first_reference(self, r: Array) -> Reference:
        """Return a reference, after admitting rows until the candidates span every direction."""
        from scipy.linalg import qr

        p, rng = self.plain.rank, np.random.default_rng(0)
        self.admit(np.abs(r), -0.5)
        for _ in range(_MAX_ROUNDS):
            lengths = np.linalg.norm(self.whitened, axis=1)
            axes, triangle, order = qr(
                self.whitened.T / np.where(lengths, lengths, 1), pivoting=True
            )
            rank = np.count_nonzero(np.abs(triangle.diagonal()) > _INDEPENDENT)
            if rank == p:
                break
            step = axes[:, rank:] @ rng.normal(size=p - rank) * np.sqrt(self.plain.rss[0])
            changes = np.abs(self.residuals(self.moved(step)) - r)
            np.divide(changes, self.roots, out=changes, where=self.roots > 0)
            self.admit(changes, _INDEPENDENT * changes.max())
        places = order[: p + 1].astype(np.int64)
        own = self.table(r)[places]
        shares = np.append(np.linalg.solve(own[:p, :p].T, -own[p, :p]), 1.0)
        shares /= np.copysign(np.abs(shares).sum(), shares @ own[:, p])
        extra = _PERTURBATION * rng.uniform(1, 2, p + 1) / (p + 1)
        return Reference(places, np.copysign(1.0, shares), np.abs(shares) + extra)


def _solve_candidates(table: Array, reference: Reference) -> Array:
    """Make the reference that of the table's optimum, and return the step that leads there."""
    (count, size), (places, signs, _) = table.shape, reference
    noise, most = 0.1 * _TOLERANCE * np.abs(table[:, -1]).max(), 10 * size
    at_once, pivots = min(1 + _PRODUCTS_AT_ONCE // table.size, most), np.empty(size)
    for _ in range(10):  # Each new inverse clears the rounding of its updates.
        basis = table[places] * signs[:, None]
        targets, basis[:, -1] = basis[:, -1].copy(), 1
        edges = np.ascontiguousarray(np.linalg.inv(basis).T)
        point = np.einsum("i,ij", targets, edges)
        problem = count, size - 1, table, *reference, edges, point, pivots, noise, at_once
        if any(exchange(*problem) for _ in range(0, most, at_once)):
            break
    return point[:-1]


def minimise_maximum(rows: Rows) -> NormEstimate:
    """Return the minimax estimate, which has no covariance."""
    plain = least_squares(rows)
    found, rounds, converged = _Candidates(rows, plain), 0, not (plain.rss[0] and plain.rank)
    r = found.residuals(plain)
    largest = np.abs(r).max() if plain.rss[0] else 0.0
    rounding = 1e-4 * NEGLIGIBLE * plain.response_lengths[0] * found.roots.max()
    if not converged:
        reference = found.first_reference(r)
    while not converged and rounds < _MAX_ROUNDS:
        found.point = found.moved(_solve_candidates(found.table(r), reference))
        r, rounds = found.residuals(found.point), rounds + 1
        sizes, level = np.abs(r), (reference.signs * r[found.numbers[reference.places]]).min()
        largest = sizes.max()
        if not (converged := bool(largest - level <= _TOLERANCE * largest + rounding)):
            found.admit(sizes, level)
    solution = on_design(plain, found.point.coef_dd)
    objective = float(largest / plain.weight_scale / plain.response_scales[0])
    return NormEstimate(solution, None, objective, converged, rounds)
