"""This process times workloads on one checkout of the library, at the request of `checkouts`.

Its argument is the path on which to find the library. Requests and replies are pickles on its
standard input and output.
"""

import os
import pickle
import sys
import time
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from .timing import best_time, first_call, settle


def _sample(answer):
    """Return about a thousand evenly spaced entries of an answer, which are cheap to send."""
    if isinstance(answer, tuple):
        return tuple(map(_sample, answer))
    values = np.asarray(answer, float).ravel()
    return values[:: len(values) // 1000 | 1]


class Session:
    """The data of one workload, and the call of ours that is being timed on them."""

    def __init__(self):
        self.catalogue = import_module(f"{__package__}.catalogue")

    def locate(self):
        """Return the folder that holds both the library and its kernels."""
        files = (import_module(name).__file__ for name in ("fastreg", "fastreg_kernels"))
        return os.path.commonpath([Path(file).resolve() for file in files])

    def make(self, name, smoke):
        """Make the data of a workload, after freeing those of the last one."""
        self.data = self.call = None
        self.work = self.catalogue.WORKLOADS[name]
        self.data = (self.catalogue.tiny(self.work) if smoke else self.work).make()

    def choose(self, call):
        """Make a call once, which loads its kernels, and return a sample of its answer."""
        self.call = partial(self.work.ours[call], *self.data)
        answer, self.estimate = first_call(self.call, time.perf_counter)
        if self.estimate < 0.05:  # The first time of a short call is a poor guide to the next.
            self.estimate = first_call(self.call, time.perf_counter)[1]
        return _sample(answer)

    def time(self, cpu):
        """Return the least time of the chosen call in one round."""
        seconds = best_time(
            self.call, self.estimate, time.process_time if cpu else time.perf_counter
        )
        self.estimate = min(self.estimate, seconds)
        return seconds


def main():
    sys.path[:0] = sys.argv[1].split(os.pathsep)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a workload prints must stay out of the replies.
    warnings.simplefilter("ignore")
    session = Session()
    while sys.stdin.buffer.peek():
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, getattr(session, method)(*arguments)
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        settle()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
