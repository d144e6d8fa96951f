"""The same small table in every kind of chunked source."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask import delayed

from .optional import pl

#: Empty chunks, and chunks shorter than p, at the start, in the middle and at the end.
CUTS = (0, 0, 2, 700, 700, 703, 1900, 2990, 3000, 3000)


def table(rows=3000, seed=0, gaps=False):
    rng = np.random.default_rng(seed)
    x, z = np.sort(rng.normal(size=rows)) + 3, rng.gamma(3, size=rows)
    g = rng.choice(["b", "c", "d"], rows).astype(object)
    g[-8:] = "a"  # The reference level is in the last chunk alone.
    eta = 0.4 * (x - 3) - 0.2 * z + 0.3 * (g == "c")
    frame = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": pd.array(g, "str"),
            "k": rng.integers(40, size=rows),
            "w": rng.integers(4, size=rows) / 2,
            "o": rng.normal(size=rows) / 5,
            "y": eta + rng.standard_t(4, rows),
            "hit": rng.random(rows) < 1 / (1 + np.exp(-eta)),
            "count": rng.negative_binomial(3, 3 / (3 + np.exp(eta + 1))),
            "size": rng.gamma(4, np.exp(eta) / 4),
        }
    )
    if gaps:
        frame.loc[[0, 1, 700, 701, 702, 2500], "z"] = np.nan
        frame.loc[[5, 1999], "g"] = None
    return frame


def pieces(frame, cuts=CUTS):
    return [frame.iloc[a:b] for a, b in zip(cuts, cuts[1:], strict=False)]


def dask_frame(frame, cuts=CUTS):
    parts = [delayed(part, traverse=False) for part in pieces(frame, cuts)]
    return dd.from_delayed(parts, meta=frame.iloc[:0], verify_meta=False)


def dask_array(values, cuts=CUTS):
    values = np.asarray(values)
    return da.from_array(values, (tuple(np.diff(cuts).tolist()), *values.shape[1:]))


def dataset(frame, folder, cuts=CUTS):
    folder.mkdir(exist_ok=True)
    # Under pandas 2, the text columns of an empty part would have no type.
    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    for i, part in enumerate(pieces(frame, cuts)):
        table = pa.Table.from_pandas(part, schema, preserve_index=False)
        pq.write_table(table, folder / f"{i:03}.parquet")
    return ds.dataset(folder)


def chunked(kind, frame, folder):
    if kind == "dask":
        return dask_frame(frame)
    return dataset(frame, folder) if kind == "arrow" else pl.from_pandas(frame).lazy()


def counted(values, reads, cuts=CUTS):
    """A Dask array that adds the rows that are read to a list."""

    def read(block):
        reads.append(len(block))
        return block

    return dask_array(values, cuts).map_blocks(read, meta=np.asarray(values)[:0])
