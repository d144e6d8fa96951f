"""TRANSITIONAL: use `solvers.deletion`."""

from ...solvers.deletion import refit_without as refit_without
