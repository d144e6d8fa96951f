"""Curves whose value at a row depends on other rows keep the fit's, or refuse new rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp

import fastreg as fr

from ...helpers.optional import pl

T = np.linspace(10, 18, 30)
Y = 5 * np.exp(-0.3 * (T - 10)) + 0.03 * np.cos(7 * T)
NEW, START = np.array([15.5, 12.0, 12.0, 20.0]), [4.0, 0.2]
ORIGINS = {
    "minimum": lambda t: t.min(),
    "mean": np.mean,
    "first": lambda t: t[0],
    "length": lambda t: len(t) / 3,
    "size": lambda t: t.size / 3,
    "builtin": min,
    "quantile": lambda t: np.quantile(t, 0.25),
}


def decay_from(origin, number=lambda a: a):
    return lambda t, a, k: number(a) * np.exp(-k * (t - origin(t)))


def expected(fit, origin, new=NEW):
    return fit.coef[0] * np.exp(-fit.coef[1] * (new - origin))


@pytest.mark.parametrize("name", ORIGINS)
def test_a_traced_summary_is_the_fits(name):
    origin = ORIGINS[name](T)
    fit = fr.nls(decay_from(ORIGINS[name]), T, Y, START)
    plain = fr.nls(decay_from(lambda _: origin), T, Y, START).predict(NEW, interval="confidence")
    for kept in fit, fit.compact(), pickle.loads(pickle.dumps(fit)):
        assert_allclose(kept.predict(NEW), expected(fit, origin))
        assert_allclose(kept.predict(NEW, interval="confidence").se, plain.se, rtol=1e-5)
    line = fit.plot_fit().axes[0].lines[-1]
    assert_allclose(line.get_ydata(), expected(fit, origin, line.get_xdata()))


@pytest.mark.parametrize("name", ORIGINS)
def test_an_untraced_summary_is_the_fits_or_is_refused(name):
    fit = fr.nls(decay_from(ORIGINS[name], float), T, Y, START)
    assert_allclose(fit.predict(T.copy()), fit.fitted)
    if name in ("minimum", "first", "builtin"):
        assert_allclose(fit.compact().predict(NEW), expected(fit, 10))
    with pytest.raises(ValueError, match="other rows"):
        fit.predict([9.0, 12.0])


@pytest.mark.parametrize("holder", [dict, pd.DataFrame, pl.DataFrame])
def test_an_origin_in_a_table(holder, rng):
    order = rng.permutation(30)
    fit = fr.nls(
        lambda d, a, k: a * np.exp(-k * (np.asarray(d["t"]) - d["t"].min())),
        holder({"t": T[order]}),
        Y[order],
        START,
    )
    assert_allclose(fit.predict(holder({"t": NEW})), expected(fit, 10))


@pytest.mark.parametrize(
    "model",
    [
        lambda t, a, k: a - k * np.cumsum(1 / t),
        lambda t, a, k: a * np.convolve(np.exp(-k * (t - 10)), [0.5, 0.5])[:-1],
    ],
)
def test_sums_along_the_rows_serve_only_for_the_fits_own(model):
    fit = fr.nls(model, T, Y, START)
    assert_allclose(fit.predict(list(T)), fit.fitted)
    for new in T[10:], T + 1:
        with pytest.raises(ValueError, match="other rows"):
            fit.predict(new)


def by_odeint(t, a, k):
    return odeint(lambda y, _: -k * y, a, t)[:, 0]


def by_solve_ivp(t, a, k):
    return solve_ivp(lambda _, y: -k * y, (t[0], t[-1]), [a], t_eval=t).y[0]


@pytest.mark.parametrize("model", [by_odeint, by_solve_ivp])
def test_an_ode_starts_from_the_fits_first_time(model):
    fit = fr.nls(model, T, Y, START)
    assert_allclose(fit.predict(NEW), expected(fit, 10), rtol=5e-3)


def test_an_array_of_the_models_own_serves_for_as_many_rows():
    gain = 1 + np.cos(T) / 100
    fit = fr.nls(lambda t, a, k: a * gain * np.exp(-k * (t - 10)), T, Y, START)
    assert_allclose(fit.predict(T + 1), gain * expected(fit, 10, T + 1))
    with pytest.raises(ValueError, match="array of its own"):
        fit.predict([12.0])


def test_a_branch_on_a_summary_is_taken_again_if_rows_are_independent():
    def model(t, a, k):
        return a * (t**-k if t.min() > 0 else np.abs(t) ** -k)

    fit = fr.nls(model, T, Y, [500, 2])
    assert_allclose(fit.predict([-12.0]), fit.predict([12.0]))


@pytest.mark.parametrize("origin", ["t.min()", "min(t)", "t.mean()"])
def test_each_group_keeps_its_own(origin):
    data = pd.DataFrame({"t": np.r_[T, T + 1], "y": np.r_[Y, 2 * Y], "g": np.repeat([1, 2], 30)})
    fits = fr.batch.nls(f"y ~ a * exp(-k * (t - {origin}))", data, {"a": 4, "k": 0.2}, by="g")
    rows = [20, 25, 50]
    assert_allclose(fits.predict(data.iloc[rows]), fits.fitted[rows])
    with pytest.raises(ValueError, match="other rows"):
        fits.compact().predict(data.iloc[rows])


def test_a_stack_keeps_the_summary_of_its_shared_x():
    fits = fr.batch.nls(decay_from(np.mean), T, [Y, 2 * Y], START)
    assert_allclose(fits.predict(T[20:]), fits.fitted[:, 20:])


@pytest.mark.parametrize("origin", ["t.min()", "len(t)", "t[0]", "np.cumsum(t)"])
def test_chunks_refuse(origin):
    with pytest.raises(ValueError, match="other rows"):
        fr.nls(
            f"y ~ a * exp(-k * (t - {origin}))", pl.LazyFrame({"t": T, "y": Y}), {"a": 4, "k": 0.2}
        )


@pytest.mark.parametrize("number", [lambda a: a, float])
@pytest.mark.parametrize("loss", [None, "huber"])
def test_the_bootstrap_keeps_the_fits(loss, number):
    draws = [
        fr.bootstrap(fr.nls(decay_from(origin, number), T, Y, START, loss=loss), 10, seed=0).se
        for origin in (np.mean, lambda _: 14.0)
    ]
    assert_allclose(*draws, rtol=1e-3)
