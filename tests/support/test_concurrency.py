"""Threads, fork and Ctrl-C."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastreg as fr

from ..helpers.oracles import positive, problem
from ..helpers.processes import run

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def everything(X, y, **options):
    fit = fr.ols(X, y, **options)
    influence = fit.influence()
    interval = fit.predict(X, interval="confidence")
    parts = (
        fit.coef,
        fit.se,
        fit.loglik,
        fit.resid,
        influence.dffits,
        influence.dfbetas,
        *interval,
    )
    return np.concatenate([np.ravel(part) for part in parts])


@pytest.mark.kernels
@pytest.mark.parametrize(("n", "p"), [(70_001, 5), (9000, 70), (2500, 200)])
@pytest.mark.parametrize("hard", [False, True])
def test_results_are_the_same_to_the_bit_for_any_thread_count(n, p, hard):
    X, y = problem(n, p)
    options = {}
    if hard:
        X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
        options = {"weights": positive(n), "cov": "HC3", "missing": "drop"}
    results = []
    for count in (1, 2, 7):
        with fr.threads(count):
            results.append(np.r_[everything(X, y, **options), fr.lstsq(X, y)[0], fr.qr(X).Q[-1]])
    assert np.isfinite(results[0]).all()
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


def test_many_threads_fit_at_once():
    problems = [problem(n, p) for n, p in [(30, 2), (30_000, 6), (900, 200), (3000, 30)]]
    expected = [everything(*data) for data in problems]

    def work(i):
        with fr.threads(1 + i % 3):
            return everything(*problems[i % 4])

    with ThreadPoolExecutor(8) as pool:
        for i, result in enumerate(pool.map(work, range(24))):
            assert_array_equal(result, expected[i % 4])


def test_many_threads_read_one_fit():
    X, y = problem(30_000)
    X[5, 0] = 1e9
    fit, expected = fr.ols(X, y), fr.ols(X, y).influence().dfbetas
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(lambda _: fit.influence().dfbetas, range(6)):
            assert_array_equal(result, expected)


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (1.5, TypeError), (None, TypeError)])
def test_a_bad_thread_count(n, error):
    with pytest.raises(error, match="thread"), fr.threads(n):
        pass


def test_threads_race_to_the_first_fit_and_outlive_the_main_thread():
    code = """
        import os, threading, numpy as np, fastreg as fr
        x, gate = np.arange(400_000.0), threading.Barrier(4)
        def work():
            gate.wait()
            slope = fr.ols(x, 2 * x).coef[1]
            threading.main_thread().join()
            os.write(1, b"%d " % (slope + fr.ols(x, 3 * x).coef[1]))
        for _ in range(4):
            threading.Thread(target=work).start()
    """
    assert run(code) == "5 5 5 5"


@posix
def test_a_forked_child_fits_while_its_parent_is_busy():
    code = """
        import os, signal, threading, numpy as np, fastreg as fr
        X = np.random.default_rng(0).normal(size=(200_000, 10))
        def fit():
            with fr.threads(3):
                return fr.ols(X[:, 1:], X[:, 0]).coef.tobytes()
        expected, done = fit(), threading.Event()
        def keep_busy():
            while not done.is_set():
                fit()
        threading.Thread(target=keep_busy).start()
        for _ in range(5):
            if not (child := os.fork()):
                signal.alarm(120)
                os._exit(fit() != expected)
            print(os.waitpid(child, 0)[1], end=" ")
        done.set()
    """
    assert run(code) == "0 0 0 0 0"


@posix
def test_ctrl_c_stops_a_fit_and_leaves_the_library_usable():
    """Broadcast views give fits that would take hours, in little memory."""
    code = """
        import os, signal, threading, numpy as np, fastreg as fr
        signal.signal(signal.SIGINT, signal.default_int_handler)
        small = np.random.default_rng(0).normal(size=(9000, 200))
        expected = fr.ols(small[:, 1:], small[:, 0]).coef
        for p, threads in [(20, 1), (20, 3), (300, 1), (300, 3)]:
            X, y = np.broadcast_to(1.0, (10**12, p)), np.broadcast_to(1.0, 10**12)
            with fr.threads(threads):
                try:
                    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                    fr.ols(X, y)
                except KeyboardInterrupt:
                    print((fr.ols(small[:, 1:], small[:, 0]).coef == expected).all(), end=" ")
    """
    assert run(code) == "True True True True"
