"""Least squares on arrays."""

from functools import partial

import fastreg as fr

from ..workloads import lapack_qr, numpy_lstsq, regression
from .grid import LAYOUTS, SIZES, case, held


def problem(n, layout="C", p=7):
    X, y = regression(n, p)
    return held(X, layout), y


WORKLOADS = [
    case(
        f"lstsq, {layout}",
        n,
        partial(problem, n, layout),
        lambda X, y: fr.lstsq(X, y)[0],
        {"numpy.linalg.lstsq": numpy_lstsq, "LAPACK QR": lapack_qr},
    )
    for n in SIZES
    for layout in LAYOUTS
]
