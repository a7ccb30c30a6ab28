"""The cross-check of a table goes by the job's pieces, yet takes none of its counts on trust."""

import gzip
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filler_dist.io.crosscheck import Terms
from filler_dist.io.crosscheck.table_cells import CellRules
from filler_dist.io.crosscheck.table_rows import DroppedRows, pairs
from filler_dist.io.crosscheck.tables import TableStretch
from filler_dist.io.tables.parquet import contents
from filler_dist.io.tables.text.table import TextTable
from filler_dist.jobs.crosscheck import tables
from tests.support.helpers import curve, hide
from tests.support.verifying import CHANGED, rewrite, with_column

GAPPY = hide(curve(120, 3), 0.2).astype(float).round(3)
FRAME = pd.DataFrame({"id": range(120), "a": GAPPY[:, 0], "b": GAPPY[:, 1], "label": GAPPY[:, 2]})
FRAME["note"] = [f'"{n}",\n{n},,,x' for n in range(120)]  # its second line looks like a row


@pytest.fixture(autouse=True)
def small_pieces(tune):
    tune(piece_cells=25, piece_bytes=900, block_rows=11, chunk_rows=7)


def write(path, frame=FRAME):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame.to_parquet(path, index=False, row_group_size=50)
    else:
        frame.to_csv(path, index=False)
    return path


def lake(folder, suffix=".parquet"):
    for year, rows in [(2020, slice(70)), (2021, slice(0)), (2022, slice(70, None))]:
        write(folder / f"lake/year={year}/part{suffix}", FRAME[rows])
    return folder / "lake"


@pytest.fixture
def tasks(monkeypatch):
    """What the workers are given to compare."""
    seen = []

    def noted(*args):
        seen[:] = pairs(*args)
        return seen

    monkeypatch.setattr(tables, "pairs", noted)
    return seen


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.zarr", "out"])
def test_many_tasks_compare_a_table(passes, tasks, tmp_path, suffix, name):
    passes(lake(tmp_path, suffix), name, drop_discarded=name != "out.zarr", label="label")
    assert len(tasks) > 3


@pytest.mark.parametrize(("source", "name"), [("in.csv.gz", "out.csv"), ("in.csv", "out.csv.gz")])
def test_a_compressed_file_is_read_once_from_its_start(passes, tasks, tmp_path, source, name):
    passes(write(tmp_path / source), name)
    assert len(tasks) == 1


def test_a_change_is_found_in_any_piece(passes, cross_check, tmp_path):
    out = passes(source := lake(tmp_path), "out.parquet", drop_discarded=True, label="label")
    ids = pq.read_table(out)["id"].to_numpy().copy()
    ids[3::10] += 1000
    rewrite(out, with_column("id", pa.array(ids)))
    assert cross_check(source, out) == [CHANGED.format(len(ids[3::10]), "id[3]")]


def test_rows_that_the_reader_of_parquet_lost_are_found(impute, verify, tmp_path, monkeypatch):
    source, out, cut = write(tmp_path / "in.parquet"), tmp_path / "out.parquet", contents._cut

    def without_the_end(starts, *sizes):
        return cut(starts, *sizes)[: -1 if starts[-1] == len(FRAME) else None]

    monkeypatch.setattr(contents, "_cut", without_the_end)
    impute(source, out)
    lost = len(FRAME) - len(pd.read_parquet(out))
    (fault,) = verify(source, out).faults
    found, read = (int(word) for word in fault.split() if word.isdigit())
    assert fault.startswith("in the cross-check, in.parquet has")
    assert found - read == lost > 0


def misreading(monkeypatch, change):
    """The job's reader gets the pieces of in.csv wrong."""
    read = TextTable.read_contents

    def read_contents(files, opening):
        found, pieces, row = read(files, opening), [], 0
        for piece in change(found.pieces) if files[0].name == "in.csv" else found.pieces:
            pieces.append(piece._replace(start=row, stop=(row := row + piece.stop - piece.start)))
        variables = {name: replace(x, shape=(row,)) for name, x in found.variables.items()}
        return found._replace(pieces=pieces, variables=variables)

    monkeypatch.setattr(TextTable, "read_contents", read_contents)


@pytest.mark.parametrize(
    "change",
    [lambda x: x[1:], lambda x: x[:2] + x[3:], lambda x: x[:-1], lambda x: x[:3] + x[2:]],
    ids=["first lost", "middle lost", "last lost", "repeated"],
)
def test_rows_that_the_reader_of_text_lost_or_invented_are_found(
    impute, verify, tmp_path, monkeypatch, change
):
    misreading(monkeypatch, change)
    impute(source := write(tmp_path / "in.csv"), out := tmp_path / "out.parquet")
    assert len(pd.read_parquet(out)) != len(FRAME)
    (fault,) = verify(source, out).faults
    assert fault.startswith("in the cross-check, in.csv has")


def test_a_cut_inside_quotes_is_found(passes, cross_check, tmp_path, monkeypatch):
    frame = FRAME.assign(note="x\n1,2,3,4,y")  # each half of a row passes for one
    out, cuts = passes(source := write(tmp_path / "in.csv", frame), "out.parquet"), []

    def too_late(pieces):
        start, *rest = pieces[1].place
        cuts.append(source.read_bytes().index(b"\n", start) + 1)
        return [pieces[0], pieces[1]._replace(place=(cuts[0], *rest)), *pieces[2:]]

    misreading(monkeypatch, too_late)
    monkeypatch.setattr("filler_dist.jobs.audit.fit_model", lambda *args, **options: "unused")
    fault = cross_check(source, out)[0]
    assert fault == f"in the cross-check, filler cut in.csv inside a row, at byte {cuts[0]:,}"


def recoded(path):
    pq.write_table(pq.read_table(path, partitioning=None), path, compression={"id": "zstd"})


def narrowed(table):
    return with_column("id", table["id"].cast(pa.int32()).combine_chunks())(table)


def required(table):
    return table.cast(table.schema.set(0, table.field("id").with_nullable(False)))


@pytest.mark.parametrize(
    ("spoil", "flaw"),
    [
        (recoded, "id in ZSTD, and the input in SNAPPY"),
        (partial(rewrite, change=narrowed), "id as int32, and the input as int64"),
        (partial(rewrite, change=required), "id as int64 not null, and the input as int64"),
        (
            partial(rewrite, change=lambda table: table.select([0, 2, 1, 3, 4])),
            "the columns id, b, a, label, note, and the input id, a, b, label, note",
        ),
    ],
    ids=["codec", "type", "nulls", "order"],
)
def test_a_twin_of_another_schema_or_codec_is_found(passes, verify, tmp_path, spoil, flaw):
    out = passes(source := lake(tmp_path), "out")
    spoil(out / (name := "year=2022/part.parquet"))
    assert verify(source, out).faults == [f"in the cross-check, {name} has {flaw}"]


def test_a_twin_with_another_delimiter_is_found(passes, verify, tmp_path):
    write(tmp_path / "lake/1.csv.gz", FRAME.drop(columns="note"))
    twin = passes(tmp_path / "lake", "out") / "1.csv.gz"
    twin.write_bytes(gzip.compress(gzip.decompress(twin.read_bytes()).replace(b",", b";")))
    flaw = "in the cross-check, 1.csv.gz has the delimiter ';', and the input ','"
    assert verify(tmp_path / "lake", tmp_path / "out").faults == [flaw]


def test_a_row_that_moved_to_the_next_file_is_found(passes, verify, tmp_path):
    write(tmp_path / "lake/1.parquet", FRAME[:70]), write(tmp_path / "lake/2.parquet", FRAME[70:])
    filled = pd.read_parquet(out := passes(tmp_path / "lake", "out"))
    write(out / "1.parquet", filled[:69]), write(out / "2.parquet", filled[69:])
    flaw = "in the cross-check, 1.parquet has 69 rows, and the input 70"
    assert verify(tmp_path / "lake", out).faults == [flaw]


class Held(TableStretch):
    """Of a table in memory, which notes each reading."""

    def __init__(self, values, rows):
        super().__init__("table", rows)
        vars(self).update(values=values[rows.start : rows.stop], readings=[])

    def batches(self):
        self.readings.append(1)
        return (pa.record_batch({"id": part}) for part in np.array_split(self.values, 2))


@given(st.data(), st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 12))
def test_any_cuts_compare_each_kept_row_once(data, flags, block):
    def cut(values):
        cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(values)), max_size=6)))]
        return [Held(values, rows) for rows in map(range, cuts, [*cuts[1:], len(values)])]

    blocks = [flags[start : start + block] for start in range(0, len(flags), block)]
    dropped = DroppedRows([(len(x), np.packbits(x).tobytes()) for x in blocks])
    ids, rules = np.arange(len(flags)), CellRules({"": Terms()}, None)
    kept = ids[~np.array(flags)]
    for written, changed in [(kept, 0), (-1 - kept, len(kept))]:
        source, target = cut(ids), cut(written)
        found = [pair.compare(rules) for pair in pairs(source, target, dropped)]
        assert (sum(x.changed for x in found), any(x.flaws for x in found)) == (changed, False)
        assert all(len(x.readings) == 1 for x in source)
        assert all(len(x.readings) in (1, 2) for x in target)
