"""NetCDF in and out."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from filler_dist import InputError
from tests.support.helpers import curve, decoded, hide, snapshot, write_dataset

CUBE = ("time", "lat", "lon")
PACKING = {
    "dtype": "i2",
    "scale_factor": np.float32(0.01),
    "add_offset": np.float32(5),
    "_FillValue": -999,
}


@pytest.fixture
def cube():
    sst = hide(curve(12, 20) * 3 + 5).reshape(12, 4, 5)
    sst[:, 0, 0] = np.nan
    times = xr.date_range("2000-01-01", periods=13, freq="MS", calendar="360_day", use_cftime=True)
    dataset = xr.Dataset(
        {
            "sst": (CUBE, sst, {"units": "K", "valid_range": np.array([-500, 500], "i2")}),
            "time_bnds": (("time", "side"), np.stack([times[:-1], times[1:]], axis=1)),
            "ship": ("lat", np.array([b"ab", b"c", b"def", b"g"])),
        },
        {"time": ("time", times[:-1], {"bounds": "time_bnds"}), "lat": np.arange(4, dtype="f4")},
        {"title": "sea", "version": np.int16(3)},
    )
    dataset["sst"].encoding = dict(PACKING)
    dataset["time"].encoding = {"units": "days since 2000-01-01", "dtype": "f8"}
    return dataset


def assert_mean_filled(result, before, step=0.00501):
    expected = before["sst"].fillna(before["sst"].astype(float).mean("time"))
    np.testing.assert_allclose(result["sst"], expected, atol=step)
    np.testing.assert_array_equal(
        result["sst_imputed"], before["sst"].isnull() & expected.notnull(), strict=True
    )
    for name in ("time", "time_bnds", "ship", "lat"):
        xr.testing.assert_identical(result[name], before[name])


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_to_netcdf_keeps_types_attributes_and_the_calendar(impute, tmp_path, cube, kind):
    cube.to_netcdf(tmp_path / "in.nc", format=kind, unlimited_dims=["time"])
    impute(tmp_path / "in.nc", tmp_path / "out.nc")
    assert_mean_filled(xr.load_dataset(tmp_path / "out.nc"), xr.load_dataset(tmp_path / "in.nc"))
    with (
        netCDF4.Dataset(tmp_path / "in.nc") as before,
        netCDF4.Dataset(tmp_path / "out.nc") as after,
    ):
        assert after.dimensions["time"].isunlimited()
        assert repr(after.version) == repr(before.version)
        for name, variable in before.variables.items():
            assert (after[name].dtype, after[name].dimensions) == (
                variable.dtype,
                variable.dimensions,
            )
            assert repr(sorted(vars(after[name]).items())) == repr(sorted(vars(variable).items()))
    assert {path.name for path in tmp_path.iterdir()} == {"in.nc", "out.nc"}


def test_netcdf_to_zarr(impute, tmp_path, out, cube):
    cube.to_netcdf(tmp_path / "in.nc")
    impute(tmp_path / "in.nc", out)
    assert_mean_filled(decoded(out), xr.load_dataset(tmp_path / "in.nc"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_to_netcdf(impute, tmp_path, source, cube, zarr_format):
    cube["ship"] = cube["ship"].astype(str)
    write_dataset(source, cube.data_vars, attrs={"nested": {"a": [1]}}, zarr_format=zarr_format)
    impute(source, tmp_path / "out.nc")
    assert_mean_filled(xr.load_dataset(tmp_path / "out.nc"), decoded(source))


def test_groups(impute, tmp_path):
    tree = {
        "/": xr.Dataset(coords={"row": [1, 2, 3]}),
        "/a/b": xr.Dataset({"x": ("row", [1, np.nan, 2])}),
    }
    xr.DataTree.from_dict(tree).to_netcdf(tmp_path / "in.nc")
    impute(tmp_path / "in.nc", tmp_path / "out.nc")
    with xr.open_datatree(tmp_path / "out.nc") as result:
        assert result["a/b/x"].to_series().to_dict() == {1: 1, 2: 1.5, 3: 2}


@pytest.mark.parametrize("alike", [True, False])
def test_a_pattern_is_joined_in_the_order_of_time(impute, tmp_path, out, cube, alike):
    parts = {
        "c": cube.isel(time=slice(0, 5)),
        "a": cube.isel(time=slice(5, 6)),
        "b": cube.isel(time=slice(6, 12)),
    }
    if not alike:
        parts["b"] = parts["b"].copy(deep=True)
        parts["b"]["sst"].encoding["scale_factor"] = np.float32(0.02)
        parts["b"]["time"].encoding["units"] = "hours since 2000-07-01"
    for name, part in parts.items():
        part.to_netcdf(tmp_path / f"sst_{name}.nc")
    impute(tmp_path / "sst_*.nc", out)
    pieces = [xr.load_dataset(tmp_path / f"sst_{name}.nc") for name in parts]
    assert_mean_filled(decoded(out), xr.concat(pieces, "time", data_vars="minimal"))


def test_files_with_a_variable_each_are_filled_together(impute, tmp_path, out, cube):
    for name in ("sst", "air"):
        cube.rename(sst=name).to_netcdf(tmp_path / f"{name}.nc")
    assert impute(tmp_path / "*.nc", out).fits[0].variables == ["air", "sst"]
    xr.testing.assert_equal(decoded(out)["air"], decoded(out)["sst"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda later: later.assign_coords(lat=later["lat"] + 1), "lat differs"),
        (lambda later: later.assign(sst=later["sst"].assign_attrs(units="C")), "different units"),
        (lambda later: later.drop_vars("sst"), "No file has sst"),
        (
            lambda later: later.assign_coords(
                time=later["time"].copy(
                    data=later["time"].values - pd.Timedelta(days=60).to_pytimedelta()
                )
            ),
            "overlap",
        ),
    ],
)
def test_files_that_do_not_belong_together_are_refused(
    impute, tmp_path, out, cube, change, message
):
    cube.isel(time=slice(6)).to_netcdf(tmp_path / "a.nc")
    change(cube.isel(time=slice(6, None))).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match=message):
        impute(tmp_path / "*.nc", out)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_a_truncated_file_is_refused(impute, tmp_path, out, cube, kind):
    cube.to_netcdf(path := tmp_path / "in.nc", format=kind)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        impute(path, out)
    assert list(tmp_path.iterdir()) == [path]


def test_overwrite_replaces_only_our_own_file(impute, tmp_path, cube):
    for name in ("in.nc", "theirs.nc"):
        cube.to_netcdf(tmp_path / name)
    impute(tmp_path / "in.nc", tmp_path / "ours.nc")
    impute(tmp_path / "in.nc", tmp_path / "ours.nc", overwrite=True, standardize=True)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="did not write it"):
        impute(tmp_path / "in.nc", tmp_path / "theirs.nc", overwrite=True)
    assert snapshot(tmp_path) == before
    assert abs(xr.load_dataset(tmp_path / "ours.nc")["sst"].mean()) < 1e-6
