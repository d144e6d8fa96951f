"""A prediction interval takes the weights that the fit named from the new table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastreg as fr

from ..helpers.optional import pl


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=80), "z": rng.normal(size=80), "shop": 1})
    return data.assign(w=rng.uniform(100, 900, 80), y=data.x + rng.normal(size=80))


def upper(table, precisions):
    X = np.column_stack([np.ones(80), table.x])
    inverse = np.linalg.inv(X.T * table.w.to_numpy() @ X)
    means = X @ inverse @ X.T @ (table.w * table.y)
    variance = table.w @ (table.y - means) ** 2 / 78
    spread = np.sqrt(variance * ((X @ inverse * X).sum(axis=1) + 1 / precisions))
    return means + stats.t.ppf(0.975, 78) * spread


@pytest.mark.parametrize(
    "model",
    [
        lambda data: fr.ols("y ~ x", data, weights="w").compact(),
        lambda data: fr.ols("y ~ x", pl.from_pandas(data).lazy(), weights="w"),
        lambda data: fr.glm("y ~ x", data, "gaussian", weights="w"),
        lambda data: fr.step(fr.ols("y ~ x + z", data, weights="w"), criterion="bic"),
        lambda data: fr.batch.ols("y ~ x", data, weights="w", by="shop"),
        lambda data: fr.batch.glm("y ~ x", data, "gaussian", weights="w", by="shop"),
    ],
)
def test_named_weights(table, model):
    def limits(new, **options):
        return fit.predict(new, interval="prediction", **options).upper.ravel()

    fit = model(table)
    for new in table, pl.from_pandas(table), {"x": table.x, "w": table.w}:
        assert_allclose(limits(new), upper(table, table.w))
    assert_allclose(limits(table, weights=np.full(80, 5)), upper(table, 5))
    assert_allclose(limits(table.drop(columns="w")), upper(table, 1))


def test_lazy_rows_one_row_and_augment(table):
    fit, expected = fr.ols("y ~ x", table, weights="w"), upper(table, table.w)
    lazy = pl.from_pandas(table).lazy()
    assert_allclose(fit.predict(lazy, interval="prediction").upper, expected)
    assert_allclose(fit.predict(table.iloc[3], interval="prediction").upper, expected[3])
    for new in table, None:
        assert_allclose(fit.augment(new, interval="prediction")[".upper"], expected)
