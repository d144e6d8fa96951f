"""A fit of several quantiles is the single fits, side by side."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.sklearn import QuantileRegressor

from ...helpers.optional import pl

Q = [0.9, 0.1, 0.5]


def sample(n):
    rng = np.random.default_rng(n)
    data = pd.DataFrame({"x": rng.uniform(1, 3, n), "g": rng.choice(list("abc"), n)})
    weights = rng.integers(0, 4, n) * 1.0
    return data.assign(y=data.x * (2 + rng.normal(size=n)), w=weights, twice=2 * data.x)


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning")
@pytest.mark.parametrize(
    ("n", "right", "options"),
    [(150, "x + g", {}), (1500, "x + twice + g", {"weights": "w", "offset": "x"})],
)
def test_each_slice_is_the_single_fit(n, right, options):
    data, new = sample(n), sample(7)
    data.loc[3, "y"] = np.nan
    fit = fr.quantile(f"y ~ {right}", data, Q, **options)
    small = pickle.loads(pickle.dumps(fit.compact()))
    boot, band = fr.bootstrap(fit, 4, seed=1), small.predict(new, interval="confidence")
    for j, q in enumerate(Q):
        one = fr.quantile(f"y ~ {right}", data, q, **options)
        for name in "coef", "se", "cov", "p_values", "objective", "converged", "n_iter":
            assert_allclose(getattr(small, name)[j], getattr(one, name), 1e-9, 1e-14)
        assert_array_equal(fit.fitted[:, j], one.fitted)
        assert_array_equal(fit.resid[:, j], one.resid)
        assert_allclose(fit.conf_int()[j], one.conf_int())
        assert_allclose(fit.test("g").statistic[j], one.test("g").statistic)
        assert_allclose(fit.derive("Intercept**2").se[j], one.derive("Intercept**2").se)
        assert fit.params["x"][j] == one.params["x"]
        assert_allclose(np.array(band)[..., j], one.predict(new, interval="confidence"))
        assert_allclose(fit.score(new)["mae"][j], one.score(new)["mae"])
        assert_allclose(boot.samples[:, j], fr.bootstrap(one, 4, seed=1).samples)
    assert_allclose(fit.predict(pl.DataFrame(new.to_dict("list")).lazy()), band.fit)


def test_an_intercept_alone_gives_the_sample_quantiles():
    data = sample(101)
    expected = np.quantile(data.y, Q, method="inverted_cdf")
    assert_allclose(fr.quantile("y ~ 1", data, np.array(Q)).coef[:, 0], expected)
    assert fr.quantile("y ~ x", data, [0.5]).coef.shape == (1, 2)


def test_a_quantile_without_a_density_leaves_the_others_their_errors():
    data = sample(400)
    y = np.maximum(data.y, data.y.median())
    fit = fr.quantile(data.x, y, [0.1, 0.9])
    assert np.isnan(fit.se[0]).all()
    assert_allclose(fit.se[1], fr.quantile(data.x, y, 0.9).se)
    assert_array_equal(np.isnan(fit.test("x").p_value), [True, False])
    assert fit.summary().count("No standard errors") == 1


@pytest.mark.parametrize("formula", [True, False])
def test_reports_name_the_quantiles(formula):
    data = sample(80)
    fit = fr.quantile(*(("y ~ x", data) if formula else (data[["x"]], data.y)), Q)
    assert fit.tidy(True)["quantile"].tolist() == np.repeat(Q, 2).tolist()
    assert fit.glance()["quantile"].tolist() == Q
    assert_array_equal(fit.glance()["objective"], fit.objective)
    assert "y_q0.1" in fit.summary() and "y_q0.1" in fr.table(fit)
    assert "quantile" in fr.bootstrap(fit, 3, seed=0).tidy()
    for table in fit.augment(interval="confidence"), fit.augment(data):
        assert_allclose(table[".resid_y_q0.1"], fit.resid[:, 1], atol=1e-12)
    assert len(fit.plot_fit().axes[0].get_legend().get_texts()) == 3
    assert len(fit.plot_fit(response=2).axes[0].get_legend().get_texts()) == 1
    assert len(fit.plot(response="y_q0.5").axes) == 3
    assert len(fit.plot_coef().axes) == 1


@pytest.mark.parametrize("q", [[], [0.5, 1], [0.5, 0.5], [[0.1, 0.2]], ["a"], [np.nan], {0.1}])
def test_bad_quantiles_are_refused(q):
    with pytest.raises((TypeError, ValueError), match=r"^q "):
        fr.quantile([1, 2, 3], [1, 3, 2], q)


def test_the_estimator_takes_one_quantile():
    with pytest.raises(TypeError, match=r"^q "):
        QuantileRegressor(Q).fit([[1], [2], [3]], [1, 3, 2])


@pytest.mark.parametrize("count", [2, 5])
def test_new_rows_are_predicted_as_by_each_quantile_alone(count):
    rng, quantiles = np.random.default_rng(0), np.linspace(0.2, 0.8, count)
    X, y, offset = rng.normal(size=(1500, 3)), rng.normal(size=1500), rng.random(1500)
    fit = fr.quantile(X, y, quantiles, offset=offset)
    alone = [fr.quantile(X, y, q, offset=offset).predict(X, offset=offset) for q in quantiles]
    np.testing.assert_array_equal(fit.predict(X, offset=offset).T, alone)
