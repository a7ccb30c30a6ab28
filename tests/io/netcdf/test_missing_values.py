"""Which cells of a NetCDF file are gaps. Judged by netCDF4-python's mask."""

import json
import warnings

import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import Imputer, InputError
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.io.netcdf.reader import open_files
from tests.support.helpers import decoded, snapshot, write_array, write_dataset

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
outputs = pytest.mark.parametrize("output", ["out.nc", "out.zarr"])


def write(path, values, attrs=(), kind="NETCDF4", **options):
    """The variable `t`, with exactly these stored values and attributes."""
    with netCDF4.Dataset(path, "w", format=kind) as file:
        dims = [file.createDimension(*dim) for dim in zip("nd", values.shape, strict=False)]
        variable = file.createVariable("t", values.dtype, dims, **options)
        variable.set_auto_maskandscale(False)
        variable.setncatts(dict(attrs))
        variable[:] = values
    return path


def masked(path):
    with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
        return np.ma.masked_invalid(file["t"][:])


def read(path, **options):
    return decoded(path, **options) if path.is_dir() else xr.load_dataset(path, **options)


def our_gaps(path):
    source = open_files([path])
    raw = np.asarray(source.arrays["t"][:])
    return NumericEncoding.of(source.variables["t"]).decode(raw, np.dtype(float))[1]


@st.composite
def encodings(draw):
    """A file's format, values, attributes and `fill_value`, with attributes in the stored type."""
    kind = draw(st.sampled_from(["NETCDF4", "NETCDF4_CLASSIC", *CLASSIC]))
    newer = ["u1", "u2", "u4", "i8", "u8"] * (kind in ("NETCDF4", "NETCDF3_64BIT_DATA"))
    dtype = np.dtype(draw(st.sampled_from(["i1", "i2", "i4", "f4", "f8", *newer])))
    default = netCDF4.default_fillvals[dtype.str[1:]]
    if dtype.kind == "f":
        pool = [-9999, -1.5, 0, 0.1, 20, 3000.25, 1e20, default]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        near = (least, least + 1, default - 1, default, -6, -1, 0, 1, 100, most - 1, most)
        pool = [value for value in near if least <= value <= most]
    values = np.array(pool + [np.nan] * (dtype.kind == "f"), dtype)
    markers, attrs = st.sampled_from(values), {}
    if dtype.kind == "i" and draw(st.booleans()):
        attrs["_Unsigned"] = draw(st.sampled_from(["true", "True", "false"]))
    meant = f"u{dtype.itemsize}" if attrs.get("_Unsigned", "false") != "false" else dtype
    ends = draw(st.lists(st.sampled_from(pool), min_size=2, max_size=2))
    limits = np.sort(np.array(ends, dtype).view(meant)).view(dtype)
    optional = {
        "missing_value": np.array(draw(st.lists(markers, min_size=1, max_size=3)), dtype),
        "valid_range": limits,
        "valid_min": limits[0],
        "valid_max": limits[1],
        "scale_factor": draw(st.sampled_from([np.float32(0.01), -0.5])),
        "add_offset": 273.15,
    }
    attrs |= {name: value for name, value in optional.items() if draw(st.integers(0, 2)) == 0}
    return kind, values, attrs, draw(st.none() | st.just(False) | markers)


@settings(max_examples=500)
@given(encodings())
def test_our_gaps_are_the_mask_of_netcdf4(tmp_path_factory, encoding):
    pytest.importorskip("netCDF4", "1.7.6")  # earlier ones mask the default fill of bytes
    kind, values, attrs, fill_value = encoding
    path = tmp_path_factory.mktemp("encoding") / "in.nc"
    expected = np.ma.getmaskarray(masked(write(path, values, attrs, kind, fill_value=fill_value)))
    np.testing.assert_array_equal(our_gaps(path), expected)


@pytest.mark.parametrize(
    ("values", "attrs", "gaps"),
    [
        (np.array([0.1, 0.2], "f4"), {"missing_value": 0.1}, [True, False]),
        (np.array([0.1, 0.2], "f4"), {"valid_max": 0.1}, [False, True]),
        (np.array([1.0001e20, 2e20]), {"missing_value": 1e20}, [True, False]),
        (np.array([-1, 1], "i2").view("u2"), {"_Unsigned": "false"}, [False, False]),
        (np.array([-1, 9], "i1").view("u1"), {"_Unsigned": "false", "valid_max": 5}, [False, True]),
        (np.array([5, 50], "i2"), {"valid_range": np.array([9, 0], "i2")}, [False, True]),
        (np.array([900, 1100], "i2"), {"scale_factor": 0.1, "valid_max": 100.0}, [False, True]),
        (np.array([900, 1100], "i2"), {"scale_factor": -0.1, "valid_min": -100.0}, [False, True]),
        (np.array([-(2**63), 5]), {"units": "seconds"}, [True, False]),
    ],
)
def test_where_we_differ_from_netcdf4_on_purpose(tmp_path, values, attrs, gaps):
    assert our_gaps(write(tmp_path / "in.nc", values, attrs)).tolist() == gaps


@outputs
@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "f4", "f8"])
def test_cells_that_were_never_written_are_gaps(impute, verify, tmp_path, output, dtype):
    with netCDF4.Dataset(source := tmp_path / "in.nc", "w") as file:
        dims = file.createDimension("n", 4), file.createDimension("d", 2)
        variable = file.createVariable("t", dtype, dims)
        variable.scale_factor = 0.5
        variable[:3, 0] = 18, 19, 23
    summary = impute(source, out := tmp_path / output)
    assert (summary.gaps, summary.filled) == (5, 1)
    np.testing.assert_array_equal(read(out)["t"].T, [[18, 19, 23, 20], [np.nan] * 4])
    assert verify(source, out).ok
    if output == "out.nc":
        with netCDF4.Dataset(out) as file:
            assert file["t"][:].mask[:, 1].all()


@outputs
def test_a_default_fill_is_declared_only_where_gaps_stay(impute, tmp_path, output):
    fill = netCDF4.default_fillvals["i4"]
    arrays = {"full": [[1, 2], [3, fill]], "half": [[1, fill], [3, fill]]}
    xr.Dataset({k: (("n", "d"), np.array(v, "i4")) for k, v in arrays.items()}).to_netcdf(
        tmp_path / "in.nc"
    )
    impute(tmp_path / "in.nc", tmp_path / output)
    result = read(tmp_path / output)
    np.testing.assert_array_equal(result["full"], np.array([[1, 2], [3, 2]], "i4"), strict=True)
    np.testing.assert_array_equal(result["half"], [[1, np.nan], [3, np.nan]])


def test_a_default_fill_that_xarray_has_unpacked_is_a_gap(tmp_path):
    values = np.array([[1800, -32767], [2200, -32767], [-32767, -32767]], "i2")
    path = write(tmp_path / "in.nc", values, {"scale_factor": np.float32(0.01)})
    Imputer("mean").fit_transform(xr.load_dataset(path)).to_netcdf(tmp_path / "out.nc")
    expected = [[18, np.nan], [22, np.nan], [20, np.nan]]
    np.testing.assert_allclose(read(tmp_path / "out.nc")["t"], expected, rtol=1e-6)


def test_nat_among_durations_is_a_gap(impute, source, out):
    waits = np.array([[10, "NaT"], [30, "NaT"], ["NaT", "NaT"]], "m8[s]")
    impute(write_dataset(source, {"t": (("n", "d"), waits)}), out)
    waits[2, 0] = 20
    np.testing.assert_array_equal(decoded(out, decode_timedelta=True)["t"], waits)


@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_the_mask_of_a_dask_array_marks_gaps(dtype):
    values = np.ma.masked_equal(np.array([[1], [3], [99]], dtype), 99)
    filled = Imputer("mean").fit_transform(da.from_array(values, chunks=2)).compute()
    np.testing.assert_array_equal(np.asarray(filled), [[1], [3], [2]])


@outputs
@pytest.mark.parametrize("declaration", ["_FillValue", "missing_value"])
@pytest.mark.parametrize(
    ("stored", "meant", "unsigned", "column"),
    [("u1", "i1", "false", [-5, 1, -2]), ("i1", "u1", "true", [100, 200, 150])],
)
def test_unsigned_is_honoured_both_ways(
    impute, tmp_path, output, declaration, stored, meant, unsigned, column
):
    marker = np.uint8(156).view(stored)
    values = np.full((3, 2), marker)
    values[:2, 0] = np.array(column[:2], meant).view(stored)
    attrs = {"_Unsigned": unsigned, declaration: marker}
    fill_value = attrs.pop("_FillValue", None)
    impute(write(tmp_path / "in.nc", values, attrs, fill_value=fill_value), tmp_path / output)
    np.testing.assert_array_equal(read(tmp_path / output)["t"].T, [column, [np.nan] * 3])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zeros_that_stay_gaps_are_declared_in_netcdf(impute, tmp_path, source, zarr_format):
    counts = ("n", "d"), np.array([[4, 0], [8, 0], [0, 0]], "i2")
    encoding = {name: {"_FillValue": 0} for name in ("t", "copied")}
    write_dataset(
        source, {"t": counts, "copied": counts}, zarr_format=zarr_format, encoding=encoding
    )
    impute(source, tmp_path / "out.nc", missing=0, ignore="copied")
    result = read(tmp_path / "out.nc")
    np.testing.assert_array_equal(result["t"].T, [[4, 8, 6], [np.nan] * 3])
    np.testing.assert_array_equal(result["copied"], decoded(source)["copied"])


@pytest.mark.parametrize("kind", CLASSIC)
@pytest.mark.parametrize("records", [[], ["i2"], ["i1", "f8", "i2"]])
def test_a_classic_file_that_lacks_any_value_is_refused(tmp_path, kind, records):
    with netCDF4.Dataset(path := tmp_path / "in.nc", "w", format=kind) as file:
        file.setncatts({"title": "odd", "levels": np.arange(3, dtype="i2")})
        time, d = file.createDimension("time", None), file.createDimension("d", 3)
        file.createVariable("fixed", "i2", [d])[:] = 77
        for dtype in records:
            variable = file.createVariable(f"v{dtype}", dtype, [time, d])
            variable.units, variable[:5] = "K", np.full((5, 3), 77)
    whole = path.read_bytes()
    end = whole.rindex(bytes([77])) + 1  # only padding follows the last value
    (tmp_path / "unpadded.nc").write_bytes(whole[:end])
    assert len(open_files([tmp_path / "unpadded.nc"]).variables) == 1 + len(records)
    for length in range(end):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated"):
            open_files([path])


@pytest.mark.parametrize(
    ("values", "limits"),
    [
        (np.array([18.5, 21.5, np.nan]), np.array([1000, 3000], "i2")),
        (np.array([-0.25, 0.5, 0.5, 0.75, np.nan], "f4"), np.array([0, 10000], "i2")),
    ],
)
def test_packed_limits_on_unpacked_values_must_be_settled(impute, verify, tmp_path, values, limits):
    source, out = write(tmp_path / "in.nc", values, {"valid_range": limits}), tmp_path / "out.nc"
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"other units.*`not_missing='t=valid_range'`"):
        impute(source, out)
    assert snapshot(tmp_path) == before
    impute(source, out, not_missing="t=valid_range")
    assert masked(out).tolist() == [*values[:-1], np.nanmean(values)]
    assert verify(source, out).ok


def test_a_doubted_range_can_be_confirmed(impute, source, out):
    write_array(source, np.array([-0.5, 2, 4]), attributes={"valid_range": [0, 5000]})
    with pytest.raises(InputError, match="`missing='data=valid_range'`"):
        impute(source, out)
    impute(source, out, missing="valid_range")
    np.testing.assert_array_equal(decoded(out)["data"], [3, 2, 4])


def test_a_range_that_the_type_cannot_meet_is_refused(tmp_path):
    path = write(tmp_path / "in.nc", np.array([1, 2], "u1"), {"valid_range": [1000, 3000]})
    with pytest.raises(InputError, match="no uint8 value can meet"):
        our_gaps(path)


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (np.array([0.5, 2999.5, -999]), {"valid_range": np.array([0, 3000], "i2")}),
        (np.array([0.5, 99.5, -0.25]), {"valid_range": np.array([0, 100], "i2")}),
        (np.array([14000, 15000, 9], "u2"), {"scale_factor": 0.02, "valid_range": [7500.0, 65535]}),
    ],
)
def test_a_range_whose_units_are_plain_needs_no_option(tmp_path, values, attrs):
    assert our_gaps(write(tmp_path / "in.nc", values, attrs)).tolist() == [False, False, True]


def test_float_limits_that_could_be_packed_or_physical_must_be_settled(tmp_path):
    attrs = {"scale_factor": 0.0001, "valid_range": [-2000.0, 10000.0]}
    assert not our_gaps(write(tmp_path / "a.nc", np.array([-2000, 9000], "i2"), attrs)).any()
    with pytest.raises(InputError, match="rejects values such as -3000"):
        our_gaps(write(tmp_path / "b.nc", np.array([-3000, 9000], "i2"), attrs))


def test_a_limit_changes_sides_with_a_negative_scale():
    array = xr.DataArray([-1.0, -3, -20, np.nan], attrs={"valid_max": np.int16(1000)})
    array.encoding = {"scale_factor": -0.01}
    np.testing.assert_array_equal(Imputer("mean").fit_transform(array), [-1, -3, -2, -2])


def strict_json(path):
    def refuse(word):
        raise AssertionError(f"{path} has a bare {word}")

    return json.loads(path.read_text(), parse_constant=refuse)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("marker", [np.nan, np.inf, [np.nan, -77.0]])
@pytest.mark.filterwarnings("ignore:variable .* has multiple fill values")
def test_nan_and_infinity_in_attributes_give_valid_json(
    impute, tmp_path, source, out, zarr_format, marker
):
    gap = np.ravel(marker)[-1]
    attrs = {"missing_value": marker, "valid_range": [0, np.inf], "notes": {"low": -np.inf}}
    array = ("n", "d"), [[1, gap], [3, gap], [gap, gap]], attrs
    write_dataset(source, {"t": array, "copy": array}, attrs={"a": np.nan}, zarr_format=zarr_format)
    impute(source, out, ignore="copy")
    names = ("zarr.json", ".zattrs", ".zarray", ".zmetadata")
    assert [strict_json(path) for path in out.rglob("*") if path.name in names]
    result = decoded(out)
    np.testing.assert_array_equal(result["t"].T, [[1, 3, 2], [np.nan] * 3])
    np.testing.assert_array_equal(result["copy"].T, [[1, 3, np.nan], [np.nan] * 3])
    assert result.attrs["a"] == "NaN"

    impute(out, tmp_path / "again.nc", variables="copy")
    with netCDF4.Dataset(tmp_path / "again.nc") as file:
        assert file["copy"].valid_range.tolist() == [0, np.inf]
        assert file["copy"][:, 0].tolist() == [1, 3, 2]


def test_nan_and_infinity_in_attributes_reach_a_netcdf_output(impute, tmp_path):
    attrs = {"missing_value": np.float32("nan"), "ends": np.array([-np.inf, 1], "f4")}
    source = write(tmp_path / "in.nc", np.array([1, np.nan], "f4"), attrs, fill_value=np.nan)
    impute(source, tmp_path / "out.nc")
    with netCDF4.Dataset(source) as before, netCDF4.Dataset(tmp_path / "out.nc") as after:
        assert repr(vars(after["t"])) == repr(vars(before["t"]))
