"""What is scored is, bit for bit, what `impute` writes and xarray or pandas reads back.

Each test evaluates a file, makes gaps of the cells that were scored, and has a job fill those. The
job's fit sees the very cells that the evaluation's did, so the two have one model.
"""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.impute import KNNImputer

import filler_dist
from tests.support.cubes import clouded, labelled, waves
from tests.support.helpers import curve, decoded, hide

ROWS = {"fit_rows": ":150", "steps": 3}
TILES = {"tile": 16, "steps": 2}
PACKED = {"dtype": "i2", "_FillValue": -32768, "scale_factor": 0.01, "add_offset": 280.0}
ENCODINGS = {
    "float32": {"dtype": "f4"},
    "float64": {"dtype": "f8"},
    # The marker lies among the values, so that fills must step off it.
    "integer": {"dtype": "i2", "_FillValue": 285},
    "packed": PACKED,
}
each_method = pytest.mark.parametrize("method", ["mean", "guided"])


@pytest.fixture
def scored(client):
    """For a method: the rows' numbers, their hidden and their scored cells, and those rows."""

    def run(path, method, pattern="random", **options):
        evaluate = partial(filler_dist.evaluate, client=client, progress=False, rates=0.3)
        (group,) = evaluate(path, {"ours": method}, patterns=pattern, **options).families
        (fills,) = group.plot_data.hidden.values()
        index, first = np.unique(fills.index, return_index=True)  # a row may be drawn again
        assert fills.cells[first].sum() > 50
        std = fills.std["ours"][first] if fills.std else None
        return index, fills.hidden[first], fills.cells[first], fills.rows["ours"][first], std

    return run


def store(path, data, encoding):
    data = data.round() if encoding.get("_FillValue") == 285 else data
    data.to_zarr(path, encoding=dict.fromkeys(data, encoding), consolidated=False)
    return path


def assert_same_bits(ours, theirs):
    assert not np.isnan(ours).any()
    np.testing.assert_array_equal(ours, theirs)


def check_store(scored, impute, tmp_path, data, encoding, method, pattern, options):
    (name,), options = data, options | {"uncertainty": method == "guided"}
    source = store(tmp_path / "in.zarr", data, encoding)
    index, hidden, cells, rows, std = scored(source, method, pattern, **options)

    gappy = decoded(source, consolidated=False).drop_encoding()
    by_row = gappy[name].to_numpy().reshape(len(gappy[name]), -1)
    by_row[index] = np.where(hidden, np.nan, by_row[index])
    out = tmp_path / "out.zarr"
    impute(store(tmp_path / "gappy.zarr", gappy, encoding), out, method=method, **options)
    written = {
        n: x.to_numpy().reshape(by_row.shape)[index] for n, x in decoded(out).data_vars.items()
    }
    assert written[f"{name}_imputed"][cells].all()
    assert_same_bits(rows[cells], written[name][cells])
    if method == "guided":
        assert_same_bits(
            std[cells].astype(written[f"{name}_std"].dtype), written[f"{name}_std"][cells]
        )


@each_method
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_array(scored, impute, tmp_path, encoding, method):
    data = xr.Dataset({"v": (("row", "x"), hide(285 + 9 * curve(200).astype("f8"), 0.1))})
    check_store(scored, impute, tmp_path, data, ENCODINGS[encoding], method, "random", ROWS)


@each_method
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_cube_in_tiles(scored, impute, tmp_path, encoding, method):
    data = labelled(clouded(waves((8, 32, 40))).astype("f8"))
    check_store(scored, impute, tmp_path, data, ENCODINGS[encoding], method, "clouds", TILES)


@each_method
def test_a_cube_of_angles(scored, impute, tmp_path, method):
    data = labelled(clouded(waves((8, 32, 40))) * 30 % 360, name="wind_dir")
    check_store(scored, impute, tmp_path, data, ENCODINGS["float32"], method, "clouds", TILES)


@pytest.mark.parametrize(
    ("suffix", "missing_counts", "method"),
    [
        # In CSV, a column of integers would turn into floats with its first gap.
        ("csv", 0.1, "mean"),
        ("csv", 0.1, "guided"),
        ("parquet", 0, "mean"),
        ("parquet", 0.1, "guided"),
        ("parquet", 0.1, "mean"),
    ],
)
def test_a_table_with_categories_and_rounded_columns(
    scored, impute, tmp_path, suffix, missing_counts, method
):
    values = curve(200, 7).astype("f8")
    frame = pd.DataFrame(
        {
            "exact": hide(values[:, 0], 0.1),
            "cents": hide(values[:, 1].round(2), 0.1, 2),
            "quarters": (40 * values[:, 2]).round() / 4,
            "count": pd.array(hide(100 * values[:, 3], missing_counts, 3).round(), "Int64"),
            "grade": np.array([1.0, 2.5, 7.0])[np.digitize(values[:, 4], [-0.5, 0])],
            "wind_dir": (400 * values[:, 5]).round() % 360,
            "coat": np.array(["down", "fur", "scales"])[np.digitize(values[:, 6], [0.3, 0.8])],
        }
    )
    is_text = suffix == "csv"
    read = partial(pd.read_csv, engine="pyarrow") if is_text else pd.read_parquet
    write = partial(pd.DataFrame.to_csv if is_text else pd.DataFrame.to_parquet, index=False)
    source, gappy, out = (tmp_path / f"{name}.{suffix}" for name in ("in", "gappy", "out"))
    write(frame, source)
    index, _, cells, rows, _ = scored(source, method, **ROWS)

    hidden = np.zeros(frame.shape, bool)
    hidden[index] = cells
    write(frame.mask(hidden), gappy)
    impute(gappy, out, method=method, **ROWS)
    written = read(out)[frame.columns]
    written["coat"] = written["coat"].map({"down": 0, "fur": 1, "scales": 2})
    assert cells.any(axis=0).all()
    assert_same_bits(rows[cells], written.to_numpy(float)[hidden])


def test_a_rival_is_held_to_what_the_file_can_store(scored, tmp_path):
    data = xr.Dataset({"v": (("row", "x"), 285 + 9 * curve(200).astype("f8"))})
    _, _, cells, rows, _ = scored(store(tmp_path / "in.zarr", data, PACKED), KNNImputer())
    again = store(tmp_path / "again.zarr", xr.Dataset({"v": ("cell", rows[cells])}), PACKED)
    assert_same_bits(rows[cells], decoded(again, consolidated=False)["v"])
