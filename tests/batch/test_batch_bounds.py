"""`batch.ols` with `bounds`, against single fits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from ..helpers.saving import assert_survives
from ..models.test_bounds import random_bounds

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
MEMBERS = "coef se at_bound df_resid rss r2 adj_r2 f_statistic f_p_value aic cov fitted resid"
RNG = np.random.default_rng(0)
X = RNG.uniform(size=(30, 3))
Y = RNG.normal(0.5, size=(9, 3)) @ X.T + 0.1 * RNG.normal(size=(9, 30))


def assert_as_singles(fits, members=MEMBERS):
    singles = [fits[b] for b in range(len(fits.ok))]
    for name in members.split():
        wanted = [getattr(fit, name) for fit in singles]
        assert_allclose(getattr(fits, name), wanted, rtol=1e-8, atol=1e-11, err_msg=name)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
def test_the_lanes_agree_with_single_fits(seed, is_shared, intercept, is_weighted):
    rng = np.random.default_rng(seed)
    p = rng.integers(1, 10)
    x = rng.normal(size=(40, p) if is_shared else (7, 40, p)) + rng.normal(1, size=(40, 1))
    y = np.vecdot(x, rng.normal(0, 0.3, (7, 1, p))) + rng.normal(size=(7, 40))
    y[2, 5], weights = np.nan, rng.uniform(size=40) if is_weighted else None
    bounds = random_bounds(rng, p + intercept)
    fits = fr.batch.ols(x, y, intercept=intercept, weights=weights, bounds=bounds)
    assert fits.ok.all()
    assert not len(fits._alone)
    assert_as_singles(fits)


@pytest.mark.parametrize("bounds", [(0, None), (0.1, 1), (-1, 1)])
@pytest.mark.parametrize("intercept", [False, True])
def test_backgrounds_and_exact_fits(bounds, intercept):
    y = np.vstack([np.zeros(30), np.full(30, 2.0), X @ [0.5, 0.25, 0.75], Y, np.full(30, np.nan)])
    fits = fr.batch.ols(X, y, intercept=intercept, bounds=bounds)
    assert fits.ok.tolist() == [True] * 12 + [False]
    assert not fits.at_bound[-1].any()
    assert_as_singles(fits[:12], "coef se at_bound rss df_resid")


@pytest.mark.parametrize("cov", ["classic", "HC1"])
def test_every_other_member(cov):
    fits = fr.batch.ols(X, Y, offset=X[:, 0], bounds=(0, 1), cov=cov)
    assert_as_singles(fits, f"{MEMBERS} vif press p_values")
    assert_allclose(fits.influence().leverage[3], fits[3].influence().leverage)
    limits = fits.predict(X, offset=X[:, 0], interval="prediction").upper[3]
    assert_allclose(limits, fits[3].predict(X, offset=X[:, 0], interval="prediction").upper)
    assert_array_equal(np.isnan(fits.test("x1 = 0.5").p_value), fits.at_bound[:, 1])
    assert_array_equal(fits.compact()[2:5].at_bound, fits.at_bound[2:5])
    assert_survives(fr.batch.ols(X, Y, bounds=(0, 1), cov=cov), X)
    with pytest.raises(ValueError, match="bounds"):
        fr.anova(fits)


def test_groups_by_formula_and_dependent_columns():
    data = {"y": Y.ravel(), "a": np.tile(X[:, 0], 9), "b": np.tile(X[:, 1], 9)}
    data["g"] = np.repeat(np.arange(9), 30)
    fits = fr.batch.ols("y ~ a + b", data, by="g", bounds=({"b": 0.3}, None))
    assert_as_singles(fits, "coef se at_bound")
    assert fr.batch.ols(X[:, [0, 0, 1]], Y, bounds=(0, None)).ok.all()
    with pytest.warns(fr.RankWarning):
        fits = fr.batch.ols(X[:, [0, 0, 1]], Y, bounds=({"x3": 0.3}, None))
        assert_as_singles(fits, "coef se at_bound cov fitted")
