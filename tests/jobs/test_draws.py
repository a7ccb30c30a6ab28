"""`--draws` in every output, as pandas, pyarrow and xarray read it, beside `Imputer.sample`."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from zarr.codecs import TransposeCodec

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.pipeline.verify import Findings
from tests.support.helpers import curve, decoded, hide, snapshot, write_array, write_dataset
from tests.support.interrupts import at_log, contents, interrupted, times

ROWS, M = 90, 3
VALUES = hide(curve(ROWS, 3) + np.random.default_rng(2).normal(0, 0.2, (ROWS, 3)), 0.2).round(3)
NUMBERS = ["a", "b", "c"]
FRAME = pd.DataFrame(VALUES, columns=NUMBERS).assign(id=[f"row {i}" for i in range(ROWS)])


@pytest.fixture(scope="module")
def of_table():
    return Imputer(steps=5, ignore="id", progress=False).fit(FRAME)


@pytest.fixture(scope="module")
def of_array():
    return Imputer(steps=5, progress=False).fit(VALUES)


@pytest.fixture
def table(tmp_path, tune):
    """In several pieces, of several blocks."""
    tune(block_rows=16, piece_bytes=2**12, piece_cells=600, chunk_rows=32)
    FRAME.to_csv(path := tmp_path / "in.csv", index=False)
    FRAME.to_parquet(tmp_path / "in.parquet", row_group_size=25)
    return path


def read(path):
    if path.suffix in (".zarr", ".nc"):
        with xr.open_dataset(path, engine="zarr" if path.suffix == ".zarr" else None) as found:
            rows = found.to_dataframe(dim_order=found.a.dims).reset_index("draw")
        return rows.reset_index(drop=True)
    if ".csv" in path.name or ".tsv" in path.name:
        return pd.read_csv(path, sep="\t" if ".tsv" in path.name else ",")
    return pd.read_parquet(path)


def assert_stacked(found, draws):
    """Text is rounded to its column's digits."""
    assert found.draw.dtype == np.int64
    assert found.draw.tolist() == np.repeat(range(len(draws)), len(draws[0])).tolist()
    expected = pd.concat(draws)
    np.testing.assert_allclose(found[NUMBERS], expected[NUMBERS], atol=2e-3, equal_nan=False)
    assert found.id.tolist() == expected.id.tolist()


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("csv", "csv"),
        ("csv", "tsv.gz"),
        ("csv", "parquet"),
        ("csv", "zarr"),
        ("parquet", "parquet"),
        ("parquet", "csv"),
        ("parquet", "nc"),
    ],
)
def test_a_table_gets_the_draws_of_sample(impute, verify, of_table, table, given, written):
    source, out = table.with_suffix(f".{given}"), table.with_name(f"out.{written}")
    summary = impute(source, out, model=of_table, draws=M, indicator=True)
    assert_stacked(found := read(out), of_table.sample(FRAME, M))
    assert found.a_imputed.tolist() == FRAME.a.isna().tolist() * M
    checked = verify(source, out, model=of_table)
    assert (checked.faults, checked.unchecked) == ([], [])
    assert summary.filled == checked.filled == np.isnan(VALUES).sum()


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ("a;b;c\r\n", ""),
        ("\ufeffa;b;c\r\n", "\r\n\r\n"),
        ("Readings\r\n\r\na;b;c\r\n(m);(s);(kg)\r\n", "\r\nTotal;1;2\r\n"),
        ("", "\r\n"),
    ],
)
def test_text_keeps_its_bytes_and_has_one_head(impute, verify, tmp_path, head, tail):
    lines = [f'{i:03};"{i % 7},50";+{i * i % 11}' for i in range(30)]
    (source := tmp_path / "in.csv").write_bytes((head + "\r\n".join(lines) + tail).encode())
    impute(source, out := tmp_path / "out.csv", method="guided", draws=2, missing="1")
    found = out.read_bytes().decode()
    before = head.replace(";c\r", ";c;draw\r").replace("(kg)", "(kg);")
    assert found.startswith(before + lines[0])
    rows = [line for line in found[len(before) :].split("\r\n") if line]
    assert rows[60:] == ["Total;1;2;"] * ("Total" in tail)
    expected = [f"{line};{draw}" for draw in (0, 1) for line in lines]
    intact = [n for n, line in enumerate(expected) if "001" not in line and "+1;" not in line]
    assert [rows[n] for n in intact] == [expected[n] for n in intact]
    checked = verify(source, out)
    assert (checked.faults, checked.unchecked) == ([], [])


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz"])
def test_each_file_of_a_folder_has_all_draws(impute, verify, of_table, table, suffix):
    lake, out = table.with_name("lake"), table.with_name("filled")
    spans = {"part=1": slice(0, 60), "part=2": slice(0, 0), "part=3": slice(60, None)}
    for name, rows in spans.items():
        (path := lake / name / f"0.{suffix}").parent.mkdir(parents=True)
        own = FRAME[rows]
        own.to_parquet(path, row_group_size=25) if "." not in suffix else own.to_csv(
            path, index=False
        )
    impute(lake, out, model=of_table, draws=M)
    draws = of_table.sample(FRAME, M)
    for name in ("part=1", "part=3"):
        assert_stacked(read(out / name / f"0.{suffix}"), [x[spans[name]] for x in draws])
    assert list(read(out / "part=2" / f"0.{suffix}"))[:5] == [*FRAME, "draw"]
    impute(lake, joined := table.with_name("one.csv"), model=of_table, draws=M)
    assert_stacked(read(joined), draws)
    for written in (out, joined):
        checked = verify(lake, written, model=of_table)
        assert (checked.faults, checked.unchecked) == ([], [])


@pytest.mark.parametrize("drops", [False, True])
def test_a_job_that_fits_may_discard_and_scale(impute, verify, table, drops):
    options = {"max_missing": 0.5, "standardize": True, "drop_discarded": drops}
    impute(table, out := table.with_name("out.csv"), method="guided", steps=2, draws=2, **options)
    found, is_kept = read(out), FRAME[NUMBERS].count(axis=1) > 1
    assert not is_kept.all()
    assert found.id.tolist() == (FRAME.id[is_kept] if drops else FRAME.id).tolist() * 2
    first, second = (found[found.draw == m].set_index("id").a for m in (0, 1))
    observed = FRAME.id[is_kept & FRAME.a.notna()]
    assert first[observed].equals(second[observed])
    assert first[observed].mean() == pytest.approx(0, abs=1e-3)
    checked = verify(table, out)
    assert (checked.faults, checked.unchecked) == ([], [])


@pytest.mark.parametrize(
    "storage",
    [
        {"chunks": (20, 3)},
        {"chunks": (7, 2), "zarr_format": 2, "order": "F", "fill_value": np.nan},
        {"chunks": (10, 3), "shards": (40, 3), "filters": [TransposeCodec(order=(1, 0))]},
    ],
)
def test_an_array_gets_the_draws_of_sample(impute, verify, of_array, source, out, storage, tune):
    tune(block_rows=16)
    impute(write_array(source, VALUES, **storage), out, model=of_array, draws=M)
    found = decoded(out)
    assert found.data.dims == ("draw", *found.data_imputed.dims)
    assert found.data.encoding["chunks"] == (1, *storage["chunks"])
    assert found.indexes["draw"].tolist() == [0, 1, 2]
    np.testing.assert_allclose(found.data, of_array.sample(VALUES, M), atol=1e-4, equal_nan=False)
    np.testing.assert_array_equal(found.data_imputed, np.isnan(VALUES))
    checked = verify(source, out)
    assert (checked.faults, checked.unchecked) == ([], [])


def test_chunks_that_are_too_large_are_staged(impute, verify, of_array, source, out, tune):
    write_array(source, values := np.tile(VALUES, (20, 1)), chunks=(len(values), 1))
    tune(task_bytes=100_000)
    with interrupted("Commit", after=0):
        impute(source, out, model=of_array, draws=2)
    assert "copy" in [stage["stage"] for stage in filler_dist.status(out).stages]
    impute(source, out, model=of_array, draws=2)
    expected = of_array.sample(values, 2)
    np.testing.assert_allclose(decoded(out).data, expected, atol=1e-4, equal_nan=False)
    assert verify(source, out).ok


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_packed_variable_in_a_group_stays_packed(impute, verify, tmp_path, name):
    packing = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32000}
    given = xr.Dataset({"x": (("row", "column"), VALUES)})
    given.to_netcdf(source := tmp_path / "in.nc", group="inner", encoding={"x": packing})
    impute(source, out := tmp_path / name, method="guided", steps=2, draws=2)
    with xr.open_datatree(out, engine="zarr" if name == "out.zarr" else None) as tree:
        found = tree["inner/x"].load()
    assert (found.encoding["dtype"], found.draw.values.tolist()) == (np.int16, [0, 1])
    assert found.notnull().all()
    np.testing.assert_allclose(found.where(given.x.notnull()), [VALUES] * 2, atol=1e-9)
    checked = verify(source, out)
    assert (checked.faults, checked.unchecked) == ([], [])


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_only_what_is_filled_gains_the_dimension(impute, verify, source, name):
    variables = {"x": (("row", "column"), VALUES), "y": ("row", np.arange(ROWS) % 2.0)}
    write_dataset(source, variables, {"column": NUMBERS})
    options = {"method": "guided", "steps": 2, "label": "y"}
    impute(source, out := source.with_name(name), draws=2, **options)
    with pytest.raises(InputError, match="another job"):
        impute(source, out, draws=1, **options)
    impute(source, out, draws=1, overwrite=True, **options)
    with xr.open_dataset(out, engine="zarr" if name == "out.zarr" else None) as found:
        assert {k for k, x in found.variables.items() if "draw" in x.dims} == {"x", "draw"}
        assert {"x_imputed", "discarded", "y"} < {*found}
        assert found.x.shape == (1, ROWS, 3)
    assert verify(source, out).ok


@pytest.mark.parametrize("name", ["out.zarr", "out.csv"])
def test_a_stopped_job_goes_on_from_its_draw(impute, of_table, table, name):
    out, whole = table.with_name(name), table.with_name(f"whole-{name}")
    impute(table, whole, model=of_table, draws=M)
    with interrupted("Fill", after=1):
        impute(table, out, model=of_table, draws=M)
    blocks = filler_dist.status(out).stages[-1]["total"] // M
    with interrupted("Fill", after=blocks + 1, is_exact=False):
        impute(table, out, model=of_table, draws=M)
    (stage,) = (x for x in filler_dist.status(out).stages if x["stage"] == "fill")
    assert blocks < stage["done"] <= 2 * blocks < stage["total"]
    with pytest.raises(InputError, match=r"draws.* was 3 and is now 2"):
        impute(table, out, model=of_table, draws=2)

    def written():
        return {x: t for x, t in times(table.parent).items() if x.parent.name in ("pieces", "0")}

    before = written()
    with interrupted("Commit", after=0):
        impute(table, out, model=of_table, draws=M)
    assert before
    assert before.items() <= written().items()
    impute(table, out, model=of_table, draws=M)
    assert (
        contents(out) == contents(whole) if out.is_dir() else out.read_bytes() == whole.read_bytes()
    )


def test_a_series_out_of_order_is_sorted_back_for_each_draw(impute, verify, tmp_path, tune):
    hours = np.random.default_rng(0).permutation(300)
    waves = np.sin(hours[:, None] / 9 + np.arange(3)) + curve(300, 3) / 10
    frame = pd.DataFrame(hide(waves, 0.2), columns=NUMBERS)
    frame = frame.assign(id=pd.Timestamp("2020") + pd.to_timedelta(hours, "h"))
    model = Imputer(steps=2, time="id", progress=False).fit(frame)
    draws = model.sample(frame, 2)
    assert not draws[0].equals(draws[1])
    tune(block_rows=128)
    frame.to_parquet(source := tmp_path / "in.parquet")
    with interrupted("Fill", after=1):
        impute(source, out := tmp_path / "out.parquet", model=model, draws=2)
    impute(source, out, model=model, draws=2)
    assert_stacked(read(out), draws)
    assert verify(source, out, model=model).ok
    lazy = model.sample(dd.from_pandas(frame, npartitions=3), 2)
    np.testing.assert_allclose(lazy[1].compute()[NUMBERS], draws[1][NUMBERS], atol=1e-4)


def test_a_lost_chunk_of_an_earlier_draw_is_written_again(impute, of_array, source, out):
    write_array(source, VALUES, chunks=(20, 3))
    with interrupted("Commit", after=0):
        impute(source, out, model=of_array, draws=M)
    (out / "data/c/1/2/0").unlink()
    impute(source, out, model=of_array, draws=M)
    assert decoded(out).data.notnull().all()
    assert (out / "data/c/1/2/0").exists()


OBSERVED, GAP = (int(np.flatnonzero(x)[0]) for x in (FRAME.a.notna(), FRAME.a.isna()))
SPOILS = {
    f"observed cells differ from the input, first a[{OBSERVED}] of draw 2": (OBSERVED, "a", 9.0),
    f"not filled, and no rule keeps them, first a[{GAP}] of draw 2": (GAP, "a", np.nan),
    "observed cells differ from the input, first id[5] of draw 2": (5, "id", "other"),
    "wrong number in draw, first draw[7] of draw 2": (7, "draw", 1),
}


def test_verify_finds_a_spoiled_draw_of_a_table(impute, verify, of_table, table):
    impute(table, out := table.with_name("out.csv"), model=of_table, draws=M)
    sound = read(out)

    def faults(frame):
        frame.to_csv(out, index=False)
        return " ".join(verify(table, out, model=of_table).faults)

    assert not faults(sound)
    for fault, (row, column, value) in SPOILS.items():
        (spoiled := sound.copy()).loc[2 * ROWS + row, column] = value
        assert fault in faults(spoiled)
    assert "there is no draw" in faults(sound.drop(columns="draw"))
    assert "do not make 3 draws" in faults(sound[:-1])
    assert "60 rows in each draw" in faults(sound[: 2 * ROWS])


@pytest.mark.parametrize("name", ["out.parquet", "out.zarr", "array.zarr"])
def test_the_cross_check_reads_every_draw(
    impute, verify, of_table, of_array, table, name, monkeypatch
):
    out, is_array = table.with_name(name), name == "array.zarr"
    source = write_array(table.with_name("in.zarr"), VALUES) if is_array else table
    impute(source, out, model=(model := of_array if is_array else of_table), draws=M)
    if out.is_dir():
        array = zarr.open_array(out / ("data" if is_array else "a"))
        array[2, OBSERVED, *[0] * is_array] = 9
    else:
        (frame := read(out)).loc[2 * ROWS + OBSERVED, "a"] = 9
        metadata = pq.read_schema(out).metadata
        pq.write_table(pa.table(frame).replace_schema_metadata(metadata), out)
    assert "of draw 2" in verify(source, out, model=model).faults[0]
    monkeypatch.setattr("filler_dist.jobs.audit.verify", lambda *_: Findings())
    (fault,) = verify(source, out, model=model).faults
    assert fault.startswith("in the cross-check, 1 observed cells differ")


def test_verify_checks_the_dimension(impute, verify, of_array, source, out):
    impute(write_array(source, VALUES), out, model=of_array, draws=M)
    zarr.open_array(out / "draw")[1] = 5
    zarr.open_array(out / "data").resize((2, ROWS, 3))
    assert verify(source, out).faults == [
        "draw does not count from 0 to 2",
        "data does not begin with a dimension draw of length 3",
    ]


def test_refusals_come_before_any_fit_or_write(impute, tmp_path, table):
    FRAME.assign(draw=1).to_csv(taken := tmp_path / "taken.csv", index=False)
    dimension = write_dataset(tmp_path / "dimension.zarr", {"x": (("draw", "y"), VALUES)})
    images = write_array(tmp_path / "images.zarr", hide(curve(30, 16)).reshape(30, 4, 4))
    before = snapshot(tmp_path)
    for source, options, message in [
        (taken, {}, "already has the name draw"),
        (dimension, {}, "already has the name draw"),
        (images, {}, "images or cubes of data"),
        (table, {"report": tmp_path / "report.html"}, "Leave out `report`"),
    ]:
        with at_log(pytest.fail, stage="Fit"), pytest.raises(InputError, match=message):
            impute(source, tmp_path / "out.zarr", method="guided", draws=2, **options)
        assert snapshot(tmp_path) == before


def test_a_model_that_cannot_draw_only_repeats_complete_data(impute, table, out):
    impute(table, out, method="guided", steps=2)
    before = snapshot(out)
    with pytest.raises(InputError, match=r"has not learned to draw\. `filler fit`"):
        impute(table, out, model=out, draws=2, overwrite=True)
    assert snapshot(out) == before
    FRAME.dropna().to_csv(table, index=False)
    for name, options in {"given.csv": {"model": out}, "own.csv": {"method": "guided"}}.items():
        impute(table, copies := table.with_name(name), draws=2, **options)
        assert_stacked(read(copies), [FRAME.dropna()] * 2)
