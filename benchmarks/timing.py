"""Timing several calls on the same data, and comparing their answers."""

import math
import time
import timeit
from functools import partial

import numpy as np

#: OpenBLAS's threads spin after a call, and would take a core from the next contestant.
PAUSE = 0.15
#: Shorter calls are timed in loops of about this length.
_BRIEF = 2e-3


def _settle():
    """Wait until no thread of this process is running, or for `PAUSE`."""
    step = 0.005
    for _ in range(round(PAUSE / step)):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 5:
            return


def best_times(calls, data, rounds, timer=time.perf_counter, patience=math.inf):
    """The answers, and the least time of each call. Rounds are interleaved, so noise is shared.

    After its first call, one that takes longer than `patience` seconds is timed only once more.
    """
    answers, best = {}, {}
    for name, call in calls.items():
        start = timer()
        answers[name] = call(*data)
        best[name] = timer() - start
    for turn in range(rounds + 1):
        for name, call in calls.items():
            if turn and best[name] > patience:
                continue
            _settle()
            number = max(1, int(_BRIEF / max(best[name], 1e-7)))
            repeat = min(10, max(1, int(10 * _BRIEF / max(best[name], _BRIEF))))
            times = timeit.repeat(partial(call, *data), timer=timer, number=number, repeat=repeat)
            best[name] = min(best[name], min(times) / number)
    return answers, best


def agree(ours, theirs, tolerance):
    """Whether two answers differ by no more than `tolerance` times the largest entry."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    both_missing = np.isnan(ours) & np.isnan(theirs)
    close = np.abs(ours - theirs) <= tolerance * np.nanmax(np.abs(theirs))
    return ours.size == theirs.size == close.size and bool(np.all(close | both_missing))


def clock(seconds):
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
