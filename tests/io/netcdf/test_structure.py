"""What a NetCDF file holds besides measurements, and what a NetCDF output cannot hold."""

import ctypes
import json
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from filler_dist import Imputer, InputError
from filler_dist.encoding.conventions import assign_roles
from filler_dist.source import NUMBER, Variable
from tests.support.helpers import decoded, snapshot, write_array, write_dataset

GAPPY = [1, np.nan, 3, 2]
CLOUDS = {"clear": 0, "cirrus": 10, "low stratus": 20, "missing": 255}


@pytest.fixture
def file(tmp_path):
    """in.nc, open for writing, with something to fill."""
    dataset = netCDF4.Dataset(tmp_path / "in.nc", "w")
    dataset.createDimension("n", 4)
    dataset.createVariable("t", "f4", ["n"])[:] = GAPPY
    return dataset


@pytest.fixture
def clouds(file, tmp_path):
    with file:
        kinds = file.createEnumType("u1", "cloud_t", CLOUDS)
        cloud = file.createVariable("cloud", kinds, ["n"], fill_value=255)
        cloud[:] = np.array([255, 0, 20, 20], "u1")
        # The cells that are never written hold a value that is no member.
        sides = file.createEnumType("i2", "side_t", {"left": 1, "right": 2})
        file.createGroup("g").createVariable("side", sides, ["n"])[:2] = np.array([1, 2], "i2")
    return tmp_path / "in.nc"


@pytest.mark.parametrize(("options", "first"), [({}, None), ({"variables": "cloud"}, 20)])
def test_an_enum_holds_a_level_or_a_gap_in_its_own_type(
    impute, verify, tmp_path, clouds, options, first
):
    impute(clouds, out := tmp_path / "out.nc", **options)
    assert verify(clouds, out).ok
    with netCDF4.Dataset(out) as result:
        cloud = result["cloud"]
        assert (cloud.datatype.name, cloud.datatype.enum_dict) == ("cloud_t", CLOUDS)
        assert (cloud[:].tolist(), cloud.ncattrs()) == ([first, 0, 20, 20], ["_FillValue"])
        assert result["g/side"][:].tolist() == [1, 2, None, None]
        assert result["g/side"].datatype.enum_dict == {"left": 1, "right": 2}
        assert list(result.enumtypes) == ["cloud_t", "side_t"]


def test_an_enum_becomes_flags_in_zarr(impute, clouds, out):
    impute(clouds, out)
    cloud = decoded(out)["cloud"]
    np.testing.assert_array_equal(cloud, [np.nan, 0, 20, 20])
    assert cloud.flag_values == [0, 10, 20, 255]
    assert cloud.flag_meanings == "clear cirrus low_stratus missing"


def test_an_enum_in_memory_is_copied(clouds):
    filled = Imputer("mean").fit_transform(xr.load_dataset(clouds))
    np.testing.assert_array_equal(filled["cloud"], [np.nan, 0, 20, 20])


def test_a_coordinate_in_a_parent_group_is_copied(impute, tmp_path, file):
    with file:
        variable = file.createGroup("a/b").createVariable("x", "f4", ["n"])
        variable.coordinates, variable[:] = "t", GAPPY
    impute(tmp_path / "in.nc", tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as result:
        np.testing.assert_array_equal(result["t"][:], GAPPY)
        np.testing.assert_array_equal(result["a/b/x"][:], [1, 2, 3, 2])


@pytest.mark.parametrize(
    ("attrs", "structure"),
    [
        ({"coordinates": "x"}, ["a/x"]),
        ({"coordinates": "y z"}, ["y", "a/b/z"]),
        ({"coordinates": ["/x", "../../c/x"]}, ["x", "c/x"]),
        ({"coordinates": "c/x"}, []),
        ({"grid_mapping": "y: z"}, ["y", "a/b/z"]),
        ({"cell_measures": "y: z"}, ["a/b/z"]),
        ({"formula_terms": "a: y b:z"}, ["y", "a/b/z"]),
        ({"node_coordinates": "y", "face_node_connectivity": "z"}, ["y", "a/b/z"]),
        ({"node_count": "x", "part_node_count": "y", "interior_ring": "z"}, ["y", "a/x", "a/b/z"]),
        ({"sample_dimension": "obs"}, ["a/b/v"]),
        ({"instance_dimension": "station"}, ["a/b/v"]),
        ({"compress": "lat lon"}, ["a/b/v"]),
        ({"axis": "Z"}, ["a/b/v"]),
        ({"standard_name": "latitude"}, ["a/b/v"]),
        ({"standard_name": "air_temperature status_flag"}, ["a/b/v"]),
        ({"ancillary_variables": "z", "standard_name": "air_temperature standard_error"}, []),
    ],
)
def test_what_the_metadata_names_as_structure_is_no_measurement(attrs, structure):
    variables = [
        Variable(path, ("n",), (4,), np.dtype("f4"), attrs if path == "a/b/v" else {})
        for path in ("x", "y", "a/x", "c/x", "a/b/z", "a/b/v")
    ]
    roles = assign_roles(variables, {})
    assert [path for path, variable in roles.items() if variable.role != NUMBER] == structure


def add_ragged_and_compound(file):
    file.createDimension("one", 1)
    ragged = file.createVLType("f4", "ragged_t")
    rows = file.createVariable("rows", ragged, ["n"])
    for row in range(3):
        rows[row] = np.array([0.1, np.nan, 3], "f4")[: row + 1]
    file.createVariable("lone", ragged, ["one"])[0] = np.ones(2, "f4")
    file.createVariable("scalar", ragged)[...] = np.ones(3, "f4")
    pair = file.createCompoundType(np.dtype([("a", "i1"), ("b", "f8")]), "pair_t")
    nest = np.dtype([("pair", pair.dtype), ("name", "S1", (2,)), ("v", "f4", (2,))])
    nested = file.createVariable("nested", file.createCompoundType(nest, "nest_t"), ["n"])
    nested.set_auto_chartostring(False)
    nested[:] = np.array([((n, 0.5), [b"a", b"b"], [n, 2]) for n in range(4)], nested.dtype)
    file.createVariable("pairs", pair, ["n"])[:] = np.array([(1, 0.5)] * 4, pair.dtype)
    file.origin = np.array((1, 2.5), pair.dtype)


def test_ragged_and_compound_variables_are_carried_to_netcdf(impute, verify, tmp_path, file):
    with file:
        add_ragged_and_compound(file)
    impute(source := tmp_path / "in.nc", out := tmp_path / "out.nc")
    assert verify(source, out).ok
    with netCDF4.Dataset(source) as before, netCDF4.Dataset(out) as after:
        assert after["t"][:].tolist() == [1, 2, 3, 2]
        assert after.origin == before.origin
        for name in ("rows", "lone", "scalar", "nested", "pairs"):
            assert after[name].datatype.name == before[name].datatype.name
            assert repr(after[name][...]) == repr(before[name][...])


def test_a_type_that_zarr_lacks_is_refused(impute, tmp_path, out, file):
    with file:
        add_ragged_and_compound(file)
    with pytest.raises(InputError, match=r"Zarr cannot hold rows.*\.nc"):
        impute(tmp_path / "in.nc", out)
    assert [path.name for path in tmp_path.iterdir()] == ["in.nc"]


def test_plain_records_are_carried_to_zarr(impute, tmp_path, out, file):
    with file:
        pair = file.createCompoundType(np.dtype([("a", "i1"), ("b", "f8")]), "pair_t")
        file.createVariable("pairs", pair, ["n"])[:] = np.array([(1, 0.5)] * 4, pair.dtype)
    impute(tmp_path / "in.nc", out)
    assert zarr.open_array(out / "pairs")[:].tolist() == [(1, 0.5)] * 4


def test_a_variable_that_the_library_would_skip_is_refused(impute, tmp_path, file):
    library, opaque = ctypes.CDLL(netCDF4._netCDF4.__file__), ctypes.c_int()
    with file:  # Python has no call that makes an opaque type
        library.nc_def_opaque(file._grpid, ctypes.c_size_t(4), b"blob_t", ctypes.byref(opaque))
        assert library.nc_def_var(file._grpid, b"blob", opaque, 0, None, None) == 0
    with pytest.raises(InputError, match="cannot read the type of blob"):
        impute(tmp_path / "in.nc", tmp_path / "out.nc")


def test_the_fill_value_of_text_is_kept(impute, tmp_path, out, file):
    with file:
        file.createVariable("name", str, ["n"], fill_value="none")[0] = "Ada"
        file.createVariable("letter", "S1", ["n"], fill_value=b"?")[0] = b"A"
    impute(tmp_path / "in.nc", tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as result:
        assert (result["name"]._FillValue, result["letter"]._FillValue) == ("none", b"?")
    impute(tmp_path / "in.nc", out)
    assert decoded(out)["name"].values.tolist() == ["Ada", "none", "none", "none"]


def test_attributes_that_netcdf_lacks_are_written_as_json(impute, tmp_path, source):
    foreign = {"flags": [True, False], "mixed": [1, "a"], "holes": [1, None], "huge": 2**70}
    foreign |= {"yes": True, "nothing": None, "rows": [[1], [2, 3]], "nul": "a\0b"}
    native = {"words": ["a", "b"], "numbers": [1, 2.5], "none": []}
    write_dataset(source, {"t": ("n", GAPPY, foreign | native)}, attrs=foreign | native)
    impute(source, tmp_path / "out.nc")
    with netCDF4.Dataset(tmp_path / "out.nc") as result:
        for node in (result, result["t"]):
            assert {name: json.loads(node.getncattr(name)) for name in foreign} == foreign
            assert {name: list(node.getncattr(name)) for name in native} == native


@pytest.mark.parametrize(
    ("name", "dim", "attribute", "message"),
    [
        ("t", "n", "m/s", "an attribute of t, 'm/s'"),
        ("t", "n", "_NCProperties", "an attribute of t, '_NCProperties'"),
        ("t", "a/b", "units", "the dimension 'a/b'"),
        ("(t)", "n", "units", r"the variable '\(t\)'"),
        ("t" * 250, "n", "units", "the variable 't+_imputed'"),
        ("#g/t", "n", "units", "the group '#g'"),
    ],
)
def test_a_name_that_netcdf_cannot_hold_stops_the_job_before_any_work(
    impute, tmp_path, source, monkeypatch, name, dim, attribute, message
):
    monkeypatch.delattr("filler_dist.jobs.run.Connection.plan")
    write_array(
        source, np.array(GAPPY), name=name, dimension_names=[dim], attributes={attribute: 1}
    )
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"NetCDF cannot hold {message}.*write Zarr"):
        impute(source, tmp_path / "out.nc")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("cell", ["a\0b", b"\xff\xfe"])
def test_text_that_netcdf_would_change_is_refused(impute, tmp_path, source, cell):
    write_dataset(source, {"t": ("n", GAPPY), "note": ("n", [cell] * 4)}, zarr_format=2)
    with pytest.raises(InputError, match=r"NetCDF cannot hold the text .* of note"):
        impute(source, tmp_path / "out.nc")


OPEN_AGAIN_AND_AGAIN = """
import gc, sys
from pathlib import Path
from filler_dist.io.netcdf.reader import open_files

first = open_files([Path(sys.argv[1])])
for _ in range(10):
    assert open_files([Path(sys.argv[1])]).arrays["name"].values.tolist() == list("abcd")
    gc.collect()
"""


def test_a_file_with_strings_can_be_opened_while_it_is_open(tmp_path):
    xr.Dataset({"name": ("n", list("abcd"))}, {"n": list("wxyz")}).to_netcdf(tmp_path / "in.nc")
    subprocess.run([sys.executable, "-c", OPEN_AGAIN_AND_AGAIN, tmp_path / "in.nc"], check=True)


def write_periods(folder, calendars, year=2000):
    for number, calendar in enumerate(calendars):
        attrs = {"units": f"days since {year}-0{number + 1}-01"}
        time = "time", np.arange(4), attrs | ({"calendar": calendar} if calendar else {})
        xr.Dataset({"t": ("time", GAPPY)}, {"time": time}).to_netcdf(folder / f"{number}.nc")
    return folder / "*.nc"


@pytest.mark.parametrize(
    "calendars",
    [
        ("standard", "gregorian"),
        (None, "Gregorian"),
        ("365_day", "NOLEAP"),
        ("all_leap", "366_day"),
        ("proleptic_gregorian", "standard"),
    ],
)
def test_names_of_one_calendar_are_joined(impute, tmp_path, out, calendars):
    impute(write_periods(tmp_path, calendars), out)
    result = decoded(out, decode_times=False)
    assert result["time"].values.tolist() == [0, 1, 2, 3, 31, 32, 33, 34]
    assert result["t"].values.tolist() == [1, 2, 3, 2] * 2


@pytest.mark.parametrize(
    ("calendars", "year"),
    [(("noleap", "standard"), 2000), (("proleptic_gregorian", "standard"), 1500)],
)
def test_calendars_that_differ_are_refused(impute, tmp_path, out, calendars, year):
    with pytest.raises(InputError, match="different calendars"):
        impute(write_periods(tmp_path, calendars, year), out)


EXPORT_WITHIN_A_LIMIT = """
import resource, sys
from pathlib import Path
from filler_dist.io.zarr.reader import open_store
from filler_dist.io.netcdf.export import write_netcdf

store, folder = open_store(Path(sys.argv[1])), Path(sys.argv[1]).parent
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
write_netcdf(store, store, folder / "out.nc", lambda done, total: None)
"""


@pytest.mark.parametrize("limit", [0, 100_000])
def test_an_export_that_runs_out_of_room_names_the_cause(source, limit):
    write_array(source, np.random.default_rng(0).random(100_000))
    command = [sys.executable, "-B", "-c", EXPORT_WITHIN_A_LIMIT, source, str(limit)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.endswith("OSError: [Errno 27] File too large\n")
