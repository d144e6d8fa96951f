"""`odr` and `tls`, against least squares in the parameters and every shift at once."""

import pickle

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares

import fastreg as fr

from ...helpers.curves import START, TRUTH, decay, opaque_decay
from ...helpers.saving import assert_survives


def noisy(n=30, seed=0, sx=0.1, sy=0.05):
    rng, x = np.random.default_rng(seed), np.linspace(0.1, 5, n)
    return x + sx * rng.normal(size=n), decay(x, *TRUTH) + sy * rng.normal(size=n)


X, Y = noisy()
WEIGHTS = {"weights": 400 / (1 + X / 5), "x_weights": np.where(np.arange(30) % 7, 100.0, np.inf)}


def joint(model, x, y, start, weights=1.0, x_weights=1.0):
    """Return the parameters, their errors, the sum of squares and the residuals of x."""
    p, deviations = len(start), np.broadcast_to(x_weights, x.shape) ** -0.5

    def residuals(v):
        fitted = model(x - deviations * v[p:].reshape(x.shape), *v[:p])
        return np.append(np.sqrt(weights) * (y - fitted), v[p:])

    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "jac": "cs"}
    found = least_squares(residuals, np.append(start, np.zeros(x.size)), **tight)
    root = np.linalg.pinv(found.jac)[:p]
    cov = root @ root.T * 2 * found.cost / (len(y) - p)
    shifts = deviations * found.x[p:].reshape(x.shape)
    return found.x[:p], np.sqrt(cov.diagonal()), 2 * found.cost, shifts


def assert_matches(fit, wanted, rtol=1e-6):
    assert fit.converged
    assert_allclose([fit.coef, fit.se], wanted[:2], rtol=rtol)
    assert_allclose(fit.rss, wanted[2], rtol=1e-10)
    assert_allclose(fit.x_resid, wanted[3], atol=10 * rtol * np.abs(wanted[3]).max())


@pytest.mark.parametrize("model", [decay, opaque_decay, lambda x, *p: decay(np.asarray(x), *p)])
@pytest.mark.parametrize("weights", [{}, WEIGHTS, {"weights": 1e12, "x_weights": 100}])
def test_a_curve(model, weights):
    y = noisy(sy=1e-3)[1] if np.max(weights.get("weights", 1)) > 1e9 else Y
    fit = fr.odr(model, X, y, TRUTH, **weights)
    assert fit.compiled == (model is decay)
    assert_matches(fit, joint(decay, X, y, fit.coef, **weights), 1e-6 if fit.compiled else 2e-5)
    assert_allclose(fit.fitted, decay(X - fit.x_resid, *fit.coef), rtol=1e-9)
    assert_allclose(fit.predict([1.0, 9.0]), decay(np.array([1, 9]), *fit.coef))
    assert_allclose(fit.influence().leverage.sum(), 3, rtol=1e-4)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).x_resid, fit.x_resid)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.floats(0.01, 0.15))
def test_a_bend(seed, spread):
    def model(x, a, b, c):
        return a * np.sin(b * x) + c

    rng, x = np.random.default_rng(seed), np.linspace(0, 6, 25)
    x, y = x + spread * rng.normal(size=25), model(x, 2, 1.3, 1) + 0.1 * rng.normal(size=25)
    weights = {"weights": 100, "x_weights": spread**-2}
    fit = fr.odr(model, x, y, [1.5, 1.25, 0.5], **weights)
    assert_matches(fit, joint(model, x, y, fit.coef, **weights), 1e-5)


def surface(x, a, b, c):
    return a * np.exp(-b * x[0]) + c * x[1] ** 2


@pytest.mark.parametrize("form", ["rows", "columns", "table", "formula"])
def test_two_predictors(form, rng):
    x = rng.uniform(0, 3, (2, 30))
    y, x = surface(x, *TRUTH) + 0.1 * rng.normal(size=30), x + 0.05 * rng.normal(size=x.shape)
    table = pd.DataFrame({"u": x[0], "v": x[1], "y": y, "p": 4.0})
    model, given, precisions = {
        "rows": (surface, x, [[4], [9]]),
        "columns": (lambda x, *p: surface(x.T, *p), x.T, [4, 9]),
        "table": (lambda d, *p: surface((d.u, d.v), *p), table[["u", "v"]], {"v": 9, "u": 4}),
        "formula": ("y ~ a * exp(-b * u) + c * v^2", table, {"u": "p", "v": 9}),
    }[form]
    start = dict(zip("abc", START, strict=True))
    fit = fr.odr(model, given, None if form == "formula" else y, start, x_weights=precisions)
    *wanted, shifts = joint(surface, x, y, START, 1, [[4], [9]])
    assert_matches(fit, (*wanted, shifts if form == "rows" else shifts.T), 1e-5)


def test_exact_x_is_nls():
    options = {"weights": 1 + X, "absolute_sigma": True, "bounds": ({"k": 0.8}, None)}
    options |= {"fixed": {"c": 0.5}}
    fit = fr.odr(decay, X, Y, [2, 1], x_weights=np.inf, **options)
    plain = fr.nls(decay, X, Y, [2, 1], **options)
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-9)
    assert_allclose(fit.resid, plain.resid, atol=1e-12)
    assert_allclose(fit.conf_int(), plain.conf_int(), rtol=1e-9)
    assert_allclose(fit.influence().cooks_distance, plain.influence().cooks_distance, rtol=1e-6)
    assert not fit.x_resid.any()


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_rows_that_are_left_out(model):
    x, y, w, wx = X.copy(), Y.copy(), np.ones(30), np.ones(30)
    x[0], y[1], w[2], wx[3], w[4], wx[5] = np.nan, np.nan, np.nan, np.nan, 0, 0
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.odr(model, x, y, START, weights=w, x_weights=wx, missing="drop")
    rest = fr.odr(decay, X[6:], Y[6:], START)
    assert fit.n_obs == 24 and np.isnan([fit.resid[:4], fit.x_resid[:4], fit.fitted[:4]]).all()
    assert_allclose([fit.coef, fit.se], [rest.coef, rest.se], rtol=1e-5)
    assert_allclose(fit.x_resid[4:], [0, 0, *rest.x_resid], atol=1e-6)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e12), (1e100, 1e-100), (1e-140, 1e-140)])
def test_units(x_unit, y_unit):
    units, least = np.array([y_unit, 1 / x_unit, y_unit]), min(x_unit, y_unit)
    weights = {"weights": (least / y_unit) ** 2 or 1, "x_weights": (least / x_unit) ** 2}
    if not weights["x_weights"]:
        weights = {"weights": y_unit**-2, "x_weights": x_unit**-2}
    fit, plain = (
        fr.odr(decay, X * x_unit, Y * y_unit, START * units, **weights),
        fr.odr(decay, X, Y, START),
    )
    assert_allclose([fit.coef, fit.se] / units, [plain.coef, plain.se], rtol=1e-7)
    assert_allclose(fit.x_resid / x_unit, plain.x_resid, atol=1e-8)


def test_rows_at_the_edge_of_the_domain(rng):
    def model(x, a, b):
        return a + b * np.sqrt(x)

    x = np.linspace(0, 2, 25)
    y, x = model(x, 1, 2) + 0.2 * rng.normal(size=25), np.abs(x + 0.05 * rng.normal(size=25))
    y[0] = 0.3
    fit = fr.odr(model, x, y, [1, 1], x_weights=16)
    root = least_squares(
        lambda v: np.append(y - v[0] - v[1] * v[2:], 4 * (x - v[2:] ** 2)),
        np.append([1, 2], np.sqrt(x)), bounds=(0, np.inf), xtol=1e-15, ftol=1e-15, gtol=1e-15,
    )  # fmt: skip
    assert fit.converged and root.x[2] < 1e-9
    assert_allclose(fit.coef, root.x[:2], rtol=1e-5)


def test_a_line_that_starts_with_the_wrong_slope():
    fit = fr.odr(lambda x, a, b: a + b * x, X, Y, [-3, 4], weights=1e4)
    assert_allclose(fit.coef, fr.deming(X, Y, variance_ratio=1e-4).coef, rtol=1e-8)


def test_anova_needs_the_same_errors_in_x():
    small, large = fr.odr(decay, X, Y, [2, 1], fixed={"c": 0}), fr.odr(decay, X, Y, START)
    assert_allclose(fr.anova(small, large)["sum_sq"][1], small.rss - large.rss)
    with pytest.raises(ValueError, match="same x_weights"):
        fr.anova(small, fr.nls(decay, X, Y, START))


def test_a_ready_curve_starts_itself():
    fit = fr.odr(fr.curves.exponential, X, Y, **WEIGHTS)
    assert_matches(fit, joint(decay, X, Y, START, **WEIGHTS))


def test_many_rows_on_any_number_of_threads():
    x, y = noisy(60_001)
    fit = fr.odr(decay, x, y, START, weights=4)
    with fr.threads(1):
        assert_array_equal(fr.odr(decay, x, y, START, weights=4).cov, fit.cov)
    (a, k, _), at = fit.coef, x - fit.x_resid
    assert_allclose(fit.x_resid, 4 * fit.resid * a * k * np.exp(-k * at), atol=1e-9)
    assert abs(fit.resid.mean()) < 1e-11 and abs(fit.resid @ np.exp(-k * at)) < 1e-7


def test_intervals_cover():
    covered = 0
    for seed in range(300):
        fit = fr.odr(decay, *noisy(40, seed, 0.05), START, weights=400, x_weights=400)
        covered += np.abs(fit.coef - TRUTH) < np.ptp(fit.conf_int(), axis=1) / 2
    assert_allclose(covered / 300, 0.95, atol=0.04)


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_profiles_resamples_and_files(model):
    fit = fr.odr(model, X, Y, START, **WEIGHTS)
    limit = fit.conf_int(method="profile")[1, 1]
    held = fr.odr(decay, X, Y, [2, 0.2], fixed={"k": limit}, **WEIGHTS)
    multiple = (fit.conf_int()[1, 1] - fit.coef[1]) / fit.se[1]
    assert_allclose(held.rss - fit.rss, (multiple * fit.sigma) ** 2, rtol=1e-4)
    counts = np.arange(30) % 3
    x, y, w, wx = (np.repeat(part, counts) for part in (X, Y, *WEIGHTS.values()))
    repeated = fr.odr(decay, x, y, START, weights=w, x_weights=wx)
    assert_allclose(fit._refit(fit, 1.0 * counts), repeated.coef, rtol=1e-6)
    if fit.compiled:
        assert_survives(fit, X[:3])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x_weights": -1}, "x_weights must be 0 or more"),
        ({"x_weights": np.nan}, "x_weights must be 0 or more"),
        ({"x_weights": [1, 2]}, "x_weights has shape"),
        ({"x_weights": {"t": 1}}, "x_weights names 't'"),
        ({"weights": -1}, "weights"),
        ({"y": np.where(X > 4, np.inf, Y), "missing": "drop"}, "y"),
        ({"model": lambda x, *p: decay(np.cumsum(x) / 9, *p)}, "that row of x alone"),
        ({"model": lambda x, *p: decay(np.log(x - 1), *p)}, "finite at start"),
    ],
)
def test_refusals(changes, words):
    with pytest.raises(ValueError, match=words):
        fr.odr(**{"model": decay, "x": X, "y": Y, "start": START} | changes)


@pytest.mark.parametrize("intercept", [True, False])
def test_tls_is_odr_of_a_plane(intercept, rng):
    x, w = rng.normal(size=(40, 3)) * [1, 3, 9] + 5, rng.uniform(1, 3, 40)
    y = x @ [1, -2, 0.5] + 4 * intercept + 0.3 * rng.normal(size=40)
    fit = fr.tls(x, y, intercept=intercept, weights=w)

    def plane(x, *b):
        return b[0] * intercept + sum(a * c for a, c in zip(b[-3:], x, strict=True))

    wanted = fr.odr(plane, x.T, y, fit.coef * 1.1, weights=w, x_weights=w)
    assert_allclose(fit.coef, wanted.coef, rtol=1e-8)
    for name in "cov", "rss", "sigma", "resid", "fitted":
        assert_allclose(getattr(fit, name), getattr(wanted, name), 1e-6, 1e-9, err_msg=name)
    assert_allclose(fit.x_resid, wanted.x_resid.T, atol=1e-8)
    bands = (
        fit.predict(x[:2], interval="confidence"),
        wanted.predict(x[:2].T, interval="confidence"),
    )
    assert_allclose(bands[0].upper, bands[1].upper)
    assert_survives(fit, x[:3])


@pytest.mark.parametrize("units", [(1e-9, 1, 1e9), (1e9, 1e4, 1e-9), (1e-200,) * 3, (1e180,) * 3])
def test_tls_keeps_its_digits_in_any_units(units, rng):
    data = rng.normal(size=(20, 3)) + 100
    data[:, 2] += data[:, 0] - 2 * data[:, 1]
    data *= units
    with mp.workdps(80):
        centred = (mp.eye(20) - mp.ones(20) / 20) * mp.matrix(data.tolist())
        normal = mp.svd_r(centred)[2][2, :]
        wanted = [float(-normal[j] / normal[2]) for j in range(2)]
    fit = fr.tls(data[:, :2], data[:, 2])
    assert_allclose(fit.coef[1:], wanted, rtol=1e-12)
    assert np.isfinite(fit.se).all() and fit.se.all()


def test_tls_of_a_line_is_demings_and_may_be_exact():
    assert_allclose(fr.tls(X, Y).coef, fr.deming(X, Y).coef, rtol=1e-13)
    exact = fr.tls([1, 2, 3], [3, 5, 7])
    assert_allclose([*exact.coef, exact.rss, *exact.se], [1, 2, 0, 0, 0], atol=1e-14)


@pytest.mark.parametrize(
    "x", [[1, -1, 1, -1], [2, -2, 2, -2], [1, 1, 1, 1], [[1, 2], [2, 4], [3, 6], [5, 10]]]
)
def test_a_vertical_plane_is_refused(x):
    with pytest.raises(ValueError, match="vertical"):
        fr.tls(x, [2, 2, -2, -2])


@pytest.mark.parametrize("form", ["matrix", "pandas"])
def test_a_model_that_picks_columns_from_a_table_is_compiled(form):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (30, 2))
    y = 2 * x[:, 0] ** 1.5 + x[:, 1] + rng.normal(0, 0.1, 30)
    usual = fr.odr(lambda x, a, b: a * x[0] ** b + x[1], x.T, y, [1, 1])
    if form == "matrix":
        fit = fr.odr(lambda x, a, b: a * x[:, 0] ** b + x[:, 1], new := x, y, [1, 1])
    else:
        new = pd.DataFrame(x, columns=["u", "v"])
        fit = fr.odr(lambda x, a, b: a * x["u"] ** b + x.v, new, y, [1, 1])
    assert fit.compiled
    np.testing.assert_allclose(fit.x_resid, usual.x_resid.T, 1e-9)
    np.testing.assert_allclose(fit.predict(new[:2]), usual.predict(x[:2].T), 1e-9)
    assert_survives(fit, new)


def test_a_called_model_whose_terms_cancel_reaches_the_minimum(rng):
    t = rng.uniform(0, 4, 60)
    x, y = t + 0.2 * rng.normal(size=60), 1 + 2 * t + 0.3 * rng.normal(size=60)
    fit = fr.odr(lambda x, a, b: a + b * np.asarray(x), x + 1e6, y, [1, 1])
    least = np.linalg.svd(np.column_stack([x - x.mean(), y - y.mean()]), compute_uv=False)[-1]
    assert fit.converged
    assert_allclose(fit.rss, least**2, 1e-5)


def test_fitted_values_refuse_a_response_that_has_changed():
    fit = fr.odr(decay, X, y := Y.copy(), START)
    assert np.isfinite(fit.resid).all()
    y += 1
    with pytest.raises(ValueError, match="changed"):
        fit.fitted  # noqa: B018


@pytest.mark.parametrize("convert", [lambda x: x, np.asarray])
def test_a_start_in_quite_other_units_reaches_the_minimum(convert):
    x, y = X * 1e-140, Y * 1e-120
    fit = fr.odr(lambda x, a, b: a + b * convert(x), x, y, [1, 1])
    assert_allclose(fit.coef, fr.tls(x, y).coef, 1e-6)


@pytest.mark.parametrize("is_table", [False, True])
def test_a_called_model_on_many_rows_starts_from_a_sample(is_table):
    (x, y), sizes = noisy(40_001), []

    def called(x, *p):
        x = np.asarray(x["t"] if is_table else x)
        sizes.append(len(x))
        return opaque_decay(x, *p)

    fit = fr.odr(called, pd.DataFrame({"t": x}) if is_table else x, y, START)
    traced = fr.odr(decay, x, y, START)
    assert_allclose([fit.coef, fit.se], [traced.coef, traced.se], 1e-5)
    assert sizes.count(len(x)) < len(sizes) / 2


def test_a_called_model_that_fails_on_the_sample_is_refused():
    x, y = noisy(40_001)
    with pytest.raises(ValueError, match="that row of x alone"):
        fr.odr(lambda t, *p: opaque_decay(t, *p) + 0 * x, x, y, START)
