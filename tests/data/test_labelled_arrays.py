"""Arrays with labels, units or fields, in single fits and in stacks."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

from ..helpers.optional import pl

SAMPLES = [f"s{i}" for i in range(12)]


class DataArray:
    """The parts of xarray's array that matter here. Keywords are dimensions, with any labels."""

    def __init__(self, values, **axes):
        self.values, self.axes_given = values, axes
        self.indexes = {name: pd.Index(axis) for name, axis in axes.items() if axis is not None}
        self.shape, self.ndim = values.shape, values.ndim

    dims = property(lambda self: tuple(self.axes_given))
    data = property(lambda self: self.values)

    def __len__(self):
        return len(self.values)


class Quantity:
    """The parts of pint's array that matter here. The real one warns when NumPy converts it."""

    def __init__(self, values):
        self.values, self.shape, self.ndim = values, values.shape, values.ndim

    magnitude = property(lambda self: self.values)

    def __len__(self):
        return len(self.values)


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(12, 2)), SAMPLES, ["a", "b"])


@pytest.fixture
def Y(rng):
    return pd.DataFrame(rng.uniform(1, 9, (3, 12)), list("uvw"), SAMPLES)


def test_labels_and_units_in_a_single_fit(X, Y):
    y, w = Y.to_numpy()[:2]
    expected = fr.ols(X, y, weights=w)
    design = DataArray(Quantity(X.to_numpy()), sample=SAMPLES, variable=["a", "b"])
    fit = fr.ols(design, DataArray(y, sample=SAMPLES), weights=Quantity(w))
    assert fit.names == expected.names
    new = DataArray(X.to_numpy()[:, ::-1], sample=None, variable=["b", "a"])
    assert_allclose(fit.predict(new), expected.fitted)
    with pytest.raises(ValueError, match="indexes of X and y differ"):
        fr.ols(design, DataArray(y[::-1], sample=SAMPLES[::-1]))
    for keys in (DataArray(np.arange(12) % 2, sample=SAMPLES), Quantity(np.arange(12) % 2)):
        assert fr.batch.ols(design, y, by=keys).keys.tolist() == [0, 1]
        assert np.isfinite(fr.ols(design, y, cov="cluster", clusters=keys).se).all()


def test_structured_array(X, Y):
    records, y = X.to_records(index=False), Y.iloc[0].to_numpy()
    fit, expected = fr.ols(records, y), fr.ols(X, y)
    assert fit.names == expected.names == fr.batch.ols(records, Y).names
    assert_allclose(fit.predict(X[["b", "a"]].to_records()), expected.fitted)
    assert_allclose(fit.predict(records[3]), expected.fitted[[3]])
    with pytest.raises(TypeError, match="column 'index' of X must hold real numbers"):
        fr.ols(X.to_records(), y)


def test_series_as_new_rows(X, Y):
    fit, one = fr.ols(X, Y.iloc[0]), fr.ols(X[["a"]], Y.iloc[0])
    row = X.assign(note="text").iloc[3][::-1]
    assert_allclose(fit.predict(row), fit.fitted[[3]])
    assert_allclose(one.predict(row), one.fitted[[3]])
    assert_allclose(one.predict(X.a), one.fitted)
    assert_allclose(fr.batch.ols(X, Y).predict(row)[0], fit.fitted[[3]])
    with pytest.raises(ValueError, match=r"lacks the columns \['a'\]"):
        one.predict(X.b)
    numbered = pd.DataFrame(X.to_numpy())
    for columns, new, rows in (([0], numbered[0], slice(None)), ([0, 1], numbered.iloc[1], [1])):
        fit = fr.ols(numbered[columns], Y.to_numpy()[0])
        assert_allclose(fit.predict(new), fit.fitted[rows])


def test_stacks_whose_labels_agree_or_are_absent(X, Y):
    expected = fr.batch.ols(X.to_numpy(), Y.to_numpy()).coef
    numbered = X.set_axis(range(1, 13))
    for design, responses in (
        (X, Y),
        (X.reset_index(drop=True), Y),
        (X, pd.DataFrame(Y.to_numpy())),
        (X, pl.DataFrame(Y.to_numpy())),
        (X, pl.from_pandas(Y)),
        (numbered, Y.set_axis(numbered.index.astype(str), axis=1)),
        (X, DataArray(Y.to_numpy(), gene=None, sample=SAMPLES)),
        ([X, numbered, X], [Y.iloc[0], Y.iloc[1].set_axis(numbered.index), Y.iloc[2]]),
    ):
        fits = fr.batch.ols(design, responses, weights=pd.Series(np.ones(12)))
        assert_allclose(fits.coef, expected)


def test_stacks_whose_labels_differ(X, Y):
    values, plain = Y.to_numpy(), X.reset_index(drop=True)
    for design, responses, options, message in (
        (X, Y[SAMPLES[::-1]], {}, "rows in X and y differ"),
        (X.a, pl.from_pandas(Y[SAMPLES[::-1]]), {}, "rows in X and y differ"),
        (plain, pd.DataFrame(values).iloc[:, ::-1], {}, "rows in X and y differ"),
        (plain, Y, {"weights": Y.iloc[0, ::-1]}, "rows in y and weights differ"),
        (X, Y, {"offset": Y[::-1]}, "problems in y and offset differ"),
        (Y[::-1], Y, {}, "problems in X and y differ"),
        (X, DataArray(values, gene=None, sample=SAMPLES[::-1]), {}, "rows in X and y differ"),
        (X, [Y.iloc[0], Y.iloc[1, ::-1]], {}, r"rows in X and y\[1\] differ"),
        ([X, X[["b", "a"]]], values[:2], {}, r"columns in X\[0\] and X\[1\] differ"),
        (
            X,
            DataArray(values[[[0, 1], [1, 2]]], i=None, j=None, sample=None),
            {"weights": DataArray(values[[[0, 1], [1, 2]]], j=None, i=None, sample=None)},
            "dimension 'i' has different places",
        ),
    ):
        for model in (fr.batch.ols, partial(fr.batch.glm, family="poisson")):
            with pytest.raises(ValueError, match=message):
                model(design, responses, **options)


def test_labels_of_clusters_and_new_rows(X, Y):
    clusters = pd.Series(np.arange(12) // 2)
    for labels in (clusters, clusters.set_axis(SAMPLES)):
        assert fr.batch.ols(X, Y, cov="cluster", clusters=labels).ok.all()
    with pytest.raises(ValueError, match="rows in X and clusters differ"):
        fr.batch.ols(X, Y, cov="cluster", clusters=clusters.set_axis(SAMPLES[::-1]))

    fits, stack = fr.batch.ols(X, Y), np.broadcast_to(X, (3, 12, 2))
    axes = {"gene": Y.index, "sample": SAMPLES, "variable": ["a", "b"]}
    assert_allclose(fits.compact().predict(DataArray(stack, **axes)), fits.fitted)
    for change, role in (({"gene": Y.index[::-1]}, "problems"), ({"variable": "ba"}, "columns")):
        new = DataArray(stack, **axes | {name: list(axis) for name, axis in change.items()})
        with pytest.raises(ValueError, match=f"labels of the {role} in . and new differ"):
            fits.compact().predict(new)
    with pytest.raises(ValueError, match="rows in new and offset differ"):
        fr.batch.ols(X, Y, offset=Y).predict(X, offset=Y[SAMPLES[::-1]])
