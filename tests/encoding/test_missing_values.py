"""The rule for gaps, packing, and cells that must stay missing. Judged by xarray's decoding."""

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import Imputer, InputError
from filler_dist.encoding.numeric import MissingValueSpec, NumericEncoding
from filler_dist.source import Variable
from tests.support.helpers import curve, decoded, hide, snapshot, stored, write_array, write_dataset

CUBE = ("time", "y", "x")
formats = pytest.mark.parametrize("zarr_format", [2, 3])


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_zeros_in_a_bare_format_2_array_stay_data(impute, source, out, dtype):
    values = np.array([[0, 0], [0, 0], [6, 3], [-1, 0]], dtype)
    write_array(source, values, zarr_format=2, chunks=(2, 2), fill_value=0)
    assert impute(source, out, missing=-1).filled == 1
    np.testing.assert_array_equal(decoded(out)["data"], [[0, 0], [0, 0], [6, 3], [2, 0]])
    assert decoded(out)["data_imputed"].dtype == bool


def test_zeros_that_xarray_would_mask_must_be_settled(impute, tmp_path, source, out):
    write_dataset(
        source,
        {"x": ("row", [0.0, 4, 8, np.nan])},
        zarr_format=2,
        encoding={"x": {"_FillValue": None}},
    )
    zarr.create_array(source / "x", data=np.array([0.0, 4, 8, np.nan]), fill_value=0, zarr_format=2,
                      attributes={"_ARRAY_DIMENSIONS": ["row"]}, overwrite=True)  # fmt: skip
    with pytest.raises(InputError, match=r"`missing=0` .* `not_missing=0`"):
        impute(source, out)
    assert not out.exists()
    impute(source, out, not_missing=0)
    np.testing.assert_array_equal(decoded(out)["x"], [0, 4, 8, 4])
    impute(source, out, missing=0, overwrite=True)
    np.testing.assert_array_equal(decoded(out)["x"], [6, 4, 8, 6])


@formats
@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize(
    ("declaration", "options", "rule"),
    [
        ({"attributes": {"_FillValue": -77}}, {}, "-77 (_FillValue)"),
        ({"attributes": {"missing_value": -77}}, {}, "-77 (missing_value)"),
        ({"attributes": {"missing_value": [-5, -77]}}, {}, "-77 (missing_value)"),
        ({"fill_value": -77}, {}, "-77 (fill_value)"),
        ({"attributes": {"valid_range": [0, 10]}}, {}, "below 0 (valid range)"),
        ({"attributes": {"valid_min": 0}}, {}, "below 0 (valid range)"),
        ({}, {"missing": -77}, "-77 (--missing)"),
    ],
)
@pytest.mark.filterwarnings("ignore:variable 'data' has multiple fill values")
def test_each_kind_of_gap(impute, source, out, zarr_format, dtype, declaration, options, rule):
    values = np.array([[0, -77], [10, -77], [-77, -77]], dtype)
    summary = impute(
        write_array(source, values, zarr_format=zarr_format, **declaration), out, **options
    )
    assert rule in summary.gap_rules["data"]
    np.testing.assert_array_equal(decoded(out)["data"], [[0, np.nan], [10, np.nan], [5, np.nan]])


@pytest.mark.parametrize("marker", ["NaN", 1e20, 0.5])
def test_a_marker_that_the_dtype_cannot_hold_eats_no_data(impute, source, out, marker):
    write_array(source, np.array([[0], [2]], "i2"), attributes={"missing_value": marker})
    assert impute(source, out).gaps == 0
    np.testing.assert_array_equal(decoded(out)["data"], [[0], [2]])


@formats
def test_a_declared_marker_can_be_data(impute, source, out, zarr_format):
    write_array(source, np.array([[255], [55], [7]], "u1"), fill_value=255, zarr_format=zarr_format)
    impute(source, out, not_missing=255, missing=7)
    np.testing.assert_array_equal(decoded(out)["data"], [[255], [55], [155]])


def test_a_marker_for_one_column(impute, source, out):
    values = np.array([[0.0, 0], [2, 2], [4, 4]])
    write_dataset(source, {"x": (("row", "f"), values)}, coords={"f": ["age", "debt"]})
    impute(source, out, missing="age=0")
    np.testing.assert_array_equal(decoded(out)["x"], [[3, 0], [2, 2], [4, 4]])


@formats
@pytest.mark.parametrize("method", ["mean", "filler"])
def test_packed_integers_are_filled_in_physical_units(impute, source, out, zarr_format, method):
    truth = curve().astype(float) * 20 + 280
    gappy = hide(truth)
    gappy[:, 0] = np.nan
    packing = {"dtype": "i2", "scale_factor": -0.01, "add_offset": 280.0, "_FillValue": -32768}
    write_dataset(
        source, {"t": (("row", "f"), gappy)}, encoding={"t": packing}, zarr_format=zarr_format
    )
    impute(source, out, method=method, steps=200)

    before, after, observed = decoded(source)["t"], decoded(out)["t"], ~np.isnan(gappy)
    assert {key: after.encoding[key] for key in packing} == packing
    np.testing.assert_array_equal(stored(out, "t")[observed], stored(source, "t")[observed])
    assert after[:, 0].isnull().all()
    if method == "mean":
        np.testing.assert_allclose(after, before.fillna(before.mean("row")), atol=0.00501)
    else:
        assert np.abs(after - truth)[:, 1:].mean() < 1


def test_unsigned_bytes(impute, source, out):
    values = np.array([[100], [200], [255]], "u1").view("i1")
    impute(write_array(source, values, attributes={"_Unsigned": "true", "_FillValue": -1}), out)
    np.testing.assert_array_equal(decoded(out)["data"], [[100], [200], [150]])


def test_the_valid_range_of_unpacked_data_is_in_packed_units():
    array = xr.DataArray(
        [280.0, 290, 400, np.nan], attrs={"valid_range": np.array([0, 1000], "i2")}
    )
    array.encoding = {"scale_factor": 0.01, "add_offset": 280.0}
    np.testing.assert_array_equal(Imputer("mean").fit_transform(array), [280, 290, 285, 285])


@given(
    st.sampled_from(["i1", "u1", "i8", "f2", "f4"]),
    st.lists(st.integers(0, 127), max_size=4),
    st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=8),
    st.tuples(st.integers(-500, 0), st.integers(127, 500)),
)
def test_any_estimate_is_stored_in_range_and_off_the_markers(dtype, markers, estimates, bounds):
    encoding = NumericEncoding.of(
        Variable("x", ("row",), (1,), np.dtype(dtype)), [MissingValueSpec(str(m)) for m in markers]
    )
    low, high = (np.array([end + step], float) for end, step in zip(bounds, (-1, 1), strict=True))
    values = np.array([*estimates, *markers], float)[:, None]
    raw = encoding.encode(values, low, high)
    assert not encoding.decode(raw, np.dtype(float))[1].any()
    limits = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype)
    wanted = values.clip(max(low[0], limits.min), min(high[0], limits.max))
    assert (np.abs(raw - wanted) <= len(markers) + 0.5).all()


@pytest.mark.parametrize("marker", ["-9999", "-999", "-200", "1e20", "9.97e36"])
@pytest.mark.parametrize("with_model", [False, True])
def test_an_undeclared_marker_must_be_settled(impute, tmp_path, source, out, marker, with_model):
    values = curve() * 40
    options = {"model": Imputer("mean").fit(values)} if with_model else {}
    values[::50, 1] = 9.969209968386869e36 if marker == "9.97e36" else float(marker)
    write_array(source, values)
    before = snapshot(tmp_path)
    with pytest.raises(
        InputError,
        match=rf"8 times.*data\[1\].*`missing='?{marker}'?` .*`not_missing='?{marker}'?` ",
    ):
        impute(source, out, **options)
    assert snapshot(tmp_path) == before
    assert impute(source, out, missing=marker, **options).filled == 8
    assert impute(source, out, not_missing=marker, overwrite=True, **options).filled == 0


def test_a_conventional_value_among_its_like_is_data():
    values = np.arange(-200.0, 200).repeat(2)[:, None]
    np.testing.assert_array_equal(Imputer("mean").fit_transform(values), values)


@pytest.fixture
def sea():
    """Ice is never observed in the first row of cells, although the temperature is."""
    sst, ice = (hide(curve(12, 20, seed), 0.2, seed).reshape(12, 4, 5) for seed in (1, 2))
    ice[:, 0] = np.nan
    return {"sst": (CUBE, sst), "ice": (CUBE, ice)}


@pytest.mark.parametrize("sample_dims", ["time", "y,x", "time,y,x", "x,time,y"])
def test_a_variable_stays_missing_where_it_is_never_observed(
    impute, source, out, sea, sample_dims, tune
):
    tune(block_cells=40)
    write_dataset(source, sea, encoding={name: {"chunks": (1, 2, 5)} for name in sea})
    impute(source, out, sample_dims=sample_dims)
    ice, has_sst = stored(out, "ice"), ~np.isnan(sea["sst"][1])
    assert np.isnan(ice[:, 0]).all()
    assert not np.isnan(ice[:, 1:][has_sst[:, 1:]]).any()


@pytest.mark.parametrize("form", ["variable", "file", "flag value", "flag bit"])
def test_keep_missing(impute, tmp_path, source, out, sea, form):
    land = np.arange(20).reshape(4, 5) % 3 == 0
    flags = {"flag_meanings": "sea land"}
    extra, mask = {
        "variable": ((("x", "y"), np.where(land, 1, np.nan).T), "mask"),
        "file": (None, f"{tmp_path / 'masks.zarr'}:land"),
        "flag value": ((("y", "x"), land + 4, flags | {"flag_values": [4, 5]}), "land"),
        "flag bit": ((("y", "x"), land * 2 + 1, flags | {"flag_masks": [1, 2]}), "land"),
    }[form]
    write_dataset(tmp_path / "masks.zarr", {"land": (CUBE, land[None])})
    write_dataset(source, {"sst": sea["sst"]} | ({"mask": extra} if extra else {}))
    summary = impute(source, out, keep_missing=mask)
    kept = np.isnan(sea["sst"][1]) & land
    np.testing.assert_array_equal(np.isnan(stored(out, "sst")), kept)
    assert summary.left == {"under --keep-missing": kept.sum()}


def test_a_mask_on_another_grid_is_refused(impute, tmp_path, source, out, sea):
    write_dataset(source, sea, coords={"y": np.arange(4.0)})
    masks = {"land": ("y", np.ones(4)), "other": ("z", np.ones(3))}
    write_dataset(tmp_path / "masks", masks, coords={"y": np.arange(4.0)[::-1]})
    for name, message in [
        ("land", "differs from the data's"),
        ("other", "does not fit"),
        ("no", "Choose from"),
    ]:
        with pytest.raises(InputError, match=message):
            impute(source, out, keep_missing=f"{tmp_path / 'masks'}:{name}")


def test_categorical_and_ignored_columns_of_an_array(impute, source, out):
    values = np.array([[1, 10, 1], [1, 20, 2], [7, 30, np.nan], [np.nan] * 3, [np.nan, 40, 3]])
    summary = impute(write_array(source, values), out, categorical="0", ignore="data[2]")
    np.testing.assert_array_equal(stored(out)[3], [1, 25, np.nan])
    assert summary.left == {"in the label or an ignored column": 2}
    with pytest.raises(InputError, match="more than 100,000 levels"):
        Imputer("mean", categorical=0).fit(np.arange(100_001.0)[:, None])
