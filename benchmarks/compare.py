"""Time workloads beside their peers, or beside another checkout, and check that answers agree.

Beside peers, the exit status says whether the answers agree. Times depend on the machine, so a
missed goal is only marked. Beside a checkout, it says whether any call is slower or newly refused.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
import warnings
from pathlib import Path

import fastreg as fr

from . import checkouts, resources
from .catalogue import SIZE_TAGS, TAGS, is_selected, select, tiny
from .timing import agree, best_times, clock, verdict

#: Settings that hold Numba, OpenBLAS and NumPy to AVX2. Each is read at import.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma,+bmi,+bmi2,+f16c",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL "
    "AVX512_ICL AVX512_SPR",
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")


def measure_peers(work, options, missing):
    """Yield a row for each of our calls in a workload, with its ratio to each installed peer."""
    work = tiny(work) if options.smoke else work
    timer = time.process_time if options.cpu else time.perf_counter
    rounds = 0 if options.smoke else options.rounds
    answers, best = best_times(work.calls, work.make(), rounds, timer, options.patience)
    peers = [peer for peer in work.peers if peer in answers]
    missing.update(work.peers.keys() - answers.keys())
    for ours in work.ours:
        found = {
            peer: {
                "ratio": best[peer] / best[ours],
                "goal": work.goals.get(peer),
                "agreed": agree(answers[ours], answers[peer], work.tolerance),
            }
            for peer in peers
        }
        (size,) = work.tags & SIZE_TAGS.keys()
        yield {"name": work.name, "size": size, "call": ours, "seconds": best[ours], "peers": found}


def line(row):
    """Format a row, with how many times as fast our call is as each peer."""
    cells = (
        f"{found['ratio']:.{1 + (found['ratio'] < 2)}f}× {peer}"
        + (verdict(found["ratio"] >= found["goal"], found["goal"]) if found["goal"] else "")
        + " ANSWERS DIFFER" * (not found["agreed"])
        for peer, found in row["peers"].items()
    )
    return f"{row['name']:58} {row['call']:16}{clock(row['seconds']):>10}  {'; '.join(cells)}"


def share_of_goal(row):
    """Return a row's least ratio to a peer, as a share of the goal, or of parity if it has none."""
    shares = (found["ratio"] / (found["goal"] or 1) for found in row["peers"].values())
    return min(shares, default=math.inf)


def table_by_size(rows):
    """Return a Markdown table that sums up, for each size, the ratios to the fastest peers."""
    lines = [
        "| Size | Calls | Median ratio | Short of 2× | Slower than the peer |",
        "| --- | ---: | ---: | ---: | ---: |",
    ]
    for size in SIZE_TAGS:
        timed = (row["peers"].values() for row in rows if row["size"] == size and row["peers"])
        if ratios := [min(found["ratio"] for found in peers) for peers in timed]:
            short, slower = (sum(ratio < limit for ratio in ratios) for limit in (2, 1))
            median = statistics.median(ratios)
            lines.append(f"| {size} | {len(ratios)} | {median:.1f} | {short} | {slower} |")
    return "\n".join(lines)


def report(measured, line, order, options):
    """Print and return the rows as they come, and then list them again in `order`, if given."""
    rows = []
    for row in measured:
        rows.append(row)
        print(line(row), file=sys.stderr if order else sys.stdout, flush=True)
    if order:
        rows.sort(key=order)
        print("\nWorst first:", *map(line, rows), sep="\n")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return rows


def beside_peers(workloads, extras, options):
    """Time the workloads beside their peers, and return whether all the answers agree."""
    if not options.smoke:
        print(fr.precompile(), end="\n\n")
    missing = set()
    measured = (row for work in workloads for row in measure_peers(work, options, missing))
    rows = report(measured, line, share_of_goal if options.worst_first else None, options)
    if options.worst_first:
        print(f"\n{table_by_size(rows)}\n")
    if "memory" in extras:
        resources.print_memory()
    if "start-up" in extras:
        resources.print_start_up(options.rounds)
    if missing:
        print(f"Not installed, and so left out: {', '.join(sorted(missing))}")
    return all(found["agreed"] for row in rows for found in row["peers"].values())


def beside_checkout(workloads, extras, options):
    """Time our calls on two checkouts, and return whether none is slower or newly refused."""

    def measured():
        yield from checkouts.measure_checkouts(workloads, options)
        if "start-up" in extras:
            yield checkouts.measure_start_up(options)

    rows = report(measured(), checkouts.line, lambda row: -row["ratio"], options)
    print(checkouts.summary(rows))
    return not any(row["failed"] for row in rows)


def _checkout(text):
    path = Path(text).resolve()
    if not (path / "fastreg" / "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of fastreg")
    return path


def parse_options():
    """Return the command's options, with the defaults that depend on other options filled in."""
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Tags: {', '.join(TAGS)}.")
    add = parser.add_argument
    add(
        "words",
        nargs="*",
        help="tags, or patterns to find in a name, which must all fit. "
        "The default is headline, or all with --against",
    )
    add("--skip", action="append", default=[], metavar="WORD", help="leave out what this fits")
    add("--list", action="store_true", help="print the names and tags, and time nothing")
    add("--against", type=_checkout, metavar="PATH", help="time beside this checkout, not peers")
    add("--worst-first", action="store_true", help="end with a list, furthest from its goal first")
    add("--rounds", type=int, help="the rounds of timing: 5, or 2 with --against")
    add("--patience", type=float, default=math.inf, help="time once what takes more seconds")
    add("--avx2", action="store_true", help="hold all libraries to AVX2")
    add("--cpu", action="store_true", help="use CPU time on one thread, for a busy machine")
    add("--smoke", action="store_true", help="use tiny data, to show only that the calls work")
    add("--json", type=Path, metavar="FILE", help="also write the rows to this file")
    options = parser.parse_intermixed_args()
    options.words = options.words or ["all" if options.against else "headline"]
    if options.rounds is None:
        options.rounds = 1 if options.smoke else 2 if options.against else 5
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main():
    options = parse_options()
    settings = (AVX2 if options.avx2 else {}) | (ONE_THREAD if options.cpu else {})
    if not settings.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | settings)

    workloads = select(options.words, options.skip)
    extras = [
        name
        for name in ("memory", "start-up")
        if is_selected(name, ["headline"], options.words, options.skip) and not options.smoke
    ]
    if not workloads and not extras:
        sys.exit(f"No workload fits {' '.join(options.words)}. The tags are {', '.join(TAGS)}.")
    warnings.simplefilter("ignore")
    if options.list:
        print(*(f"{work.name:70}{' '.join(sorted(work.tags))}" for work in workloads), sep="\n")
    elif options.against:
        sys.exit(0 if beside_checkout(workloads, extras, options) else "Some calls have regressed.")
    else:
        sys.exit(0 if beside_peers(workloads, extras, options) else "Some answers differ.")


if __name__ == "__main__":
    main()
