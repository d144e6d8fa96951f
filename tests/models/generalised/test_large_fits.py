"""Large fits take R from a Gram matrix only where that keeps its digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ...helpers.oracles import design


def poisson_errors(X, coef):
    """Return the standard errors at these coefficients, by LAPACK's QR."""
    A = design(X)
    inverse = np.linalg.inv(np.linalg.qr(A * np.exp(A @ coef / 2)[:, None], "r"))
    return np.linalg.norm(inverse, axis=1)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("n", "p", "gap"), [*((40_003, 9, 10.0**-i) for i in (0, 1.5, 2, 2.5, 6)), (3001, 200, 1)]
)
def test_errors_on_both_sides_of_the_certificate(n, p, gap, rng):
    X = rng.normal(size=(n, p))
    y = rng.poisson(np.exp(X[:, :3].sum(axis=1) / 3))
    X[:, -1] = X[:, 0] + gap * X[:, -1]
    fit = fr.glm(X, y, "poisson", tol=1e-26)
    assert fit.converged
    assert_allclose(fit.se, poisson_errors(X, fit.coef), rtol=max(3e-11, 1e-14 / gap))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_a_column_whose_squares_leave_the_range_of_floats(unit, rng):
    X = rng.normal(size=(30_000, 7))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    plain, units = fr.glm(X, y, "poisson"), np.array([1, 1, 1, unit, 1, 1, 1, 1])
    fit = fr.glm(X * units[1:], y, "poisson")
    assert_allclose([fit.coef * units, fit.se * units], [plain.coef, plain.se], rtol=1e-6)


def test_an_aliased_column(rng):
    X = rng.normal(size=(30_000, 7))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    with pytest.warns(fr.RankWarning):
        fit = fr.glm(np.column_stack([X, X[:, 1] - X[:, 2]]), y, "poisson")
    assert_allclose(fit.se[:-1], fr.glm(X, y, "poisson").se, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize("kind", ["plain", "origin", "gaps", "aliased", "repeated", "collinear"])
def test_gaussian_fit_by_least_squares_agrees_with_the_loop(kind, rng, monkeypatch):
    X, options = rng.normal(size=(3001, 3)) + 5, {"intercept": kind != "origin", "cov": "HC3"}
    y = X.sum(axis=1) + rng.normal(size=len(X))
    if kind == "gaps":
        options |= {"weights": rng.integers(3, size=len(y)), "offset": y / 3, "missing": "drop"}
        X[7, 1] = np.nan
    elif kind == "repeated":
        options["frequencies"] = rng.integers(3, size=len(y))
    elif kind in ("aliased", "collinear"):
        X[:, 1] = X[:, 0] + (kind == "collinear") * 1e-5 * X[:, 1]

    def members():
        fit = fr.glm(X, y, "gaussian", **options)
        found = [fit.coef, fit.se, fit.deviance, fit.null_deviance, fit.dispersion, fit.loglik]
        found += [fit.n_obs, fit.df_resid, fit.fitted]
        found += [fit.residuals(), fit.influence().cooks_distance, fit.conf_int(method="profile")]
        return [*found, fr.glm(X, y, "gaussian", **options | {"cov": "classic"}).residuals()]

    direct = members()
    monkeypatch.setattr("fastreg.solvers.irls.family.FamilyLink.is_linear", False)
    for ours, theirs in zip(direct, members(), strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)
