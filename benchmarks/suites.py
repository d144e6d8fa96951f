"""asv finds a class here for each topic, with the time and peak memory of our calls and of peers.

It takes the headline workloads, or those that the tags and patterns in `FASTREG_BENCH` select. With
`FASTREG_BENCH_SMOKE` set, every workload gets tiny data, which shows only that it runs.
"""

import os
import time
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib import import_module

import psutil

import fastreg as fr

from .catalogue import TOPICS, WORKLOADS, select, tiny
from .resources import START_UP
from .timing import PAUSE

WORDS = os.environ.get("FASTREG_BENCH", "headline").split()
SMOKE = bool(os.environ.get("FASTREG_BENCH_SMOKE"))
_CORES = psutil.cpu_count()
#: Our calls are timed on 1, 4, 16, ... threads, and on as many as there are cores.
THREADS = [_CORES] if SMOKE else sorted({min(4**k, _CORES) for k in range(6)} | {_CORES})
_SLOW_IMPORTS = "statsmodels.api statsmodels.formula.api sklearn.linear_model dask.array"

if SMOKE:  # asv's fork server then pays for these once, and not in each of hundreds of processes.
    fr.precompile()
    for _name in _SLOW_IMPORTS.split():
        with suppress(ModuleNotFoundError):
            import_module(_name)


@cache
def _prepared(case):
    """Return a case's call with its data, having made it once.

    It is cached because asv sets up before every sample, and a pause there would cool the CPU.
    """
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


def _benchmark(workloads, side, threads=None, **settings):
    """Return a benchmark of our calls or the peers', with an axis for `threads` if given."""

    def run(self, *_):
        self.call()

    axes = {"case": [f"{work.name}: {call}" for work in workloads for call in getattr(work, side)]}
    if threads:
        axes["threads"] = threads
    vars(run).update(settings, params=list(axes.values()), param_names=list(axes))
    return run


def _suite(topic, workloads):
    """Return a topic's class. Peak memory is the whole process's, with the data and libraries."""

    def setup(self, case, threads=None):
        self.limits = ExitStack()
        if threads:
            self.limits.enter_context(fr.threads(threads))
        self.call = _prepared(case)

    def teardown(self, *_):
        self.limits.close()

    # `repeat` has the least and the most samples, and the seconds to spend on them. A second round
    # lets `asv continuous` interleave its two commits.
    members = {
        "setup": setup,
        "teardown": teardown,
        "rounds": 1,
        "timeout": 600,
        "time_fastreg": _benchmark(workloads, "ours", THREADS, repeat=(5, 250, 0.5), rounds=2),
        "time_baseline": _benchmark(
            workloads, "peers", repeat=(1, 500, 1.0), min_run_count=1, warmup_time=0
        ),
        "peakmem_fastreg": _benchmark(workloads, "ours"),
        "peakmem_baseline": _benchmark(workloads, "peers"),
    }
    if SMOKE:
        members["version"] = "smoke"  # so that asv never compares these with real results
    return type(topic.title(), (), members)


globals().update(
    (topic.title(), _suite(topic, workloads))
    for topic in TOPICS
    if (workloads := select([topic, *WORDS]))
)


class StartUp:
    """The time that a new interpreter takes to import a library and fit once."""

    params = list(START_UP)
    param_names = ["library"]

    def timeraw_import_and_fit(self, library):
        return START_UP[library]


def setup_cache():
    """Compile once, in a process whose memory is not measured."""
    fr.precompile()


setup_cache.timeout = 600
