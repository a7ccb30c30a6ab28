"""Layers that complete each other, swaths, and valid ranges that reject the data."""

import numpy as np
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from tests.support.helpers import hide, snapshot, stored, write_dataset

DIMS = ("time", "expver", "latitude", "longitude")
STOP = r"layers of t2m along expver complete each other.*`empty_rows='fill'`"


def field(*shape):
    return np.random.default_rng(0).normal(280, 1, shape)


def two_versions(side=33):
    values = field(12, 2, side, side)
    values[9:, 0] = values[:9, 1] = values[..., :2] = np.nan  # with some land
    return xr.DataArray(values, dims=DIMS, name="t2m")


@pytest.mark.parametrize(
    "options", [{}, {"tile": 16}, {"method": "guided"}, {"method": "filler"}], ids=str
)
def test_layers_that_complete_each_other_stop_a_job(impute, tmp_path, source, out, options):
    write_dataset(source, {"t2m": two_versions()}, encoding={"t2m": {"chunks": (3, 1, 33, 33)}})
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=STOP):
        impute(source, out, **options)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "data",
    [two_versions(4).transpose("expver", ...), two_versions(4)[..., 3, 3], two_versions().chunk(3)],
    ids=["as rows", "a point", "lazy"],
)
def test_they_stop_a_fit_and_a_fitted_model(data):
    with pytest.raises(InputError, match=STOP):
        Imputer("mean").fit(data)
    with pytest.raises(InputError, match=STOP):
        Imputer("mean").fit(data.fillna(280)).transform(data.compute())


def test_they_are_seen_in_a_cube_of_many_blocks(tune):
    tune(grid_block_cells=2000)
    with pytest.raises(InputError, match="along member complete each other"):
        Imputer("mean", tile=16).fit(two_versions().rename(expver="member"))


def test_a_mask_settles_them_only_if_it_covers_the_empty_steps():
    data = two_versions(4)
    gaps = data.isnull()
    masked = data.to_dataset().assign(land=gaps.all(DIMS[:2]), empty=gaps.all(DIMS[2:]))
    xr.testing.assert_equal(Imputer("mean", keep_missing="empty").fit_transform(masked), masked)
    with pytest.raises(InputError, match=STOP):
        Imputer("mean", keep_missing="land").fit(masked)


def test_what_settles_them(impute, source, out):
    data = two_versions(4)
    data[0, 0, 0, 3] = np.nan
    write_dataset(source, {"t2m": data})
    assert impute(source, out, sample_dims="time,expver", empty_rows="keep").filled == 1
    assert impute(source, out, empty_rows="fill", overwrite=True).filled == 12 * 8 + 1
    assert not np.isnan(stored(out, "t2m")[..., 2:]).any()


@pytest.mark.parametrize("kind", ["land and sea", "an outage", "station", "depth", "band"])
def test_other_layers_are_filled(kind):
    data = two_versions(4)
    if kind == "land and sea":
        data[:] = hide(field(*data.shape), 0.1)
        data[:, 0, :2] = data[:, 1, 2:] = np.nan
    elif kind == "an outage":
        data[9:, 0] = 280
    else:
        data = data.rename(expver=kind)
    xr.testing.assert_allclose(Imputer("mean").fit_transform(data), data.fillna(data.mean("time")))


def swath(dims=("nj", "ni"), names=("lat", "lon"), attrs=({}, {})):
    along, across = np.mgrid[:40, :32] / 10
    places = zip(names, (along + across, along - across), attrs, strict=True)
    return xr.Dataset({"sst": (dims, hide(field(40, 32)))}, {n: (dims, x, a) for n, x, a in places})


@pytest.mark.parametrize(
    "data",
    [
        swath(),
        swath(
            ("time", "pixel"), "ab", ({"units": "degrees_north"}, {"standard_name": "longitude"})
        ),
    ],
)
def test_a_swath_is_a_single_scene(impute, inspect, source, out, data):
    data.to_zarr(source, consolidated=False)
    tiles = inspect(source).plans[0]["tiles"]
    assert (tiles["plane"], tiles["steps"]) == (list(data.sst.dims), None)
    with pytest.raises(InputError, match="tell its clouds from its land"):
        impute(source, out, method="guided")


@pytest.mark.parametrize(
    "data", [swath(("buoy", "time")), swath().assign_attrs(featureType="trajectory")]
)
def test_tracks_are_no_swath(inspect, source, data):
    data.to_zarr(source, consolidated=False)
    assert inspect(source).plans[0]["tiles"] is None


def test_a_range_that_rejects_most_values_must_be_settled(impute, tmp_path, source, out):
    kelvin = hide(field(40, 3), 0.1)
    kelvin[0] = 20
    write_dataset(source, {"t": (("n", "d"), kelvin, {"valid_range": [-50.0, 60.0]})})
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"range of t rejects 97% .*`not_missing='t=valid_range'`"):
        impute(source, out)
    assert snapshot(tmp_path) == before
    assert impute(source, out, not_missing="t=valid_range").filled == np.isnan(kelvin).sum()
    assert impute(source, out, missing="t=valid_range", overwrite=True).filled == 117


def test_a_range_may_reject_a_marker_however_common():
    values = np.r_[np.full(80, -32.0), 70:75, np.full(15, 20)]
    data = xr.DataArray(values, attrs={"valid_range": [0.0, 60.0]})
    np.testing.assert_array_equal(Imputer("mean").fit_transform(data), 20)
