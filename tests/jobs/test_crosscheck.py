"""`verify` does not rest on the job's own reader: xarray and pyarrow must agree with it."""

import datetime
import decimal
import shutil
import zipfile
from dataclasses import replace

import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

from filler_dist.cluster.preflight import Preflight
from filler_dist.io import formats
from filler_dist.io.tables.parquet import contents
from filler_dist.io.zarr.reader import open_store
from filler_dist.jobs.crosscheck import tables
from tests.support.helpers import curve, hide, write_array, write_dataset
from tests.support.spoiling import spoiled
from tests.support.verifying import CHANGED, rewrite, with_column

GAPPY = hide(curve(40, 3), 0.2)
NUMBERS = {"a": GAPPY[:, 0], "b": GAPPY[:, 1].astype(float)}
TABLES = ["out.csv", "out.parquet", "out.zarr", "out.nc"]


def test_dates_that_overflowed_are_found(passes, cross_check, tmp_path):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(1969, 1, 1, 0, 0, 0, 5)] * 20
    source = tmp_path / "in.parquet"
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"end": ends, **NUMBERS}), source, **options)
    out = passes(source, "out.parquet")
    overflowed = pq.read_table(source)["end"].combine_chunks()  # pyarrow's default, nanoseconds
    assert overflowed[0].as_py().year == 1816
    rewrite(out, with_column("end", overflowed))
    assert cross_check(source, out) == [CHANGED.format(20, "end[0]")]


def test_partition_keys_that_vanished_or_lost_their_zeros_are_found(passes, cross_check, tmp_path):
    frame = pd.DataFrame({"year": 2020, "zip": ["02134", "00501"] * 20, **NUMBERS})
    frame.to_parquet(lake := tmp_path / "lake", partition_cols=["year", "zip"])
    out = passes(lake, "out.parquet")
    rewrite(out, with_column("zip", pa.array([501] * 20 + [2134] * 20)))
    rewrite(out, lambda table: table.drop_columns("year"))
    lost = "in the cross-check, there is no year"
    assert cross_check(lake, out) == [lost, CHANGED.format(40, "zip[0]")]


def test_a_file_that_the_job_overlooks_is_found(impute, verify, tmp_path, monkeypatch):
    (folder := tmp_path / "parts").mkdir()
    for name in ("1.parquet", "2.parquet"):
        pq.write_table(pa.table(NUMBERS), folder / name)
    monkeypatch.setattr(formats, "locate", lambda path: [folder / "1.parquet"])
    impute(folder, out := tmp_path / "out.parquet")
    assert verify(folder, out).faults == ["in the cross-check, it has 40 rows, and the input 80"]


def test_a_variable_that_the_job_overlooks_is_found(impute, verify, source, out, monkeypatch):
    def short_sighted(path):
        found = open_store(path)
        return replace(found, variables={n: x for n, x in found.variables.items() if n != "id"})

    monkeypatch.setattr("filler_dist.io.zarr.reader.open_store", short_sighted)
    impute(write_dataset(source, {"x": (("n", "d"), GAPPY)}, {"id": ("n", range(40))}), out)
    assert verify(source, out).faults == ["in the cross-check, there is no id"]


def test_stored_values_that_now_mean_something_else_are_found(passes, verify, source):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 5.0, "_FillValue": -999}
    write_dataset(source, {"x": (("n", "d"), GAPPY)}, encoding={"x": packing})
    out = passes(source, "out.zarr")
    del zarr.open_array(out / "x", mode="r+").attrs["add_offset"]
    (fault,) = verify(source, out).faults
    assert fault.startswith(CHANGED.format(np.isfinite(GAPPY).sum(), "x[0, "))


def test_an_empty_text_that_was_filled_is_found(passes, cross_check, tmp_path):
    suffixes = ["", "Jr", "Jr", "Jr", None] * 8
    pq.write_table(pa.table({"suffix": suffixes, **NUMBERS}), source := tmp_path / "in.parquet")
    out = passes(source, "out.parquet")
    rewrite(out, with_column("suffix", pa.array(["Jr"] * 40)))
    assert cross_check(source, out) == [CHANGED.format(8, "suffix[0]")]


@pytest.fixture
def report(tmp_path):
    """As a spreadsheet writes one."""
    rows = [
        f'{1000 + n};{"-200,0" if n == 3 else f"{n},25"};{n + 1}.000,50 €;"{kind}";{n % 7}'
        for n, kind in enumerate(["rosé", "a;b", "?", "rosé"] * 10)
    ]
    lines = ["Sales", "", "id;size;price;kind;", *rows[:9], ";;;;", *rows[9:], "Total;1;2;;3"]
    (path := tmp_path / "in.csv").write_text("\r\n".join(lines))
    return path


@pytest.mark.parametrize("name", [*TABLES, "out.tsv.gz"])
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "label": "kind", "indicator": True}], ids=["", "scaled"]
)
def test_titles_totals_and_decimal_commas_raise_no_alarm(passes, report, name, options):
    passes(report, name, missing=-200, **options)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("5,25", "5,26", CHANGED.format(1, "size[5]")),
        ("2.000,50", "2,00050", CHANGED.format(1, "price[1]")),
        ("rosé", "rose", CHANGED.format(1, "kind[0]")),
        (";price;", ";cost;", "in the cross-check, there is no price"),
        ("1039;39,25", "1039;39,25;1 €;x;1\r\n1040;1,0", "it has 41 rows, and the input 40"),
    ],
)
def test_a_change_to_text_is_found(passes, cross_check, report, old, new, fault):
    out = passes(report, "out.csv", missing=-200)
    out.write_bytes(out.read_bytes().replace(old.encode(), new.encode(), 1))
    (found,) = cross_check(report, out)
    assert found.endswith(fault)


@pytest.mark.parametrize("name", TABLES)
def test_every_type_of_parquet_raises_no_alarm(passes, tmp_path, name):
    def column(values, kind=None):
        return pa.array([*values, None] * 10, kind)

    day, moment = datetime.date(2020, 2, 29), datetime.datetime(2020, 1, 1, 1, 2, 3, 450000)
    table = {
        "flag": column([True, False, True]),
        "level": column("xyx").dictionary_encode(),
        "count": column([1, 2, 3], pa.int16()),
        "serial": column([2**60 + 1, 2**60 + 2, 3]),
        "price": column(map(decimal.Decimal, ["0.10", "1.15", "20.07"])),
        "day": column([day] * 3),
        "moment": column([moment] * 3, pa.timestamp("ns", "UTC")),
        "clock": column([moment.time()] * 3),
        "list": column([[1.0, np.nan], [], [3.0]]),
        "uuid": column([bytes([n] * 16) for n in range(3)], pa.uuid()),
        "blob": column([b"\xff", b"a", b"b"]),
    }
    pq.write_table(pa.table(table | NUMBERS), source := tmp_path / "in.parquet", row_group_size=7)
    passes(source, name)


@pytest.mark.parametrize("names", [("", "b"), ("a", ""), ("", "column_1"), (" a", "a ")])
def test_names_that_text_would_tidy_raise_no_alarm(passes, verify, tmp_path, names):
    pq.write_table(pa.table([*NUMBERS.values()], names), source := tmp_path / "in.parquet")
    out = passes(source, "out.csv", indicator=True)
    passes(source, "out.tsv")
    out.write_text(out.read_text().replace(f'"{names[0]}"', '"other"', 1))
    assert verify(source, out).faults == [f"there is no {names[0]}"]


def test_a_last_row_of_parquet_that_says_total_is_data(passes, tmp_path):
    table = pa.table({"kind": ["part"] * 39 + ["Total"], **NUMBERS})
    pq.write_table(table, source := tmp_path / "in.parquet")
    passes(source, "out.csv")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_rows_that_were_dropped_are_matched(passes, verify, tmp_path, name, tune):
    tune(chunk_rows=11, block_rows=11)
    frame = pd.DataFrame({"id": range(40), **NUMBERS, "label": GAPPY[:, 2]})
    frame.to_parquet(source := tmp_path / "in.parquet")
    out = passes(source, name, label="label", drop_discarded=True)
    if name == "out.parquet":
        kept = frame["label"].count()
        rewrite(out, with_column("id", pa.array(range(kept))))
        assert "observed cells differ from the input, first id[" in verify(source, out).faults[0]
        rewrite(out, lambda table: table[1:])
        fault = f"it has {kept - 1} rows, and the input {kept} that are not discarded"
        assert verify(source, out).faults == [fault]


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
@pytest.mark.parametrize("standardize", [False, True])
def test_gaps_that_xarray_does_not_mask_raise_no_alarm(passes, tmp_path, name, standardize):
    counts = np.arange(120).reshape(40, 3)
    declared = {
        "ranged": ("i2", counts, {"valid_range": np.array([2, 110], "i2"), "scale_factor": 0.1}),
        "physical": ("i2", counts, {"valid_max": np.float32(11), "scale_factor": np.float32(0.1)}),
        "unsigned": ("i1", counts * 2, {"_Unsigned": "true", "missing_value": np.int8(-18)}),
        "huge": ("f4", np.where(counts == 7, 1.00001e20, counts), {"missing_value": 1e20}),
        "marked": ("f4", np.where(counts == 7, -9.9, counts), {}),
        "cleared": ("i2", counts, {"missing_value": np.int16(5)}),
    }
    with netCDF4.Dataset(source := tmp_path / "in.nc", "w") as file:
        file.createDimension("n", 40), file.createDimension("d", 3)
        file.createVariable("site", str, ("d",))[:] = np.array(["é", "", "c"], object)
        file.createVariable("scalar", "f8")[...] = 1.5
        for key, (dtype, values, attrs) in declared.items():
            variable = file.createGroup("g").createVariable(key, dtype, ("n", "d"))
            variable.set_auto_maskandscale(False)
            variable[:] = values.astype(dtype)
            variable.setncatts(attrs)
    passes(source, name, missing="marked=-9.9", not_missing="cleared=5", standardize=standardize)


def test_text_and_flags_keep_their_values_in_netcdf(passes, source):
    others = {"code": np.array([b"ab", b"c"] * 20), "flag": GAPPY[:, 0] > 0}
    variables = {"x": (("n", "d"), GAPPY)} | {name: ("n", x) for name, x in others.items()}
    passes(write_dataset(source, variables, zarr_format=2), "out.nc")


def test_a_wrong_z_score_is_found(passes, cross_check, source):
    out = passes(write_array(source, curve(40, 3)), "out.zarr", standardize=True)
    middle = np.argsort(curve(40, 3)[:, 1])[20]
    zarr.open_array(out / "data", mode="r+")[middle, 1] += 0.001
    assert cross_check(source, out) == [CHANGED.format(1, f"data[{middle}, 1]")]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_zarr_that_xarray_refuses_is_compared(passes, cross_check, source, zarr_format, is_zipped):
    zarr.create_group(source, zarr_format=zarr_format)
    values = np.nan_to_num(GAPPY * 9, nan=-99).astype("i2")
    write_array(source / "x", values, fill_value=-99, zarr_format=zarr_format)
    write_array(source / "zeros", values % 2, fill_value=0, zarr_format=zarr_format)
    if is_zipped:
        source = shutil.make_archive(source, "zip", source.parent, source.name)
        assert zipfile.is_zipfile(source)
    out = passes(source, "out.zarr")
    zarr.open_array(out / "zeros", mode="r+")[39, 2] = 7
    assert cross_check(source, out) == [CHANGED.format(1, "zeros[39, 2]")]


def test_files_are_joined_by_their_times(passes, cross_check, tmp_path):
    for name, year, scale in [("a", 2001, 0.001), ("b", 2000, 0.002)]:
        time = ("time", np.arange(40), {"units": f"days since {year}-01-01", "bounds": "ends"})
        ends = ("time", "side"), np.arange(40)[:, None] + [0, 1]
        packing = {"dtype": "i2", "scale_factor": np.float32(scale), "_FillValue": -9999}
        dataset = xr.Dataset({"x": (("time", "d"), GAPPY), "ends": ends}, {"time": time})
        dataset.to_netcdf(tmp_path / f"in_{name}.nc", encoding={"x": packing})
    out = passes(tmp_path / "in_*.nc", "out.zarr")
    zarr.open_array(out / "time", mode="r+")[79] += 0.001
    assert cross_check(tmp_path / "in_*.nc", out) == [CHANGED.format(1, "time[79]")]


@pytest.mark.parametrize("name", ["out.parquet", "out.zarr"])
def test_a_column_keeps_the_role_that_its_job_gave_it(passes, verify, tmp_path, name, monkeypatch):
    def a_is_an_id(*args, roles=contents.table_variables, **options):
        found = roles(*args, **options)
        return found | {"a": replace(found["a"], role="id")}

    pq.write_table(pa.table(NUMBERS), source := tmp_path / "in.parquet")
    out = passes(source, name)
    monkeypatch.setattr(contents, "table_variables", a_is_an_id)
    found = verify(source, out)
    assert (found.faults, found.filled) == ([], np.isnan(GAPPY[:, :2]).sum())


def test_what_the_cross_check_cannot_read_is_named(impute, verify, tmp_path):
    (source := tmp_path / "in.csv").write_text("a, b\n" + '1, "x, y"\n, "x, y"\n' * 9)
    impute(source, out := tmp_path / "out.csv")
    found = verify(source, out)
    assert found.ok
    assert "Not compared" in str(found)
    assert found.unchecked[0].startswith("the files in the cross-check (CSV parse error")


def test_the_workers_compare_unless_only_the_client_has_the_file(
    client, passes, tmp_path, monkeypatch
):
    source, download = tmp_path / "in.parquet", tmp_path / "download.nc"
    here, compare = [], tables._compare_pair

    def local_only(self, patience=None):
        return "cannot see" if {source, download} & {*self.sentinels} else ""

    def noted(*args):
        here.append(1)  # a worker appends to a copy
        return compare(*args)

    pq.write_table(pa.table(NUMBERS), source)
    monkeypatch.setattr(tables, "_compare_pair", noted)
    with spoiled(client, lambda patch: patch.setattr(Preflight, "unseen", local_only)):
        passes(source, "out.nc")  # the workers get a copy of a table
        assert here == []
        monkeypatch.setattr(tables.TableCheck, "_at_hand", lambda _, x: shutil.copy(x, download))
        passes(source, "out.nc")
    assert here == [1]
