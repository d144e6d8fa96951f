"""These workloads time trends of cubes that have time first. Each gives every pixel's slope."""

import warnings
from functools import partial

import numpy as np

import fastreg as fr

from ..workload import BOTH, Workload


def cube(n, count, width, gaps, dtype=np.float64):
    """Return n maps of `count` by `width`. A third is land, and a share of the rest is missing."""
    import xarray as xr

    rng, years = np.random.default_rng(0), 1980 + np.arange(n) / 12
    lat, lon = np.linspace(-90, 90, count), np.linspace(0, 360, width, endpoint=False)
    land = np.sin(lat[:, None] / 17) + np.cos(lon / 29) > 0.5
    slopes, values = rng.normal(0.02, 0.01, land.shape), np.empty((n, *land.shape), dtype)
    for year, layer in zip(years, values, strict=True):
        noise = rng.random(land.shape, np.float32)
        layer[:] = 287 + slopes * (year - 2000) + noise
        layer[land | (noise * 1024 % 1 < gaps)] = np.nan
    return (xr.DataArray(values, {"time": years, "lat": lat, "lon": lon}),)


def ours(y):
    with warnings.catch_warnings(action="ignore", category=fr.MissingDataWarning):
        return fr.batch.ols(y.time, y, dim="time").to_xarray().x1.fillna(0).to_numpy()


def polyfit(y):
    return y.polyfit("time", 1).polyfit_coefficients.sel(degree=1).fillna(0).to_numpy()


def workload(name, n, count, width, gaps, goal, tags=frozenset({"survey"}), **options):
    return Workload(
        f"{name}, {n} x {count} x {width}",
        n * count * width,
        partial(cube, n, count, width, gaps, **options),
        {"fastreg": ours},
        {"xarray": polyfit},
        {"xarray": goal},
        tolerance=1e-5,
        tags=tags,
    )


WORKLOADS = [
    workload("trends with gaps", 500, 360, 720, 0.05, 20, BOTH),
    workload("trends with gaps, float32", 131, 91, 203, 0.2, 20, dtype=np.float32),
    workload("trends of whole series", 500, 180, 360, 0.0, 2),
]
