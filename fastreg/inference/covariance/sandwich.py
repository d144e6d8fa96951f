"""TRANSITIONAL: the old entry points. Use `registry.choose_covariance`."""

from typing import Any, NamedTuple

import numpy as np

from ...data.labels import to_groupings
from ...solvers.qr import triangular_factor
from ...solvers.scores import stack_factors
from .newey_west import count_lags as count_lags
from .registry import ESTIMATORS, choose_covariance

KINDS = ("classic", *ESTIMATORS)


class Request(NamedTuple):
    kind: str
    groupings: list[Any]
    lags: int | None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(ESTIMATORS[self.kind](*[self.lags] * (self.kind == "HAC")), name)


def check_request(cov: Any, clusters: Any, lags: Any, data: Any = None, roles: Any = None) -> Any:
    estimator, _ = choose_covariance("fit", cov, {"clusters": clusters, "lags": lags})
    lags = getattr(estimator, "lags", None)
    if roles is None:
        return Request(cov, [] if clusters is None else to_groupings(clusters, data), lags)
    return Request(cov, roles.get("clusters", []), lags)


def old_request(estimator: Any, rows: Any) -> Any:
    return Request(estimator.name, rows.roles.get("clusters", []), getattr(estimator, "lags", None))


def estimate(request: Any, source: Any, solution: Any) -> Any:
    estimator = request
    if isinstance(request, Request):
        estimator = ESTIMATORS[request.kind](*[request.lags] * (request.kind == "HAC"))
        if request.groupings and not source.roles:
            source.roles = {"clusters": request.groupings}
    return estimator.estimate(source, solution, not hasattr(solution, "_variance"))


class Factors:
    def __init__(self, solution: Any) -> None:
        self.factors = [np.zeros((0, solution.layout.p))] * solution.layout.k

    def add(self, response: int, rows: Any) -> None:
        self.factors[response] = triangular_factor(stack_factors(self.factors[response], rows))
