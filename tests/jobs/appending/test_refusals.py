"""What an append refuses, leaving the output as it was; and the changes that it lets pass."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from filler_dist import InputError
from tests.support import cubes
from tests.support.growing import Record, daily_cube
from tests.support.helpers import decoded, snapshot

DATA = daily_cube(12).assign(depth=lambda data: data.lon * 0 + 5)
GAP, SEEN = (
    tuple(np.argwhere(x)[-1])
    for x in (DATA.sst[:10].isnull().values, DATA.sst[:2].notnull().values)
)


@pytest.fixture
def record(impute, source, out):
    record = Record(source, DATA, 10, chunks={"time": 4})
    impute(source, out, tile=16, variables="sst")
    return record


def put(name, index, value):
    def change(record):
        zarr.open_array(record.grow() / name)[index] = value

    return change


def grown(change, count=1):
    return lambda record: record.grow(count, change)


def at(*days):
    return grown(lambda x: x.assign_coords(time=pd.to_datetime(list(days))), len(days))


def attribute(name, **attrs):
    return lambda record: zarr.open_array(record.grow() / name).attrs.update(attrs)


def rewritten(data):
    return lambda record: cubes.write(record.path, data, mode="w")


FAULTS = {
    "value": (
        put("sst", SEEN, 250),
        r"older part of sst has changed \(in 1 cell, such as sst\[1, ",
    ),
    "new gap": (put("sst", SEEN, np.nan), "older part of sst has changed"),
    "closed gap": (put("sst", GAP, 285), r"older part of sst has changed .* sst\[9, "),
    "lost chunk": (lambda x: (x.grow() / "sst/c/0/0/0").unlink(), "older part of sst has changed"),
    "older time": (put("time", 3, 77), r"coordinate time has changed .* time\[3\]"),
    "grid": (grown(lambda x: x.assign_coords(lon=x.lon + 1)), "coordinate lon has changed"),
    "static": (put("depth", 0, 6), "older part of depth has changed"),
    "repeat": (at("2020-01-10"), "time repeats 2020-01-10 at position 10"),
    "twice": (at("2020-01-11", "2020-01-11"), "time repeats 2020-01-11 at position 11"),
    "back": (at("2019-12-31"), "time goes back to 2019-12-31 at position 10"),
    "hours": (at("2020-01-11 06:00"), "leaps to 2020-09-03 .* be 2020-01-11T06:00:00 if that"),
    "units": (attribute("sst", units="degC"), "sst has the units 'degC', and had 'K'"),
    "markers": (attribute("sst", missing_value=-1), r"markers of gaps \[-1.0\], and had none"),
    "clock": (attribute("time", units="hours since 2020-01-01"), "time has the units 'hours"),
    "half written": (
        lambda x: zarr.open_array(x.path / "sst").resize((11, 32, 40)),
        "length of time is 11 in sst, 10 in time",
    ),
    "new part alone": (
        rewritten(DATA.isel(time=slice(2))),
        "has 2 positions along time, and had 10",
    ),
    "variables": (
        rewritten(DATA.rename(depth="bed")),
        "no longer has depth; the input has gained bed",
    ),
    "marker": (
        grown(lambda x: x.assign(sst=x.sst.fillna(-9999))),
        "-9999",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_input_that_has_not_just_grown_is_refused(impute, record, out, fault):
    before, (change, message) = snapshot(out), FAULTS[fault]
    change(record)
    with pytest.raises(InputError, match=message):
        impute(record.path, out, append=True)
    assert snapshot(out) == before


def test_a_month_without_data_is_no_fault(impute, record, out):
    at("2020-02-15")(record)
    assert impute(record.path, out, append=True).appended["added"] == 1


def test_added_attributes_stay_and_an_added_array_is_refused(impute, record, out):
    for node in ("", "sst"):
        zarr.open(out / node, mode="r+").attrs["licence"] = "CC0"
    impute(record.grow(), out, append=True)
    assert decoded(out).attrs["licence"] == decoded(out).sst.attrs["licence"] == "CC0"
    zarr.create_array(out / "mine", data=np.zeros(11), dimension_names=["time"])
    with pytest.raises(InputError, match="holds mine, which filler did not write"):
        impute(record.grow(), out, append=True)


@pytest.mark.parametrize("name", ["ledger.npz", "ledger/0.cells/c/0/0/0"])
def test_a_damaged_ledger_is_named(impute, record, out, name):
    path = out / ".filler" / name
    path.write_bytes(path.read_bytes()[:99]) if path.suffix else path.unlink()
    with pytest.raises(InputError, match=r"The ledger in .* is damaged"):
        impute(record.grow(), out, append=True)


def test_a_store_may_come_through_xarray_next_time(impute, record, out):
    assert impute(xr.open_zarr(record.grow()), out, append=True).appended["added"] == 1


def test_other_options_are_refused_and_a_plain_job_points_to_append(impute, record, out):
    record.grow()
    with pytest.raises(InputError, match=r"`standardize` was off and is now on"):
        impute(record.path, out, append=True, standardize=True)
    with pytest.raises(InputError, match="only grown, pass `append=True`"):
        impute(record.path, out, tile=16, variables="sst")


def test_an_input_that_was_moved_and_stored_anew_is_known_by_its_values(
    impute, verify, record, out, tmp_path
):
    moved = cubes.write(tmp_path / "moved.zarr", DATA.assign_attrs(history="12 days"), {"lat": 5})
    assert impute(moved, out, append=True).appended["added"] == 2
    assert decoded(out).attrs["history"] == "12 days"
    assert zarr.open_array(out / "sst").chunks == (4, 32, 40)
    assert verify(moved, out).ok


def test_an_xarray_object_is_known_by_its_values(impute, out):
    impute(DATA.isel(time=slice(10)), out, tile=16, variables="sst", append=True)
    with pytest.raises(InputError, match="older part of sst has changed"):
        impute(DATA.assign(sst=DATA.sst.copy(data=DATA.sst + 1)), out, append=True)
    assert impute(DATA, out, append=True).appended["added"] == 2
    assert impute(DATA, out, append=True).already_finished


def test_a_folder_gains_a_file_for_each_day(impute, verify, tmp_path, out):
    def add(step, name):
        day = DATA[["sst"]].isel(time=[step])
        day.to_netcdf(folder / name, encoding={"time": {"units": "days since 2020-01-01"}})

    (folder := tmp_path / "days").mkdir()
    for step in (0, 1, 3):
        add(step, f"{step}.nc")
    impute(folder, out, tile=16)
    add(2, "9.nc")
    with pytest.raises(InputError, match="time"):
        impute(folder, out, append=True)
    (folder / "9.nc").unlink()
    add(4, "9.nc")
    assert impute(folder, out, append=True).appended["length"] == 4
    assert verify(folder, out).ok


def test_a_mask_in_another_file_must_stay_as_it_is(impute, source, out, tmp_path):
    mask = xr.Dataset({"land": (("lat", "lon"), cubes.land(DATA.sst.shape))})
    record, path = Record(source, DATA[["sst"]], 10), cubes.write(tmp_path / "mask.zarr", mask)
    impute(source, out, tile=16, keep_missing=f"{path}:land")
    assert impute(record.grow(), out, append=True).appended
    cubes.write(path, ~mask, mode="w")
    with pytest.raises(InputError, match=r"the mask in .* has been written to"):
        impute(record.grow(), out, append=True)


def test_what_cannot_grow_is_refused(impute, record, out, tmp_path):
    with pytest.raises(InputError, match=r"End the output in .zarr"):
        impute(record.path, tmp_path / "out.nc", append=True)
    (table := tmp_path / "in.csv").write_text("a,b\n1,2\n,3\n")
    with pytest.raises(InputError, match="the input is a table"):
        impute(table, tmp_path / "table.zarr", append=True)
