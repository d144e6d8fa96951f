"""One table in each data-frame library."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from .optional import pl


def to_polars(frame):
    declared = frame.select_dtypes("category").items()
    return pl.from_pandas(frame).cast({k: pl.Enum(list(v.cat.categories)) for k, v in declared})


def to_chunks(frame):
    return pa.concat_tables([pa.Table.from_pandas(part) for part in (frame[:7], frame[7:])])


LIBRARIES = {"pandas": lambda frame: frame, "polars": to_polars, "arrow": to_chunks}


each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


def make(n=150, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 2, n),
            "k": rng.integers(1, 4, n),
            "b": rng.random(n) < 0.5,
            "g": rng.choice(["c", "a", "b"], n),
            "h": pd.Categorical(rng.choice(["low", "high"], n), ["low", "high"]),
            "count": rng.poisson(3, n),
        }
    )
