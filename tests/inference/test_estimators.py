"""How covariance estimators are chosen, and how they merge chunks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg.solvers.sandwich.score_sums import RunSums

from ..helpers.chunked import dask_frame


def test_a_misspelt_keyword_is_a_type_error():
    for more in {}, {"cov": "HAC"}:
        with pytest.raises(TypeError, match=r"ols\(\) got an unexpected keyword argument 'lag'"):
            fr.ols([1, 2, 3], [1, 2, 4], lag=None, **more)


@pytest.mark.parametrize("lags", [0, 1, 4, 9, 10, 25])
@pytest.mark.parametrize("cuts", [(), (1, 2, 3), (5,), (0, 9)])
def test_merged_runs_give_bartlett_weights(cuts, lags):
    scores = np.random.default_rng(0).normal(size=(10, 3))
    total, *later = (RunSums.of(part.copy(), lags) for part in np.split(scores, cuts))
    for runs in later:
        total = total.merge(runs)
    apart = np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
    factor = total.bartlett_factor()
    expected = scores.T @ np.maximum(1 - apart / (lags + 1), 0) @ scores
    assert_allclose(factor.T @ factor, expected, atol=1e-12)


def test_hac_checks_the_dates_within_and_between_partitions():
    rng, cuts = np.random.default_rng(0), (0, 100, 200, 300)
    dates = pd.date_range("2020", periods=300)
    data = pd.DataFrame(rng.normal(size=(300, 2)), dates, ["x", "y"])
    expected = fr.ols("y ~ x", data, cov="HAC").se
    for ordered in data, data[::-1]:
        assert_allclose(fr.ols("y ~ x", dask_frame(ordered, cuts), cov="HAC").se, expected)
    for order in rng.permutation(300), np.roll(np.arange(300), 100), np.r_[0:200, 299:199:-1]:
        with pytest.raises(ValueError, match="needs the rows in time order"):
            fr.ols("y ~ x", dask_frame(data.iloc[order], cuts), cov="HAC")
    fr.ols("y ~ x", dask_frame(data.sample(frac=1, random_state=0), cuts), cov="HAC", lags=0)
