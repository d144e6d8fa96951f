"""The oracle of a batch: each problem given alone to the single fit's function."""

from .comparisons import INFLUENCE, assert_close

COMMON = ("coef", "se", "n_obs", "rank", "df_resid", "p_values", "cov")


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
