"""Whatever a call is given, it answers or says what is wrong, and leaves its inputs as they were.

Each run tries a seeded share of the substitutes in `calls`. FASTREG_TEST_SHARE=1 tries them all.
"""

import os
import random

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.sparse import csr_array

import fastreg as fr
from fastreg.sklearn import LogisticRegression

from ..helpers import calls, spoiling
from ..helpers.calls import X, y
from ..helpers.comparisons import (
    quietly,
)

SHARE = float(os.environ.get("FASTREG_TEST_SHARE", 0.04))


def faults(table, share):
    found = []
    for name, made in table.items():
        quietly(made)
        draw = random.Random(name)
        every = [
            (one, label)
            for one in made.names
            for label in spoiling.substitutes(made.given.get(one))
        ]
        count = round(share * len(every))
        singles = [dict([pair]) for pair in draw.sample(every, count)]
        for labels in singles + [dict(draw.sample(every, 2)) for _ in range(count // 4)]:
            if fault := spoiling.fault(made, labels):
                found.append(f"{name} with {labels}: {fault}")
    return "\n".join(found)


def test_functions():
    assert not (found := faults(calls.functions(), SHARE)), found


def test_methods():
    table = {name: made for name, made in calls.methods().items() if ": plot" not in name}
    assert not (found := faults(table, SHARE)), found


def test_plots():
    plots = {
        made.function.__func__: (name, made) for name, made in reversed(calls.methods().items())
    }
    plt.switch_backend("Agg")
    for name, made in plots.values():
        if ": plot" in name:
            with plt.rc_context({"figure.max_open_warning": 0}):
                found = faults({name: made}, SHARE / 2 if SHARE < 1 else 1)
            plt.close("all")
            assert not found, found


@pytest.mark.parametrize("name", ["lstsq", "qr"])
def test_drop_ins_refuse_what_numpy_refuses(name, capfd):
    def outcome(made, changes):
        try:
            with np.errstate(all="ignore"):
                made(**changes)
        except Exception as error:
            return type(error)

    ours = calls.call_of(name)
    theirs = ours._replace(function=getattr(np.linalg, name))
    for argument in ours.given:
        for label, make in spoiling.substitutes(ours.given[argument]).items():
            # LAPACK may never return from an infinity.
            if not any(word in label for word in ("absurd", "inf", "lazy")):
                changes = {argument: make()}
                assert outcome(ours, changes) == outcome(theirs, changes), (argument, label)
    capfd.readouterr()  # LAPACK's complaints


@pytest.mark.parametrize("damage", ["all zero", "Booleans", "a NaN", "one row"])
def test_every_member_of_a_degenerate_fit_answers_or_refuses(damage):
    found, draw = [], random.Random(damage)
    for name, made in calls.functions().items():
        if "," in name and draw.random() > 6 * SHARE:
            continue
        arrays = {key: value for key, value in made.given.items() if type(value) is np.ndarray}
        rows = [key for key, array in arrays.items() if len(array) == calls.N]
        spoilt = rows if damage == "one row" else draw.sample(rows, bool(rows))
        try:
            fit = quietly(made, **{k: spoiling.DAMAGE[damage](made.given[k]) for k in spoilt})
        except (TypeError, ValueError):
            continue
        found += [f"{name} with {spoilt}: {fault}" for fault in spoiling.unusable(fit)]
    assert not found, "\n".join(found)


def test_narrow_numpy_numbers_serve_as_options():
    wanted = fr.quantile(X, y, 0.25).coef, fr.ar(y, 2).forecast(200)
    found = fr.quantile(X, y, np.float16(0.25)).coef, fr.ar(y, np.int8(2)).forecast(np.uint8(200))
    assert all(map(np.array_equal, found, wanted))


def test_an_array_of_no_dimensions_serves_as_a_whole_number():
    for make in lambda n: fr.ols(X, y, cov="HAC", lags=n), lambda n: fr.batch.rolling(X, y, n):
        assert np.array_equal(make(np.array(5)).se, make(5).se, equal_nan=True)


def test_a_numpy_max_iter_can_be_reached():
    with pytest.warns(fr.ConvergenceWarning, match="2 iterations"):
        fr.robust(X, y, method="mm", max_iter=np.int64(2))


def test_a_broken_line_predicts_at_a_sparse_column():
    fit, new = fr.segmented(calls.t, y), calls.t[:, None]
    assert np.array_equal(fit.predict(csr_array(new)), fit.predict(new))


def test_a_forecast_takes_none_for_no_interval():
    assert fr.ar(y, 1).forecast(2, interval=None).shape == (2,)


def test_subnormal_weights_give_the_unweighted_fit():
    tiny, curve = np.full(calls.N, 2.0**-1040), (calls.decay, calls.t, y, [1, 1])
    assert np.allclose(fr.nls(*curve, weights=tiny).coef, fr.nls(*curve).coef)
    assert np.allclose(fr.glm(X, y, "gamma", weights=tiny).coef, fr.glm(X, y, "gamma").coef)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fr.ols(X, y).tidy(exponentiate="no"), "exponentiate must be True or False"),
        (lambda: fr.ar(y, 1).forecast(2, interval="no"), "interval must be True or False"),
        (lambda: fr.ols(X, y, frequencies=0 * y), "frequency of zero"),
        (lambda: fr.nls(fr.curves.power, calls.t, y, bounds=([0], [9, 9])), "bounds has length 1"),
        (lambda: fr.ar(y, True), "order must be a whole number"),
        (lambda: fr.cor(np.broadcast_to(1.0, (2**40, 2))), "X is too large"),
        (lambda: fr.ols(range(10**30), y), "X is too long"),
        (lambda: LogisticRegression().fit(X, np.broadcast_to(1.0, 2**40)), "y is too large"),
    ],
)
def test_what_only_looks_like_a_valid_argument(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_every_argument_takes_a_product_in_either_order():
    formula, fit = ("y ~ g * t", calls.TABLE), fr.ols("y ~ g * t", calls.TABLE)
    for use in (
        lambda term: fit.test(term).statistic,
        lambda term: fr.table(fit, keep=term),
        lambda term: fr.step(fit, keep=term).names,
        lambda term: fit.plot_coef(term).axes[0].get_ylim(),
        lambda term: fr.ols(*formula, bounds=({term: 1}, None)).coef,
    ):
        assert np.array_equal(use("t : g"), use("g:t"))
