"""Comparing numbers and fits, and fitting without fastreg's own warnings."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import fastreg as fr

OWN_WARNINGS = fr.RankWarning, fr.ConvergenceWarning, fr.SeparationWarning, fr.MissingDataWarning
#: The measures that a least-squares fit has besides its coefficients.
LINEAR = "sigma", "r2", "adj_r2", "f_statistic", "loglik"
INFLUENCE = (
    *("leverage", "cooks_distance", "std_resid", "student_resid"),
    *("sigma_loo", "dffits", "covratio", "dfbetas"),
)


def quietly(function, /, *arguments, **options):
    """Call a function with fastreg's own warnings ignored. Any other is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for own in OWN_WARNINGS:
            warnings.simplefilter("ignore", own)
        return function(*arguments, **options)


def assert_close(actual, expected, tolerance=1e-9, name=""):
    """Assert equal shapes and NaNs, and values that agree relative to the largest."""
    actual, expected = np.asarray(actual), np.asarray(expected, float)
    assert actual.shape == expected.shape, name
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * size, err_msg=name)


def assert_each_close(actual, expected, tolerance=1e-9, name=""):
    """Assert the same relative to each value, or to the mean size for those that are smaller."""
    actual, expected = np.asarray(actual), np.asarray(expected, float)
    assert actual.shape == expected.shape, name
    floor = tolerance * np.abs(np.where(np.isfinite(expected), expected, 0)).mean()
    assert_allclose(actual, expected, tolerance, floor, err_msg=name)


def assert_same_fit(actual, expected, tolerance=1e-9, members=()):
    """Assert that two fits have the same rows, coefficients, errors and other `members`."""
    assert (actual.n_obs, actual.rank) == (expected.n_obs, expected.rank)
    if actual.formula and expected.formula:
        assert actual.names == expected.names
    for name in ("coef", "se", *members):
        assert_each_close(getattr(actual, name), getattr(expected, name), tolerance, name)


def assert_same_influence(actual, expected, tolerance=1e-8):
    """Assert that two fits have the same diagnostics, and the same most influential rows."""
    actual, expected = actual.influence(), expected.influence()
    for name in INFLUENCE:
        assert_each_close(getattr(actual, name), getattr(expected, name), tolerance, name)
    assert np.asarray(actual.top(5)["row"]).tolist() == np.asarray(expected.top(5)["row"]).tolist()


def covers(limits, truth):
    """Return whether each interval, from `conf_int` or from `predict`, holds the truth."""
    lower, upper = (limits.lower, limits.upper) if hasattr(limits, "lower") else limits.T
    return (lower <= truth) & (truth <= upper)
