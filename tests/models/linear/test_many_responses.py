"""Fits whose responses are shared out among threads, against one fit to them all."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.rows import schedule
from fastreg.solvers import wide


@pytest.fixture
def outcomes(monkeypatch):
    """Share out even a few responses, and list whether each fit was made so."""
    log, solve = [], wide.solve_responses

    def logged(rows):
        log.append((found := solve(rows)) is not None)
        return found

    monkeypatch.setattr(schedule, "_BLOCK_RESPONSES", 26)
    monkeypatch.setattr(schedule, "_LEAST_RESPONSES", 100)
    monkeypatch.setattr(wide, "solve_responses", logged)
    return log


def problem(rng, rows=45, k=203):
    X = rng.normal(size=(rows, 3)) + 5
    return X, X @ rng.normal(size=(3, k)) + rng.normal(size=(rows, k))


@pytest.mark.filterwarnings("ignore::fastreg.RankWarning")
@pytest.mark.parametrize(
    "kind",
    [
        *("plain", "weighted", "origin", "float32", "aliased"),
        *("degenerate", "huge", "tall", "far", "exact"),
    ],
)
def test_shared_responses_agree_with_one_fit(kind, outcomes, monkeypatch, rng):
    X, Y = problem(rng, 401, 403) if kind == "tall" else problem(rng)
    options = {"intercept": kind != "origin"}
    if kind == "weighted":
        options |= {"weights": rng.integers(3, size=len(X)), "offset": X[:, 0] ** 2}
    elif kind == "float32":
        Y = np.asfortranarray(Y, np.float32)
    elif kind == "aliased":
        X[:, 1] = 2 * X[:, 0]
    elif kind == "degenerate":
        Y[:, 60], Y[:, 100], Y[:, 202] = 0, 0.1, X[:, 0]
    elif kind == "huge":
        Y[:, 77] *= 1e200
    elif kind == "far":
        X, Y = X + 1e9, Y + 1e10
    elif kind == "exact":
        X, Y = X.round(), X.round() @ Y[:3].round()
    fit = fr.ols(X, Y, **options)
    with fr.threads(1):
        assert_array_equal(fr.ols(X, Y, **options).se, fit.se)
    assert outcomes == [kind != "huge"] * 2
    monkeypatch.setattr(schedule, "_LEAST_RESPONSES", 10**6)
    whole, fit = fr.ols(X, Y, **options), pickle.loads(pickle.dumps(fit))
    for name in "coef", "se", "sigma", "r2", "resid", "loglik", "n_obs":
        assert_allclose(getattr(fit, name), getattr(whole, name), 1e-9, 1e-12, err_msg=name)
    assert_allclose(fit.fitted, whole.fitted, 1e-9, 1e-12)


def test_bad_and_changed_values_are_noticed(outcomes, rng):
    X, Y = problem(rng)
    fit = fr.ols(X, Y)
    Y[7, 150] = np.nan
    with pytest.raises(ValueError, match="changed"):
        _ = fit.resid
    with pytest.raises(ValueError, match="150"):
        fr.ols(X, Y)
    assert outcomes == [True, False]
