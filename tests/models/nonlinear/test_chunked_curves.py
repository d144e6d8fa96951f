"""Nonlinear fits to data in chunks equal those in memory."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest

import fastreg as fr

from ...helpers import chunked as data
from ...helpers.chunked import dask_array
from ...helpers.comparisons import (
    assert_each_close,
    assert_same_fit,
    assert_same_influence,
    quietly,
)
from ...helpers.optional import pl

FRAME = data.table()
FRAME["x"] += 2
X, Z = FRAME["x"].to_numpy(), FRAME["z"].to_numpy()
MEAN = 5 * X / (2 + X) + 0.3 * Z
Y = MEAN + FRAME["o"].to_numpy()


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


def saturation(x, top, half):
    return top * x / (half + x)


@pytest.mark.kernels
@pytest.mark.parametrize("loss", [None, "huber", "poisson"])
def test_losses(loss, rng):
    y, w = rng.poisson(MEAN) if loss == "poisson" else Y, FRAME["w"].to_numpy()
    cuts = (0, 0, 1, 1500, 3000)
    fit = fr.nls(saturation, dask_array(X, cuts), dask_array(y), [4, 1], loss=loss, weights=w)
    whole = fr.nls(saturation, X, y, [4, 1], loss=loss, weights=w)
    assert_same_fit(fit, whole, 1e-6, ("rss", "loglik", "fitted", "resid"))
    assert fit.converged and isinstance(fit.fitted, da.Array)
    assert_same_influence(pickle.loads(pickle.dumps(fit)), whole, 1e-4)
    assert_each_close(fit.predict(dask_array(X)), whole.predict(X), 1e-6)


def test_forms_of_x():
    both = np.column_stack([X, Z])
    for model, x, new in [
        (lambda x, a, b, c: saturation(x[0], a, b) + c * x[1], da.from_array(both.T, 900), both.T),
        (lambda x, a, b, c: saturation(x[0], a, b) + c * x[1], (dask_array(X), Z), (X, Z)),
        (lambda x, a, b, c: saturation(x[:, 0], a, b) + c * x[:, 1], dask_array(both), both),
        (
            lambda x, a, b, c: saturation(x.x, a, b) + c * x["z"],
            data.dask_frame(FRAME[["x", "z"]]),
            FRAME[["x", "z"]],
        ),
    ]:
        fit, whole = fr.nls(model, x, dask_array(Y), [4, 1, 0]), fr.nls(model, new, Y, [4, 1, 0])
        assert_same_fit(fit, whole, 1e-6)
        assert_each_close(fit.predict(new), whole.fitted, 1e-6)
        if not isinstance(x, tuple):
            assert_each_close(fit.predict(x), whole.fitted, 1e-6)


def test_formula_with_gaps_and_bounds():
    frame = data.table(gaps=True).assign(x=X, y=Y)
    formula, options = "y / 2 ~ a * x / (b + x) + c * z", {"weights": "w", "bounds": (0, 9)}
    fit, whole = (
        quietly(fr.nls, formula, table, start={"a": 2, "b": 1, "c": 0.1}, **options)
        for table in (pl.from_pandas(frame).lazy(), frame)
    )
    assert_same_fit(fit, whole, 1e-6, ("fitted", "aic"))
    assert_each_close(fit.conf_int(method="profile"), whole.conf_int(method="profile"), 1e-5)
    assert_each_close(fit.predict(pl.from_pandas(frame).lazy()), whole.predict(frame), 1e-6)


def test_models_that_need_all_rows():
    x = dask_array(X)
    for model in (
        lambda x, a: a * x if a > 0 else x,
        lambda x, a: a * (x - x.mean()),
        lambda x, a: a * np.cumsum(x),
        lambda x, a: a * x / len(x),
    ):
        with pytest.raises(TypeError, match="needs all rows in memory"):
            fr.nls(model, x, Y, [1.0])
    with pytest.raises(TypeError, match="needs all rows in memory"):
        fr.nls("y / y.max() ~ a * x", pl.from_pandas(FRAME).lazy(), start={"a": 1})


def test_faults_are_placed():
    with pytest.raises(ValueError, match=r"y has an infinite value.*row 2500 \(row 600 of chunk 6"):
        fr.nls(saturation, dask_array(X), np.where(np.arange(3000) == 2500, np.inf, Y), [4, 1])
    with pytest.raises(ValueError, match=r"must be finite at start.* of chunk"):
        fr.nls(lambda x, a: np.log(a - x), dask_array(X), Y, [6])
