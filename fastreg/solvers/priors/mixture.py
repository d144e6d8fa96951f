"""The posterior when σ is unknown: a mixture of normals, one for each node of a quadrature in σ.

Take the coordinates that whiten the posterior at some σ₀. The prior's share of the precision there
has singular values s between 0 and 1, and along their axes the posterior is diagonal at every σ
(Van Loan, 1976). With ρ = σ / σ₀, its variances are σ² / h, where h = 1 + (ρ² − 1) s². The density
of log ρ is smooth and falls away at both ends, so the trapezoidal rule converges geometrically.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg_kernels.toolkit.mixtures import find_limits

from ...data.columns import Array
from ...support.jobs import map_runs

#: The range of log ρ, and the first spacing of the nodes.
_LOWEST, _HIGHEST, _FIRST_SPACING = -16, 120, 0.25
#: A node is left out if the logarithm of its density is this far under the greatest.
_NEGLIGIBLE = 38
#: The most rows whose limits a thread finds at a time.
_RUN = 2048


class Mixture(NamedTuple):
    """Normal distributions of the effects R·coef, in scaled units and about the mixture's mean."""

    #: Each node's probability, and its σ.
    masses: Array
    sigmas: Array
    #: (p, axes): the directions along which every one of them has independent coordinates.
    axes: Array
    #: (nodes, axes): the means and variances of those coordinates.
    means: Array
    variances: Array
    #: Whether the tail in σ is so heavy that E(σ²) is infinite.
    is_heavy: bool

    @property
    def sigma(self) -> float:
        """The root of E(σ²)."""
        return math.inf if self.is_heavy else math.sqrt(self.masses @ self.sigmas**2)

    def factor(self) -> Array:
        """Return F, where FᵀF is the covariance of the effects."""
        within = np.sqrt(self.masses @ self.variances)[:, None] * self.axes.T
        return np.vstack([within, np.sqrt(self.masses)[:, None] * self.means @ self.axes.T])

    def limits(self, whitened: Array, tail: float, noise: Array | float = 0.0) -> Array:
        """Return the equal-tailed limits of `whitened`·effects about its mean, as two rows.

        To each is first added an error whose variance is `noise` times σ².
        """
        from scipy.special import ndtri

        # That error is one more axis.
        nodes, axes = self.means.shape[0], self.means.shape[1] + 1
        table, rows = np.zeros((axes, 2, nodes)), np.empty((len(whitened), axes))
        table[:-1, 0], table[:-1, 1], table[-1, 1] = self.means.T, self.variances.T, self.sigmas**2
        rows[:, :-1], rows[:, -1] = whitened @ self.axes, np.sqrt(noise)
        masses = np.full(nodes, self.masses, np.float64)  # A loaded file's may have any shape.
        mixture = nodes, masses, table, int(masses.argmax()), tail, float(ndtri(tail))

        def find(run: slice) -> Array:
            found = np.empty((run.stop - run.start, 2))
            find_limits(len(found), axes, rows[run], *mixture, np.empty(2 * nodes + 2), found)
            return found

        find_limits.load()  # here, where Ctrl-C can stop a compilation
        limits = np.concatenate(map_runs(len(rows), find, _RUN))
        limits[noise == math.inf] = -math.inf, math.inf  # A new response may have a weight of 0.
        return limits.T


def integrate_sigma(
    prior_rows: Array, gaps: Array, squares: float, df: int, kept: Array, sigma: float
) -> tuple[Mixture, Array]:
    """Return the posterior under the prior 1 / σ, and the whitened step to its mean.

    The arguments describe the posterior's mode at the given `sigma`. `prior_rows` are the proper
    priors' rows, whitened, in the `kept` columns. `gaps` are their residuals and `squares` is the
    sum of squares of all residuals, both in units of `sigma`. `df` is the rows less the rank.
    """
    left, sizes, right = np.linalg.svd(prior_rows)
    rank, count = len(right), len(sizes)
    shares, conflicts = np.zeros((2, rank))
    shares[:count], conflicts[:count] = np.minimum(sizes, 1), (gaps @ left)[:count]

    def precisions(logs: Array) -> Array:
        return (1 - shares**2) + np.multiply.outer(np.exp(2 * logs), shares**2)

    def log_density(logs: Array) -> Array:
        h = precisions(logs)
        misfit = squares * np.exp(-2 * logs) - np.expm1(-2 * logs) * (conflicts**2 / h).sum(axis=1)
        return -df * logs - (np.log(h).sum(axis=1) + np.maximum(misfit, 0)) / 2

    # The density may have two modes, so the grid is halved wherever one could lie between nodes.
    n_obs, is_heavy, spacing = df + rank, df + count <= 2, _FIRST_SPACING
    nodes = np.arange(_LOWEST / spacing, _HIGHEST / spacing)
    while True:
        values = log_density(logs := nodes * spacing)
        values -= values.max()
        in_moment = values + (0 if is_heavy else 2) * logs
        standing = np.maximum(values, in_moment - in_moment.max())
        if spacing**-2 >= 4 * n_obs + 60:
            break
        near = 2 * nodes[standing > -_NEGLIGIBLE - 4 * n_obs * spacing**2]
        nodes, spacing = np.unique([near - 1, near, near + 1]), spacing / 2
    logs, masses = logs[standing > -_NEGLIGIBLE], np.exp(values[standing > -_NEGLIGIBLE])
    masses /= masses.sum()
    h, sigmas, axes = precisions(logs), sigma * np.exp(logs), np.zeros((len(kept), rank))
    means, axes[kept] = np.expm1(2 * logs)[:, None] * (sigma * shares * conflicts) / h, right.T
    mean = masses @ means
    return Mixture(
        masses, sigmas, axes, means - mean, sigmas[:, None] ** 2 / h, is_heavy
    ), axes @ mean
