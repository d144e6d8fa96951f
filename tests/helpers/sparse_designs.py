"""Designs that are large enough to stay sparse, and their dense twins."""

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

MEMBERS = ["se", "fitted", "influence().leverage", "influence().cooks_distance"]


def table(seed=0, n=6000):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(
        {name: rng.integers(k, size=n) for name, k in {"a": 64, "b": 25, "g": 40}.items()}
    )
    d["x"], d["time"] = rng.normal(size=n), 1.7e9 + rng.uniform(0, 1e5, n)
    d["region"], d["price"] = d.a // 8, 3.3 * np.sin(d.a)
    d["few"] = np.where(d.a % 5 == 1, 0, rng.integers(2, size=n))  # which leaves empty cells
    d["gappy"], d["holed"] = (d[name].where(rng.random(n) > 0.01) for name in ("a", "x"))
    d["y"] = np.sin(d.a) + d.x + rng.normal(size=n)
    d["count"] = rng.poisson(3 * np.exp(d.y / 4))
    d["w"] = rng.uniform(0, 2, n) * (np.arange(n) % 50 > 0)
    return d


def both(model, response, design, d, **options):
    """The fit from codes, which must be large enough to stay as codes, and the dense one."""
    coded = model(f"{response} ~ {design}", d, **options)
    source = coded._kept_rows
    assert source.costs.gram_rounding
    X = source.x.take(slice(None))
    return coded, model(X, d[response], intercept=source.intercept, missing="drop", **options), X


def assert_same(ours, dense, tolerance, members=MEMBERS):
    assert (ours.rank, ours.n_obs) == (dense.rank, dense.n_obs)
    assert_array_equal(np.isnan(ours.coef), np.isnan(dense.coef))
    assert np.nanmax(np.abs(ours.coef - dense.coef) / dense.se) < tolerance
    for member in members:
        got, wanted = (eval(f"fit.{member}", {"fit": fit}) for fit in (ours, dense))
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * np.nanmedian(np.abs(wanted)))


def matrix(n, p, seed=0):
    X = scipy.sparse.random_array((n, p), density=0.04, rng=seed, format="csr")
    return X, X @ np.arange(p) + np.random.default_rng(seed).normal(size=n)
