"""The starts of a ready curve for each problem. The buffer holds y, x and any weights."""

from ..engine.vectors import copy
from ..jit import Floats, Ints, kernel
from ..nonlinear.grids import Search, Sizes
from ..nonlinear.guesses import STARTS, guess
from . import job as j
from .job import Job, Points, note
from .rows import load


@kernel
def guess_each(
    job: Job,
    chosen: Ints,
    count: int,
    search: Search,
    sizes: Sizes,
    bounds: Points,
    last: Floats,
    out: Floats,
) -> None:
    """Write the `chosen` problems' starts. `last` keeps a problem's x and weights, or ones."""
    stride, weighted = job.shape.stride, job.shape.weights >= 0
    for number in range(count):
        b = chosen[number]
        rows = load(job, b)
        if not rows:
            continue
        same = rows == sizes.rows
        for c in range(1 + weighted):
            column, kept = job.buffer + (c + 1) * stride, last + c * stride
            for i in range(rows):
                same &= column[i] == kept[i]
            copy(rows, kept, column)
        own, starts = bounds.values + b * bounds.step, out + b * STARTS * search.p
        guess(search, sizes, rows, last, job.buffer, last + stride, own, same, starts)
        note(job, b, j.STATUS, j.OK)
