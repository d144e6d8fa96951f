"""Time every public call beside its fastest peer, and list the ratios, worst first."""

import argparse
import json
import os
import pkgutil
import re
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

from ..timing import agree, best_times, clock

#: Settings that hold Numba, OpenBLAS and NumPy to AVX2. Each is read at import.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma,+bmi,+bmi2,+f16c",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL "
    "AVX512_ICL AVX512_SPR",
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")


def workloads():
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name not in ("__main__", "grid"):
            for work in import_module(f"{__package__}.{module.name}").WORKLOADS:
                yield f"{module.name}: {work.name}", work


def measure(name, work, rounds, timer):
    answers, best = best_times(work.calls, work.make(), rounds, timer, patience=0.1)
    (ours,), peer = work.ours, min(work.peers, key=best.get)
    return {
        "name": name,
        "seconds": best[ours],
        "peer": peer,
        "ratio": best[peer] / best[ours],
        "goal": work.goals[peer],
        "agreed": all(agree(answers[ours], answers[one], work.tolerance) for one in work.peers),
    }


def line(row):
    marks = ["", " MISSED"][row["ratio"] < row["goal"]] + [" ANSWERS DIFFER", ""][row["agreed"]]
    return f"{row['name']:66}{clock(row['seconds']):>10}{row['ratio']:8.2f}× {row['peer']}{marks}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the names that match")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--avx2", action="store_true", help="hold all libraries to AVX2")
    parser.add_argument("--cpu", action="store_true", help="CPU time on one thread, if busy")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()
    settings = (AVX2 if options.avx2 else {}) | (ONE_THREAD if options.cpu else {})
    if not settings.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)

    warnings.simplefilter("ignore")
    timer, rows = time.process_time if options.cpu else time.perf_counter, []
    for name, work in workloads():
        if re.search(options.pattern, name):
            rows.append(measure(name, work, options.rounds, timer))
            print(line(rows[-1]), file=sys.stderr, flush=True)
    rows.sort(key=lambda row: row["ratio"] / row["goal"])
    print("\nWorst first:", *map(line, rows), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    sys.exit(0 if all(row["agreed"] for row in rows) else "Some answers differ.")


if __name__ == "__main__":
    main()
