"""These functions time calls on the same data, and compare their answers."""

import math
import time
import timeit
from functools import partial

import numpy as np

#: OpenBLAS's threads spin after a call, and would take a core from the next contestant.
PAUSE = 0.15
#: Shorter calls are timed in loops of about this length.
_BRIEF = 2e-3


def settle():
    """Wait until no thread of this process is running, or for `PAUSE`."""
    step = 0.005
    for _ in range(round(PAUSE / step)):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 5:
            return


def first_call(call, timer):
    """Return the answer of one call, and the seconds that it took."""
    start = timer()
    return call(), timer() - start


def best_time(call, estimate, timer):
    """Return the least time of a call that takes about `estimate` seconds, in about 20 ms."""
    number = max(1, int(_BRIEF / max(estimate, 1e-7)))
    repeat = max(1, int(10 * _BRIEF / max(estimate, _BRIEF)))
    return min(timeit.repeat(call, timer=timer, number=number, repeat=repeat)) / number


def best_times(calls, data, rounds, timer=time.perf_counter, patience=math.inf):
    """Return the answers and the least time of each call.

    Rounds are interleaved, so that the calls share any noise. After its first call, one that takes
    longer than `patience` seconds is timed only once more. A peer whose library is not installed
    is left out.
    """
    answers, best = {}, {}
    for name, call in calls.items():
        try:
            answers[name], best[name] = first_call(partial(call, *data), timer)
        except ModuleNotFoundError as error:
            if error.name.startswith("fastreg"):
                raise
    for turn in range(rounds):
        for name, least in best.items():
            if turn == 0 or least <= patience:
                settle()
                best[name] = min(least, best_time(partial(calls[name], *data), least, timer))
    return answers, best


def agree(ours, theirs, tolerance):
    """Return whether two answers differ by no more than `tolerance` times the largest entry.

    The parts of a tuple are compared separately, so that a large one cannot hide a small one.
    """
    if isinstance(ours, tuple):
        return len(ours) == len(theirs) and all(
            map(partial(agree, tolerance=tolerance), ours, theirs)
        )
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    if ours.size != theirs.size:
        return False
    both_missing = np.isnan(ours) & np.isnan(theirs)
    close = np.abs(ours - theirs) <= tolerance * np.nanmax(np.abs(theirs))
    return close.size == ours.size and bool(np.all(close | both_missing))


def clock(seconds):
    """Format a time in microseconds or milliseconds."""
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def verdict(met, goal):
    """Format a goal, with a mark if it was missed."""
    return f" (goal {round(goal, 2):g}{'' if met else ', MISSED'})"
