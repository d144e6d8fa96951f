"""Fits in a loop leave nothing behind: no memory, thread, file or kernel."""

import gc
import sys
import threading
import weakref
from contextlib import suppress
from itertools import count

import numpy as np
import psutil

import fastreg as fr
from fastreg_kernels.jit.compiler import REGISTRY

from ..helpers import calls
from ..helpers.calls import TABLE, X, t, y
from ..helpers.comparisons import (
    quietly,
)
from ..helpers.optional import pl

LONG = np.random.default_rng(0).normal(size=(40_000, 9))  # enough for several threads
LAZY = pl.LazyFrame({"y": y, "t": t, "bad": np.where(t > 2, np.inf, t)})
_numbers = count(1)


def fresh_lambda():
    shift = next(_numbers) * 1e-6
    return fr.nls(lambda x, a, b: a * np.exp(-b * x) + shift, t, y, [2, 1])


def fresh_shape():
    rows = LONG[: 9 + next(_numbers)]
    return fr.ols(rows[:, 1:3], rows[:, 0])


#: Each is new to any cache that is keyed by function, table or shape, or else it fails.
NOVEL = [
    fresh_lambda,
    lambda: fr.curve_fit(lambda x, a, b: a * x + b, t, y),
    lambda: fr.ols("y ~ I(t + 1)", TABLE.copy()),
    fresh_shape,
    lambda: fr.ols(X, y * np.inf),
    lambda: fr.glm(X, -y, "poisson"),
    lambda: fr.glm(X, X[:, 0] > 0, "binomial"),
    lambda: fr.nls(lambda x, a: a / 0 * x, t, y, [1]),
]
QUICK = [
    lambda: fr.ols(X, y).influence().cooks_distance,
    lambda: fr.lstsq(X, y),
    lambda: fr.glm(X, calls.counts, "poisson").resid,
    lambda: fr.robust(X, y),
]
RARE = [
    lambda: fr.ols(LONG[:, 1:], LONG[:, 0]),
    lambda: fr.ols("y ~ t", LAZY),
    lambda: fr.ols("y ~ bad", LAZY),
    lambda: fr.ols("y ~ absent", LAZY),
]


def loop(turns):
    for made in ((NOVEL + QUICK * 4) * 20 + RARE + list(calls.functions().values())) * turns:
        with suppress(ValueError):
            quietly(made)


def holdings():
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "fastreg reader":
            thread.join(60)
    process = psutil.Process()
    exact = threading.active_count(), len(process.open_files()), len(REGISTRY)
    return exact, sys.getallocatedblocks(), process.memory_info().rss


def test_thousands_of_fits_leak_nothing():
    with fr.threads(2):
        for _ in range(600):  # Bounded caches fill.
            fresh_shape()
        loop(2)
        before = holdings()
        loop(4)
        after = holdings()
    assert after[0] <= before[0]
    assert after[1] - before[1] < 1_000  # Python's objects
    assert after[2] - before[2] < 8 << 20


def test_a_fit_that_is_dropped_lets_go_of_its_data_at_once():
    """A cycle would hold gigabytes until the collector next ran."""
    held = []
    gc.disable()
    try:
        for name, made in calls.functions().items():
            own = {k: value.copy() for k, value in made.given.items() if type(value) is np.ndarray}
            watched = {key: weakref.ref(array) for key, array in own.items()}
            quietly(made, **own)
            del own
            held += [f"{name}: {key}" for key, array in watched.items() if array() is not None]
    finally:
        gc.enable()
    assert not held
