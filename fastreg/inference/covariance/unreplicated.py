"""Finding the coefficients that rest on one cluster or one row, for which a sandwich is no use.

Suppose that X·b is zero outside one cluster, as it is when b picks a dummy for that cluster. The
normal equations then make that cluster's scores sum to zero along b, whatever the response. So the
sandwich sees none of the variance along b, and understates that of every combination x·coef with
x·b ≠ 0: exactly those that could not be estimated without the cluster (Conley and Taber, 2011;
MacKinnon, Nielsen and Webb, 2023). A row of leverage 1 is the case of a cluster of one row.

Such a b is a null vector of the meat for every response, so we find it from responses of noise.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ...rows.base import Rows
from ...solvers.solution import Solution, least_squares

#: From a fit with several responses: for each way of grouping its rows and each response, a matrix
#: F such that FᵀF is the Gram matrix of the groups' whitened scores.
ScoreFactors = Callable[[Rows, Solution], Sequence[Sequence[Array]]]

#: A meat is worth a closer look if it has under this share of the classic variance along some line.
#: The share is generous, since a GLM's scores sum to zero only as closely as it has converged.
_SUSPECT = 1e-3
#: Along b, the scores of noise are at most this share of their usual size.
_NEGLIGIBLE = 1e-6
#: Noise is uniform on the 16-bit integers, which take little memory. This is its spread.
_NOISE_SD = 2**15 / 3**0.5
_MOST_NOISE = 1 << 25
#: Random null vectors that are tried on each coefficient. Two make a chance zero negligible.
_DIRECTIONS = 2
#: x·b is taken for zero if the cosine between the whitened x and b is under this.
ORTHOGONAL = 1e-8


class Unreplicated(NamedTuple):
    """What rests on one cluster or one row."""

    #: Whether each coefficient does.
    coefficients: Array
    #: R·b, of length 1, for a random b. It stands for them all, since an x that is not orthogonal
    #: to every b is almost surely not orthogonal to this one.
    direction: Array


def is_nearly_singular(factor: Array, solution: Solution) -> bool:
    """Return whether the meat FᵀF of the first response could have such a null vector.

    Most fits need no more than this test, which does not read the rows.
    """
    from scipy.linalg.lapack import dpotrf

    if len(factor) < solution.rank:
        return True
    meat = factor.T @ factor
    meat.flat[:: len(meat) + 1] += np.where(solution.kept, -_SUSPECT * solution.variance[0], 1.0)
    return bool(dpotrf(meat.T, overwrite_a=True, clean=False)[1])


def find_unreplicated(
    source: Rows, solution: Solution, score_factors: ScoreFactors, groups: int
) -> Unreplicated | None:
    """Return what rests on one group, if anything. `groups` counts those of the way with fewest."""
    from scipy.linalg import solve_triangular

    kept, mixture = solution.kept, _random_null_vector(source, score_factors, groups)
    if not mixture[kept].any():
        return None
    inverse = solution.inverse() + np.diag(~kept)
    direction = solve_triangular(inverse, kept * mixture / solution.column_scales)
    direction /= np.abs(direction).max()
    return Unreplicated(kept & (mixture != 0), direction / np.linalg.norm(direction))


def _random_null_vector(source: Rows, score_factors: ScoreFactors, groups: int) -> Array:
    """Return a random b in the caller's units. It is exactly 0 where every such b is.

    Each response of noise rules out at most `groups` − 1 dimensions. One more response is kept back
    to confirm what the others leave, and if it does not, more are drawn. Weights do not change
    which b there are, so they are ignored.
    """
    from scipy.linalg.blas import dsyrk

    p, generator = source.layout.p, np.random.default_rng(0)
    draws = 1 + max(1, min(round(1.2 * p / groups), _MOST_NOISE // source.x.rows))
    meats: dict[int, Array] = {}
    for attempt in range(p + 1):  # Each that fails rules out a dimension.
        noise = source.viewed(partial(_with_noise, attempt, draws))
        solution, found, confirmed = least_squares(noise), [], True
        for way, (*factors, kept_back) in enumerate(score_factors(noise, solution)):
            meat = meats.setdefault(way, np.asfortranarray(np.diag(1.0 * ~solution.kept)))
            for factor in factors:
                dsyrk(_NOISE_SD**-2, factor.T, 1.0, meat, overwrite_c=True)
            found.append(_null_vectors(meat, generator))
            if np.linalg.norm(kept_back @ found[-1]) > 10 * _NEGLIGIBLE * _NOISE_SD:
                dsyrk(_NOISE_SD**-2, kept_back.T, 1.0, meat, overwrite_c=True)
                confirmed = False
        if confirmed:
            break
    inverse = solution.inverse()
    directions = (inverse @ np.hstack(found)).T
    matters = np.abs(directions).max(axis=0) > _NEGLIGIBLE * np.linalg.norm(inverse, axis=1)
    return matters * directions.sum(axis=0) * solution.column_scales


def _with_noise(attempt: int, draws: int, source: Rows, first_row: int) -> Rows:
    generator = np.random.default_rng([attempt, first_row])
    noise = generator.integers(-(2**15), 2**15, (draws, source.x.rows), np.int16)
    return source.with_response(noise.T, weighted=False)


def _null_vectors(meat: Array, generator: np.random.Generator) -> Array:
    """Return random null vectors as columns, from the upper triangle, by pivoted Cholesky."""
    from scipy.linalg import solve_triangular
    from scipy.linalg.lapack import dpstrf

    root, order, rank, _ = dpstrf(meat, _NEGLIGIBLE**2)
    rank *= meat.diagonal().max() > _NEGLIGIBLE**2  # LAPACK accepts any positive first pivot.
    vectors, free = np.empty((len(meat), _DIRECTIONS)), order[rank:] - 1
    vectors[free] = generator.normal(size=(len(free), _DIRECTIONS))
    vectors[order[:rank] - 1] = -solve_triangular(
        root[:rank, :rank], root[:rank, rank:] @ vectors[free], check_finite=False
    )
    return vectors
