"""Signals and forks at awkward moments of a first fit."""

import os
import sys

import pytest

from ..helpers.processes import run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

#: Each trial is a child of one interpreter, which has imported fastreg but loaded no model.
TRIALS = """
import os, signal, sys, threading, time, traceback
import numpy as np, fastreg as fr
import fastreg_kernels.jit.translation

signal.signal(signal.SIGINT, signal.default_int_handler)
x, y = np.random.default_rng(0).normal(size=(2, 50))

def in_child(trial, *arguments):
    if not (child := os.fork()):
        try:
            signal.alarm(300)
            trial(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, arguments

def at_call(name, action, skipped=0, file=""):
    calls = iter(range(skipped))
    def hook(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_name == name and file in code.co_filename:
            if next(calls, None) is None:
                sys.setprofile(None)
                action()
    sys.setprofile(hook)

def check():
    assert np.allclose(fr.ols(x, y).coef[::-1], np.polyfit(x, y, 1))
"""


def test_a_signal_anywhere_in_llvmlite_is_heard():
    code = """
def interrupt(name, skipped, number):
    signal.signal(number, signal.default_int_handler)
    at_call(name, lambda: signal.raise_signal(number), skipped, "llvmlite")
    try:
        check()
    except KeyboardInterrupt:
        assert signal.getsignal(number) is signal.default_int_handler
        worker = threading.Thread(target=check)  # It would hang on a lock that was left held.
        worker.start(), worker.join(), check()
    else:
        raise AssertionError("not heard")

in_child(check)
for name in ("add_object_file", "get_function_address", "__exit__", "__del__"):
    in_child(interrupt, name, 0, signal.SIGINT)
    in_child(interrupt, name, 2, signal.SIGTERM)
"""
    run(TRIALS + code)


def test_ctrl_c_stops_a_compilation_which_can_then_be_repeated():
    code = """
from fastreg_kernels.jit import Floats, cache, kernel

@kernel
def total(values: Floats, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += max(values[i], 0.0)
    return result

def interrupt(name):
    cache.FOLDERS = []
    at_call(name, lambda: signal.raise_signal(signal.SIGINT))
    try:
        total(x, 50)
    except KeyboardInterrupt:
        assert not total._address or name != "translate"
        assert np.isclose(total(x, 50), x[x > 0].sum())
    else:
        raise AssertionError("not heard")

for name in ("translate", "propagate", "lower_block", "emit_object"):
    in_child(interrupt, name)
"""
    run(TRIALS + code)


def test_a_fork_during_another_threads_first_fit():
    code = """
def fit():
    fr.glm("I(y > 0) ~ x", {"x": x, "y": y}, "binomial").se

def fork_at(name, file):
    reached = threading.Event()
    def first():
        at_call(name, lambda: (reached.set(), time.sleep(0.3)), file=file)
        fit()
    threading.Thread(target=first).start()
    assert reached.wait(200)
    in_child(fit)

in_child(fork_at, "<module>", "pandas")
import formulaic
in_child(fork_at, "<module>", "fastreg")
in_child(fork_at, "link", "fastreg")
in_child(fork_at, "address", "fastreg")
in_child(fork_at, "se", "fastreg")
"""
    run(TRIALS + code)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_fork_finds_no_idle_thread():
    """Python 3.12 warns if the system counts any thread but the one that forks."""
    code = """
        import os
        counts = []
        os.register_at_fork(before=lambda: counts.append(len(os.listdir("/proc/self/task"))))
        import numpy as np, fastreg as fr
        X = np.random.default_rng(0).normal(size=(200_000, 10))
        for _ in range(3):
            with fr.threads(3):
                fr.ols(X[:, 1:], X[:, 0])
                fr.batch.ols(X[:, 1].reshape(-1, 50, 1), X[:, 0].reshape(-1, 50), progress=True)
            assert len(os.listdir("/proc/self/task")) > 1
            if not os.fork():
                os._exit(0)
            os.wait()
        print(counts)
    """
    assert run(code, OPENBLAS_NUM_THREADS=1, PYTHONWARNINGS="error") == "[1, 1, 1]"
