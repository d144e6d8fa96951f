"""Missing rows, weights and the order of the rows."""

import numpy as np
import pytest

import fastreg as fr

from ..helpers.models import DROP_INS, MODELS
from ..helpers.samples import IN_X, IN_Y
from .answers import (
    CHIEF,
    ROWS,
    SAMPLES,
    N,
    assert_agree,
    at_rows,
    dropping,
    each_model,
    fit,
    in_turn,
    models_with,
    numbers,
    usual,
)


def with_value(value, rows):
    def change(values):
        changed = values.astype(float)
        changed[rows] = value
        return changed

    return change


def data_of(name, rows):
    """Return the fields that a model reads. Those of a bootstrap's clusters may have no gaps."""
    others = {"row", "x_unit", "y_unit", name == "bootstrap, clustered" and "firms"}
    return sorted(MODELS[name].reads(rows) - others)


def without_rows(name, rows, lost):
    """Return the numbers of a fit to the other rows. In a window, a row keeps its place."""
    kept = np.setdiff1d(rows.row, lost)
    if not name.startswith("batch.rolling"):
        return kept, numbers(fit(name, rows.rows(kept)))
    unused = rows.but(w=np.ones(N) if rows.w is None else rows.w).each(with_value(0, lost), ["w"])
    later = kept[kept > 60]  # A row of zero weight counts towards `min_periods`.
    return later, at_rows(numbers(fit(name, unused), CHIEF), later)


@each_model
def test_missing_rows_are_dropped_rows(name):
    if "missing" in MODELS[name].lacks:
        with pytest.raises(TypeError, match="missing"):
            fit(name, ROWS, missing="drop")
        return
    for kind in in_turn(name, ["weighted", "plain"], 1 + ("," in name)):
        gappy = rows = SAMPLES[kind]
        fields = data_of(name, rows)
        lost = [0, N - 1, 7, 40, 41, 23, 59, 77][: len(fields)]
        for field, row in zip(fields, lost, strict=True):
            gappy = gappy.each(with_value(np.nan, row), [field])
        if "z" in fields and "Y" in fields:  # Each problem of a stack has its own gaps.
            gappy = gappy.each(with_value(np.nan, lost), ["Y"])
        with pytest.warns(fr.MissingDataWarning):
            found = numbers(MODELS[name](gappy, **dropping(name)))
        kept, expected = without_rows(name, rows, lost)
        assert_agree(at_rows(found, kept), expected, case=kind)
        assert np.isnan(at_rows(found, lost).get(".resid", np.nan)).all()


@pytest.mark.parametrize("name", [n for n in MODELS if dropping(n) and n not in DROP_INS])
def test_a_gap_raises_unless_it_may_be_dropped(name):
    options = {} if "missing" in MODELS[name].lacks else {"missing": "raise"}
    words = (
        r"missing.*\b7\b" if options and "batch" not in name else "missing|NaN|nan|too few known"
    )
    for field in data_of(name, ROWS):
        with pytest.raises(ValueError, match=words):
            fit(name, ROWS.each(with_value(np.nan, 7), [field]), **options)


@pytest.mark.parametrize("name", [n for n in MODELS if n not in DROP_INS])
def test_an_infinity_raises_or_is_a_problems_status(name):
    for field in sorted({*data_of(name, ROWS)} - {"groups", "firms", "classes"}):
        try:
            result = fit(name, ROWS.each(with_value(np.inf, 7), [field]))
        except ValueError as error:
            assert "inf" in str(error) or "finite" in str(error), field
        else:
            assert "infinite value" in result.status, field


@each_model
def test_rows_of_zero_weight_are_dropped_rows_whatever_they_hold(name):
    if "weights" in MODELS[name].lacks:
        with pytest.raises(TypeError, match="weight"):
            fit(name, ROWS, weights=ROWS.w)
        return
    lost = [0, 7, 40, 41, N - 1]
    kept, expected = without_rows(name, ROWS, lost)
    rows = ROWS.each(with_value(0, lost), ["w"])
    wild = rows.each(with_value(1e300, 7), IN_X).each(with_value(-1e300, 0), IN_Y)
    assert_agree(at_rows(numbers(fit(name, wild)), kept), expected)


@models_with("weights")
def test_weights_of_one_are_no_weights(name):
    assert_agree(numbers(fit(name, ROWS.plain().but(w=np.ones(N)))), usual(name, "plain"))


@models_with("weights", "repeats", "order")
def test_whole_weights_give_the_estimates_of_repeated_rows(name):
    repeated = ROWS.rows(ROWS.row.repeat(ROWS.copies.astype(int))).but(w=None)
    weighted, members = ROWS.but(w=ROWS.copies), ("coef", "coef_", "rss")
    assert_agree(numbers(fit(name, weighted), members), numbers(fit(name, repeated), members))


@models_with("order")
def test_the_order_of_the_rows_does_not_matter(name, rng):
    order = rng.permutation(N)
    for kind in in_turn(name, ["weighted", "plain"], 2):
        found = numbers(fit(name, SAMPLES[kind].rows(order)))
        assert_agree(found, at_rows(usual(name, kind), order), case=kind)
