"""Natural cubic splines, `ns`, in formulas."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.gamma(2, size=300)})
DATA["y"], DATA["tied"] = np.sin(DATA.x) + rng.normal(0, 0.2, 300), (DATA.x - 1.2).clip(0)
X, GRID = DATA.x.to_numpy(), np.linspace(-3, 15, 37)
TIED = np.quantile(DATA.tied, [0.5, 0.75, 1])
#: Each term with all its knots.
TERMS = {
    "ns(x, 4)": np.quantile(X, np.linspace(0, 1, 5)),
    "ns(x, df=1)": [X.min(), X.max()],
    "ns(x, knots=[3, 1])": [X.min(), 1, 3, X.max()],
    "ns(x, 2, lower_bound=1, upper_bound=4)": [1, np.median(X[(X >= 1) & (X <= 4)]), 4],
    "ns(tied, 4)": [0, TIED[0] / 8, *TIED],
    "ns(x * 1e-200, 2)": [X.min(), np.median(X), X.max()],
}


def truncated_powers(x, knots):
    """The natural splines of Hastie, Tibshirani and Friedman (2009), equation 5.4."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.column_stack([np.ones(len(x)), x, d[:, :-1] - d[:, -1:]])


@pytest.mark.parametrize("term", TERMS)
def test_predictions_in_memory_and_from_chunks(term):
    knots, x = np.array(TERMS[term]), DATA.tied.to_numpy() if "tied" in term else X
    wanted = truncated_powers(GRID, knots) @ np.linalg.lstsq(truncated_powers(x, knots), DATA.y)[0]
    for data in DATA, dd.from_pandas(DATA, 3):
        fit = pickle.loads(pickle.dumps(fr.ols(f"y ~ {term}", data).compact()))
        assert fit.names[1:] == tuple(f"{term}[{j}]" for j in range(1, len(knots)))
        assert_allclose(fit.predict({"x": GRID, "tied": GRID}), wanted, atol=1e-9)
        assert np.isnan(fit.predict({"x": [np.nan], "tied": [np.nan]})).all()


def test_the_coefficients_of_rs_example():
    weight = [115, 117, 120, 123, 126, 129, 132, 135, 139, 142, 146, 150, 154, 159, 164]
    fit = fr.ols("weight ~ ns(height, df=5)", {"weight": weight, "height": range(58, 73)})
    assert_allclose(fit.coef, [114.7447, 15.9474, 25.1695, 33.2582, 50.7894, 45.0363], atol=1e-4)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("ns(x, 0)", "df must be"),
        ("ns(x, 2.5)", "df must be"),
        ("ns(x, 3, knots=[1])", "both"),
        ("ns(x, knots=[99])", "strictly between"),
        ("ns(x, 3, lower_bound='a')", "lower_bound must be"),
        ("ns(0 * x, 3)", "is empty"),
        ("ns(x > 4, 3)", "most rows share"),
    ],
)
def test_bad_arguments(term, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fr.ols(f"y ~ {term}", DATA)
