"""A folder of tables gives a folder, which every reader takes as it takes the input."""

import datetime
import decimal
import gzip
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import filler_dist
from filler_dist import InputError, JobError
from filler_dist.io.tables.parquet.int96_writer import writing
from filler_dist.storage import objects
from tests.support.helpers import snapshot
from tests.support.interrupts import at_log, contents, interrupted, times
from tests.support.lakes import FILES, FRAME, filled_frame, write_lake
from tests.support.readers import READERS, opened

KINDS = pytest.mark.parametrize("kind", ["parquet", "csv"])


@pytest.fixture(autouse=True)
def small_pieces(tune):
    tune(piece_cells=200, piece_bytes=1000, block_rows=30)


@pytest.fixture
def kind():
    return "parquet"


@pytest.fixture
def lake(tmp_path, kind):
    return write_lake(tmp_path / "lake", kind)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "filled"


def frame_of(folder, kind):
    paths = (folder / f"{name}.{kind}" for name in FILES)
    tables = (
        pd.read_csv(x) if kind == "csv" else pq.ParquetFile(x).read().to_pandas() for x in paths
    )
    return pd.concat(tables, ignore_index=True)


def assert_filled(frame):
    pd.testing.assert_frame_equal(frame[FRAME.columns], filled_frame())


def codecs(path):
    footer = pq.read_metadata(path)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = (group.column(n) for group in groups for n in range(footer.num_columns))
    return {(chunk.path_in_schema, chunk.compression) for chunk in chunks}


def physical_types(path):
    return {leaf.path: leaf.physical_type for leaf in pq.read_metadata(path).schema}


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


@KINDS
def test_every_reader_takes_the_output_as_it_takes_the_input(impute, verify, lake, out, kind):
    impute(lake, out)
    assert contents(out).keys() == contents(lake).keys()
    assert_filled(frame_of(out, kind))
    before, after = opened(lake, kind), opened(out, kind)
    assert before.keys() == after.keys() == READERS.keys()
    for name, table in after.items():
        assert table.schema == before[name].schema
        gappy = ["x", "y", "kind"]
        assert table.drop_columns(gappy) == before[name].drop_columns(gappy)
        assert_filled(table.sort_by("id").to_pandas())
    found = verify(lake, out)
    assert (found.faults, found.unchecked) == ([], [])


def test_each_file_keeps_its_schema_and_codecs(impute, verify, tmp_path, out):
    rows = range(90)
    columns = {
        "count": pa.array([n % 7 or None for n in rows], pa.int16()),
        "level": pa.array([("a", "b", "b", None)[n % 4] for n in rows]).dictionary_encode(),
        "price": [decimal.Decimal(n) / 4 if n % 9 else None for n in rows],
        "seen": [datetime.datetime(1960 + n % 3, 1, 1) for n in rows],
        "tags": [[str(n)] * (n % 3) for n in rows],
    }
    table = pa.table(columns).replace_schema_metadata({"owner": "sales"})
    spark = {"use_deprecated_int96_timestamps": True, "store_decimal_as_integer": True}
    styles = {
        "1.parquet": {"compression": "zstd"},
        "2.parquet": {"compression": {"count": "gzip", "tags.list.element": "brotli"}},
        "3.parquet": {"compression": "lz4", **spark},
    }
    for name, options in styles.items():
        write(tmp_path / "lake" / name, table, row_group_size=20, **options)
    impute(tmp_path / "lake", out, time="none")
    for name in styles:
        old, new = tmp_path / "lake" / name, out / name
        assert pq.read_metadata(new).schema == pq.read_metadata(old).schema
        assert pq.read_schema(new).equals(pq.read_schema(old), check_metadata=True)
        assert codecs(new) == codecs(old)
        assert not any(column.null_count for column in pq.read_table(new).columns)
    assert verify(tmp_path / "lake", out).faults == []


@pytest.mark.parametrize("name", ["filled", "filled.parquet"])
def test_int96_times_stay_so_beside_other_timestamps(impute, verify, tmp_path, name):
    """As Spark writes them. It reads neither nanoseconds, nor one kind of time as the other."""
    when, fine, coarse = datetime.datetime(1950, 1, 2, 3), pa.timestamp("ns"), pa.timestamp("us")
    nested = [pa.struct({"zoned": unit, "naive": pa.list_(coarse)}) for unit in (fine, coarse)]
    columns = {"x": FRAME["x"], "zoned": [when] * len(FRAME), "naive": [when] * len(FRAME)}
    table = pa.table(columns | {"s": [{"zoned": when, "naive": [when]}] * len(FRAME)})
    table = table.cast(pa.schema({"x": "f8", "zoned": fine, "naive": coarse, "s": nested[0]}))
    (source := tmp_path / "lake/1.parquet").parent.mkdir()
    kept = {"zoned": (fine, coarse), "s": nested}
    with (
        source.open("wb") as file,
        writing(file, table.schema, kept, {"store_schema": False}) as put,
    ):
        put(*table.to_batches())
    assert [*physical_types(source).values()] == ["DOUBLE", "INT96", "INT64", "INT96", "INT64"]

    impute(source.parent, out := tmp_path / name, time="none")
    assert physical_types(out if out.suffix else out / source.name) == physical_types(source)
    assert pq.read_table(out).drop_columns("x") == table.drop_columns("x")
    assert verify(source.parent, out).faults == []


def test_a_compressed_file_of_text_stays_so(impute, verify, tmp_path, out):
    (lake := tmp_path / "lake").mkdir()
    FRAME.to_csv(lake / "all.csv.gz", index=False)
    impute(lake, out)
    assert_filled(pd.read_csv(out / "all.csv.gz"))
    assert gzip.decompress((out / "all.csv.gz").read_bytes()).startswith(b"id,x,y,kind\n")
    assert verify(lake, out).faults == []


@KINDS
def test_a_file_without_rows_has_a_twin(impute, verify, lake, out, kind):
    write_lake(lake, kind, {"year=2019/first": slice(0), "year=2030/last": slice(0)})
    impute(lake, out, indicator=True)
    assert contents(out).keys() == contents(lake).keys()
    table = opened(out, kind)["duckdb"]
    assert (len(table), "x_imputed" in table.schema.names) == (len(FRAME), True)
    assert verify(lake, out).faults == []


@KINDS
def test_a_null_partition_stays_where_it_is(impute, verify, lake, out, kind):
    (lake / "year=2021").rename(lake / "year=__HIVE_DEFAULT_PARTITION__")
    impute(lake, out)
    assert contents(out).keys() == contents(lake).keys()
    before, after = opened(lake, kind), opened(out, kind)
    assert before.keys() == after.keys()
    assert after["pyarrow"]["year"] == before["pyarrow"]["year"]
    assert after["pyarrow"]["year"].null_count == 50
    assert_filled(after["pyarrow"].sort_by("id").to_pandas())
    assert verify(lake, out).faults == []


def test_a_column_that_is_filled_gets_the_type_that_holds_every_file(impute, verify, tmp_path, out):
    write(tmp_path / "lake/1.parquet", {"x": pa.array([1, None, 1], pa.int8()), "y": [None] * 3})
    write(tmp_path / "lake/2.parquet", {"x": [1000.5, 0.5, None], "y": [0.5, 1.5, None]})
    impute(tmp_path / "lake", out)
    assert pq.read_table(out / "1.parquet").to_pydict() == {"x": [1, 250.75, 1], "y": [1] * 3}
    assert verify(tmp_path / "lake", out).faults == []


@KINDS
def test_indicators_and_z_scores(impute, verify, lake, out, kind):
    impute(lake, out, indicator=True, standardize=True)
    frame, x = frame_of(out, kind), FRAME["x"]
    np.testing.assert_allclose(frame["x"], ((x - x.mean()) / x.std(ddof=0)).fillna(0), atol=1e-5)
    for name in ("x", "y", "kind"):
        assert frame[f"{name}_imputed"].tolist() == FRAME[name].isna().tolist()
    tables = opened(out, kind)
    assert tables.keys() == READERS.keys()
    assert tables["duckdb"]["year"] == opened(lake, kind)["duckdb"]["year"]
    assert verify(lake, out).faults == []


@KINDS
def test_uncertainty_adds_a_column_to_each_file(impute, verify, lake, out, kind):
    impute(lake, out, method="guided", steps=5, uncertainty=True)
    assert (frame_of(out, kind)["x_std"] > 0).tolist() == FRAME["x"].isna().tolist()
    assert verify(lake, out).faults == []


@KINDS
def test_dropping_all_rows_of_a_file_leaves_its_twin(impute, verify, lake, out, kind):
    unlabelled = FRAME.assign(y=np.nan, id=FRAME["id"] + 1000)
    write_lake(lake, kind, {"year=2030/last": slice(None)}, unlabelled)
    impute(lake, out, label="y", drop_discarded=True)
    assert contents(out).keys() == contents(lake).keys()
    ids = opened(out, kind)["duckdb"]["id"].to_pylist()
    assert (
        sorted(ids) == frame_of(out, kind)["id"].tolist() == FRAME.dropna(subset="y")["id"].tolist()
    )
    assert verify(lake, out).faults == []


STOPS = [("Survey", 1), ("Fill", 0), ("Fill", 2), ("Commit", 0), ("Clear", 0), ("Publish", 0)]


@KINDS
def test_a_job_stopped_at_any_stage_does_not_open_and_ends_the_same(
    impute, lake, out, tmp_path, kind
):
    for stage, after in STOPS:
        with interrupted(stage, after):
            impute(lake, out)
        assert opened(out, kind) == {}
        assert filler_dist.status(out).state == "stopped"
    with pytest.raises(InputError, match="is an unfinished output"):
        impute(out, tmp_path / "other")
    impute(lake, out)
    impute(lake, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")
    assert not (tmp_path / ".filled.filler").exists()


@KINDS
def test_a_folder_does_not_open_until_its_last_file_is_in_place(impute, lake, out, tmp_path, kind):
    """Some readers learn the columns from the first file, so each takes its turn as the last."""
    impute(lake, whole := tmp_path / "whole")
    with interrupted("Publish", 0):
        impute(lake, out)
    for name in contents(whole):
        shutil.copytree(whole, partly := tmp_path / "partly", dirs_exist_ok=True)
        shutil.copy(out / name, partly / name)
        assert opened(partly, kind) == {}


@pytest.mark.parametrize("kind", ["csv"])
def test_unfinished_text_lies_beside_a_file_that_does_not_unpack(impute, lake, out):
    """Spark fails on nothing else."""
    with interrupted("Publish", 0):
        impute(lake, out)
    for partition in lake.iterdir():
        (guard,) = (out / partition.name).glob("*.gz")
        with pytest.raises(gzip.BadGzipFile):
            gzip.decompress(guard.read_bytes())


def test_the_folder_is_never_empty(impute, lake, out, monkeypatch):
    replace, seen = os.replace, []

    def watched(source, target):
        seen.append(out.exists() and not contents(out))
        replace(source, target)

    monkeypatch.setattr(os, "replace", watched)
    impute(lake, out)
    assert set(seen) == {False}


@KINDS
def test_a_resumed_job_redoes_no_piece(impute, lake, out, tmp_path, kind):
    with interrupted("Fill", 3, is_exact=False):
        impute(lake, out)
    (pieces,) = tmp_path.glob(".filled.filler/journals/*/pieces")
    fill, written = filler_dist.status(out).stages[-1], times(pieces)
    assert (fill["stage"], fill["done"]) == ("fill", len(written))
    assert fill["done"] >= 3
    with interrupted("Publish", 1):
        impute(lake, out)
    assert written.items() >= {x: t for x, t in times(pieces).items() if x in written}.items()
    placed = {x: t for x, t in times(out).items() if b"not finished" not in x.read_bytes()}
    impute(lake, out)
    assert placed
    assert placed.items() <= times(out).items()
    assert_filled(frame_of(out, kind))


@pytest.mark.parametrize("lost", [".filled.filler/journals/*/pieces/0", "filled/year=2021"])
def test_what_went_from_an_unfinished_job_is_written_again(impute, lake, out, tmp_path, lost):
    with interrupted("Publish", 0):
        impute(lake, out)
    (path,) = tmp_path.glob(lost)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    impute(lake, out)
    assert_filled(frame_of(out, "parquet"))


@KINDS
def test_a_finished_folder_is_left_alone(impute, lake, out, tmp_path, kind):
    summary = impute(lake, out)
    status, before = filler_dist.status(out), times(tmp_path)
    assert (status.state, status.summary["filled"]) == ("finished", summary.filled)
    assert impute(lake, out).already_finished
    with pytest.raises(InputError, match="exists, from another job"):
        impute(lake, out, indicator=True)
    assert times(tmp_path) == before
    for path in times(out):  # as a copy would
        path.touch()
    assert impute(lake, out).already_finished


def test_a_file_that_went_from_a_finished_folder_is_named(impute, verify, lake, out):
    impute(lake, out)
    (out / (name := "year=2021/part-0.parquet")).unlink()
    assert verify(lake, out).faults == [f"there is no {name}"]
    with pytest.raises(InputError, match=f"{name} changed or went"):
        impute(lake, out)
    impute(lake, out, overwrite=True)
    assert_filled(frame_of(out, "parquet"))


@KINDS
def test_overwrite_keeps_the_old_folder_to_the_end_and_then_none_of_it(impute, lake, out, kind):
    impute(lake, out)
    old = contents(out)
    shutil.rmtree(lake / "year=2021")
    for stage, after in STOPS:
        with interrupted(stage, after):
            impute(lake, out, overwrite=True)
        assert opened(out, kind) == {} if stage == "Publish" else contents(out) == old
    impute(lake, out, overwrite=True)
    assert contents(out).keys() == contents(lake).keys()
    assert not (out / "year=2021").exists()


def test_overwrite_keeps_who_may_read(impute, lake, out):
    impute(lake, out)
    private = {out: 0o700, out / "year=2020/part-2.parquet": 0o600}
    private[out / "year=2021/part-0.parquet"] = 0o640
    for path, mode in private.items():
        path.chmod(mode)
    impute(lake, out, overwrite=True)
    assert {path: path.stat().st_mode & 0o777 for path in private} == private


@KINDS
@pytest.mark.parametrize("change", ["added", "edited"])
def test_overwrite_stops_at_the_work_of_others(impute, lake, out, kind, change):
    impute(lake, out)
    path = out / ("notes.md" if change == "added" else f"year=2021/part-0.{kind}")
    if change == "added":
        path.write_text("mine")
    elif kind == "csv":
        path.write_text(path.read_text().replace("low", "LOW", 1))  # of the same size
    else:
        pq.write_table(pq.ParquetFile(path).read()[1:], path)
    before = snapshot(out)
    with pytest.raises(InputError, match=f"holds {path.relative_to(out)}, which filler did not"):
        impute(lake, out, overwrite=True)
    assert snapshot(out) == before


def test_a_file_that_is_added_while_the_job_runs_is_kept(impute, lake, out):
    theirs = out / "year=2021/part-0.parquet"
    with (
        at_log(lambda record: objects.write(theirs, b"mine"), stage="Commit"),
        pytest.raises(InputError, match="filler did not write it"),
    ):
        impute(lake, out, overwrite=True)
    assert contents(out) == {"year=2021/part-0.parquet": b"mine"}


def test_a_folder_of_somebody_else_is_refused(impute, lake, out, tmp_path):
    write_lake(out, "parquet")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="filler did not write it"):
        impute(lake, out, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        ("parquet", FRAME.drop(columns="y")),
        ("parquet", FRAME.assign(y="text")),
        ("csv", FRAME.drop(columns="y")),
    ],
)
def test_a_file_that_disagrees_is_named_and_nothing_written(impute, lake, out, tmp_path, kind, odd):
    write_lake(lake, kind, {"year=2021/odd": slice(9)}, odd)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=rf"odd\.{kind}"):
        impute(lake, out)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("part", ["footer", "page of a copied column"])
def test_a_damaged_file_is_named_and_the_job_goes_on_once_it_is_restored(impute, lake, out, part):
    path, notes = lake / "year=2021/part-0.parquet", [[str(n)] for n in FRAME["id"]]
    write_lake(lake, "parquet", frame=FRAME.assign(notes=notes))
    sound, footer = path.read_bytes(), pq.read_metadata(path)
    page = footer.row_group(footer.num_row_groups - 1).column(4).data_page_offset
    path.write_bytes(
        sound[:-9] if part == "footer" else sound[:page] + bytes(9) + sound[page + 9 :]
    )
    with pytest.raises(
        (InputError, JobError), match=r"year=2021/part-0\.parquet is (trunc|damaged)"
    ):
        impute(lake, out)
    assert not out.exists()
    path.write_bytes(sound)
    impute(lake, out)
    assert_filled(frame_of(out, "parquet"))
