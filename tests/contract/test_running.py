"""Threads, fork and Ctrl-C."""

import inspect
import multiprocessing
import os
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

import fastreg as fr

from ..helpers.models import MODELS
from ..helpers.samples import sample
from .answers import CHIEF, IS_THOROUGH, ROWS, N, assert_agree, differences, each_model, numbers

PACKAGE = os.path.dirname(fr.__file__)
#: Enough rows for several threads.
MANY = 100_003 if IS_THOROUGH else 12_007


def answer(name, threads, n=MANY):
    model = MODELS[name]
    with fr.threads(threads):
        return numbers(model(sample(min(n, model.most_rows or n))), CHIEF)


@cache
def alone(name, n=MANY):
    return answer(name, 1, n)


@each_model
def test_the_number_of_threads_changes_no_bit(name):
    assert_agree(answer(name, 5), alone(name), 0)


def faults(name, threads, n):
    return [f"{name}: {line}" for line in differences(answer(name, threads, n), alone(name, n), 0)]


def test_callers_on_several_threads_do_not_disturb_each_other():
    """Each model runs beside itself, with the threads taking turns as often as they can."""
    for name in MODELS:
        alone(name, N)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            calls = [pool.submit(faults, name, 1 + i, N) for name in MODELS for i in range(3)]
            assert not [line for call in calls for line in call.result()]
    finally:
        sys.setswitchinterval(interval)


def _in_child():
    signal.alarm(300)
    assert not (found := [line for name in MODELS for line in faults(name, 3, MANY)]), found


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_forked_child_gets_the_same_bits():
    for name in MODELS:
        alone(name)
    answer("ols", 3)  # The parent has threads.
    child = multiprocessing.get_context("fork").Process(target=_in_child)
    with warnings.catch_warnings(action="ignore"):  # Other libraries have threads too.
        child.start()
    child.join()
    assert child.exitcode == 0


def interrupted(name, at):
    """Fit with Ctrl-C at one of fastreg's own Python calls, and return how many there were."""
    count = 0

    def hook(frame, event, _):
        nonlocal count
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # It may be being closed.
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE) and not is_generator:
            count += 1
            if count == at:
                raise KeyboardInterrupt

    given = MODELS[name].given(ROWS)
    sys.setprofile(hook)
    try:
        MODELS[name].function(**given)
    finally:
        sys.setprofile(None)
    return count


@each_model
def test_ctrl_c_ends_the_call_and_spoils_no_later_one(name):
    expected, calls = alone(name, N), interrupted(name, None)
    for at in range(1, calls, 1 + calls // (60 if IS_THOROUGH else 4)):
        with pytest.raises(KeyboardInterrupt):
            interrupted(name, at)
    assert_agree(answer(name, 2, N), expected, 0)
