"""The products of new rows with their own fits' coefficients and covariance factors."""

from typing import Any

import numpy as np

from fastreg_kernels.batch.job import Job
from fastreg_kernels.batch.prediction import INFINITE_DESIGN, INFINITE_OFFSET, Fits, predict_rows

from ...data.columns import Array
from ...solvers.null_space import NullSpace, narrow_rounding
from ..prediction import NewRows
from ..problems import Problems
from ..running import Fitter, OutputSpec, Worker, run_quietly
from .null_spaces import NullSpaces

_NO_SPACE = NullSpace(*[np.zeros((1, 1, 1))] * 4)


class _Predictor(Fitter):
    """A stand-in for a model, so that new rows are read and shared out as a batch's own are."""

    names, group_values = (), 1 << 15

    def __init__(self, fits: Fits) -> None:
        self.fits = fits

    def worker(self, problems: Problems, job: Job) -> Worker:
        return lambda first, stop: predict_rows(job, first, stop, self.fits)


def row_products(
    rows: NewRows,
    vectors: Array,
    matrices: Array | None,
    null_spaces: NullSpaces | None,
    check_finite: bool = False,
) -> Array:
    """Return offset + x·b for each new row x and, with `matrices`, ‖x M‖ as a second row.

    b and M are those of the row's own fit, and x starts with a 1 if they have an intercept. The
    problems' rows lie end to end. A row that its fit cannot estimate gives NaN.
    """
    owners, x = np.asarray(rows.owners, np.int64), rows.problems.parts["new"]
    spaces, places = null_spaces or (_NO_SPACE, None)
    # `vectors` stands in for what the kernel will not read.
    members: dict[str, Any] = {
        "p": vectors.shape[-1],
        "intercept": vectors.shape[-1] - x.count,
        "owners": owners,
        "coef": vectors,
        "roots": vectors if matrices is None else matrices,
        "spaces": np.full(len(owners), -1) if places is None else places[owners],
        "directions": spaces.directions,
        "allowance": spaces.allowance,
        "mixtures": spaces.directions.shape[-1],
        "probes": spaces.allowance.shape[-1],
        "rounding": narrow_rounding(rows.given or x) if null_spaces else vectors,
    }
    predictor = _Predictor(Fits(**members))
    request = OutputSpec.of_rows(None, planes=1 if matrices is None else 2)
    found = run_quietly(rows.problems.without("weights"), predictor, request)
    for name, code in (("new", INFINITE_DESIGN), ("offset", INFINITE_OFFSET)):
        if check_finite and np.count_nonzero(found.measures.status == code):
            raise ValueError(f"{name} has an infinite value")
    return found.out[:, :, 0]
