"""Line profiles, scaled special functions and convolutions on the tape, and why a trace stops."""

import math
import re

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special

import fastreg as fr

from ..helpers.curves import START, _on_tape, decay, decay_data, optimum, tape_values

T = np.linspace(0, 10, 150)
PULSE = np.exp(-0.5 * ((T - 1) / 0.2) ** 2) / 7.5
NOISE = 0.01 * np.random.default_rng(0).normal(size=len(T))


def linearised(function, x, point):
    x = np.array(x, float)
    return _on_tape(function, x, np.zeros(len(x)), point).linearisation()


def exact_voigt(x, sigma, gamma):
    """The profile and its derivatives, by recurrences that are safe with so many digits."""
    with mp.workdps(100 if gamma else 250):
        x, sigma, gamma = map(mp.mpf, (x, sigma, gamma))
        z, unit = mp.mpc(x, gamma) / (sigma * mp.sqrt(2)), sigma * mp.sqrt(2 * mp.pi)
        w = mp.exp(-z * z) * mp.erfc(-1j * z)
        slope = -2 * z * w + 2j / mp.sqrt(mp.pi)
        by = slope.real / mp.sqrt(2), -(w + z * slope).real, -slope.imag / mp.sqrt(2)
        return [float(value / unit) for value in (w.real, *(part / sigma for part in by))]


@pytest.mark.parametrize("gamma", [0, 1e-14, 1e-6, 0.03, 1, 9, 1e5, -0.5])
def test_voigt_profile_keeps_its_digits_in_the_wings(gamma):
    x = np.append(np.random.default_rng(0).uniform(-10, 10, 14), [0.5**1.5, 12, 30, 1e3, -1e9])
    found = linearised(lambda x, c, s, g: special.voigt_profile(x + c, s, g), x, [0, 1, gamma])
    wanted = np.transpose([exact_voigt(value, 1, gamma) for value in x])
    assert_allclose(found[0], wanted[0], rtol=2e-13)
    assert_allclose(found[1:], wanted[1:], rtol=1e-11)


@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
@pytest.mark.parametrize("widths", [(0, 1), (1, 0), (-1, 0.3), (1e-9, 1), (0, -1)])
def test_voigt_profile_at_its_limits(widths, unit):
    x, widths = np.array([0, 0.3, -4, 50, np.inf, np.nan]) * unit, np.multiply(widths, unit)
    found = tape_values(special.voigt_profile, x, widths)
    assert_allclose(found[:4], special.voigt_profile(x[:4], *widths), rtol=1e-12)
    assert abs(found[4] * unit) < 1e-200 and np.isnan(found[5])


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x)),
        (special.i0e, lambda x: mp.exp(-abs(x)) * mp.besseli(0, x)),
        (special.i1e, lambda x: mp.exp(-abs(x)) * mp.besseli(1, x)),
    ],
)
def test_scaled_functions_in_their_tails(function, exact):
    x = [-25, -3, -1e-9, 1e-5, 0.4, 3, 6.9, 7.1, 12, 19.9, 20.1, 45, 1e4, 1e12]
    found = linearised(lambda x, c: function(x + c), x, [0])
    with mp.workdps(80):
        wanted = [[float(mp.diff(exact, mp.mpf(at), n)) for at in x] for n in range(2)]
    assert_allclose(found[0], wanted[0], rtol=4e-15)
    assert_allclose(found[1], wanted[1], rtol=2e-13)


def test_a_function_of_its_own_result_is_evaluated_again():
    def model(x, c):
        return special.i1e(special.i0e(x + c)) + special.erfcx(special.erfcx(x * c))

    assert_allclose(tape_values(model, T, [0.5]), model(T, 0.5), rtol=1e-14)


def _z(x, c, s, g):
    return (x - c + 1j * g) / (s * math.sqrt(2))


VOIGTS = {
    "real": lambda x, a, c, s, g: a * special.wofz(_z(x, c, s, g)).real / s,
    "np.real": lambda x, a, c, s, g: np.real(a * special.wofz(_z(x, c, s, g)) / s),
    "reversed": lambda x, a, c, s, g: (
        a / s * special.wofz((g * 1j - c + np.asarray(x)) / s / 2**0.5).real
    ),
    "profile": lambda x, a, c, s, g: a * special.voigt_profile(x - c, s, g) * math.sqrt(math.tau),
}


@pytest.mark.parametrize("model", VOIGTS.values(), ids=VOIGTS)
def test_a_voigt_peak(model):
    y, start = VOIGTS["real"](T, 2, 5, 0.6, 0.4) + NOISE, [1, 4.8, 1, 1]
    fit, wanted = fr.nls(model, T, y, start), optimum(VOIGTS["real"], T, y, start)
    assert fit.compiled
    assert_allclose(fit.coef, wanted.x, rtol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv(wanted.jac.T @ wanted.jac) * fit.sigma**2, 1e-5, 1e-12)
    assert_allclose(fit.predict([1.0, 99.0]), model(np.array([1.0, 99.0]), *fit.coef), rtol=1e-12)


CONVOLUTIONS = {
    "cut": lambda t, a, k, c: np.convolve(a * np.exp(-k * t), PULSE)[: len(t)] + c,
    "swapped": lambda t, a, k, c: (0.9 * np.convolve(PULSE, decay(t, a, k, 0)))[5:155] + c,
    "same": lambda t, a, k, c: a * np.convolve(np.exp(-k * t), PULSE[10:20], "same") + c,
    "list": lambda t, a, k, c: np.convolve(decay(t, a, k, c), [0.2, 0.5, 0.3], mode="same"),
    "valid": lambda t, a, k, c: (
        np.convolve(np.r_[0 * T[1:], PULSE], decay(t, a, k, 0), "valid") + c
    ),
    "response of x": lambda t, a, k, c: np.convolve(decay(t, a, k, 0), np.exp(-9 * t))[:150] + c,
    "twice": lambda t, a, k, c: np.convolve(
        a * np.convolve(np.exp(-k * t), PULSE, "full")[:150] + c, [0.5, 0.5], "same"
    ),
}


@pytest.mark.parametrize("model", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_a_convolution(model):
    y = model(T, 3, 0.7, 0.5) + NOISE
    fit, wanted = fr.nls(model, T, y, START), optimum(model, T, y, START)
    assert fit.compiled and fit.converged
    assert_allclose(fit.coef, wanted.x, rtol=1e-8)
    assert_allclose(fit.cov, np.linalg.inv(wanted.jac.T @ wanted.jac) * fit.sigma**2, rtol=1e-5)
    assert_allclose([fit.fitted, fit.predict(T)], [model(T, *fit.coef)] * 2, rtol=1e-12)
    assert_allclose(fr.curve_fit(model, T, y, START)[0], wanted.x, rtol=1e-8)


def test_a_convolution_of_counts_with_gaps_and_a_fixed_parameter(rng):
    model = CONVOLUTIONS["cut"]
    y = rng.poisson(model(T, 3000, 0.7, 5)) * np.where(np.arange(150) % 9, 1, np.nan)
    options = {"loss": "poisson", "missing": "drop", "fixed": {"c": 5}}
    with pytest.warns(fr.MissingDataWarning):
        fit = fr.nls(model, T, y, [2000, 1], **options)
        called = fr.nls(lambda t, a, k, c: model(t, float(a), k, c), T, y, [2000, 1], **options)
    assert fit.compiled and not called.compiled
    assert_allclose([fit.coef, fit.se], [called.coef, called.se], rtol=1e-5)
    assert_allclose(fit.conf_int(method="profile"), called.conf_int(method="profile"), rtol=1e-5)


def test_a_batch_of_convolutions():
    model = CONVOLUTIONS["cut"]
    y = np.array([model(T, a, 0.7, 0.5) + NOISE for a in (2, 3)])
    assert_allclose(fr.batch.nls(model, T, y, START).coef[1], fr.nls(model, T, y[1], START).coef)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda x, a, k, c: decay(x, math.exp(a), k, c), "plain number.*`math.exp\\(a\\)`"),
        (lambda x, a, k, c: decay(x, max(a, 0), k, c), "branches.*`max\\(a, 0\\)`"),
        (lambda x, a, k, c: a * special.j0(k * x / 4) + c, "calls j0"),
        (lambda x, a, k, c: signal.fftconvolve(decay(x, a, k, c), [1.0]), "signal.fftconvolve"),
        (lambda x, a, k, c: a * special.wofz(k * x + 1j).imag + c, "imaginary part of wofz"),
        (lambda x, a, k, c: a * np.exp(-k * x + 0j).real + c, "exp on complex"),
        (lambda x, a, k, c: np.convolve(a + x, np.exp(-k * x))[:40] + c, "both depend"),
    ],
)
@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning", "ignore::fastreg.RankWarning")
def test_the_summary_names_what_stopped_a_trace(model, words):
    assert re.search(words, " ".join(str(fr.nls(model, *decay_data(), START).summary()).split()))
