"""These functions measure the memory that a large fit adds, and the time to start up."""

import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial

import numpy as np

import fastreg as fr

from .data import regression
from .timing import clock, verdict
from .topics.curves import curve_problem, decay
from .topics.formula import SEVEN_FACTORS, claims, large_factor

_DATA = (
    "import numpy as np; rng = np.random.default_rng(0); "
    "X, y = rng.normal(size=(100_000, 5)), rng.normal(size=100_000)\n"
)
#: Scripts for a new interpreter, which import a library and fit once.
START_UP = {
    "fastreg": _DATA + "import fastreg as fr; fr.ols(X, y).coef",
    "statsmodels": _DATA
    + "import statsmodels.api as sm; sm.OLS(y, sm.add_constant(X)).fit().params",
}


def _print_added(label, goal, call):
    """Print the memory that a call adds. Kernels allocate nothing, so NumPy's is all of it."""
    call()
    seconds = timeit.timeit(call, number=1)
    tracemalloc.start()
    call()
    added = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(
        f"memory: {label} takes {clock(seconds)}, adds {added:.1f} MiB"
        + verdict(added < goal, goal)
    )


def print_memory():
    """Print the memory that each of several large fits adds to that of its data."""
    for p, dtype in ((1000, np.float64), (180, np.float32), (20, np.float64), (20, np.float32)):
        X, y = regression(10**9 // (p * np.dtype(dtype).itemsize), p, dtype=dtype)
        _print_added(f"ols on 1 GB of {X.dtype}, p = {p},", 32, partial(fr.ols, X, y))
    classes = np.random.default_rng(0).random(len(y)) < 0.3
    _print_added("logistic on the last", 32, partial(fr.glm, X, classes, "binomial"))
    _print_added("a curve of 20M points", 32, partial(fr.nls, *curve_problem(decay, 20_000_000)))
    _print_added(
        "Poisson on 10M rows of factors",
        500,
        partial(fr.glm, SEVEN_FACTORS, *claims(10**7), "poisson"),
    )
    _print_added(
        "ols on 2M rows with 5,000 levels", 1024, partial(fr.ols, *large_factor(2_000_003, 5000))
    )


def start_up_time(library, **environment):
    """Return the seconds that a new interpreter takes to import a library and fit once."""
    command = [sys.executable, "-P", "-c", START_UP[library]]
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | environment)
    return time.perf_counter() - start


def print_start_up(rounds):
    """Print our start-up time with an empty cache, and with a filled one beside statsmodels'."""
    with tempfile.TemporaryDirectory() as cache:
        run = partial(start_up_time, NUMBA_CACHE_DIR=cache)
        first = run("fastreg")
        ours, theirs = np.min([list(map(run, START_UP)) for _ in range(rounds)], axis=0)
    print(f"start-up: empty cache, {first:.1f} s" + verdict(first <= 3, 3))
    share = ours / theirs
    print(
        f"start-up: filled cache, {ours:.2f} s, {share:.2f} of statsmodels'"
        + verdict(share <= 0.5, 0.5)
    )
