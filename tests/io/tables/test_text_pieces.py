"""Text that is cut into tiny pieces, against Python's csv module."""

import csv
import io
import json
import random
from dataclasses import replace
from functools import partial

import fsspec
import numpy as np
import pytest
from upath import UPath

from filler_dist import InputError
from filler_dist.display.progress import Reporter
from filler_dist.encoding import roles
from filler_dist.executors.serial import Serial
from filler_dist.io.base import Opening, TextOptions
from filler_dist.io.tables.table import Added, Changes, Contents
from filler_dist.io.tables.text import pieces, rows
from filler_dist.io.tables.text.table import TextTable
from filler_dist.io.tables.text.writer import TextWriter
from filler_dist.settings import Settings
from filler_dist.storage.scratch import Scratch

WHOLE = 2**20


@pytest.fixture
def opened(tune, tmp_path):
    """Write text to a file, and open that in pieces of a size."""

    def open_text(text, piece_bytes, name="in.csv", settings=None, folder=tmp_path, **options):
        tune(piece_bytes=piece_bytes)
        options = TextOptions(**options)
        with fsspec.open(str(path := folder / name), "wb", compression="infer") as file:
            file.write(text.encode(options.encoding))
        opening = Opening(
            settings or Settings(method="mean"),
            options,
            Scratch(folder / "scratch", lasting=False),
            Reporter(False),
            lambda: Serial(Reporter(False)),
        )
        saved = json.dumps(TextTable.read_contents([path], opening).to_json())
        return TextTable([path], Contents.from_json(json.loads(saved)), opening)

    return open_text


def columns_of(table):
    batches = [batch for piece in table.pieces for batch in table.read(piece)]
    return {x: np.concatenate([batch.column(x) for batch in batches]) for x in table.variables}


def written(table, change, name="out.csv", added=()):
    """The output's bytes, where `change` gives each batch's changes."""
    path, fragments = table.files[0].with_name(name), []
    added = {x: Added(np.dtype(bool), next(iter(table.variables))) for x in added}
    writer = TextWriter(table, path, False, frozenset(table.variables), {}, added)
    for number, piece in enumerate(table.pieces):
        writer.write(number, ((x, change(x)) for x in table.read(piece)), fragment := io.BytesIO())
        fragments.append(partial(io.BytesIO, fragment.getvalue()))
    with path.open("wb") as file:
        writer.join(fragments, {}, file)
    with fsspec.open(path, "rb", compression="infer") as file:
        return file.read()


def filling(value):
    def change(batch):
        gaps = {name: batch.column(name) == "" for name in batch.table.variables}
        values = np.full(len(batch), value, object)
        return Changes({name: (values, cells) for name, cells in gaps.items()}, {}, {}, None)

    return change


def parsed(text, delimiter):
    lines = io.StringIO(text, newline="")
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def is_blank(cells):
    return not "".join(cells).strip()


def awkward_table(rng, delimiter, letters):
    """With «» for each gap."""

    def some(characters):
        return "".join(rng.choices(characters, k=rng.randrange(6)))

    def field():
        padding, plain = " " * rng.choice([0, 0, 0, 1, 3]), [*letters, '"', '"']
        plain += [" "] * (delimiter != " ")
        if rng.random() < 0.15:
            return "«»"
        if rng.random() < 0.5:
            return padding + rng.choice(letters) + some(plain)
        inside = some([*letters, delimiter, delimiter, '""', "\n", "\r\n", "\r", " "])
        return f'{padding}"{inside}x{some([delimiter, "x"])}"' + rng.choice(
            ["", "", "y" + some(plain)]
        )

    width, endings = rng.randint(1, 4), rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
    lines = [delimiter.join("abcd"[:width]), delimiter.join("w" * width)]
    for _ in range(rng.randint(1, 40)):
        fields = [field() for _ in range(width)]
        fields[rng.randrange(width)] = rng.choice(["w", '"w"'])
        lines.append(delimiter.join(fields))
        if rng.random() < 0.1:
            lines.append(rng.choice(["", "  ", '""', delimiter * (width - 1), delimiter * 7]))
    text = "".join(line + rng.choice(endings) for line in lines)
    return text.rstrip("\r\n") if rng.random() < 0.3 else text


@pytest.mark.parametrize("seed", range(120))
def test_cells_are_those_of_pythons_reader_and_only_gaps_change(opened, monkeypatch, seed):
    rng = random.Random(seed)
    encoding = rng.choice(["utf-8"] * 3 + ["utf-8-sig", "cp1252", "utf-16", "gb18030"])
    letters = ["x", "y", "é", "\0"] + ["\ufeff"] * (encoding != "cp1252")
    delimiter = rng.choice(",,,;| §")
    marked = awkward_table(rng, delimiter, letters)
    text = marked.replace("«»", '""' if delimiter == " " else rng.choice(["", '""']))
    monkeypatch.setattr(rows, "BLOCK_BYTES", rng.choice([1, 30, WHOLE]))
    monkeypatch.setattr(rows, "COLUMN_BYTES", 1)
    monkeypatch.setattr(rows, "OVERRUN_BYTES", rng.choice([1, 100]))
    name = rng.choice(["in.csv"] * 3 + ["in.csv.gz"])
    options = {"delimiter": delimiter, "encoding": encoding, "header": True}
    table = opened(text, rng.choice([3, 20, 70, WHOLE]), name, **options)
    first = table.text_files[0]
    assert (first.header_line, first.first_line) == (1, 2)

    names, *records = parsed(text, delimiter)
    expected = [cells for cells in records if not is_blank(cells)]
    columns = columns_of(table)
    assert list(columns) == names
    assert list(map(list, zip(*columns.values(), strict=True))) == expected

    output = written(table, filling("FILL")).decode(encoding)
    assert output.replace('"FILL"', "FILL") == marked.replace("«»", "FILL")

    fill = f'a"{delimiter}\t\n'
    converted = written(table, filling(fill), "out.tsv.gz").decode(encoding)
    found = csv.reader(io.StringIO(converted, newline=""), delimiter="\t")
    filled = [[cell or fill for cell in cells] for cells in expected]
    assert [cells for cells in found if not is_blank(cells)] == [names, *filled]


@pytest.mark.parametrize("seed", range(40))
def test_a_fault_is_named_by_its_line_wherever_the_cuts_are(opened, seed):
    rng = random.Random(seed)
    notes = rng.choices(["p", '"q\nr"', '"s\r\n,\r"', 't"'], k=260)
    lines = ["x,note\n"] + [f"1.5,{note}\n" + "\n" * (rng.random() < 0.1) for note in notes]
    row = rng.randrange(205, len(lines))
    line = len("".join(lines[:row]).splitlines()) + 1
    fault, message = rng.choice(
        [("1,2,3\n", " has 3 cells"), ("oops,u\n", ": 'oops' is no number")]
    )
    lines.insert(row, fault)
    with pytest.raises(InputError, match=f"in.csv, line {line}{message}"):
        opened("".join(lines), rng.choice([40, 300, WHOLE]))


def test_a_late_quote_that_is_not_closed_is_named(opened, monkeypatch):
    text = "x,y\n" + "1,a\n" * 300 + '2,"b\n' + "3,c\n" * 9000
    with pytest.raises(InputError, match="line 302: the file ends inside a quote"):
        opened(text, 9000)
    monkeypatch.setattr(rows, "LONGEST_RECORD", 1000)
    with pytest.raises(InputError, match="line 302: the record is longer"):
        opened(text, 9000)


def test_late_bytes_of_another_encoding_are_refused(impute, tmp_path, out):
    (tmp_path / "in.csv").write_bytes(b"x,y\n" + b"1,a\n" * 100_000 + b"2,\xe9\n")
    with pytest.raises(InputError, match="cannot be read as utf-8"):
        impute(tmp_path / "in.csv", out)


def varied_table():
    """Columns whose kind shows only late, or only early."""
    lines = ["code,mixed,price,ticks,almost,when,country,count\n"]
    for row in range(1500):
        cells = [
            "007" if row == 1400 else str(row % 9 + 100),
            "5" if row < 300 else "abc"[row % 3],
            "NA" if row % 7 == 0 else f"${row / 8}" if row < 900 else f'"${row * 10:,}.5"',
            "1" * (row % 5 > 0),
            "2" if row == 1499 else "1" * (row % 5 > 0),
            f"2020-01-{row % 28 + 1:02}",
            "NA" if row == 1300 else ["ZA", "BW"][row % 2],
            str(row % 11),
        ]
        lines.append(",".join(cells) + "\n")
    return "".join(lines) + "\nTotal,,,,,,,9\n" + "\n" * 900


def test_what_a_column_is_does_not_depend_on_the_cuts(opened):
    settings = Settings(method="mean", ignore=("country",))
    whole, cut = (opened(varied_table(), size, settings=settings) for size in (WHOLE, 700))
    assert len(whole.pieces) == 1 < len(cut.pieces)
    assert (whole.variables, whole.columns) == (cut.variables, cut.columns)
    np.testing.assert_equal(columns_of(whole), columns_of(cut))
    assert cut.text_files[0].totals_line == 1503
    assert {name: (v.role, v.categories) for name, v in cut.variables.items()} == {
        "code": ("category", ("007", *map(str, range(100, 109)))),
        "mixed": ("category", ("5", "a", "b", "c")),
        "price": ("number", None),
        "ticks": ("tick marks", None),
        "almost": ("number", None),
        "when": ("date", whole.variables["when"].categories),
        "country": ("category", ("BW", "NA", "ZA")),
        "count": ("number", None),
    }


@pytest.mark.parametrize("piece_bytes", [4, 11, WHOLE])
def test_what_is_no_row_is_written_once_among_added_columns(opened, piece_bytes):
    table = opened("Title\n\nx,y\nmm,kg\n\n\n1,2\n,\n3,4\n5,6\n\nTotal,12\n\n", piece_bytes)

    def change(batch):
        x = batch.column("x")
        return Changes({}, {}, {"big": x > 2}, x != 3)

    expected = "Title\n\nx,y,big\nmm,kg,\n\n\n1,2,False\n,\n5,6,True\n\nTotal,12,\n\n"
    assert written(table, change, added=["big"]).decode() == expected


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_large_compressed_file_is_cut_and_its_fragments_join(opened, suffix):
    text = "x,y\n" + "".join(f"k{row},{'v' * (row % 2)}\n" for row in range(50))
    table = opened(text, 60, f"in.csv.{suffix}")
    assert len(table.pieces) > 3
    output = written(table, filling("w"), name := f"out.csv.{suffix}")
    assert output.decode() == text.replace(",\n", ",w\n")
    before = table.files[0].with_name(name).read_bytes()
    written(table, filling("w"), name)
    assert table.files[0].with_name(name).read_bytes() == before


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.csv.zip"])
@pytest.mark.parametrize("piece_bytes", [50, WHOLE])
def test_a_store_is_read_in_place(opened, tmp_path, name, piece_bytes):
    text = "x,y\n" + "".join(f'{row},"a\nb"\n' for row in range(40))
    table = opened(text, piece_bytes, name, folder=UPath(f"memory://{tmp_path.name}"))
    np.testing.assert_equal(columns_of(table), {"x": np.arange(40), "y": ["a\nb"] * 40})
    assert not list(tmp_path.iterdir())


@pytest.fixture
def results(monkeypatch):
    """Of every task of the first reading."""
    found, read = [], pieces.RangeReader.__call__

    def record(self, task):
        result = read(self, task)
        found.append(replace(result, columns=list(map(replace, result.columns))))
        return result

    monkeypatch.setattr(pieces.RangeReader, "__call__", record)
    return found


def test_line_breaks_in_quotes_do_not_make_pieces_be_read_twice(opened, results):
    text = "x,note,y\n" + "".join(f'{row},"one\ntwo, three\n""four""\n",5\n' for row in range(400))
    table = opened(text, 500)
    assert len(results) == len(table.pieces) > 20


def test_free_text_stops_being_sent_once_it_is_past_the_limit(opened, results, monkeypatch):
    monkeypatch.setattr(roles, "MAX_CATEGORIES", 50)
    table = opened("x,note\n" + "".join(f"1,note {row}\n" for row in range(1000)), 500)
    assert table.variables["note"].role == "free text"
    assert sum(len(found.columns[1].distinct or ()) for found in results) < 150


def test_nuls_in_many_long_cells_hide_no_delimiter(opened):
    rng = random.Random(0)
    cells = ["".join(rng.choices("xyz\0", k=rng.randint(10, 30))) for _ in range(80_000)]
    text = "".join(f"{a},{b}\n" for a, b in zip(cells[::2], cells[1::2], strict=True))
    assert columns_of(opened(text, 2**22, header=False))["column_2"].tolist() == cells[1::2]


def test_a_cluster_mends_a_wrong_guess(impute, verify, tune, tmp_path):
    """The notes hold lines that look just like records."""
    note = '"' + "7,p\n" * 30 + '"'
    text = "x,note\n" + "".join(f"{x},{note}\n" for x in ["1", "", "3"] * 2)
    (tmp_path / "in.csv").write_text(text)
    tune(piece_bytes=90)
    impute(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text.replace("\n,", "\n2,")
    assert verify(tmp_path / "in.csv", tmp_path / "out.csv").ok


def test_each_file_of_a_folder_keeps_its_own_form(impute, tune, tmp_path):
    texts = {
        "k=a/1.csv": ("utf-16-le", "\ufeffTitle\r\n\r\nx,y\r\n" + "1,é\r\n«»,é\r\n" * 9),
        "k=b/2.csv.gz": ("utf-16-be", '\ufeff"x","y"\n' + '3,"é"\n' * 9 + '«»,"é"'),
        "k=c/3.csv": ("utf-16-le", "\ufeffx,y\n\n"),
    }
    for name, (encoding, text) in texts.items():
        with fsspec.open(tmp_path / "in" / name, "wb", compression="infer") as file:
            file.write(text.replace("«»", "").encode(encoding))
    tune(piece_bytes=40)
    impute(tmp_path / "in", tmp_path / "out", encoding="utf-16")
    for name, (encoding, text) in texts.items():
        with fsspec.open(tmp_path / "out" / name, "rb", compression="infer") as file:
            assert file.read().decode(encoding) == text.replace("«»", "2")


def test_a_folder_of_zip_archives_is_written_only_as_one_file(impute, tmp_path):
    with fsspec.open(tmp_path / "in/1.csv.zip", "wb", compression="infer") as file:
        file.write(b"x,y\n1,2\n,4\n")
    with pytest.raises(InputError, match=r"1\.csv\.zip is a zip archive"):
        impute(tmp_path / "in", tmp_path / "out")
    impute(tmp_path / "in", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "x,y\n1,2\n1,4\n"


@pytest.mark.parametrize("delimiter", ",;")
def test_a_wide_table_with_commas_in_its_cells(opened, delimiter):
    cell = '"1,5"' if delimiter == "," else "1,5"
    lines = [[f"c;{n}" if delimiter == "," else f"c{n}" for n in range(2000)]]
    lines += [[cell] * (2000 - gaps) + [""] * gaps for gaps in range(8)]
    table = opened("".join(delimiter.join(cells) + "\n" for cells in lines), WHOLE)
    assert list(table.variables) == lines[0]
    assert np.nansum(list(columns_of(table).values())) == 1.5 * (8 * 2000 - 28)
