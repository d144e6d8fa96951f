"""These functions time our calls on two checkouts of the library, side by side.

Each checkout has a worker process, which runs this checkout's workloads on that checkout's
library. The two take turns, so that they share any noise and never run at once.
"""

import math
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .resources import start_up_time
from .timing import agree, clock

HERE = Path(__file__).resolve().parents[1]
#: The ratio of new time to old above which a call counts as slower.
LIMIT = 1.1
#: A call that seems slower is timed again in new rounds, at most this many times.
_RETRIES = 3
#: The seconds after which a call gets no further round in one attempt, once it has had two.
_BUDGET = 0.4


class Refusal(Exception):
    """A workload raised an error in a worker, or ended its process."""


def _python_path(checkout):
    return os.pathsep.join([str(checkout), str(checkout / "kernels")])


class Worker:
    """A process that times workloads on one checkout. It starts again if a workload ends it."""

    def __init__(self, checkout):
        self.checkout, self.process = checkout, None

    def send(self, method, *arguments):
        """Ask the process to call a method of its `worker.Session`."""
        if self.process is None:
            # `-m` puts the working folder first on the path, which finds these benchmarks.
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.worker", _python_path(self.checkout)],
                cwd=HERE,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        with suppress(BrokenPipeError):  # `receive` reports that the process has ended.
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()

    def receive(self):
        """Return the method's result, or a `Refusal` that says why there is none."""
        try:
            error, result = pickle.load(self.process.stdout)
        except EOFError:
            error = f"the process ended with status {self.close()}"
        return Refusal(error) if error else result

    def close(self):
        """End the process, if there is one, and return its exit status."""
        process, self.process = self.process, None
        if process is not None:
            process.communicate()
            return process.returncode


def _checked(replies):
    """Return each side's result, or raise a `Refusal` that names the sides with none."""
    refusals = {side: reply for side, reply in replies.items() if isinstance(reply, Refusal)}
    if refusals:
        raise Refusal({side: str(refusal) for side, refusal in refusals.items()})
    return replies


def _at_once(workers, *request):
    """Have both workers do something that is not timed."""
    for worker in workers.values():
        worker.send(*request)
    return _checked({side: worker.receive() for side, worker in workers.items()})


def _alternate(measure, rounds):
    """Return the least of `measure(side)` for each side, taking the sides in turn.

    Noise only adds time, so more rounds bring a ratio that seems too high nearer to the truth.
    """
    best, order = {"new": math.inf, "old": math.inf}, ["new", "old"]
    for _ in range(1 + _RETRIES):
        for turn in range(rounds):
            if turn >= 2 and turn * best["old"] > _BUDGET:
                break
            for side in order:
                best[side] = min(best[side], measure(side))
            order.reverse()
        if best["new"] <= LIMIT * best["old"]:
            break
    return best


def _timed(name, best, agreed=True):
    ratio = best["new"] / best["old"]
    return {"name": name, **best, "ratio": ratio, "agreed": agreed, "failed": ratio > LIMIT}


def _refused(name, refusal):
    """Return the row of a workload that a side refused. Only the new side's refusal fails."""
    (reasons,) = refusal.args
    return {"name": name, "refused": reasons, "ratio": math.inf, "failed": "new" in reasons}


def _measure(workers, work, call, options):
    """Return the row for one of a workload's calls, whose data the workers have made."""

    def measure(side):
        workers[side].send("time", options.cpu)
        return _checked({side: workers[side].receive()})[side]

    name = work.name if len(work.ours) == 1 else f"{work.name}, {call}"
    try:
        answers = _at_once(workers, "choose", call)
        best = _alternate(measure, options.rounds)
    except Refusal as refusal:
        return _refused(name, refusal)
    return _timed(name, best, agree(answers["new"], answers["old"], work.tolerance))


def measure_checkouts(workloads, options):
    """Yield a row for each of our calls in the workloads, with its new and old times."""
    workers = {"new": Worker(HERE), "old": Worker(options.against)}
    try:
        for side, folder in _at_once(workers, "locate").items():
            if not Path(folder).is_relative_to(workers[side].checkout):
                sys.exit(f"The {side} side imported {folder}, which is not in its checkout.")
            print(f"{side}: {folder}", flush=True)
        for work in workloads:
            try:
                _at_once(workers, "make", work.name, options.smoke)
            except Refusal as refusal:
                yield _refused(work.name, refusal)
            else:
                yield from (_measure(workers, work, call, options) for call in work.ours)
    finally:
        for worker in workers.values():
            worker.close()


def measure_start_up(options):
    """Return the row for importing each checkout and fitting once, with a filled cache."""
    paths = {"new": _python_path(HERE), "old": _python_path(options.against)}

    def measure(side):
        return start_up_time("fastreg", PYTHONPATH=paths[side])

    return _timed("start-up", _alternate(measure, options.rounds))


def line(row):
    """Format a row, with the ratio of new time to old first."""
    if "refused" in row:
        reasons = (f"{side} REFUSES: {reason}" for side, reason in row["refused"].items())
        return f"{'':7}{row['name']:70} {'; '.join(reasons)}"
    marks = " SLOWER" * row["failed"] + " ANSWERS DIFFER" * (not row["agreed"])
    times = f"new {clock(row['new']):>10}  old {clock(row['old']):>10}"
    return f"{row['ratio']:5.2f}  {row['name']:70} {times}{marks}"


def summary(rows):
    """Return a sentence that counts the calls that are slower, differ or were refused."""
    timed = [row for row in rows if "refused" not in row]
    return (
        f"Of {len(timed)} calls timed, {sum(row['failed'] for row in timed)} are over "
        f"{LIMIT - 1:.0%} slower and {sum(not row['agreed'] for row in timed)} give another "
        f"answer. {len(rows) - len(timed)} more were refused."
    )
