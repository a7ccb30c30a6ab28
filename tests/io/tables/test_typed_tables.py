"""Parquet files and data frames, whose types and metadata say what their cells mean."""

import datetime
import struct
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import xarray as xr

from filler_dist import Imputer, InputError
from tests.support.helpers import decoded

END_OF_TIME = datetime.datetime(9999, 12, 31)
SUFFIXES = ["", "Jr", "Jr", "Jr", " ", None, "NA"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.parquet"


def write(path, columns, **options):
    """Beside the columns goes `x`, whose first cell is a gap and whose mean is 2."""
    rows = len(next(iter(columns.values())))
    pq.write_table(pa.table(columns | {"x": [None] + [2.0] * (rows - 1)}), path, **options)


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_timestamps_keep_their_far_years_and_their_nanoseconds(
    impute, verify, path, store_schema
):
    columns = {
        "until": pa.array([END_OF_TIME, None, datetime.datetime(2020, 1, 1, 0, 0, 0, 7)]),
        "at": pa.array([1_600_000_000_123_456_789, -1, None], pa.timestamp("ns")),
        "open": pa.array([pd.Timestamp.max.value, 1, None], pa.timestamp("ns")),
        "spans": pa.array([[{"to": END_OF_TIME}], [], [{"to": datetime.datetime(1, 1, 1)}]]),
    }
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    write(path, columns, row_group_size=2, **options)
    impute(path, out := path.with_stem("out"))
    result = pq.read_table(out)
    for name, column in columns.items():
        assert result[name].to_pylist() == column.to_pylist()
    assert verify(path, out).ok
    impute(path, path.with_suffix(".csv"))
    assert "9999-12-31 00:00:00" in path.with_suffix(".csv").read_text()


@pytest.mark.parametrize("other", [datetime.datetime(1990, 1, 1), END_OF_TIME])
def test_int96_times_before_1970_are_kept_as_arrow_once_wrote_them(impute, verify, path, other):
    born, day = datetime.datetime(1960, 1, 1, 12), 86_400 * 10**9
    options = {"use_deprecated_int96_timestamps": True, "use_dictionary": False}
    write(path, {"born": [born, other, None]}, compression="none", **options)
    # Nanoseconds and a Julian day. Before release 23, it counted back from the next midnight.
    now, once = struct.pack("<qi", day // 2, 2436935), struct.pack("<qi", -day // 2, 2436936)
    path.write_bytes(path.read_bytes().replace(now, once))
    assert once in path.read_bytes()
    impute(path, out := path.with_stem("out"))
    assert pq.read_table(out)["born"].to_pylist() == [born, other, None]
    assert verify(path, out).ok


def test_an_int96_column_that_no_unit_holds_is_refused(impute, tmp_path, out):
    (tmp_path / "in").mkdir()
    for name, column in {"a": [END_OF_TIME] * 2, "b": pa.array([1, 2], "timestamp[ns]")}.items():
        write(tmp_path / f"in/{name}.parquet", {"t": column}, use_deprecated_int96_timestamps=True)
    with pytest.raises(InputError, match=r"t has INT96 timestamps outside .* also nanoseconds"):
        impute(tmp_path / "in", out)


def read_back(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".csv":
        nulls = {"null_values": [""], "quoted_strings_can_be_null": False}
        options = pyarrow.csv.ConvertOptions(strings_can_be_null=True, **nulls)
        return pyarrow.csv.read_csv(path, convert_options=options).to_pydict()
    with xr.open_dataset(path) if path.suffix == ".nc" else decoded(path) as dataset:
        return {n: [None if pd.isna(x) else x for x in v.values] for n, v in dataset.items()}


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".zarr", ".nc"])
def test_only_null_is_a_gap_in_parquet(impute, verify, path, suffix):
    mostly_empty, label = [None, "", "", "a", None, "", ""], [None, 0, 1, 0, 1, 0, 1]
    columns = {"filled": SUFFIXES[::-1], "copied": SUFFIXES, "left": mostly_empty, "y": label}
    write(path, columns)
    impute(path, out := path.with_name(f"out{suffix}"), ignore="copied", label="y")
    result = read_back(out)
    assert result["filled"] == ["NA", "Jr", " ", "Jr", "Jr", "Jr", ""]
    assert result["copied"] == SUFFIXES
    assert result["left"] == [None, "", "", "a", "", "", ""]
    assert verify(path, out).ok


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_only_null_is_a_gap_in_a_frame(dtype):
    frame = pd.DataFrame({"suffix": pd.Series(SUFFIXES, dtype=dtype)})
    pd.testing.assert_frame_equal(Imputer("mean").fit_transform(frame), frame.fillna("Jr"))


def test_empty_text_in_a_frame_is_a_gap_on_request():
    frame = pd.DataFrame({"suffix": ["", "Jr", "Jr", "Sr"]})
    filled = Imputer("mean", missing="suffix=").fit_transform(frame)
    assert filled["suffix"].tolist() == ["Jr", "Jr", "Jr", "Sr"]


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([0.5, np.nan, 1.5, 2.5], name="key"),
        pd.Index(["a", None, "a", "a"], name="key"),
        pd.MultiIndex.from_arrays([[1.5, 1.5, None, 2], list("abab")], names=["key", None]),
    ],
)
def test_an_index_is_copied(impute, path, index):
    frame = pd.DataFrame({"x": [1, 2, 3, None]}, index)
    frame.to_parquet(path)
    summary = impute(path, out := path.with_stem("out"))
    pd.testing.assert_frame_equal(pd.read_parquet(out), frame.fillna(2))
    assert summary.copied["key"] == "index"


def test_an_extension_type_that_nothing_has_registered_is_copied(impute, path):
    months = pa.field("month", pa.int64(), metadata={"ARROW:extension:name": "lab.month"})
    schema = pa.schema([months, ("x", pa.float64())])
    pq.write_table(pa.table([[600, None, 603], [1, 3, None]], schema=schema), path)
    impute(path, out := path.with_stem("out"))
    assert pq.read_table(out).to_pydict() == {"month": [600, None, 603], "x": [1, 3, 2]}


def test_views_are_filled_and_their_rows_dropped(impute, path):
    columns = {
        "kind": pa.array(["a", None, "b", "a"], pa.string_view()),
        "bytes": pa.array([b"\xff", b"", None, b"c"], pa.binary_view()),
        "y": [0, 1, None, 1],
    }
    write(path, columns)
    impute(path, out := path.with_stem("out"), label="y", drop_discarded=True)
    assert pq.read_table(out).schema.equals(pq.read_schema(path))
    assert pq.read_table(out, columns=["kind", "bytes"]).to_pydict() == {
        "kind": ["a"] * 3,
        "bytes": [b"\xff", b"", b"c"],
    }
    impute(path, path.with_suffix(".csv"))
    assert pd.read_csv(path.with_suffix(".csv"))["kind"].tolist() == list("aaba")


def test_views_inside_a_struct_keep_their_values(impute, path):
    values = [{"name": str(n)} for n in range(3000)]
    column = pa.array(values, pa.struct({"name": pa.string_view()}))
    write(path, {"owner": column}, write_batch_size=len(values))
    impute(path, out := path.with_stem("out"))
    assert pq.read_table(out)["owner"].to_pylist() == values


def test_decimals_reach_zarr_with_their_digits(impute, path, out):
    cents, serials = range(100), [Decimal(10**20 + n) for n in range(100)]
    write(path, {"price": [Decimal(n) / 100 for n in cents], "serial": serials})
    impute(path, out)
    assert decoded(out)["price"].values.tolist() == [n / 100 for n in cents]
    assert decoded(out)["serial"].values.tolist() == list(map(str, serials))


def test_a_mean_is_rounded_only_where_the_type_cannot_hold_it(impute, verify, path):
    claims = [0, 0, 0, 3, None]
    kinds = {"real": pa.float64(), "whole": pa.int16(), "tenths": pa.decimal128(3, 1)}
    write(path, {name: pa.array(claims, kind) for name, kind in kinds.items()})
    impute(path, out := path.with_stem("out"))
    last = pq.read_table(out).to_pylist()[-1]
    assert last == {"real": 0.75, "whole": 1, "tenths": Decimal("0.8"), "x": 2}
    assert verify(path, out).ok
    impute(path, path.with_suffix(".csv"))
    assert verify(path, path.with_suffix(".csv")).ok


def arrow(values, kind):
    return pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind))


@pytest.mark.parametrize(
    ("make", "values", "fill"),
    [
        (pd.arrays.SparseArray, [1, np.nan, np.nan, 2], 1.5),
        (lambda x: pd.arrays.SparseArray(x, fill_value=0, dtype="f4"), [0, 0, np.nan, 6], 2),
        (lambda x: pd.array(x, pd.SparseDtype(int, np.nan)), [0, 1, 1, np.nan], 1),
        (pd.arrays.SparseArray, ["a", np.nan, "b", "a"], "a"),
        (lambda x: pd.array(x, "Int8"), [0, 1, 1, None], 1),
        (lambda x: arrow(x, pa.int8()), [0, 1, 1, None], 1),
        (lambda x: arrow(x, pa.string_view()), ["a", None, "b", "a"], "a"),
        (lambda x: arrow(x, pa.dictionary("int8", "string")), ["a", None, "b", "a"], "a"),
        (lambda x: arrow(x, pa.decimal128(5, 2)), [*map(Decimal, "011"), None], Decimal("0.67")),
        (lambda x: np.array(x, object), [*map(Decimal, "014"), Decimal(0), None], Decimal("1.25")),
    ],
)
def test_sparse_and_arrow_columns_of_a_frame_keep_their_dtype(make, values, fill):
    flags = pd.arrays.SparseArray([True] + [False] * (len(values) - 1))
    frame = pd.DataFrame({"x": make(values), "dummy": flags, "count": flags.astype(int)})
    filled = Imputer("mean").fit_transform(frame)
    pd.testing.assert_series_equal(filled.dtypes, frame.dtypes)
    assert filled["x"].tolist() == [fill if pd.isna(x) else x for x in values]
    assert isinstance(filled["x"].iloc[-1], Decimal) == isinstance(fill, Decimal)
