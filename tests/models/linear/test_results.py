"""A fit as a value: immutable, picklable, compact, and aware of changes to its data."""

import copy
import gc
import pickle
import weakref
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastreg as fr

from ...helpers.comparisons import assert_close
from ...helpers.optional import pl
from ...helpers.oracles import MEASURES, plain_fit, positive, problem

ARRAYS = ("coef", "se", "cov", "statistic", "p_values", "vif", "fitted", "resid")
PER_ROW = {name: attrgetter(name) for name in ("fitted", "resid", "press")} | {
    name: lambda fit, name=name: getattr(fit.influence(), name) for name in MEASURES
}


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("pickled", [False, True])
def test_arrays_are_read_only(k, pickled):
    fit = fr.ols(*problem(k=k))
    getters = [*map(attrgetter, ARRAYS), *(PER_ROW[name] for name in MEASURES)]
    if pickled:
        for get in getters:
            get(fit)
        fit = pickle.loads(pickle.dumps(fit))
    for get in getters:
        with pytest.raises(ValueError, match="read-only"):
            get(fit)[0] = 0


def test_members_cannot_be_set_or_deleted():
    fit = fr.ols(*problem())
    for result, name in ((fit, "coef"), (fit, "rank"), (fit, "new"), (fit.influence(), "leverage")):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(result, name, 0)
        with pytest.raises(AttributeError, match="immutable"):
            delattr(result, name)


def test_inputs_are_left_as_they_were():
    (X, y), w, offset = problem(), positive(60), positive(60, 2)
    before = [array.copy() for array in (X, y, w, offset)]
    fit = fr.ols(X, y, weights=w, offset=offset, cov="HC3")
    for get in PER_ROW.values():
        get(fit)
    for array, original in zip((X, y, w, offset), before, strict=True):
        assert_array_equal(array, original)
        assert array.flags.writeable


@pytest.mark.parametrize(
    "form",
    [np.asarray, lambda X: X[::-1, ::-1], lambda X: X.astype(">f4"), pd.DataFrame, pl.DataFrame],
    ids=["array", "reversed", "swapped", "pandas", "Polars"],
)
@pytest.mark.parametrize("clone", [lambda fit: pickle.loads(pickle.dumps(fit)), copy.deepcopy])
def test_a_copy_gives_the_same_results(form, clone):
    X, y = problem()
    fit = fr.ols(form(X), y, weights=positive(60), cov="cluster", clusters=np.arange(60) % 7)
    other = clone(fit)
    assert other.summary() == fit.summary()
    for get in PER_ROW.values():
        assert_array_equal(get(other), get(fit))
    assert_array_equal(clone(fit.influence()).dfbetas, fit.influence().dfbetas)


@pytest.mark.parametrize("cov", ["classic", "HC3", "HAC", "cluster"])
def test_a_compact_fit_is_small_and_still_predicts(cov):
    X, y = problem(20_000)
    clusters = np.arange(20_000) // 2 if cov == "cluster" else None
    fit = fr.ols(pd.DataFrame(X), y, cov=cov, clusters=clusters)
    for get in PER_ROW.values():
        get(fit)
    stored = pickle.dumps(fit.compact())
    small = pickle.loads(stored)
    assert len(stored) < 10_000
    assert small.summary() == fit.summary()
    assert small.test("`0` = `1`") == fit.test("`0` = `1`")
    assert_array_equal(
        small.predict(X[:5], interval="prediction"), fit.predict(X[:5], interval="prediction")
    )
    for use in (attrgetter("fitted"), attrgetter("resid"), lambda fit: fit.influence()):
        with pytest.raises(ValueError, match="compact"):
            use(small)
    assert len(fit.resid) == 20_000


def test_a_compact_fit_lets_go_of_the_data():
    X, y = problem(200_000)
    fit, reference = fr.ols(X, y), weakref.ref(X)
    assert len(fit.influence().leverage) == len(X)
    small = fit.compact()
    del X, fit
    gc.collect()
    assert reference() is None and small.n_obs == 200_000


@pytest.mark.parametrize("argument", ["X", "y", "weights", "offset"])
@pytest.mark.parametrize("n", [20, 50_000])
def test_a_change_of_one_bit_is_noticed(argument, n):
    X, y = problem(n)
    data = {"X": X, "y": y, "weights": positive(n), "offset": positive(n, 2)}
    fit, summary = fr.ols(**data), fr.ols(**data).summary()
    bits = data[argument].reshape(-1).view(np.int64)
    bits[-1] ^= 1
    for get in PER_ROW.values():
        with pytest.raises(ValueError, match="changed"):
            get(fit)
    assert fit.summary() == summary
    bits[-1] ^= 1
    assert_array_equal(fit.resid, fr.ols(**data).resid)


@pytest.mark.kernels
@given(st.integers(0, 499), st.integers(0, 2), st.integers(0, 63), st.sampled_from("CF"))
def test_any_bit_of_any_entry_is_noticed(row, column, bit, order):
    X, y = problem(500)
    X = np.asarray(X, order=order)
    fit = fr.ols(X, y)
    X.view(np.uint64)[row, column] ^= np.uint64(1 << bit)
    with pytest.raises(ValueError, match="changed"):
        len(fit.resid)


CHANGES = {
    "swap rows": lambda X: np.copyto(X[:2], X[1::-1].copy()),
    "swap columns": lambda X: np.copyto(X, X[:, ::-1].copy()),
    "negate": lambda X: np.negative(X, out=X),
    "reshape": lambda X: X.resize((30, 6), refcheck=False),
    "shrink": lambda X: X.resize((10, 3), refcheck=False),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("whole", [False, True])
def test_rearrangements_are_noticed(change, whole):
    X, y = problem()
    X = np.round(3 * X) if whole else X
    fit = fr.ols(X, y)
    CHANGES[change](X)
    with pytest.raises(ValueError, match="changed"):
        len(fit.fitted)


def test_results_that_were_already_computed_survive_a_change():
    X, y = problem()
    fit, expected = fr.ols(X, y), plain_fit(X, y).resid
    assert_close(fit.resid, expected)
    X[:] = 0
    assert_close(fit.resid, expected)


def test_editing_a_data_frame_never_gives_wrong_rows():
    X, y = problem()
    frame = pd.DataFrame(X, copy=True)
    fit = fr.ols(frame, y)
    frame.iloc[0, 0] = 99.0
    try:
        assert_close(fit.resid, plain_fit(X, y).resid)  # pandas copied on write
    except ValueError as error:
        assert "changed" in str(error)
