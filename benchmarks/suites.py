"""asv suites: a class for each topic, with the time and peak memory of our calls and their peers.

With `FASTREG_BENCH_SMOKE` set, every workload gets tiny data, which shows only that it runs.
"""

import os
import time
from contextlib import suppress
from functools import cache, partial
from importlib import import_module

import fastreg as fr

from .catalogue import TOPICS, WORKLOADS, tiny
from .timing import PAUSE
from .workloads import START_UP, START_UP_DATA

SMOKE = bool(os.environ.get("FASTREG_BENCH_SMOKE"))
_SLOW_IMPORTS = "statsmodels.api statsmodels.formula.api sklearn.linear_model dask.array"

if SMOKE:  # asv's fork server then pays for these once, and not in each of hundreds of processes.
    fr.precompile()
    for _name in _SLOW_IMPORTS.split():
        with suppress(ModuleNotFoundError):
            import_module(_name)


@cache
def _prepared(case):
    """Cached because asv sets up before every sample, and a pause there would cool the CPU."""
    name, contestant = case.rsplit(": ", 1)
    work = tiny(WORKLOADS[name]) if SMOKE else WORKLOADS[name]
    try:
        call = partial(work.calls[contestant], *work.make())
        time.sleep(0 if SMOKE else PAUSE)
        call()  # so that imports and loading kernels are not timed
    except ModuleNotFoundError as error:
        if error.name.startswith("fastreg"):
            raise
        raise NotImplementedError(f"{error.name} is not installed") from None  # asv skips these
    return call


def _benchmark(workloads, side, **settings):
    def run(self, case):
        self.call()

    cases = [f"{work.name}: {call}" for work in workloads for call in getattr(work, side)]
    vars(run).update(settings, params=[cases], param_names=["case"])
    return run


def _suite(topic, workloads):
    """Peak memory is the whole process's, so it includes the data and the libraries."""

    def setup(self, case):
        self.call = _prepared(case)

    # `repeat` has the least and the most samples, and the seconds to spend on them. A second round
    # lets `asv continuous` interleave its two commits.
    members = {
        "setup": setup,
        "rounds": 1,
        "timeout": 600,
        "time_fastreg": _benchmark(workloads, "ours", repeat=(5, 250, 0.5), rounds=2),
        "time_baseline": _benchmark(
            workloads, "peers", repeat=(1, 500, 1.0), min_run_count=1, warmup_time=0
        ),
        "peakmem_fastreg": _benchmark(workloads, "ours"),
        "peakmem_baseline": _benchmark(workloads, "peers"),
    }
    if SMOKE:
        members["version"] = "smoke"  # so that asv never compares these with real results
    name = "LeastSquares" if topic == "workloads" else topic.title().replace("_", "")
    return name, type(name, (), members)


globals().update(_suite(*topic) for topic in TOPICS.items())


class StartUp:
    params = list(START_UP)
    param_names = ["library"]

    def timeraw_import_and_fit(self, library):
        return START_UP_DATA + START_UP[library]


def setup_cache():
    """Compile once, in a process whose memory is not measured."""
    fr.precompile()


setup_cache.timeout = 600
