"""A small panel of firms and years."""

import numpy as np
import pandas as pd


def panel(firms=30, years=8, seed=0):
    rng, n = np.random.default_rng(seed), firms * years
    data = pd.DataFrame({"firm": np.arange(n) // years, "year": np.arange(n) % years})
    data["x"] = rng.normal(size=firms)[data.firm] + rng.normal(size=n)
    data["y"] = rng.normal(size=firms)[data.firm] + 0.3 * data.x + rng.normal(size=n)
    data["count"] = 1 + rng.poisson(np.exp(1 + 0.2 * data.x))
    return data.assign(w=rng.uniform(0.5, 2, n))
