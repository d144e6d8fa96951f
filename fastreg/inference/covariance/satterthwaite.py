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

#: The floats that the contrasts of one batch may take.
_BATCH = 1 << 21
#: A cluster's product with itself cannot be subtracted from a total if it is larger than this.
_DOMINANT = 1e4


class Satterthwaite(NamedTuple):
    """What the degrees of freedom need of each cluster's block of the hat matrix."""

    #: The `rows` and the `remaining` of some `Spectra`: one array for each size of cluster.
    rows: tuple[Array, ...]
    remaining: tuple[Array, ...]

    def of_each(self, whitened: Array) -> Array:
        """Return the degrees of freedom for each whitened row, which is NaN for one of zeros."""
        floats = sum(len(own) * own.shape[2] for own in self.rows)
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
        and t. Two such forms have the inner product `own`[g, s, t] within a cluster, and
        −`shared`[g, s]·`shared`[h, t] across two.
        """
        q, p = contrasts.shape[1:]
        if q == 1:
            contrasts = contrasts / np.abs(contrasts).max(axis=2, keepdims=True)
        owns, shareds = [], []
        for rows, remaining in zip(*self, strict=True):
            along = contrasts[:, None] @ rows[..., :p].mT
            owns.append(along @ along.mT)
            shareds.append(along / np.sqrt(remaining)[:, None] @ rows)
        own, shared = np.concatenate(owns, axis=1), np.concatenate(shareds, axis=1)
        # The contrasts are standardised so that their estimated covariance has the mean I.
        sizes, axes = np.linalg.eigh(np.nan_to_num(own.sum(axis=1)))
        standard = (axes / np.sqrt(sizes)[:, None]).mT[:, None]
        own, shared = standard @ own @ standard.mT, standard @ shared
        variance = _pair_sums(own) + _across_clusters(shared)
        return q * (q + 1) / variance


def _pair_sums(products: Array) -> Array:
    """Return Σ Pₛₜ² + (Σ Pₛₛ)² over symmetric matrices P, of shape (sets, clusters, q, q)."""
    return np.square(products).sum(axis=(1, 2, 3)) + np.square(np.linalg.trace(products)).sum(1)


def _across_clusters(shared: Array) -> Array:
    """Return Σ (u_gs·u_ht)(u_gt·u_hs) + (u_gs·u_hs)(u_gt·u_ht) over s, t and clusters g ≠ h.

    `shared` holds the vectors u, as (sets, clusters, q, r). The sum is taken through the r × r
    matrices Σ_g u_gs u_gtᵀ, so that its cost is linear in the number of clusters.
    """
    sets, clusters, q, r = shared.shape
    if clusters * q < r:
        flat = np.nan_to_num(shared.reshape(sets, -1, r))
        shared = np.asarray(np.linalg.qr(flat.mT, mode="r")).mT.reshape(sets, clusters, q, -1)
    dominant = (np.square(shared).sum(axis=(2, 3)) > _DOMINANT).any(axis=0)
    usual, total = shared[:, ~dominant], np.zeros(sets)
    for s in range(q):
        earlier, *others = _outer_sums(s, usual, shared[:, dominant])
        total += (earlier * (earlier + earlier.mT)).sum(axis=(1, 2, 3))
        for outer in others:
            total += 2 * (earlier * (outer + outer.mT)).sum(axis=(1, 2, 3))
            earlier += outer
    return total - _pair_sums(usual @ usual.mT)


def _outer_sums(s: int, usual: Array, dominant: Array) -> Iterator[Array]:
    """Yield Σ u_gs u_gtᵀ for every t: over the usual clusters, and then for each dominant one."""
    for part in usual, *(dominant[:, g : g + 1] for g in range(dominant.shape[1])):
        yield part[:, None, :, s].mT @ part.swapaxes(1, 2)
