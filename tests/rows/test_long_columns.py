"""Work that threads share only when the rows are many, against NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr


@pytest.mark.parametrize("kind", ["shuffled", "nested", "sorted by one"])
def test_two_way_clusters_with_many_cells(kind, rng):
    n = 140_001
    x, y, w = rng.normal(size=n), rng.normal(size=n), 1.0 * (rng.random(n) > 0.1)
    a = np.arange(n) // 60 if kind == "sorted by one" else rng.integers(3000, size=n)
    b = a // 10 if kind == "nested" else rng.integers(100, size=n)
    fit = fr.ols(x, y, weights=w, cov="cluster", clusters=[a, b])
    X, used, meat = np.column_stack([np.ones(n), x]), w > 0, 0
    scores = pd.DataFrame((X * (y - X @ fit.coef)[:, None])[used])
    for labels, sign in (a, 1), (b, 1), (1000 * a + b, -1):
        sums = scores.groupby(labels[used]).sum().to_numpy()
        meat += sign * len(sums) / (len(sums) - 1) * sums.T @ sums
    bread = np.linalg.inv((X.T * w) @ X)
    assert_allclose(fit.cov, bread @ meat @ bread * (w.sum() - 1) / (w.sum() - 2), 1e-9)
    with fr.threads(1):
        assert_array_equal(fr.ols(x, y, weights=w, cov="cluster", clusters=[a, b]).se, fit.se)


@pytest.fixture(scope="module")
def long():
    rng, n = np.random.default_rng(0), 270_001
    table = pd.DataFrame({name: rng.normal(size=n) for name in "xzy"})
    return table.assign(g=rng.integers(40, size=n), z=table.z.mask(table.index == 200_000))


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("np.log(x + 3)", lambda d: np.log((d.x + 3).where(d.x > -3))),
        ("I((x > 0) & (z < 1))", lambda d: (1.0 * ((d.x > 0) & (d.z < 1))).where(d.z.notna())),
        ("I(x * x - x.mean() * z)", lambda d: d.x * d.x - d.x.mean() * d.z),
        ("center(z)", lambda d: d.z - d.z.mean()),
        ("scale(x)", lambda d: (d.x - d.x.mean()) / d.x.std()),
        ("x:z", lambda d: d.x * d.z),
    ],
)
@pytest.mark.filterwarnings("ignore:.*missing")
def test_computed_terms(term, column, long):
    expected = fr.ols(column(long), long.y, missing="drop")
    assert_allclose(fr.ols(f"y ~ {term}", long).coef, expected.coef, 1e-10)


def test_knots_and_polynomials(long):
    knots = np.quantile(long.x, [0.25, 0.5, 0.75]).tolist()
    for ours, plain in [
        ("bs(x, df=6)", f"bs(x, knots={knots})"),
        ("poly(x, 3)", "x + I(x ** 2) + I(x ** 3)"),
    ]:
        fitted = [fr.ols(f"y ~ {term}", long).fitted for term in (ours, plain)]
        assert_allclose(*fitted, atol=1e-11)


@pytest.mark.parametrize("steps", [-2, 1])
@pytest.mark.filterwarnings("ignore:.*missing")
def test_lags_within_groups(steps, long):
    table = long.assign(lagged=long.x.groupby(long.g).shift(steps))
    found = fr.batch.ols(f"y ~ lag(x, {steps})", table, by="g")
    assert_array_equal(found.coef, fr.batch.ols("y ~ lagged", table, by="g").coef)
