"""What a nonlinear fit offers, for each form of x and each way of running the model."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastreg as fr

from ...helpers.curves import START, decay, decay_data, decay_jacobian, opaque_decay, optimum
from ...helpers.optional import pl
from ...helpers.units import Quantity

X, Y = decay_data()
NEW = np.array([0.5, 7.0])
#: A model, and how to put times in the form that it takes.
FORMS = {
    "traced": (decay, np.copy),
    "called": (opaque_decay, np.copy),
    "real x": (lambda x, *p: decay(np.asarray(x), *p), np.copy),
    "(k, n)": (lambda x, *p: decay(x[0] + x[1], *p), lambda t: np.array([t - 1, t**0])),
    "tuple": (lambda x, *p: decay(x[0] + x[1], *p), lambda t: (t - 1, t**0)),
    "tuple with a number": (lambda x, *p: decay(x[0] + x[1], *p), lambda t: (t - 1, 1)),
    "(n, k)": (lambda x, *p: decay(x[:, 0] + x[:, 1], *p), lambda t: np.c_[t - 1, t**0]),
    "pandas": (lambda d, *p: decay(d["t"], *p), lambda t: pd.DataFrame({"t": t})),
    "text": (lambda d, *p: decay(d["t"], *p), lambda t: pd.DataFrame({"t": t, "g": "a"})),
    "Polars": (lambda d, *p: decay(d["t"].to_numpy(), *p), lambda t: pl.DataFrame({"t": t})),
    "dict": (lambda d, *p: decay(d["t"], *p), lambda t: {"t": t}),
}


def fit_in(form):
    if form == "formula":
        start = dict(zip("akc", START, strict=True))
        fit = fr.nls("y ~ a * exp(-k * t) + c", pd.DataFrame({"t": X, "y": Y}), start=start)
        return fit, lambda t: pd.DataFrame({"t": t})
    model, pack = FORMS[form]
    return fr.nls(model, pack(X), Y, START), pack


@pytest.mark.parametrize("form", [*FORMS, "formula"])
def test_bands_survive_pickling(form):
    fit, pack = fit_in(form)
    slopes = decay_jacobian(NEW, *fit.coef)
    se = np.sqrt(np.diag(slopes @ fit.cov @ slopes.T))
    upper = decay(NEW, *fit.coef) + stats.t.ppf(0.975, 37) * np.hypot(se, fit.sigma)
    loaded = pickle.loads(pickle.dumps(fit))
    for copy in (fit, loaded, pickle.loads(pickle.dumps(loaded.compact()))):
        band = copy.predict(pack(NEW), interval="prediction")
        assert_allclose([band.se, band.upper], [se, upper], rtol=1e-5)
        assert copy.summary() == fit.summary()
    assert_array_equal(loaded.resid, fit.resid)


@pytest.mark.parametrize("form", [*FORMS, "formula"])
def test_tables(form):
    fit, _ = fit_in(form)
    table, slopes = fit.augment(interval="confidence"), decay_jacobian(X, *fit.coef)
    hat = (np.linalg.qr(slopes)[0] ** 2).sum(axis=1)
    assert_allclose(table[".hat"], hat, rtol=1e-3)
    assert_allclose(table[".se_fit"], fit.sigma * np.sqrt(hat), rtol=1e-3)
    cooks = (fit.resid / fit.sigma / (1 - hat)) ** 2 * hat / 3
    assert_allclose(table[".cooksd"], cooks, rtol=1e-3)
    assert_allclose(fit.tidy()["std_error"], fit.se)
    loglik = stats.norm.logpdf(fit.resid, scale=np.sqrt(fit.rss / 40)).sum()
    assert_allclose(fit.glance()["aic"], 8 - 2 * loglik)


@pytest.mark.parametrize("form", ["traced", "(n, k)", "formula"])
def test_plots(form):
    fit, _ = fit_in(form)
    fit.plot("residuals", ax=Figure().subplots())
    axes = fit.plot_fit(ax=Figure().subplots()).axes[0]
    x, y = axes.lines[-1].get_data()
    assert_allclose(y, decay(x + (form == "(n, k)"), *fit.coef))


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_profile_limits(model):
    fit = fr.nls(model, X, Y, START)
    for j, limits in enumerate(fit.conf_int(0.9, "profile")):
        for limit in limits:

            def held(x, *rest, j=j, limit=limit):
                return decay(x, *np.insert(rest, j, limit))

            rise = 2 * optimum(held, X, Y, np.delete(fit.coef, j)).cost - fit.rss
            assert_allclose(rise / fit.sigma**2, stats.f.ppf(0.9, 1, 37), rtol=1e-5)


def test_profile_limits_that_are_never_reached():
    x, y = np.arange(1.0, 7), [1.1, 1.8, 3.2, 3.7, 5.1, 5.6]
    fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [20, 20], bounds=(0, 1e4))
    assert fit.conf_int(method="profile")[0, 1] <= 1e4
    free = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [20, 20])
    assert np.isposinf(free.conf_int(method="profile")[:, 1]).all()


@pytest.mark.parametrize("unit", [1, 1e100])
def test_absolute_sigma(unit):
    sigma, units = 0.1 + X / 10, np.array([unit, 1, unit])
    fit = fr.nls(
        decay, X, Y * unit, START * units, weights=(sigma * unit) ** -2, absolute_sigma=True
    )
    slopes = decay_jacobian(X, *fit.coef / units) / sigma[:, None]
    assert_allclose(fit.se / units, np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes))), rtol=1e-6)
    assert_allclose(fit.conf_int()[:, 1], fit.coef + stats.norm.ppf(0.975) * fit.se)
    assert_allclose(fit.loglik, stats.norm.logpdf(fit.resid, scale=sigma * unit).sum())


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_changed_data_raise(model):
    y = Y.copy()
    fit = fr.nls(model, X, y, START)
    y[3] += 1
    with pytest.raises(ValueError, match="changed"):
        fit.influence().leverage.sum()


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_a_changed_closure_is_never_used(model):
    gain = 1
    fit = fr.nls(lambda x, *p: gain * model(x, *p), X, Y, START)
    gain = 2
    if fit.compiled:
        assert_allclose(fit.predict(NEW), decay(NEW, *fit.coef))
    else:
        with pytest.raises(ValueError, match="changed"):
            fit.predict(NEW)


def test_a_tape_is_pickled_without_its_function():
    lock = threading.Lock()

    def model(x, a, k, c):
        with lock:
            return decay(x, a, k, c)

    fit = fr.nls(model, X, Y, START)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_odd_values_to_predict_at(model):
    fit = fr.nls(model, X, Y, START)
    band = fit.predict([1, np.nan], interval="confidence")
    assert_array_equal(np.isnan(band), [[False, True]] * 4)
    assert fit.predict(1.0) == band.fit[:1] and fit.predict([]).shape == (0,)
    with pytest.raises(ValueError, match=r"shape \(n,\)"):
        fit.predict(np.ones((2, 5)))


def test_a_named_series_is_matched_in_a_table():
    fit = fr.nls(decay, pd.Series(X, name="t"), Y, START)
    assert_array_equal(fit.predict(pd.DataFrame({"u": 0, "t": NEW})), fit.predict(NEW))


def test_new_values_are_converted_to_the_units_of_x():
    x, y = decay_data()
    metres, kilometres = Quantity(x, "m"), Quantity(x / 1000, "km")
    for fit in fr.nls(decay, metres, y, START), fr.nls(opaque_decay, metres, y, START):
        assert_allclose(fit.compact().predict(kilometres), fit.fitted)
        with pytest.raises(ValueError, match="cannot be converted"):
            fit.predict(Quantity(x, "s"))
    fit = fr.nls(lambda x, a, b: a * x[0] + b * x[1], (metres, x * x), y, [1, 1])
    assert_allclose(fit.predict((kilometres, x * x)), fit.fitted)


@pytest.mark.parametrize("interval", [None, "confidence", "prediction"])
def test_a_short_vector_is_predicted_as_a_list_is(interval):
    x, y = np.arange(1.0, 6), [2.1, 2.9, 4.1, 4.7, 5.4]
    fit = fr.nls(lambda x, top, half: top * x / (half + x), x, y, [5, 1], weights=x)
    for new in x[::-2], np.array([1, np.nan]):
        found, wanted = (fit.predict(given, interval=interval) for given in (new, new.tolist()))
        np.testing.assert_allclose(found, wanted, 1e-15)
