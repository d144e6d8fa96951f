"""Stacks from pandas and xarray, in memory and in Dask, and smaller batches."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

from .test_batch_arguments import MODELS, T, counts, decay, loaded

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore::fastreg.MissingDataWarning")
LAT, LON = [30.0, 10.0, -10.0], [0.5, 1.5, 2.5, 3.5, 4.5]


@pytest.fixture
def cube(rng):
    values = np.ascontiguousarray(np.moveaxis(counts(rng, (3, 5)), -1, 0))
    cube = xr.DataArray(values, {"time": T, "lat": LAT, "lon": LON})
    cube.lat.attrs["units"] = "degrees_north"
    return cube.assign_coords(area=(("lon", "lat"), rng.random((5, 3))), level=2.0)


def test_a_frame_lends_its_index(rng):
    y = pd.DataFrame(counts(rng, (4,)), pd.Index(["TP53", "A", "Z", "B"], name="gene"))
    fits = fr.batch.ols(T, y)
    for own in fits, loaded(fits), pickle.loads(pickle.dumps(fits)):
        assert own.keys.tolist() == own.glance()["gene"].tolist() == list(y.index)
        assert own[["B", "TP53"]].keys.tolist() == ["B", "TP53"]
        assert own.to_xarray().x1.sel(gene="Z") == fits.coef[2, 1]
    assert_allclose([fits["Z"].coef, fits[2].coef, fits[fits.keys[2]].coef], fits.coef[[2] * 3])
    chosen = pd.Series([True, False, True, False], ["B", "Z", "A", "TP53"])
    assert fits[chosen].keys.tolist() == ["A", "B"]
    assert fr.batch.ols(T, y.reset_index(drop=True)).keys is None
    with pytest.raises(KeyError, match="no problem has the label 'C'"):
        fits["C"]
    numbered = fr.batch.ols(T, y.set_axis([3, 2, 1, 0]))
    assert_allclose(numbered[0].coef, fits.coef[0])
    pairs = fr.batch.ols(T, y.set_axis(pd.MultiIndex.from_product([["b", "a"], [7, 8]])))
    assert_allclose([pairs["a", 7].coef, pairs[pairs.keys[2]].coef], fits.coef[[2, 2]])
    assert pairs.to_xarray().sizes == {"fit": 4} and list(pairs.tidy())[:2] == ["fit0", "fit1"]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("chunks", [None, {"lat": 2, "lon": 2}, {"time": 10, "lat": 1}])
def test_a_cube_with_time_first(model, cube, chunks):
    mask = (cube.lon + cube.lat > 0).sortby("lat")
    weights = (1 + cube.time * cube.lon).transpose("lon", "time")
    plain = {"mask": np.add.outer(LAT, LON) > 0, "weights": weights.to_numpy()}
    expected = model(cube.transpose(..., "time").to_numpy(), **plain)
    fits = model(cube.chunk(chunks) if chunks else cube, dim="time", mask=mask, weights=weights)
    for name in "coef", "se", "status", "cov":
        assert_array_equal(getattr(fits, name), getattr(expected, name))
    assert_array_equal(fits.resid, np.moveaxis(expected.resid, -1, 0))
    assert_allclose(fits[10.0, 2].coef, expected.coef[1, 2], 1e-6)
    top, other = fits.influence().top(3), expected.influence().top(3)
    assert top.row.equals(other.row) and top.lat.tolist() == [LAT[i] for i in other.fit0]
    found = loaded(fits).to_xarray()
    xr.testing.assert_identical(found.coords, cube.isel(time=0, drop=True).coords)
    assert_array_equal(found[f"{fits.names[1]}_se"], fits.se[..., 1])
    assert_array_equal(found.ok, plain["mask"])
    assert_array_equal(fits[:2, ::2].resid, fits.resid[:, :2, ::2])


def test_other_arguments_line_up_by_name(rng, cube):
    X = xr.DataArray(
        rng.normal(size=(2, 5, 24)), dims=("v", "lon", "time"), coords={"v": ["a", "b"]}
    )
    fits = fr.batch.ols(X, cube, dim="time", offset=cube.lat)
    own = X[:, 3].T.to_numpy(), cube[:, 1, 3].to_numpy() - LAT[1]
    assert fits.names[1:] == ("a", "b")
    assert_allclose(fits.coef[1, 3], fr.ols(*own, missing="drop").coef)
    assert_allclose(
        fits.predict(X.transpose("time", ...), offset=cube.time * 0)[1, 3],
        fits[1, 3].predict(own[0], offset=0 * T),
    )
    x = cube * 0 + rng.normal(size=cube.shape)
    for predictor in x.T, x.to_numpy(), x.chunk({"lon": 2}):
        fits = fr.batch.ols(predictor, cube, dim="time")
        assert_allclose(fits.coef[2, 1], fr.ols(x[:, 2, 1], cube[:, 2, 1], missing="drop").coef)
    start = {"height": cube.max("time").T, "rate": 1}
    fits = fr.batch.nls(
        decay, cube.time + 0 * cube.lon, cube, start, fixed={"floor": cube.lon}, dim="time"
    )
    assert_array_equal(fits.params["floor"], [LON] * 3)
    assert fits.ok.all()
    for y, options, message in (
        (cube, {"dim": "year"}, "dim must be one of"),
        (cube.to_numpy(), {"dim": "time"}, "dim is for a response that is an xarray"),
        (cube, {"dim": "time", "weights": cube.sortby("lat")}, "problems in y and weights differ"),
        (cube, {"dim": "time", "mask": cube > 0}, "mask has the dimensions"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            fr.batch.ols(T, y, **options)


def test_a_lazy_cube_is_read_once_and_only_where_wanted(cube):
    cube[1:, 0, 0], read = np.nan, []

    def note(block):
        read.append(block.shape)
        return block

    lazy = cube.copy(
        data=da.from_array(cube.data, (-1, 1, 3)).map_blocks(note, meta=cube.data[:0, :0, :0])
    )
    assert fr.batch.ols(T, lazy, dim="time", mask=cube.lat < 20).ok.sum() == 10
    assert sorted(read) == [(24, 1, 2)] * 2 + [(24, 1, 3)] * 2
    with pytest.warns(fr.RankWarning, match="problem 30.0, 0.5"):
        fits, expected = (fr.batch.ols(T, y, dim="time") for y in (lazy, cube))
    assert_array_equal(fits.predict(T[:2]), expected.predict(T[:2]))
    with pytest.raises(ValueError, match=r"in problem 30\.0, 0\.5"):
        fr.batch.ols(T, lazy, dim="time", missing="raise")
    options = {"dim": "time", "mask": cube.lat < 20}
    for model in (
        lambda y: fr.batch.nls(fr.curves.exponential, T, y, **options),
        lambda y: fr.batch.robust(T, y, method="mm", **options),
    ):
        assert_array_equal(model(lazy).se, model(cube).se)
    with pytest.raises(TypeError, match="shared parameters needs all rows in memory"):
        fr.batch.nls(decay, T, lazy, [50, 1, 5], shared="rate", **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_selection_has_the_same_members(model, rng):
    y = counts(rng, (3, 5))
    y[0, 1, 1:], y[1, 1], y[2, 2] = np.nan, np.nan, y[2, 2] * 1e30
    fits = model(y)
    for which in (
        rng.random((3, 5)) < 0.6,
        np.s_[::-1],
        np.s_[:, 1],
        np.s_[:, 1:3],
        fits.n_obs < 0,
    ):
        for whole in model(y), fits, loaded(fits):
            part = whole[which]
            for name in "coef", "p_values", "status", "cov", "n_obs":
                assert_array_equal(getattr(part, name), getattr(fits, name)[which])
            assert len(part.glance()) == part.ok.size == len(part.tidy()) // len(fits.names)
            if part.ok.size:
                assert_array_equal(part.predict(T[:2]), fits.predict(T[:2])[which])
        assert_array_equal(model(y)[which].resid, fits.resid[which])
    assert_array_equal(loaded(fits[1:][:, 2:]).se, fits.se[1:, 2:])
    assert_allclose(fits[1:][:, 2:][0, 1].coef, fits.coef[1, 3], 1e-6)


def test_a_selection_keeps_its_labels(cube):
    fits = fr.batch.ols(T, cube, dim="time")
    whole = fits.to_xarray()
    xr.testing.assert_identical(fits[..., ::2].to_xarray(), whole.isel(lon=[0, 2, 4]))
    xr.testing.assert_identical(fits[cube.lon < 2].to_xarray(), whole.isel(lon=[0, 1]))
    steep = fits[(whole.x1 < whole.x1.median()).T]
    assert_array_equal(steep.keys, fits.keys[whole.x1 < whole.x1.median()])
    found = loaded(steep).to_xarray()
    assert_array_equal(found.area, whole.area.sel(lat=found.lat.variable, lon=found.lon.variable))
    assert_allclose(steep[steep.keys[1]].coef, steep.coef[1])


def test_a_selection_of_groups(rng):
    table = pd.DataFrame({"g": rng.integers(5, 10, 200), "x": rng.normal(size=200)})
    fits = fr.batch.ols("y ~ x", table.assign(y=rng.normal(size=200)), by="g")
    for which in np.s_[3:0:-1], fits.keys > 6:
        part, inside = fits[which], table.g.isin(fits.keys[which])
        assert_array_equal(part.keys, fits.keys[which])
        assert_array_equal(part.cov, fits.cov[which])
        assert_allclose(part[8].coef, fits[8].coef)
        for found in part.fitted, part.predict(table):
            assert_allclose(found, np.where(inside, fits.fitted, np.nan))
    assert fits[[9, 5]].to_xarray().g.values.tolist() == [9, 5]
