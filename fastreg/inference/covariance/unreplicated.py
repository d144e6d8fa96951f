"""Finding the coefficients that rest on one cluster or one row, for which a sandwich is no use.

Suppose that X·b is zero outside one cluster, as it is when b picks a dummy for that cluster. The
normal equations then make that cluster's scores sum to zero along b, whatever the response. So the
sandwich sees none of the variance along b, and understates that of every combination x·coef with
x·b ≠ 0: exactly those that could not be estimated without the cluster (Conley and Taber, 2011;
MacKinnon, Nielsen and Webb, 2023). A row of leverage 1 is the case of a cluster of one row.

Which b there are depends on the design alone, and not on the response, the weights or a penalty.
Each is a null vector of the meat for every response, so we find them from responses of noise.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.bounded import least_squares_like
from ...solvers.deletion import rows_of_leverage_one
from ...solvers.sandwich.halves import lost_vectors, may_have_wild_values, null_vectors_of_halves
from ...solvers.sandwich.score_sums import factors_by_group
from ...solvers.sandwich.scores import Meat, is_near_classic
from ...solvers.solution import Solution
from ...support.frozen import lazy

#: A meat is worth a closer look if it has under this share of the classic variance along some line.
#: Most fits need no more than that test, which reads no rows.
#: The share is generous, since a GLM's scores sum to zero only as closely as it has converged.
SUSPECT = 1e-3
#: Along b, the scores of noise are at most this share of their usual size.
_NEGLIGIBLE = 1e-6
#: Noise is uniform on the 16-bit integers, which take little memory. This is its spread.
_NOISE_SD = 2**15 / 3**0.5
_MOST_NOISE = 1 << 25
#: The rank of up to this many groups' scores costs little to find.
_FEW_GROUPS = 128
_TINY = np.finfo(float).tiny
#: x·b is taken for zero if the cosine between the whitened x and b is under this.
ORTHOGONAL = 1e-8


class Unreplicated:
    """The space of every b that rests on one cluster or one row."""

    def __init__(self, solution: Solution, spans: list[Array]) -> None:
        """Each of `spans` has independent vectors b as its rows, in the caller's units."""
        self._solution = solution
        self._spans = [span * (solution.kept / solution.column_scales) for span in spans]
        #: Whether each coefficient rests on one cluster or row.
        self.coefficients = np.any([span.any(axis=0) for span in self._spans], axis=0)

    @lazy
    def _inverse(self) -> Array:
        """R⁻¹, with a pivot of 1 for each aliased column."""
        inverse = self._solution.inverse()
        inverse.flat[:: len(inverse) + 1] += ~self._solution.kept
        return inverse

    def _whiten(self, vectors: Array) -> Array:
        """Return R·b for each row b, as columns."""
        from scipy.linalg.lapack import dtrtrs

        whitened: Array = dtrtrs(self._inverse.T, vectors.T, lower=True, trans=True)[0]
        return whitened / (np.abs(whitened).max(axis=0) + _TINY)

    @lazy
    def direction(self) -> Array:
        """R·b, of length 1, for a random b.

        It stands for them all in a test of one x, since an x that is not orthogonal to every b is
        almost surely not orthogonal to this one.
        """
        vectors = np.concatenate(self._spans)
        if len(vectors) > 1:
            vectors = np.random.default_rng(0).normal(size=(1, len(vectors))) @ vectors
        direction = self._whiten(vectors)[:, 0]
        return direction / np.linalg.norm(direction)

    @lazy
    def basis(self) -> Array:
        """Orthonormal rows that span every R·b."""
        from scipy.linalg import orth

        if sum(map(len, self._spans)) == 1:
            return self.direction[None]
        bases = [np.linalg.qr(self._whiten(span))[0] for span in self._spans]
        return (bases[0] if len(bases) == 1 else orth(np.hstack(bases), _NEGLIGIBLE)).T

    def whitened_by(self, other: Solution) -> "Unreplicated":
        """Return the same space, in terms of another R for the same columns."""
        return Unreplicated(other, [span * self._solution.column_scales for span in self._spans])

    def within(self, narrow: Solution, columns: Array) -> "Unreplicated | None":
        """Return the part of this space that lies in a fit to these combinations of the columns."""
        columns = columns[:, narrow.kept]
        axes, triangle = np.linalg.qr(columns)
        _, cosines, vectors = np.linalg.svd(self.basis @ axes, full_matrices=False)
        whitened = np.zeros((np.count_nonzero(cosines > 1 - _NEGLIGIBLE**2), narrow.n_columns))
        whitened[:, narrow.kept] = np.linalg.solve(triangle, vectors[: len(whitened)].T).T
        return from_whitened(narrow, whitened)


def find(
    rows: Rows,
    solution: Solution,
    meat: Meat,
    role: str | None,
    is_linear: bool,
    confined: Sequence[Array] = (),
) -> Unreplicated | None:
    """Return what rests on one group of a role or, without one, on one row. It is usually None.

    `meat` is the first response's, and begins with a part for each way of grouping the rows. The
    fit `is_linear` if it is by least squares. `confined` are any masks from `confined_columns`.
    """
    spans, penalised = [], solution.ridge_penalty > 0  # Then the scores do not sum to zero.
    for way, (weight, factor) in enumerate(meat[: len(rows.roles[role]) if role else 1]):
        if weight > 0 and (penalised or not is_near_classic(factor, solution, SUSPECT)):
            if role:
                span = _within_one_group(rows, solution, factor, role, way)
            else:
                span = _within_one_row(rows, solution, is_linear)
            if span[:, solution.kept].any():
                spans.append(span)
    for mask in confined:
        if (columns := mask & solution.kept).any():
            spans.append(np.eye(len(columns))[columns])
    return Unreplicated(solution, spans) if spans else None


def from_whitened(solution: Solution, whitened: Array) -> Unreplicated | None:
    """Return the space of some rows R·b, which are at most 1 long and may be only rounding."""
    if not whitened.size:
        return None
    _, sizes, axes = np.linalg.svd(whitened, full_matrices=False)
    inverse, axes = solution.inverse(), axes[sizes > _NEGLIGIBLE]
    return (
        Unreplicated(solution, [_cleaned(axes @ inverse.T, inverse, solution)])
        if len(axes)
        else None
    )


def with_lost_rank(
    resting: Unreplicated | None, basis: Solution, refits: list[Solution]
) -> Unreplicated | None:
    """Return a space in terms of `basis`, with every b that some refits can no longer estimate."""
    resting = resting and resting.whitened_by(basis)
    factor = basis.design_factor() * basis.kept[:, None]
    lost = (lost_vectors(refit, basis.kept) for refit in refits)
    spans = [np.linalg.qr(factor @ vectors.T)[0].T for vectors in lost if len(vectors)]
    if not spans:
        return resting
    return from_whitened(basis, np.vstack([*spans, resting.basis] if resting else spans))


def _within_one_row(rows: Rows, solution: Solution, is_linear: bool) -> Array:
    """Return a b for each row of leverage 1, in the caller's units."""
    if rows.weights or not is_linear:
        rows = rows.viewed(partial(_with_noise, 0, 1))
        solution = least_squares_like(rows, solution)
    span = rows_of_leverage_one(rows, solution)
    return _cleaned(span, solution.inverse(), solution) if len(span) else span


def _within_one_group(rows: Rows, fitted: Solution, factor: Array, role: str, way: int) -> Array:
    """Return rows that span the b of one way of grouping, in the caller's units.

    Each response of noise rules out at most one dimension for each group, and one more is kept
    back to confirm what the others leave. If it does not, more are drawn. With few groups that
    could take many, so the candidates are first narrowed by splitting the groups in two. That is
    also done beside a wild x, which to the noise looks like one that is zero in all other groups.
    """
    groups, p = len(factor), rows.layout.p
    candidates, doubtful = None, 0
    split = cache(partial(null_vectors_of_halves, rows, role, way, fitted.kept))
    if groups < max(p / 2, _FEW_GROUPS) and _fills_its_rows(factor):
        if not (doubtful := min(len(split()), p)):
            return split()
        candidates = split() if 2 * doubtful < p else None

    for attempt in range(p + 1):  # Each that fails rules out a dimension.
        draws = 1 + max(1, min(round(1.2 * doubtful / groups), _MOST_NOISE // rows.x.rows))
        noise = rows.viewed(partial(_with_noise, attempt, draws))
        solution = least_squares_like(noise, fitted)
        scaled = factors_by_group(noise, solution, role, way).factors
        *factors, kept_back = map(np.divide, scaled, _NOISE_SD * solution.residual_scales)
        if not attempt:
            if candidates is None and may_have_wild_values(rows, solution):
                if not len(split()):
                    return split()
                candidates = split() if len(split()) < fitted.rank else None
            search = _NullSpaceSearch(solution, candidates)
        search.add(np.vstack(factors))
        if search.is_confirmed_by(kept_back):
            break
        search.add(kept_back)
        doubtful = search.dimension
    return _cleaned(search.null_vectors(), search.inverse, solution)


def _fills_its_rows(factor: Array) -> bool:
    """Return whether the groups' scores span all that they can, given that they sum to zero."""
    gram, most = factor @ factor.T, min(len(factor) - 1, factor.shape[1])
    largest = gram.diagonal().max()
    return not largest > 0 or _pivoted_cholesky(gram / largest)[2] >= most


def _with_noise(attempt: int, draws: int, chunk: Rows, first_row: int) -> Rows:
    """Return a chunk with responses of noise, and a weight of 1 for each row in the fit."""
    generator = np.random.default_rng([attempt, first_row])
    noise = generator.integers(-(2**15), 2**15, (draws, chunk.x.rows), np.int16)
    return chunk.with_response(noise.T, weighted=False)


def _cleaned(span: Array, inverse: Array, solution: Solution) -> Array:
    """Return scaled vectors b in the caller's units, with exact zeros in place of rounding.

    Their whitened lengths are about 1, so an entry is measured against its standard error.
    """
    sizes = np.abs(span).max(axis=0, initial=0)
    is_clear = sizes > _NEGLIGIBLE * np.sqrt(np.vecdot(inverse, inverse))
    return span * (is_clear * solution.column_scales)


def _pivoted_cholesky(gram: Array) -> tuple[Array, Array, int]:
    """Return the factor, the order of its columns, and the rank, from the upper triangle."""
    from scipy.linalg.lapack import dpstrf

    root, order, rank, _ = dpstrf(gram, _NEGLIGIBLE**2)
    # LAPACK accepts any positive first pivot.
    return root, order - 1, rank * bool(gram.diagonal().max() > _NEGLIGIBLE**2)


class _NullSpaceSearch:
    """The null space of a meat that grows, within the span of some candidates if there are any."""

    def __init__(self, solution: Solution, candidates: Array | None) -> None:
        from scipy.linalg import solve_triangular

        kept, self.inverse = solution.kept, solution.inverse()
        #: Orthonormal whitened columns, in whose coordinates the meat is kept.
        self._axes: Array | None = None
        self._meat = np.diag(1.0 * ~kept).T  # in Fortran's order, for BLAS to update in place
        if candidates is not None:
            scaled = (candidates / solution.column_scales).T[kept]
            whitened = solve_triangular(self.inverse[np.ix_(kept, kept)], scaled)
            axes = np.linalg.qr(whitened)[0]
            self._axes = np.zeros((len(kept), axes.shape[1]))
            self._axes[kept], self._meat = axes, np.zeros((axes.shape[1],) * 2, order="F")

    def _along_axes(self, rows: Array) -> Array:
        return rows if self._axes is None else rows @ self._axes

    def add(self, factor: Array) -> None:
        """Add FᵀF to the meat, and find its null space anew."""
        from scipy.linalg import solve_triangular
        from scipy.linalg.blas import dsyrk

        dsyrk(1.0, self._along_axes(factor).T, 1.0, self._meat, overwrite_c=True)
        root, order, rank = _pivoted_cholesky(self._meat)
        # A null vector is 1 at one free coordinate, and minus a column of `_ties` at the others.
        self._bound, self._free = order[:rank], order[rank:]
        self._ties = solve_triangular(root[:rank, :rank], root[:rank, rank:], check_finite=False)
        self.dimension = len(self._free)

    def _times_null_vectors(self, rows: Array) -> Array:
        rows = self._along_axes(rows)
        return rows.take(self._free, axis=1) - rows.take(self._bound, axis=1) @ self._ties

    def is_confirmed_by(self, factor: Array) -> bool:
        """Return whether every null vector so far is also one of this factor."""
        squares = np.square(self._times_null_vectors(factor)).sum(axis=0)
        return bool((squares <= (10 * _NEGLIGIBLE) ** 2).all())

    def null_vectors(self) -> Array:
        """Return the null vectors as rows of scaled coefficients."""
        return self._times_null_vectors(self.inverse).T
