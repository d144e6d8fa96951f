"""These cases have pytest-benchmark time the workload that each kernel dominates, on one thread."""

import numpy as np
import pytest

import fastreg as fr

from .catalogue import WORKLOADS

CASES = {work.kernel: work for work in WORKLOADS.values() if work.kernel}


@pytest.mark.parametrize("kernel", CASES)
def test_kernel(benchmark, kernel):
    call, data = next(iter(CASES[kernel].ours.values())), CASES[kernel].make()
    with fr.threads(1):
        first = call(*data)
        np.testing.assert_equal(benchmark(call, *data), first)
