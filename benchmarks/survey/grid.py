"""The sizes and the ways of holding data that the survey crosses with each call."""

import numpy as np

from ..workloads import Workload

SMALL, MEDIUM, LARGE = SIZES = (107, 10_333, 1_003_001)
LAYOUTS = ("C", "F", "strided", "float32", "integer")
TABLES = ("pandas", "Polars", "Arrow")


def held(X, layout):
    """X in one of `LAYOUTS`. The last two change its values, so derive y from the result."""
    if layout == "strided":
        wide = np.empty((len(X), 2 * X.shape[1]))
        wide[:, ::2] = X
        return wide[:, ::2]
    if layout == "float32":
        return X.astype(np.float32)
    if layout == "integer":
        return np.rint(X * (8 / X.std(axis=0))).astype(np.int32)
    return np.asarray(X, order=layout)


def table(columns, library):
    """A dict of columns as a table of one of `TABLES`."""
    if library == "pandas":
        import pandas as pd

        return pd.DataFrame(columns)
    if library == "Polars":
        import polars as pl

        return pl.DataFrame(columns)
    import pyarrow as pa

    return pa.table(columns)


def case(name, rows, make, ours, peers, *, goal=None, tolerance=1e-6):
    """A workload that should match each peer, or be twice as fast from 100,000 rows on.

    Give `goal` only where the time is the user's own function, or the docs state a lower one.
    """
    goals = dict.fromkeys(peers, goal or (2 if rows >= 100_000 else 1))
    return Workload(f"{name}, {rows:,}", make, {"fastreg": ours}, peers, goals, None, tolerance)
