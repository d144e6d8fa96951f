"""These workloads time Pearson's and Spearman's correlations."""

from functools import partial

import numpy as np

import fastreg as fr

from ..data import (
    LAYOUTS,
    problem,
    regression,
)
from ..peers import (
    lazily,
)
from ..workload import BOTH, FEWER, SIZES, SMALL, Workload, case, cases


def _with_gaps(n=1_000_000):
    import pandas as pd

    X = regression(n, 50)[0]
    X.ravel()[np.random.default_rng(0).integers(X.size, size=X.size // 20)] = np.nan
    return (pd.DataFrame(X),)


def line(n):
    X, y = regression(n, 1)
    return X[:, 0], y


def survey():
    corrcoef = {"corrcoef": lambda X, _: np.corrcoef(X, rowvar=False)}
    for layout in (*LAYOUTS, "pandas"):
        sizes = SIZES[:2] if layout == "C" else FEWER[::2]
        make = partial(problem, layout=layout)
        yield from cases(f"cor, {layout}", sizes, make, lambda X, _: fr.cor(X), corrcoef)
    for n in SMALL, 2_003:
        make = partial(problem, n, 1_001)
        yield case("cor, 1,001 columns", n, make, lambda X, _: fr.cor(X), corrcoef)
    yield from cases(
        "cor of two", SIZES, line, fr.cor, {"corrcoef": lambda *z: np.corrcoef(z)[0, 1]}
    )
    ranked, spearmanr = partial(fr.cor, method="spearman"), lazily("scipy.stats.spearmanr")
    yield from cases("Spearman of two", FEWER, line, ranked, {"SciPy": lambda *z: spearmanr(*z)[0]})
    peers = {"SciPy": lambda X, _: spearmanr(X)[0]}
    yield from cases("Spearman", FEWER, problem, lambda X, _: ranked(X), peers)


WORKLOADS = [
    Workload(
        "cor",
        1_000_000,
        lambda n=1_000_000: regression(n, 50)[:1],
        {"fr.cor": fr.cor},
        {"corrcoef": partial(np.corrcoef, rowvar=False)},
        {"corrcoef": 5},
        tags=BOTH,
    ),
    Workload(
        "cor pairwise",
        1_000_000,
        _with_gaps,
        {"fr.cor": partial(fr.cor, missing="pairwise")},
        {"pandas": lambda frame: frame.corr().to_numpy()},
        {"pandas": 20},
    ),
    *survey(),
]
