"""Polynomials, splines and cbind in formulas."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl


@pytest.mark.kernels
@pytest.mark.parametrize(
    "term",
    [
        "poly(x, 5)",
        "bs(x, df=7)",
        "bs(x, 4, degree=0)",
        "bs(x, knots=[0.5, 2], degree=2, include_intercept=True)",
        "bs(tied, df=8)",
        "cr(x, df=6)",
        "cr(tied, 4)",
        "cc(x, knots=[0.5, 1, 2])",
    ],
)
@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
def test_columns_equal_formulaics_for_the_fit_and_for_new_rows(term):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.gamma(2, size=4507), "y": rng.normal(size=4507)})
    d["tied"] = d.x.round()
    fit, theirs = fr.ols(f"y ~ 0 + {term}", d), formulaic.model_matrix(f"0 + {term}", d)
    assert fit.names == tuple(theirs.columns)
    assert_allclose(fit._kept_rows.x.take(slice(None)), theirs, atol=1e-12)
    for rows in (slice(1), slice(9), slice(2001)):
        assert_allclose(fit.predict(d[rows]), fit.fitted[rows], atol=1e-11)


def trials():
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=60), rng.integers(6, size=60)
    won = rng.binomial(n, 1 / (1 + np.exp(-x)))
    return pd.DataFrame({"x": x, "n": n, "won": won, "w": rng.uniform(1, 2, 60)})


@pytest.mark.parametrize("weights", [None, "w"])
def test_successes_and_failures_are_proportions_weighted_by_trials(weights):
    d, formula = trials(), "cbind(won, n - won) ~ x"
    plain = fr.glm(d.x, d.won / d.n.clip(1), "binomial", weights=d.n * (d.w if weights else 1))
    for data in (d, pl.from_pandas(d).lazy()):
        fit = fr.glm(formula, data, "binomial", weights=weights)
        assert_allclose([*fit.coef, *fit.se, fit.aic], [*plain.coef, *plain.se, plain.aic], 1e-6)
        assert fit.n_obs == (d.n > 0).sum()
    assert_allclose(fit.augment(d[d.n > 0])[".resid"], plain.resid[d.n > 0])
    assert "for cbind(won, n - won):" in fit.summary()


def test_cbind_elsewhere_is_several_columns():
    d = trials()
    assert_allclose(fr.ols("cbind(won, n) ~ x", d).coef, fr.ols("won + n ~ x", d).coef)
    with pytest.raises(ValueError, match="has 2 columns"):
        fr.glm("cbind(won, n) ~ x", d, "poisson")
    with pytest.raises(ValueError, match="negative count at row"):
        fr.glm("cbind(n, won - n) ~ x", d, "binomial")
    with pytest.raises(ValueError, match="must have two columns"):
        fr.glm("cbind(n, won, w) ~ x", d, "binomial")
