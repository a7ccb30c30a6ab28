"""`verify` passes what `impute` wrote, and finds each kind of harm."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from filler_dist import Imputer, InputError
from tests.support.helpers import curve, hide, write_array, write_dataset
from tests.support.interrupts import interrupted

GAPPY = hide(curve())
GAPPY[:, 7] = np.nan
GAPPY[0, :2] = 0.0, np.nan


@pytest.fixture
def source(source):
    return write_dataset(source, {"x": (("row", "f"), GAPPY)}, {"row": np.arange(400)})


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
@pytest.mark.parametrize("options", [{}, {"standardize": True, "max_missing": 0.5}])
def test_a_sound_output_passes(impute, verify, source, tmp_path, name, options):
    summary = impute(source, tmp_path / name, **options)
    found = verify(source, tmp_path / name)
    assert (found.faults, found.filled, found.left) == ([], summary.filled, summary.left)
    assert found.observed == np.isfinite(GAPPY).sum() + 400
    assert "every gap is accounted for" in str(found)


@pytest.mark.parametrize(
    ("array", "cell", "value", "fault"),
    [
        ("x", (0, 0), -0.0, "1 observed cells differ from the input, first x[0, 0]"),
        ("row", 9, 10, "1 observed cells differ from the input, first row[9]"),
        ("x", (0, 1), np.nan, "1 gaps are not filled"),
        ("x", (5, 7), 1.0, "1 gaps that must stay hold a value, first x[5, 7]"),
        ("x_imputed", (0, 0), True, "1 cells are marked wrongly"),
    ],
)
def test_one_wrong_cell_is_found(impute, verify, source, out, array, cell, value, fault):
    impute(source, out)
    zarr.open_array(out / array, mode="r+")[cell] = value
    found = verify(source, out)
    assert (found.ok, len(found.faults)) == (False, 1)
    assert fault in str(found)


def test_an_impossible_deviation_is_found(impute, verify, tmp_path, out):
    source = write_array(tmp_path / "bare", GAPPY)
    impute(source, out, method="guided", steps=2, uncertainty=True)
    assert verify(source, out).ok
    std, filled = zarr.open_array(out / "data_std", mode="r+"), np.isnan(GAPPY[:, 1]).nonzero()[0]
    std[0, 0], std[5, 7] = 0.1, 0.0  # observed, and a gap that stays
    std.oindex[filled[:3], 1] = -1, np.nan, np.inf
    assert verify(source, out).faults == ["5 cells have an impossible _std, first data[0, 0]"]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.nc"])
def test_the_deviations_of_a_table_pass(impute, verify, tmp_path, name):
    frame = pd.DataFrame(GAPPY[:60, [0, 1, 7]], columns=list("abc")).assign(whole=1, kind="x")
    frame.to_csv(table := tmp_path / "in.csv", sep=";", decimal=",", index=False)
    impute(table, tmp_path / name, method="guided", steps=2, uncertainty=True, missing=0)
    assert verify(table, tmp_path / name).faults == []


def test_a_lost_chunk_and_another_input_are_found(impute, verify, source, out, tmp_path):
    impute(source, out)
    other = write_dataset(tmp_path / "other", {"x": (("row", "f"), GAPPY[:9])})
    assert "x has the shape (400, 8)" in verify(other, out).faults[0]
    (out / "x_imputed/c/0/0").unlink()
    assert verify(source, out).faults == ["chunks of x_imputed are gone"]


def test_an_unfinished_output_is_refused(impute, verify, source, out):
    with interrupted("Fill"):
        impute(source, out)
    with pytest.raises(InputError, match="not a finished output"):
        verify(source, out)


def test_tall_chunks_and_markers(impute, verify, tmp_path, out, tune):
    tune(task_bytes=20_000)
    values = np.nan_to_num(GAPPY[:, 5:] * 100, nan=-999).astype("i2")
    source = write_array(tmp_path / "tall", values, chunks=(400, 1), fill_value=-999)
    impute(source, out)
    assert verify(source, out).ok
    zarr.open_array(out / "data", mode="r+")[399, 0] = -999
    assert "first data[399, 0]" in verify(source, out).faults[0]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.zarr"])
def test_tables(impute, verify, tmp_path, name):
    table = tmp_path / "in.csv"
    rows = ["1,0.10,red,true,2020-01-01", ",2.5,,false,2020-01-02", "3,,blue,,2020-01-03"]
    table.write_text("\n".join(["n,m/s,colour,ok,day", *rows * 10]))
    summary = impute(table, tmp_path / name, indicator=name == "out.csv")
    found = verify(table, tmp_path / name)
    assert (found.faults, found.filled) == ([], summary.filled)
    if name == "out.csv":
        (out := tmp_path / name).write_text(out.read_text().replace("3,", "4,", 1))
        assert "observed cells differ from the input, first n[2]" in verify(table, out).faults[0]


@pytest.mark.parametrize("column", ["colour", "note"])  # one is filled, and one is copied
def test_text_that_gained_padding_is_found(impute, verify, tmp_path, column):
    colours = ["red", None, "blue", "red"] * 15
    frame = pd.DataFrame({"colour": colours, "note": [f"note {n}" for n in range(60)]})
    frame.to_parquet(table := tmp_path / "in.parquet")
    impute(table, out := tmp_path / "out.parquet")
    written = pq.read_table(out)
    cells, place = written[column].to_pylist(), written.column_names.index(column)
    cells[2] += " "
    field = written.field(column)
    pq.write_table(written.set_column(place, field, pa.array(cells, field.type)), out)
    assert verify(table, out).faults == [
        f"1 observed cells differ from the input, first {column}[2]"
    ]


def test_a_file_from_a_saved_model_needs_that_model(impute, verify, tmp_path):
    frame = pd.DataFrame(GAPPY[:, :3], columns=list("abc"))
    frame.to_parquet(table := tmp_path / "in.parquet")
    model = Imputer("mean", standardize=True).fit(frame[:50])
    impute(table, out := tmp_path / "out.parquet", model=model)
    with pytest.raises(InputError, match="Pass the `model`"):
        verify(table, out)
    assert verify(table, out, model=model).ok
