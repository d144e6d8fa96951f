"""MM-estimates where a sample or a random subset would mislead the search."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr

from ...helpers.oracles import design, plain_fit


def with_leverage_points(kind, n, p, share, rng):
    """The bad rows come first, and the slopes are all 10."""
    X, bad = rng.normal(size=(n, p)), int(share * n)
    y = 10 * X.sum(axis=1) + rng.normal(size=n)
    if kind == "one column":
        X[:bad, 0] += 10
        y[:bad] = rng.normal(-300, 1, bad)
    elif kind == "only x":
        X[:bad] += 20 / np.sqrt(p)
    else:
        for cluster, height in enumerate((400, -300, 600)):
            X[cluster:bad:3] += 3 * rng.normal(size=p)
            y[cluster:bad:3] += height
    return X, y, bad


@pytest.mark.parametrize("kind", ["one column", "only x", "three clusters"])
@pytest.mark.parametrize(
    ("n", "p", "share"), [(300, 20, 0.4), (1500, 10, 0.47), (20_000, 1, 0.48), (20_000, 20, 0.48)]
)
def test_nearly_half_the_rows_are_bad_leverage_points(kind, n, p, share, rng):
    X, y, bad = with_leverage_points(kind, n, p, share, rng)
    clean = plain_fit(X[bad:], y[bad:], np.ones(n - bad))
    for order in (np.arange(n), rng.permutation(n)):
        assert_allclose(fr.robust(X[order], y[order], method="mm").coef, clean.coef, atol=0.05)


def grouped(n, groups, size, rng):
    """Small groups, of which the first 40% of each are outliers, and one group of the rest."""
    table = pd.DataFrame({"g": np.minimum(np.arange(n) // size, groups), "x": rng.normal(size=n)})
    table["h"] = rng.integers(3, size=n)
    table["bad"] = (table.g < groups) & (np.arange(n) % size < 0.4 * size)
    table["y"] = table.x + 5 * rng.normal(size=groups + 1)[table.g] + rng.normal(size=n)
    table["y"] += 50 * table.bad
    return table


@pytest.mark.parametrize(
    "formula", ["y ~ x + C(g)", "y ~ 0 + C(g) + x", "y ~ C(h) + x + C(g)", "y ~ x * C(g)"]
)
@pytest.mark.parametrize(("n", "groups"), [(400, 5), (20_000, 12)])
def test_small_groups_keep_their_majorities(formula, n, groups, rng):
    """The reference level is one of them."""
    table = grouped(n, groups, 20, rng)
    good = table[~table.bad]
    for rows in (table, table.sample(frac=1, random_state=0)):
        fit = fr.robust(formula, rows, method="mm")
        assert_allclose(fit.predict(good), fr.ols(formula, good).fitted, atol=1)


def test_many_small_groups_in_a_sparse_factor(rng):
    table = grouped(6000, 50, 10, rng)
    fit = fr.robust("y ~ x + C(g)", table, method="mm")
    assert (fit.robust_weights[table.bad] == 0).all()
    assert fit.robust_weights[~table.bad].min() > 0


@pytest.mark.parametrize("coding", ["sum", "off centre", "dose", "interleaved"])
def test_small_groups_in_any_coding_with_weights_and_gaps(coding, rng):
    table = grouped(5000, 4, 20, rng)[::-1]
    dummies = 1.0 * (table.g.to_numpy()[:, None] == np.arange(5))
    columns = {
        "sum": dummies[:, 1:] - dummies[:, :1],
        "off centre": 1e6 + dummies[:, :4],
        "dose": dummies[:, :4] * rng.uniform(0.95, 1.05, (5000, 1)),
        "interleaved": np.insert(dummies[:, 1:], [2], rng.integers(2, size=(5000, 1)), axis=1),
    }[coding]
    X, w = np.column_stack([table.x, columns]), rng.uniform(0.5, 2, 5000)
    X[:50, 0], w[50:100] = np.nan, 0
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.robust(X, table.y.to_numpy(), method="mm", weights=w, missing="drop")
    assert ((fit.robust_weights == 0) == table.bad)[-80:].all()
    assert fit.n_obs == 4900


def test_rejected_leverage_points_do_not_shrink_the_errors(rng):
    X, y, bad = with_leverage_points("one column", 2000, 2, 0.2, rng)
    fit = fr.robust(X, y, method="mm")
    assert_allclose(fit.se, fr.ols(X[bad:], y[bad:]).se, rtol=0.05)
    A = design(X)
    ratios = fit.cov / np.linalg.inv((A.T * fit.robust_weights) @ A)
    assert_allclose(ratios, ratios[0, 0], rtol=1e-4)


def test_a_bare_majority_outweighs_identical_outliers(rng):
    level, x = np.minimum(np.arange(5000) // 11, 8), rng.normal(size=5000)
    bad = (np.arange(5000) % 11 < 5) & (level < 8)
    y = x + np.where(bad, 20, rng.normal(size=5000))
    fit = fr.robust(np.column_stack([x, level[:, None] == np.arange(8)]), y, method="mm")
    assert (fit.robust_weights[:88] == 0).tolist() == bad[:88].tolist()


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["leverage", "some levels"])
def test_a_large_factor_in_codes_or_compressed_rows(kind, rng):
    n, levels = 9000, 100
    g, x = rng.integers(levels, size=n), rng.normal(size=n)
    mean = 2 * x + 3 * rng.normal(size=levels)[g]
    y, bad = mean + rng.normal(size=n), rng.random(n) < 0.3
    bad &= kind == "leverage" or g % 9 == 0
    y[bad] -= 30
    x[bad] += 10 * (kind == "leverage")
    coded = fr.robust("y ~ x + C(g)", pd.DataFrame({"y": y, "x": x, "g": g}), method="mm")
    assert np.abs(np.asarray(coded.fitted) - mean)[~bad].max() < 0.6
    X = sparse.csr_array(np.column_stack([x, g[:, None] == np.arange(1, levels)]))
    assert_allclose(fr.robust(X, y, method="mm").scale, coded.scale, rtol=1e-4)
