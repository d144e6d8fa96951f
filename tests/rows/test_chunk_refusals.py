"""What cannot be done to data in chunks is refused, with no rows loaded and no wrong answer."""

import numpy as np
import pytest

import fastreg as fr
from fastreg import sklearn
from fastreg.intake.arguments import to_rows
from fastreg.intake.inputs import Inputs

from ..helpers import chunked as data
from ..helpers.optional import pl

FRAME = data.table().assign(event=np.arange(3000) % 400 // 399)
X, Y = FRAME[["x", "z"]].to_numpy(), FRAME["y"].to_numpy()
REFUSAL = "needs all rows in memory"


def line(x, a, b):
    return a + b * x


def tally(events):
    return np.cumsum(events)


def test_a_kernel_cannot_sweep_rows_that_are_not_there():
    source = to_rows(Inputs(X=data.dask_array(X), y=Y))
    assert not source.has_at_most(np.inf)
    with pytest.raises(TypeError, match=REFUSAL):
        source.drive(pytest.fail, source.block_descriptors(), np.empty(0))


@pytest.mark.parametrize("kind", ["dask", "polars"])
def test_stand_ins_for_other_libraries_do_not_read(kind):
    reads = []
    x, y = data.counted(X, reads), data.counted(Y, reads)
    if kind == "polars":
        x, y = pl.LazyFrame(X), pl.LazyFrame(Y)
    calls = [
        (fr.lstsq, x, Y),
        (fr.lstsq, X, y),
        (fr.qr, x),
        (fr.curve_fit, line, y, Y),
        (fr.curve_fit, line, Y, y),
        (fr.curve_fit, line, Y, Y, None, y),
        (sklearn.LinearRegression().fit, X, Y, y),
        (sklearn.LogisticRegression().fit, X, Y > 0, y),
        (sklearn.LinearRegression().fit(X, Y).predict, x),
    ]
    for name in sklearn.__all__:
        calls += [(getattr(sklearn, name)().fit, *pair) for pair in ((x, Y > 0), (X, y))]
    for call, *arguments in calls:
        with pytest.raises(TypeError, match=REFUSAL):
            call(*arguments)
    assert not sum(reads)


@pytest.mark.parametrize(
    "term",
    [
        "np.cumsum(event)",
        "event.cummax()",
        "I(z.rolling(100).mean())",
        "tally(event)",
        "I(z * (z.index > 100))",
    ],
)
def test_terms_whose_first_rows_look_harmless(term):
    with pytest.raises(TypeError, match=REFUSAL):
        fr.ols(f"y ~ {term}", data.dask_frame(FRAME))


def test_a_nonlinear_response_whose_first_rows_look_harmless():
    with pytest.raises(TypeError, match=REFUSAL):
        fr.nls("np.cumsum(event) ~ a * x", data.dask_frame(FRAME), start={"a": 1})


@pytest.mark.parametrize(
    "weights", [[[1.0, 2.0], [3.0]], range(10**14), np.broadcast_to(1.0, (9, 10**14))]
)
def test_arguments_in_memory_that_cannot_be_cut(weights):
    with pytest.raises(ValueError, match="weights is"):
        fr.ols(data.dask_array(np.arange(9.0), (0, 4, 9)), np.ones(9), weights=weights)
