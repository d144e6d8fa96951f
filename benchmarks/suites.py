"""asv suites: the time and peak memory of each workload, for our calls and for their peers."""

import time

from .compare import PAUSE
from .workloads import START_UP, START_UP_DATA, WORKLOADS


class Workloads:
    params = [f"{name} | {call}" for name, work in WORKLOADS.items() for call in work.calls]
    param_names = ["case"]
    timeout = 300

    def setup(self, case):
        name, call = case.split(" | ")
        self.call, self.data = WORKLOADS[name].calls[call], WORKLOADS[name].make()
        if call in WORKLOADS[name].ours:
            self.call(*self.data)  # so that loading kernels is not timed
        time.sleep(PAUSE)

    def time_call(self, case):
        self.call(*self.data)

    def peakmem_call(self, case):
        self.call(*self.data)


class StartUp:
    params = list(START_UP)
    param_names = ["library"]

    def timeraw_import_and_fit(self, library):
        return START_UP_DATA + START_UP[library]


def setup_cache():
    """Compile once, in a process whose memory is not measured."""
    import fastreg as fr

    fr.precompile()
