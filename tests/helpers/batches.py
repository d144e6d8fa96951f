"""The oracle of a batch: each problem given alone to the single fit's function."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import fastreg as fr

COMMON = ("coef", "se", "n_obs", "rank", "df_resid", "p_values", "cov")
INFLUENCE = (
    *("leverage", "cooks_distance", "std_resid", "student_resid"),
    *("sigma_loo", "dffits", "covratio", "dfbetas"),
)


def quietly(function, *args, **options):
    with warnings.catch_warnings():
        for kind in fr.RankWarning, fr.MissingDataWarning, fr.ConvergenceWarning:
            warnings.simplefilter("ignore", kind)
        warnings.simplefilter("ignore", fr.SeparationWarning)
        return function(*args, **options)


def assert_close(found, wanted, tol, name):
    """Relative to the largest value, since one near zero has no digits of its own."""
    wanted = np.asarray(wanted, np.float64)
    size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    assert_allclose(found, wanted, rtol=tol, atol=tol * size, err_msg=name)


def assert_same(fits, b, single, members=(), tol=1e-9, rows=None):
    """`rows` picks the problem from per-row members. False leaves those out."""
    for name in (*COMMON, *members):
        assert_close(getattr(fits, name)[b], getattr(single, name), tol, name)
    assert_close(fits.conf_int(0.9)[b], single.conf_int(0.9), tol, "conf_int")
    if rows is False:
        return
    rows = b if rows is None else rows
    for name in ("fitted", "resid"):
        assert_close(getattr(fits, name)[rows], getattr(single, name), tol, name)
    for name in INFLUENCE:
        found, wanted = getattr(fits.influence(), name), getattr(single.influence(), name)
        assert_close(found[rows], wanted, 100 * tol, name)


def assert_same_prediction(found, b, wanted, tol=1e-8):
    for name, ours, theirs in zip(found._fields, found, wanted, strict=True):
        assert_close(ours[b], theirs, tol, name)
