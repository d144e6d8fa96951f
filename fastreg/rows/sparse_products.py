"""TRANSITIONAL: use `solvers.sparse_products`."""

from ..solvers.sparse_products import robust_variances as robust_variances
