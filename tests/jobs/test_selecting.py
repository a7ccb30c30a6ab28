"""--sel, --missing-where, conditions and flags, against a copy that xarray prepared."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.encoding.conditions import Condition
from filler_dist.source import Source, Variable
from tests.support import cubes
from tests.support.helpers import decoded, mean_filled
from tests.support.interrupts import at_log, interrupted

SHAPE, DIMS = (8, 40, 48), ("time", "lat", "lon")
SEL = {"time": slice("2020-01-02", "2020-01-07"), "lat": slice(36, 3)}
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 285, "_FillValue": -32768}


def sea():
    quality = np.random.default_rng(0).choice([2, 4, 5], SHAPE, p=[0.1, 0.3, 0.6]).astype("i1")
    variables = {
        "sst": (DIMS, cubes.clouded(cubes.waves(SHAPE)).round(2), {"units": "K"}),
        "quality_level": (DIMS, quality),
        "mask": (DIMS[1:], (~cubes.land(SHAPE)).astype("f4")),
    }
    times = pd.date_range("2020-01-01", periods=8)
    return xr.Dataset(variables, {"time": times, "lat": np.arange(40.0)[::-1], "lon": range(48)})


def write(path, data, **options):
    with warnings.catch_warnings(action="ignore"):
        if path.suffix == ".nc":
            data.to_netcdf(path, encoding={"sst": PACKING})
        else:
            data.to_zarr(path, encoding={"sst": PACKING | {"chunks": (4, 16, 48)}}, **options)
    return path


def assert_as_if_prepared(out, prepared):
    found = xr.load_dataset(out)
    np.testing.assert_allclose(found.sst, mean_filled(prepared.sst.values), atol=0.006)
    assert (found.sst_imputed == (prepared.sst.isnull() & found.sst.notnull())).all()
    assert found[["quality_level", "mask"]].equals(prepared[["quality_level", "mask"]])
    assert {*found.data_vars} == {*prepared.data_vars, "sst_imputed"}


@pytest.mark.parametrize("kind", ["store", "files", "object"])
def test_a_part_with_bad_pixels(kind, impute, verify, tmp_path):
    data, out = sea(), tmp_path / ("out.nc" if kind == "files" else "out.zarr")
    if kind == "files":
        for day in range(0, 8, 4):
            write(tmp_path / f"day{day}.nc", data.isel(time=slice(day, day + 4)))
    given = {"files": tmp_path / "day*.nc", "object": data.chunk(time=3)}.get(kind)
    given = write(tmp_path / "in.zarr", data) if given is None else given
    options = {"sel": SEL, "missing_where": "quality_level < 4", "keep_missing": "mask == 0"}
    summary = impute(given, out, tile=16, **options)
    part = data.sel(SEL)
    assert_as_if_prepared(out, part.assign(sst=part.sst.where(part.quality_level >= 4)))
    assert summary.copied["quality_level"] == summary.copied["mask"] == "in a condition"
    assert summary.gap_rules["sst"][-1] == "where quality_level < 4"
    assert (checked := verify(given, out)).ok
    assert not checked.unchecked
    if kind == "store":
        good = np.argwhere((part.sst.notnull() & (part.quality_level > 3)).values)[0]
        zarr.open_array(out / "sst")[*good] += 1
        assert not verify(given, out).ok


def test_a_selection_resumes_and_its_model_fills_the_whole(impute, source, out, tmp_path):
    write(source, sea(), zarr_format=2)
    with interrupted("Fill"):
        impute(source, out, sel={"time": SEL["time"]})
    with pytest.raises(InputError, match="`sel` was time=2020-01-02:2020-01-07"):
        impute(source, out, sel="time=2020")
    impute(source, out, sel="time=2020-01-02:2020-01-07")
    assert_as_if_prepared(out, sea().sel(time=SEL["time"]))
    impute(source, whole := tmp_path / "whole.zarr", model=out)
    assert decoded(whole).sst.shape == SHAPE
    assert Imputer.load(out).transform(sea()).sst.shape == SHAPE


def test_an_open_end_takes_what_is_appended(impute, verify, source, out):
    options = {"sel": "time=2020-01-03:", "missing_where": "quality_level < 4", "tile": 16}
    impute(write(source, sea().isel(time=slice(6))), out, append=True, **options)
    with warnings.catch_warnings(action="ignore"):
        sea().isel(time=slice(6, 8)).drop_vars("mask").to_zarr(source, append_dim="time")
    impute(source, out, append=True)
    found, part = decoded(out), sea().isel(time=slice(2, 8))
    is_good = part.sst.notnull() & (part.quality_level >= 4)
    assert (found.sst_imputed == (~is_good & found.sst.notnull()))[-2:].all()
    assert verify(source, out).ok


def test_a_mask_in_another_file_is_cut_alike(impute, verify, source, out, tmp_path):
    write(source, sea().drop_vars("mask"))
    sea()[["mask"]].assign(mask=sea().mask * (sea().lat < 30)).to_netcdf(tmp_path / "m.nc")
    impute(source, out, sel=SEL, keep_missing=f"{tmp_path / 'm.nc'}:mask == 0")
    filled = decoded(out).sst_imputed
    assert not filled.sel(lat=slice(None, 30)).any()
    assert filled.sel(lat=29).any()
    assert verify(source, out).ok


def test_each_group_is_tested_by_its_own_flag():
    def tested(path):
        return Condition.of("q < 4", source, "--missing-where", source.variables[path]).variables

    names = "a/q", "a/sst", "b/q", "b/sst"
    source = Source({x: Variable(x, ("n",), (3,), np.dtype(float)) for x in names}, {})
    assert [tested(f"{group}/sst")[0].name for group in "ab"] == ["a/q", "b/q"]


def test_unwritten_chunks_count_only_where_they_are_selected(impute, source, out):
    values = np.random.default_rng(0).normal(285, 1, (30, 4))
    zarr.create_array(source, shape=(40, 4), chunks=(10, 4), dtype="f8")[:30] = values
    with pytest.raises(InputError, match="has unwritten chunks"):
        impute(source, out, sel="dim_0=5:30")
    impute(source, out, sel="dim_0=5:29")
    np.testing.assert_array_equal(decoded(out).data, values[5:])


def test_integers_without_a_marker_become_floats(impute, verify, source, out):
    counts = np.arange(256, dtype="u1").reshape(64, 4)
    data = xr.Dataset({"n": (("row", "band"), counts), "bad": ("row", np.arange(64) == 9)})
    data.to_zarr(source, consolidated=False)
    impute(source, out, missing_where=["bad", "n == 100"])
    expected = mean_filled(data.n.where(~data.bad & (data.n != 100)).values)
    np.testing.assert_allclose(decoded(out).n, expected)
    assert verify(source, out).ok


@pytest.mark.parametrize("lazy", [False, True])
def test_the_imputer_takes_conditions(lazy):
    data = sea().chunk(time=3) if lazy else sea()
    imputer = Imputer("mean", missing_where="quality_level < 4", keep_missing="mask == 0")
    expected = mean_filled(sea().sst.where(sea().quality_level >= 4).values)
    found = imputer.fit_transform(data)
    np.testing.assert_allclose(found.sst, expected, rtol=1e-6)
    assert bool(found.sst.chunks) == lazy


def test_an_array_is_called_data_and_a_table_takes_only_the_mask(impute, verify, tmp_path):
    found = Imputer("mean", missing_where="data < 0").fit_transform([[1], [-5], [3]])
    assert found.tolist() == [[1], [2], [3]]
    table = pd.DataFrame({"x": [1, None, None, 3], "site": list("aabb"), "q": [1, 1, None, 0]})
    table.to_csv(given := tmp_path / "in.csv", index=False)
    impute(given, out := tmp_path / "out.csv", keep_missing="site == 'a' and q > 0")
    pd.testing.assert_frame_equal(pd.read_csv(out), table.assign(x=[1, None, 2, 3]))
    assert verify(given, out).ok
    for option, text in (("missing_where", "q < 1"), ("sel", "row=0:1")):
        with pytest.raises(InputError, match="this is a table"):
            impute(given, tmp_path / "other.csv", **{option: text})


@pytest.mark.parametrize(
    ("mask", "fix"), [("mask", "mask == 0"), ("mask != 0", "mask == 0"), ("cloud", "cloud == 0")]
)
def test_an_inverted_mask_stops_the_job_before_the_fit(mask, fix, impute, source, out):
    write(source, sea().assign(cloud=sea().sst.isnull()))
    fits = []
    stops = pytest.raises(InputError, match=f"probably inverted.*`keep_missing='{fix}'`")
    with at_log(fits.append, stage="Fit"), stops:
        impute(source, out, method="guided", keep_missing=mask)
    assert not fits
    assert not out.exists()


def test_a_mask_is_judged_with_a_saved_model_and_can_be_confirmed(impute, source, out, tmp_path):
    impute(write(source, sea()), out)
    with pytest.raises(InputError, match="probably inverted"):
        impute(source, tmp_path / "other.zarr", model=out, keep_missing="mask")
    assert impute(source, out, keep_missing="mask", confirm_mask=True, overwrite=True).filled == 0


def test_land_may_hold_nearly_every_gap():
    data = sea().assign(sst=(DIMS, cubes.waves(SHAPE)))
    data["sst"] = data.sst.where(data.mask == 1)
    data.sst[0, 0, 0] = np.nan
    assert Imputer("mean", keep_missing="mask == 0").fit_transform(data).sst[0, 0, 0].notnull()


def test_flags_are_told_from_measurements(inspect):
    data, rng = sea(), np.random.default_rng(0)
    binary, levels = rng.integers(2, size=SHAPE), rng.integers(9, size=SHAPE)
    flags = {"cloud": binary.astype("u1"), "sst_qc": levels * 1.0, "qa_value": levels / 9}
    flags["clouds"] = np.where(levels, binary, np.nan)
    numbers = {"snow": np.where(levels, binary, np.nan), "count": levels, "air_quality": levels}
    numbers |= {"ndvi_qc": levels / 9, "rain": levels * 0.0}
    data = data.assign({name: (DIMS, x) for name, x in (flags | numbers).items()})
    data["ocean"], data["qc"] = data.mask, (DIMS, levels, {"units": "g/kg"})
    data["grade"] = DIMS, levels, {"long_name": "retrieval confidence"}
    data.sst.attrs["ancillary_variables"] = "grade count"

    def found(**options):
        variables = inspect(data, method="mean", **options).variables
        return {x["name"] for x in variables if x["role"] == "flags"}

    assert found() == {*flags, "quality_level", "mask", "ocean", "grade"}
    assert found() - found(variables=["sst", "cloud"]) == {"cloud"}


def test_evaluate_scores_no_flag():
    data = sea().assign(cloud=sea().sst.isnull().astype("u1"))
    options = {"methods": "mean", "rates": 0.2, "patterns": "random", "progress": False}
    found = filler_dist.evaluate(data, missing_where="quality_level < 4", **options)
    prepared = data.sst.where(data.quality_level >= 4)
    expected = filler_dist.evaluate(prepared, **options)
    pd.testing.assert_frame_equal(
        *(x.to_frame().drop(columns="seconds", errors="ignore") for x in (found, expected))
    )
    with pytest.raises(InputError, match="probably inverted"):
        filler_dist.evaluate(data, keep_missing="mask", **options)


def test_evaluate_selects_from_an_open_file_without_loading_it(tmp_path):
    options = {"methods": "mean", "rates": 0.2, "patterns": "random", "progress": False}
    with xr.open_dataset(write(tmp_path / "in.nc", sea())) as opened:
        found = filler_dist.evaluate(opened, sel=SEL, **options)
        assert not opened.sst.variable._in_memory
        assert found.verdict == filler_dist.evaluate(opened.sel(SEL).load(), **options).verdict
