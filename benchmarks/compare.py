"""Time each workload beside its peers, check that the answers agree, and print ratios and goals.

The exit status says whether the answers agree. Times depend on the machine, so a missed goal is
only marked.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from functools import partial

import numpy as np

import fastreg as fr

from .catalogue import WORKLOADS
from .curves import curve_problem, decay
from .formulas import FACTORS, claims, panel
from .timing import agree, best_times, clock
from .workloads import START_UP, START_UP_DATA, regression


def verdict(met, goal):
    return f" (goal {round(goal, 2):g}{'' if met else ', MISSED'})"


def compare(workload, rounds):
    answers, best = best_times(workload.calls, workload.make(), rounds)
    agreed = True
    for ours in workload.ours:
        cells = []
        for peer in workload.peers:
            ratio, goal = best[peer] / best[ours], workload.goals.get(peer)
            cell = f"{ratio:.{1 + (ratio < 2)}f}× {peer}" + (
                verdict(ratio >= goal, goal) if goal else ""
            )
            if not agree(answers[ours], answers[peer], workload.tolerance):
                cell, agreed = cell + " ANSWERS DIFFER", False
            cells.append(cell)
        print(
            f"{workload.name:27} {ours:14}{clock(best[ours]):>10}  {'; '.join(cells)}", flush=True
        )
    return agreed


def _added(label, goal, call):
    """Kernels allocate nothing, so NumPy's allocations are all that a fit adds."""
    call()
    seconds = timeit.timeit(call, number=1)
    tracemalloc.start()
    call()
    added = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(
        f"memory: {label} takes {clock(seconds)}, adds {added:.1f} MiB"
        + verdict(added < goal, goal)
    )


def memory():
    for p, dtype in ((1000, np.float64), (180, np.float32), (20, np.float64), (20, np.float32)):
        X, y = regression(10**9 // (p * np.dtype(dtype).itemsize), p, dtype=dtype)
        _added(f"ols on 1 GB of {X.dtype}, p = {p},", 32, partial(fr.ols, X, y))
    classes = np.random.default_rng(0).random(len(y)) < 0.3
    _added("logistic on the last", 32, partial(fr.glm, X, classes, "binomial"))
    _added("a curve of 20M points", 32, partial(fr.nls, *curve_problem(decay, 20_000_000)))
    _added(
        "Poisson on 10M rows of factors", 500, partial(fr.glm, FACTORS, *claims(10**7), "poisson")
    )
    _added("ols on 2M rows with 5,000 levels", 1024, partial(fr.ols, *panel(2_000_003, 5000)))


def start_up(rounds):
    with tempfile.TemporaryDirectory() as cache:

        def run(name):
            command = [sys.executable, "-c", START_UP_DATA + START_UP[name]]
            start = time.perf_counter()
            subprocess.run(command, check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            return time.perf_counter() - start

        first = run("fastreg")
        ours, theirs = np.min([list(map(run, START_UP)) for _ in range(rounds)], axis=0)
    print(f"start-up: empty cache, {first:.1f} s" + verdict(first <= 5, 5))
    share = ours / theirs
    print(
        f"start-up: filled cache, {ours:.2f} s, {share:.2f} of statsmodels'"
        + verdict(share <= 0.5, 0.5)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the names that match")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    wanted = re.compile(options.pattern).search
    print(fr.precompile(), end="\n\n")
    agreed = [compare(work, options.rounds) for name, work in WORKLOADS.items() if wanted(name)]
    if wanted("memory"):
        memory()
    if wanted("start-up"):
        start_up(options.rounds)
    sys.exit(0 if all(agreed) else "Some answers differ.")


if __name__ == "__main__":
    main()
