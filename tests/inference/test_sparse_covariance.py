"""Robust covariances, their bands and DFBETAS on sparse designs, and under stiff weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.rows import sparse_design as sparse_rows

from ..helpers.optional import pl
from ..helpers.sparse_designs import assert_same, both, matrix, table

pytestmark = pytest.mark.filterwarnings(
    "ignore::fastreg.RankWarning", "ignore::fastreg.MissingDataWarning"
)


def options(cov, d):
    return {
        "HC0": {"cov": "HC0"},
        "HC3": {"cov": "HC3"},
        "HAC": {"cov": "HAC", "lags": 7},
        "few": {"cov": "cluster", "clusters": d.g},
        "two-way": {"cov": "cluster", "clusters": [np.arange(len(d)) // 20, d.g]},
    }[cov]


@pytest.mark.parametrize("cov", ["HC0", "HAC", "few", "two-way"])
@pytest.mark.parametrize("design", ["0 + C(a)", "C(a) * x + C(region)", "C(gappy) + holed + C(b)"])
def test_errors_bands_and_dfbetas_equal_the_dense_ones(design, cov, monkeypatch):
    monkeypatch.setattr(sparse_rows, "_CELLS", 5000)  # so that lags cross blocks
    d = table()
    coded, dense, X = both(fr.ols, "y", design, d, weights=d.w, **options(cov, d))
    assert_same(coded, dense, 1e-9, ["se"])
    if cov == "HC0":
        assert_allclose(coded.influence().dfbetas, dense.influence().dfbetas, atol=1e-12)
    bands = coded.predict(d, interval="confidence"), dense.predict(X, interval="confidence")
    assert_allclose(*bands, rtol=1e-8)


@pytest.mark.kernels
def test_hac_on_a_sparse_matrix(monkeypatch):
    X, y = matrix(5003, 150)
    dense = fr.ols(X.toarray(), y, cov="HAC", lags=5)
    monkeypatch.setattr("fastreg.solvers.sandwich.scores.Scores.whitened_blocks", None)
    fit = fr.ols(X, y, cov="HAC", lags=5)
    assert_same(fit, dense, 1e-9, ["se", "influence().dfbetas"])
    assert_allclose(
        fit.predict(X, interval="confidence"), dense.predict(X.toarray(), interval="confidence")
    )


def test_a_band_of_no_width_does_not_show_the_rounding_of_squares():
    d = table().assign(a=lambda d: np.arange(len(d)) % 150)
    d.loc[d.a == 3, "y"] = 1.0
    found = fr.ols("y ~ C(a)", d, cov="HC0").predict(d, interval="confidence")
    assert (found.se[d.a == 3] < 1e-13).all()


@pytest.mark.parametrize("cov", ["HC0", "HC3", "HAC", "few"])
@pytest.mark.parametrize(("level", "weight"), [(0, 1e-16), (5, 1e16), (0, 1e-9)])
def test_the_weight_of_a_whole_level_changes_no_robust_error(level, weight, cov):
    """Each level's mean is fitted by its own rows alone."""
    d = table()
    even, weights = fr.ols("y ~ C(a)", d, **options(cov, d)), np.where(d.a == level, weight, 1)
    for fit in both(fr.ols, "y", "C(a)", d, weights=weights, **options(cov, d))[:2]:
        assert_allclose(fit.se, even.se, rtol=1e-8)


def test_chunks_keep_the_digits_of_light_rows():
    d = table().assign(w=lambda d: np.where(d.region == 0, 1e-16, 1))
    fit = fr.ols("y ~ C(region)", pl.from_pandas(d).lazy(), weights="w", cov="HC0")
    assert_allclose(fit.se, fr.ols("y ~ C(region)", d, cov="HC0").se, rtol=1e-8)


def test_a_penalised_glm_under_stiff_weights():
    d = table()
    more = {"family": "poisson", "l2": 1.0, "cov": "HC3", "weights": np.where(d.a == 5, 1e16, 1)}
    coded, dense, _ = both(fr.glm, "count", "C(a) + x", d, **more)
    assert_allclose(coded.se, dense.se, rtol=1e-3)


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "p"), [(31, 1), (33, 3), (384, 4), (385, 7), (2049, 8)])
def test_scores_folded_in_one_pass_equal_the_textbook(n, p):
    rng = np.random.default_rng(n)
    X, y, w = rng.normal(size=(n, p)), rng.normal(size=n), rng.integers(3, size=n)
    for cov, power in ("HC0", 0), ("HC2", 0.5), ("HC3", 1):
        fit, design = fr.ols(X, y, weights=w, cov=cov), np.column_stack([np.ones(n), X])
        pulls = np.linalg.solve(design.T * w @ design, design.T * w)
        scores = pulls * fit.resid / (1 - np.einsum("ij,ji->i", design, pulls)) ** power
        assert_allclose(fit.cov, scores @ scores.T, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("cov", ["HC3", "two-way"])
def test_robust_errors_follow_units_and_ignore_the_order_of_rows(cov):
    d = table().assign(firm=lambda d: np.arange(len(d)) // 20)
    more = {"cov": "HC3"} if cov == "HC3" else {"cov": "cluster", "clusters": ["firm", "g"]}
    moved = d.sample(frac=1, random_state=0).assign(x=lambda d: d.x + 1e4, y=lambda d: d.y * 1e-90)
    first, second = (fr.ols("y ~ C(a) + x", data, **more).se[1:] for data in (d, moved))
    assert_allclose(second * 1e90, first, rtol=1e-9)


def test_too_many_levels_are_refused_at_once():
    d = {"g": np.arange(1_000_000) // 2, "y": np.zeros(1_000_000)}
    with pytest.raises(ValueError, match=r"'C\(g\)' makes too many columns \(500,000\)"):
        fr.ols("y ~ C(g)", d)


@pytest.mark.parametrize(("weight", "unit"), [(1e-110, 1), (1, 1e-57)])
def test_sums_of_many_clusters_do_not_depend_on_units(weight, unit):
    rng = np.random.default_rng(0)
    (x, y), g = rng.normal(size=(2, 3000)), rng.integers(100, size=3000)
    options = {"cov": "cluster", "clusters": rng.integers(700, size=3000)}
    plain = fr.ols("y ~ x + C(g)", dict(x=x, y=y, g=g), **options)
    table = dict(x=x * unit, y=y * unit, g=g)
    fit = fr.ols("y ~ x + C(g)", table, weights=np.full(3000, weight), **options)
    assert np.allclose(fit.statistic, plain.statistic, 1e-9, 0)
