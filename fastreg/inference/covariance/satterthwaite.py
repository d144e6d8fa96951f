"""The degrees of freedom of tests under the CR2 covariance (Pustejovsky and Tipton, 2018).

If the errors are independent with equal variances, the estimated covariance of q orthonormal
contrasts is a sum of quadratic forms in them. A Wishart distribution on η degrees of freedom has
the same mean and total variance. For one contrast, η is Satterthwaite's (1946) value.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...data.columns import Array
from ...support.frozen import quiet
from ...support.jobs import run_jobs

#: The floats that the contrasts of one batch may take.
_BATCH = 1 << 23
#: With more floats than this in a batch, threads share it.
_SHARED = 1 << 16
#: A cluster's product with itself cannot be subtracted from a total if it is larger than this.
_DOMINANT = 1e4


class Satterthwaite(NamedTuple):
    """What the degrees of freedom need of each cluster's block of the hat matrix."""

    #: Those of `AdjustedClusters`: an array for each run of clusters of one size.
    rows: tuple[Array, ...]
    adjusted: tuple[Array, ...]
    #: The Gram matrix of all the `rows`, which is the mean of the meat for errors of variance 1.
    gram: Array

    def of_each(self, whitened: Array) -> Array:
        """Return the degrees of freedom for each whitened row, which is NaN for one of zeros."""
        columns = self.adjusted[0].shape[2]
        floats = max(columns * sum(map(len, self.rows)), *(own.size for own in self.rows))
        rows, step = whitened.reshape(-1, 1, whitened.shape[-1]), 1 + _BATCH // floats
        parts = [self._wishart(rows[i : i + step]) for i in range(0, len(rows), step)]
        return np.concatenate([[], *parts]).reshape(whitened.shape[:-1])

    def of_all(self, whitened: Array) -> float:
        """Return η for a joint test of independent whitened rows."""
        return self._wishart(np.linalg.qr(whitened.T)[0].T[None]).item()

    @quiet()
    def _wishart(self, contrasts: Array) -> Array:
        """Return η for each set of q whitened contrasts, of shape (sets, q, p).

        Cluster g adds the square of a linear form in the errors to the covariance of contrasts s
        and t. Two such forms have the inner product `along`[g, s]·`along`[g, t] within a cluster,
        and −`shared`[g, s]·`shared`[h, t] across two.
        """
        sets, q, p = contrasts.shape
        contrasts = contrasts / np.abs(contrasts).max(axis=2, keepdims=True)
        # The contrasts are standardised so that their estimated covariance has the mean I.
        sizes, axes = np.linalg.eigh(np.nan_to_num(contrasts @ self.gram @ contrasts.mT))
        standard = ((axes / np.sqrt(sizes)[:, None]).mT @ contrasts).reshape(-1, p)
        starts, jobs = np.cumsum([0, *map(len, self.rows)]), len(self.rows)
        shared = np.empty((starts[-1], sets * q, self.adjusted[0].shape[2]))
        within = np.empty((jobs, sets))

        @quiet()
        def work(job: int, _: int) -> None:
            along = standard @ self.rows[job].mT
            np.matmul(along, self.adjusted[job], out=shared[starts[job] : starts[job + 1]])
            within[job] = _pair_sums(along.reshape(len(along), sets, q, -1).swapaxes(0, 1))

        run_jobs(range(jobs + 1), lambda: work, None, shared.size > _SHARED)
        across = _across_clusters(shared.reshape(starts[-1], sets, q, -1).swapaxes(0, 1))
        return q * (q + 1) / (within.sum(axis=0) + across)


def _pair_sums(vectors: Array) -> Array:
    """Return Σ (u_gs·u_gt)² + Σ (Σ u_gs·u_gs)² for vectors u, as (sets, clusters, q, any)."""
    squares = np.square(np.einsum("agsi,agsi->ag", vectors, vectors)).sum(axis=1)
    if vectors.shape[2] == 1:
        return 2 * squares
    products = vectors @ vectors.mT
    return squares + np.einsum("agst,agst->a", products, products)


def _across_clusters(shared: Array) -> Array:
    """Return Σ (u_gs·u_ht)(u_gt·u_hs) + (u_gs·u_hs)(u_gt·u_ht) over s, t and clusters g ≠ h.

    `shared` holds the vectors u, as (sets, clusters, q, r). The sum is taken through the r × r
    matrices Σ_g u_gs u_gtᵀ, so that its cost is linear in the number of clusters.
    """
    sets, clusters, q, r = shared.shape
    if clusters * q < r:
        flat = np.nan_to_num(shared.reshape(sets, -1, r))
        shared = np.asarray(np.linalg.qr(flat.mT, mode="r")).mT.reshape(sets, clusters, q, -1)
    dominant = (np.einsum("agsi,agsi->ag", shared, shared) > _DOMINANT).any(axis=0)
    usual, total = shared[:, ~dominant] if dominant.any() else shared, np.zeros(sets)
    for s in range(q):
        earlier, *others = _outer_sums(s, usual, shared[:, dominant])
        by_pair = (earlier * (earlier + earlier.mT)).sum(axis=(2, 3))
        for outer in others:
            by_pair += 2 * (earlier * (outer + outer.mT)).sum(axis=(2, 3))
            earlier += outer
        total += 2 * by_pair.sum(axis=1) - by_pair[:, 0]  # The pairs with t < s mirror these.
    return total - _pair_sums(usual)


def _outer_sums(s: int, usual: Array, dominant: Array) -> Iterator[Array]:
    """Yield Σ u_gt u_gsᵀ for every t ≥ s: over the usual clusters, then for each dominant one."""
    sets, _, q, r = usual.shape
    for part in usual, *(dominant[:, g : g + 1] for g in range(dominant.shape[1])):
        later = part[:, :, s:].reshape(sets, part.shape[1], (q - s) * r)
        yield (later.mT @ part[:, :, s]).reshape(sets, q - s, r, r)
