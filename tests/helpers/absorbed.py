"""Panels whose effects can be absorbed, and the same fits with a dummy for every level."""

import warnings

import numpy as np
import pandas as pd

import fastreg as fr

#: Absorbed terms, each with the terms of dummies that it stands for.
EFFECTS = {
    "a": "C(a)",
    "a + b": "C(a) + C(b)",
    "c + b + a": "C(a) + C(b) + C(c)",
    "a + b:c + c": "C(a) + C(b):C(c)",
    "b[t]": "C(b) + C(b):t",
    "a + c[t, s] + b": "C(a) + C(b) + C(c) + C(c):t + C(c):s",
    "a[t] + c": "C(a) + C(a):t + C(c)",
}


def crossed(rows=400, seed=0):
    """Three factors, of which none has a singleton, and responses of several kinds."""
    rng = np.random.default_rng(seed)
    a, b, c = (rng.permutation(rows) % levels for levels in (rows // 16, 7, 3))
    x, z, t, s = rng.normal(size=(4, rows)) + np.sin(a) + np.cos(b)
    eta = 0.3 * x - 0.2 * z + np.cos(a) / 3 + np.sin(b) / 3
    return pd.DataFrame(
        {"a": a, "b": b, "c": c, "x": x + 5, "z": z, "t": t + 2000, "s": s}
        | {
            "y": eta + rng.normal(size=rows),
            "count": rng.negative_binomial(4, 4 / (4 + 4 * np.exp(eta))),
        }
        | {
            "size": rng.gamma(20, (3 + eta / 2) / 20),
            "share": rng.binomial(9, 1 / (1 + np.exp(-eta))) / 9,
        }
        | {
            "w": rng.uniform(0.2, 3, rows),
            "o": rng.normal(size=rows) / 9,
            "k": rng.integers(0, 20, rows),
        }
    )


def careers(workers, firms, far, seed=0, years=5, moving=0.1):
    """Workers who seldom move, and then to a neighbouring firm unless they go `far`."""
    rng = np.random.default_rng(seed)
    steps = np.where(
        rng.random((workers, years)) < far, rng.integers(0, firms, (workers, years)), 1
    )
    steps *= rng.random((workers, years)) < moving
    firm = ((rng.integers(0, firms, (workers, 1)) + steps.cumsum(axis=1)) % firms).ravel()
    worker, year = np.divmod(np.arange(workers * years), years)
    x, z, noise = rng.normal(size=(3, len(firm))) + firm / firms
    y = 0.5 * x - z + np.sin(worker) + 30 * np.cos(firm / 50) + noise
    return pd.DataFrame({"worker": worker, "firm": firm, "year": year, "x": x, "z": z, "y": y})


def with_dummies(model, *arguments, **options):
    """Return a fit in which dummies may be aliased, or rest on one cluster."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fr.RankWarning)
        warnings.simplefilter("ignore", fr.MissingDataWarning)
        return model(*arguments, **options)


def assert_like(fit, full, rtol=1e-7):
    """Assert that a fit agrees with the one that has all the dummies."""
    own = [full.names.index(name) for name in fit.names]
    assert (fit.n_obs, fit.rank, fit.df_resid) == (full.n_obs, full.rank, full.df_resid)
    np.testing.assert_allclose(
        fit.coef, full.coef[..., own], rtol, rtol * np.nanmin(fit.se, initial=1)
    )
    np.testing.assert_allclose(fit.se, full.se[..., own], rtol)
    np.testing.assert_allclose([fit.loglik, fit.bic], [full.loglik, full.bic], rtol)
    for name in "fitted", "resid":
        expected = np.asarray(getattr(full, name))
        np.testing.assert_allclose(getattr(fit, name), expected, 0, 10 * rtol * np.nanstd(expected))
