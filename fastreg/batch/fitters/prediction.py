"""The products of new rows with their own fits' coefficients and covariance factors."""

from typing import Any

import numpy as np

from fastreg_kernels.batch.prediction import INFINITE_DESIGN, INFINITE_OFFSET, Fits, predict_rows

from ...data.columns import Array
from ...solvers.null_space import NullSpace, narrow_rounding
from ..prediction import NewRows
from ..running import OutputSpec, Tier, calling, run_tiers
from .null_spaces import NullSpaces

#: Floats in a thread's buffer, which takes the rows of a large group a part at a time.
_BUFFER = 1 << 15
_NO_SPACE = NullSpace(*[np.zeros((1, 1, 1))] * 4)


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
    tier = Tier(lambda job: calling(predict_rows, job, Fits(**members)))
    request = OutputSpec.of_rows(None, planes=1 if matrices is None else 2)
    found = run_tiers(rows.problems.without("weights"), [tier], 0, request, _BUFFER)
    for name, code in (("new", INFINITE_DESIGN), ("offset", INFINITE_OFFSET)):
        if check_finite and np.count_nonzero(found.measures.status == code):
            raise ValueError(f"{name} has an infinite value")
    return found.out[:, :, 0]
