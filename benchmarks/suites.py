"""asv suites: the time and peak memory of each workload, for our calls and for their peers."""

import time
from functools import cache, partial

from .catalogue import WORKLOADS
from .timing import PAUSE
from .workloads import START_UP, START_UP_DATA


@cache
def _prepared(case):
    """Cached because asv sets up before every sample, and a pause there would cool the CPU."""
    name, contestant = case.split(": ")
    call = partial(WORKLOADS[name].calls[contestant], *WORKLOADS[name].make())
    time.sleep(PAUSE)
    call()  # so that imports and loading kernels are not timed
    return call


class Workloads:
    """Peak memory is the whole process's, so it includes the data and the libraries."""

    params = [f"{name}: {call}" for name, work in WORKLOADS.items() for call in work.calls]
    param_names = ["case"]
    rounds = 1
    repeat = (3, 500, 2.0)  # the least and the most samples, and seconds to spend on them
    timeout = 300

    def setup(self, case):
        self.call = _prepared(case)

    def time_call(self, case):
        self.call()

    def peakmem_call(self, case):
        self.call()


class StartUp:
    params = list(START_UP)
    param_names = ["library"]

    def timeraw_import_and_fit(self, library):
        return START_UP_DATA + START_UP[library]


def setup_cache():
    """Compile once, in a process whose memory is not measured."""
    import fastreg as fr

    fr.precompile()


setup_cache.timeout = 600
