"""Polars and Arrow data comes back as it came, and gets the fills that pandas gets."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from polars.testing import assert_frame_equal, assert_series_equal

from filler_dist import Imputer, InputError
from tests.support.helpers import curve, hide

LIBRARIES = {
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.DataFrame,
    "table": lambda table: table,
    "batch": lambda table: table.combine_chunks().to_batches()[0],
}
MOMENT = dt.datetime(2024, 3, 31, 1, 30)
NUMBERS, LEVELS = [1, None, 2, 6, 3], ["b", None, "a", "b", "b"]  # their fills are 3 and b


def filled_with(fill, cells):
    return [fill if cell is None else cell for cell in cells]


ARROW_FILLED = [
    *((kind, NUMBERS, 3) for kind in ("int8", "uint64", "float16", "float32", "float64")),
    *((kind, LEVELS, "b") for kind in (pa.string(), pa.large_string(), pa.string_view())),
    (pa.int64(), [2**53 + 1, None, -(2**53), 0, 0], 0),
    (pa.decimal128(9, 2), [Decimal("1.10"), None, Decimal("1.25"), 1, 1], Decimal("1.09")),
    (pa.bool_(), [False, None, True, False, False], False),
    (pa.dictionary(pa.int8(), pa.string(), ordered=True), LEVELS, "b"),
    (pa.dictionary(pa.int32(), pa.int64()), [7, None, 7, 9, 7], 7),
]
ARROW_COPIED = [
    (pa.timestamp("ns", "Europe/Berlin"), MOMENT),
    (pa.timestamp("s"), dt.datetime(9999, 12, 31)),
    (pa.date32(), MOMENT.date()),
    (pa.time64("ns"), 1),
    (pa.duration("ms"), dt.timedelta(1)),
    (pa.binary(), b"\xff"),
    (pa.list_(pa.float64()), [1.5, None, math.inf]),
    (pa.struct([("a", pa.string_view())]), {"a": "x"}),
    (pa.map_(pa.string(), pa.int8()), [("k", 1)]),
    (pa.uuid(), b"0123456789abcdef"),
    (pa.null(), None),
    (pa.dictionary(pa.int8(), pa.binary()), b"x"),
]


@pytest.mark.parametrize("library", ["table", "batch"])
@pytest.mark.parametrize(("kind", "cells", "fill"), ARROW_FILLED, ids=str)
def test_arrow_types_take_their_fills(library, kind, cells, fill):
    field = pa.field("x", kind, metadata={"unit": "kg"})
    schema = pa.schema([field, pa.field("y", pa.float64(), nullable=False)], {"source": "lab"})

    def data(cells):
        table = pa.table([pa.array(cells[-1:] + cells, kind), np.arange(6.0)], schema=schema)
        return LIBRARIES[library](pa.concat_tables([table[1:3], table[3:]]))

    imputer = Imputer("mean").fit(data(cells))
    expected = data(filled_with(fill, cells))
    for rows in (slice(None), slice(1, 2), slice(1, 4), slice(0, 0)):
        filled = imputer.transform(data(cells)[rows])
        assert type(filled) is type(expected)
        assert filled.schema.equals(schema, check_metadata=True)
        assert filled.to_pylist() == expected[rows].to_pylist()


@pytest.mark.parametrize(("kind", "cell"), ARROW_COPIED, ids=str)
def test_a_copied_arrow_column_is_the_same_memory(kind, cell):
    table = pa.table({"other": pa.array([cell, None, cell, cell, cell], kind), "x": NUMBERS})
    filled = Imputer("mean").fit_transform(table)
    assert filled.schema == table.schema
    assert filled["x"].to_pylist() == filled_with(3, NUMBERS)
    before, after = (x["other"].chunk(0).buffers() for x in (table, filled))
    assert [x and x.address for x in after] == [x and x.address for x in before]


def test_polars_types_come_back():
    def frame(numbers, levels):
        things = [np.sin, None, len, print, abs]
        return pl.DataFrame(
            [
                pl.Series("^size.*$", levels, pl.Enum(["c", "b", "a"])),
                pl.Series("kind", levels, pl.Categorical),
                pl.Series("text", levels),
                pl.Series("small", numbers, pl.UInt8),
                pl.Series("real", numbers, pl.Float32),
                pl.Series("price", numbers).cast(pl.Decimal(12, 3)),
                pl.Series("when", [MOMENT, None] + [MOMENT] * 3).dt.replace_time_zone("Asia/Tokyo"),
                pl.Series("day", [MOMENT.date()] * 5),
                pl.Series("hour", [MOMENT.time()] * 5),
                pl.Series("huge", [2**100, None, 0, 1, 2], pl.Int128),
                pl.Series("lists", [["a"], None, [], ["b"], [None]], pl.List(pl.Categorical)),
                pl.Series("record", [{"a": 1.5}, None, {"a": None}, None, None]),
                pl.Series("nothing", [None] * 5),
                pl.Series("things", things, pl.Object),
            ]
        )

    gappy, expected = (
        frame(NUMBERS, LEVELS),
        frame(filled_with(3, NUMBERS), filled_with("b", LEVELS)),
    )
    imputer = Imputer("mean").fit(gappy)
    for rows in (slice(None), slice(1, 2), slice(0, 0)):
        filled = imputer.transform(gappy[rows])
        assert filled["things"].to_list() == gappy["things"][rows].to_list()
        assert_frame_equal(filled.drop("things"), expected[rows].drop("things"))
    assert gappy["small"].null_count() == 1


@pytest.mark.parametrize("library", ["polars", "table"])
def test_nan_and_null_are_both_filled_and_stay_apart_where_they_are_kept(library):
    columns = {"x": [1, math.nan, None, math.nan, None, 3], "keep": [0, 0, 0, 1, 1, 0]}
    filled = Imputer("mean", keep_missing="keep").fit_transform(
        LIBRARIES[library](pa.table(columns))
    )
    assert str(pa.table(filled)["x"].to_pylist()) == "[1.0, 2.0, 2.0, nan, None, 3.0]"


@pytest.fixture(scope="module")
def mixed():
    values = hide(curve(200, 4)).astype(float)
    is_gap, is_up = np.isnan(values), np.nan_to_num(values) > 0
    return pa.table(
        {
            "user_id": np.arange(200) + 2**60,
            "x": pa.array(values[:, 0], from_pandas=True),
            "count": pa.array(np.nan_to_num(values[:, 1] * 20).astype(int), mask=is_gap[:, 1]),
            "town": pa.array(np.where(is_up[:, 2], "Ulm", "Hof"), mask=is_gap[:, 2]),
            "flag": pa.array(is_up[:, 3], mask=is_gap[:, 3]),
        }
    )


@pytest.mark.parametrize("fitted_on", LIBRARIES)
def test_any_library_serves_any_other_by_name(mixed, fitted_on):
    expected = Imputer(steps=5).fit_transform(mixed.to_pandas()).to_dict("list")
    imputer = Imputer(steps=5).fit(LIBRARIES[fitted_on](mixed))
    assert list(imputer.feature_names_in_) == mixed.column_names
    for convert in LIBRARIES.values():
        reordered = convert(mixed.select(mixed.column_names[::-1]))
        filled = imputer.transform(reordered)
        assert type(filled) is type(reordered)
        assert pa.table(filled).schema == pa.table(reordered).schema
        assert pa.table(filled).to_pydict() == expected
        with pytest.raises(InputError, match="lacks count"):
            imputer.transform(convert(mixed.drop_columns("count")))


@pytest.mark.parametrize("blank", [pa.null(), pa.float64(), pa.string()])
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_column_with_no_values_may_have_any_type(mixed, library, blank):
    imputer, row = Imputer("mean").fit(mixed), {"x": pa.nulls(1, blank), "count": [1]}
    row |= {"town": pa.nulls(1, blank), "flag": pa.nulls(1, pa.null())}
    (filled,) = pa.table(imputer.transform(LIBRARIES[library](pa.table(row)))).to_pylist()
    usual = mixed.to_pandas()[["town", "flag"]].mode().iloc[0]
    assert filled == {"x": pytest.approx(mixed.to_pandas().x.mean()), "count": 1, **usual}


def test_a_type_that_lacks_the_fill_gains_it_or_is_named():
    imputer = Imputer("mean").fit(pl.DataFrame({"kind": LEVELS, "x": [1000, 2000, 3000, 5, 6]}))
    kind, x = pa.array(["a", None]).dictionary_encode(), pa.array([1, None], pa.int8())
    filled = imputer.transform(pa.table({"kind": kind, "x": x}))
    assert filled.to_pydict() == {"kind": ["a", "b"], "x": [1, 127]}
    enum = pl.Series(["a", None], dtype=pl.Enum(["a"]))
    with pytest.raises(InputError, match=r"kind, Enum, cannot hold its fills \(b\)"):
        imputer.transform(pl.DataFrame({"kind": enum, "x": x}))
    with pytest.raises(InputError, match=r"x, decimal128\(2, 1\), cannot hold"):
        imputer.transform(pa.table({"kind": kind, "x": pa.array([1, None], pa.decimal128(2, 1))}))


def test_an_index_that_pandas_noted_is_copied():
    table = pa.table(pd.DataFrame({"depth": NUMBERS, "x": NUMBERS}).set_index("depth"))
    filled = Imputer("mean").fit_transform(table)
    assert filled.to_pydict() == {"depth": NUMBERS, "x": filled_with(3, NUMBERS)}


def test_z_scores_open_in_pandas_though_it_noted_integers():
    table = pa.table(pd.DataFrame({"n": pd.array([1, 2, None, 6], "Int8")}, index=list("abcd")))
    scores = Imputer("mean", standardize=True).fit_transform(table).to_pandas()
    spread = np.std([1, 2, 6])
    assert scores["n"].to_dict() == pytest.approx(
        {"a": -2 / spread, "b": -1 / spread, "c": 0, "d": 3 / spread}
    )


@pytest.mark.parametrize("library", ["polars", "table", "batch"])
def test_deviations_come_in_the_same_library(mixed, library):
    imputer, data = Imputer(steps=5, uncertainty=True).fit(mixed), LIBRARIES[library](mixed)
    expected = imputer.transform(mixed.to_pandas())
    assert pa.table(imputer.transform(data)).to_pydict() == expected.to_dict("list")
    _, std = imputer.transform(data, return_std=True)
    assert type(std) is type(data)
    assert pa.table(std).to_pydict() == {x: expected[f"{x}_std"].tolist() for x in ("x", "count")}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("output", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_keeps_the_values_and_the_order_of_the_fit(mixed, library, output, kind):
    imputer = Imputer("mean").set_output(transform=output).fit(mixed)
    data = LIBRARIES[library](mixed.select(mixed.column_names[::-1]))
    filled, expected = imputer.transform(data), Imputer("mean").fit(mixed).transform(data)
    assert (type(filled), list(filled.columns)) == (kind, mixed.column_names)
    assert pa.table(filled).to_pydict() == pa.table(expected).to_pydict()


def test_a_model_of_an_array_takes_columns_by_position_and_keeps_their_types():
    imputer = Imputer("mean").fit(np.array([[1, 0.5, 0], [3, 1.5, 1]]))
    schema = {"a": pl.Int16, "b": pl.Float32, "c": pl.Boolean}
    filled = imputer.transform(pl.DataFrame([[None, 7], [0.25, None], [True, False]], schema))
    assert_frame_equal(filled, pl.DataFrame([[2, 7], [0.25, 1], [True, False]], schema))
    with pytest.raises(InputError, match="for an array of numbers"):
        imputer.transform(pl.DataFrame({"a": [1], "b": ["x"], "c": [1]}))


@pytest.mark.parametrize("name", ["age", ""])
def test_a_polars_series(name):
    series = pl.Series(name, NUMBERS, pl.Int16)
    assert_series_equal(Imputer("mean").fit_transform(series), series.fill_null(3))


@pytest.mark.parametrize("blank", [np.nan, 0.0])
def test_sparse_columns_stay_sparse_and_their_zeros_are_values(blank):
    kind = pd.SparseDtype(float, blank)
    frame = pd.DataFrame({"x": [0, np.nan, 6, 0], "n": [0, 0, 0, 2]})
    filled = Imputer("mean").fit_transform(frame.astype({"x": kind, "n": "Sparse[int]"}))
    pd.testing.assert_frame_equal(filled, frame.fillna(2).astype({"x": kind, "n": "Sparse[int]"}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pl.LazyFrame({"x": NUMBERS}), r"LazyFrame cannot be filled. Pass X.collect\(\)"),
        (pa.table({"x": NUMBERS}).to_reader(), "RecordBatchReader cannot be filled"),
        (pa.table([NUMBERS, NUMBERS], ["x", "x"]), "Several columns are named x"),
        (scipy.sparse.eye_array(3), r"sparse matrix .* X.toarray\(\)"),
        (scipy.sparse.csr_matrix(np.eye(3)), r"sparse matrix .* X.toarray\(\)"),
    ],
)
def test_refusals(data, message):
    for call in (Imputer("mean").fit, Imputer("mean").fit(pa.table({"x": NUMBERS})).transform):
        with pytest.raises(InputError, match=message):
            call(data)
