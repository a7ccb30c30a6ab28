"""CSV and TSV files, as people save and type them."""

import gzip

import fsspec
import pandas as pd
import pytest

from filler_dist import InputError
from tests.support.helpers import decoded

# Where the table has «x», the input has a gap and the output has x.
TABLE = """\
name,code,height,age,kind
"Ash, jr",007,1.50,31,cat
Birch,012,«2.25»,39,dog
"Cedar ""C""\",013,3.0,«34»,«cat»
Dogwood,020,2.25,32,cat
"""


def gappy(text, gap=""):
    return "".join(
        gap if number % 2 else part for number, part in enumerate(text.replace("»", "«").split("«"))
    )


def filled(text):
    return text.replace("«", "").replace("»", "")


def semicolons(text):
    return text.replace(",", ";").replace("Ash;", "Ash,").replace(".", ",")


@pytest.fixture
def run(impute, tmp_path):
    """Fill text as a file, and return the output's text."""

    def fill(text, name="in.csv", to="out.csv", **options):
        encoding = options.get("encoding", "utf-8")
        (tmp_path / name).write_bytes(text.encode(encoding))
        impute(tmp_path / name, tmp_path / to, **options)
        return (tmp_path / to).read_bytes().decode(encoding)

    return fill


FORMS = {
    "clean": lambda t: t,
    "a totals row": lambda t: t + "\nTotal,,6.75,102,\n",
    "semicolons and decimal commas": semicolons,
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "byte-order mark": lambda t: "\ufeff" + t,
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "no last line ending": lambda t: t.rstrip(),
    "title": lambda t: "Trees, measured in 2020\n\n" + t,
    "padded title": lambda t: "Trees,,,,\n,,,,\n" + t,
    "empty rows": lambda t: "\n" + t.replace("dog\n", "dog\n\n,,,,\n  \n") + "\n\n",
    "no header": lambda t: t.split("\n", 1)[1],
    "no header, semicolons": lambda t: semicolons(t.split("\n", 1)[1]),
    "padded cells": lambda t: (
        t.replace(",", ", ").replace("31", "31  ").replace("32, cat", "32, cat ")
    ),
    "trailing delimiters": lambda t: t.replace("\n", ",,\n"),
    "a line break in a cell": lambda t: t.replace("Birch", '"Silver\r\nbirch"'),
    "a NUL, and a second delimiter, in a cell": lambda t: t.replace("Birch", "Bir;ch\0"),
    "quoted levels": lambda t: t.replace("cat", '"cat"').replace("dog", '"dog"'),
    "percentages": lambda t: (
        t.replace("31", "31%").replace("39", "39%").replace("32", "32%").replace("34", "34%")
    ),
    "repeated names": lambda t: t.replace("age", "height"),
    "names that are paths": lambda t: t.replace("height", "../m/s").replace("age", "zarr.json"),
}


@pytest.mark.parametrize("form", FORMS)
def test_only_the_gaps_change(run, form):
    table = FORMS[form](TABLE)
    assert run(gappy(table)) == filled(table)


@pytest.mark.parametrize("gap", ["NA", "n/a", "NaN", "null", "?", '""'])
def test_spellings_of_a_gap(run, gap):
    assert run(gappy(TABLE, gap)) == filled(TABLE)


def test_spellings_can_be_added_and_taken_away(run):
    table = "country,x\nNA,1\nNA,-\nFR,3\n,NA\n"
    result = run(table, not_missing="country=NA", missing="-")
    assert result == "country,x\nNA,1\nNA,2\nFR,3\nNA,2\n"


@pytest.mark.parametrize("negative", ["-$3.5", "($3.5)", "$3.5-", "\u2212$3.5"])
def test_spellings_of_a_negative(run, negative):
    assert run(f"a,b\n{negative},1\n$0.5,2\n,3\n").endswith("\n-$1.5,3\n")


def test_booleans_are_one_level_in_any_case(run):
    assert run("a,b\nTRUE,1\ntrue,2\nTrue,3\nno,4\nno,5\n,6\n").lower().endswith("\ntrue,6\n")


def test_censored_values_do_not_turn_measurements_into_text(run):
    with pytest.raises(InputError, match=r"line 6: '<0\.1'"):
        run("a,b\n" + "0.5,1\n" * 4 + "<0.1,1\n<0.2,1\n<0.3,1\n")


def test_a_measurement_named_like_a_counter_is_filled(run):
    assert run("No,NO\n1,4\n2,\n3,8\n") == "No,NO\n1,4\n2,6\n3,8\n"


def test_grouped_thousands(run):
    assert run('a,b\n"1,000.5",1\n999.5,2\n,3\n').endswith('\n"1,000.0",3\n')


@pytest.mark.parametrize(("mark", "fill"), [(".", "2,062.5"), (",", "2,0625")])
def test_an_open_decimal_mark_must_be_named(run, mark, fill):
    table = "a;b\n2,000;1\n2,125;2\n;3\n"
    with pytest.raises(InputError, match=r"line 2: '2,000' in a .*`decimal='.'`"):
        run(table)
    assert run(table, decimal=mark).endswith(f"\n{fill};3\n")


def test_an_open_header_must_be_named(run):
    table = "0,1\n2.5,\n3.5,5\n"
    with pytest.raises(InputError, match="`header=True` or `header=False`"):
        run(table)
    assert run(table, header=True) == "0,1\n2.5,5\n3.5,5\n"
    assert run(table, header=False, overwrite=True) == "0,1\n2.5,3\n3.5,5\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named_and_is_kept(run, impute, tmp_path, encoding):
    table = TABLE.replace("cat", "chèvre")
    assert run(gappy(table), encoding=encoding) == filled(table)
    with pytest.raises(InputError, match="`encoding`"):
        impute(tmp_path / "in.csv", tmp_path / "other.csv")


def test_a_stray_word_is_reported_with_its_line_however_late(run):
    table = "x,y\n" + "1.5,2\n" * 140_000 + "oops,\n"
    with pytest.raises(InputError, match=r"line 140,002: 'oops' .* `missing='x=oops'`"):
        run(table)
    assert run(table, missing="x=oops").endswith("\n1.5,2\n1.5,2\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (gappy(TABLE)[:-8], "line 5 has 3 cells"),
        (gappy(TABLE).replace("dog", "dog,more"), "line 3 has 6 cells"),
        (gappy(TABLE).replace("32,cat", '32,"ca'), "line 5: the file ends inside a quote"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 1 has 2 cells"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (",".join(["1.5"] * 4097), "may have 4,096"),
    ],
    ids=lambda case: case[:20],
)
def test_a_broken_file_is_refused_with_nothing_written(run, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run(text)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_files(impute, tmp_path, suffix):
    pd.DataFrame({"x": [1, None, 2], "y": 0}).to_csv(tmp_path / "in.csv", index=False)
    with fsspec.open(tmp_path / f"in.csv.{suffix}", "wb", compression="infer") as file:
        file.write((tmp_path / "in.csv").read_bytes())
    impute(tmp_path / f"in.csv.{suffix}", tmp_path / "out.csv.gz")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()) == b"x,y\n1.0,0\n1.5,0\n2.0,0\n"


def test_a_truncated_archive_is_refused(impute, tmp_path, out):
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress(gappy(TABLE).encode())[:-12])
    with pytest.raises(InputError, match="truncated"):
        impute(tmp_path / "in.csv.gz", out)


def test_a_folder_is_one_table_in_natural_order(impute, tmp_path):
    (tmp_path / "in").mkdir()
    for name, text in {
        "part-2.csv": "x,y\n1,5",
        "part-10.csv": "\ufeffx,y\n,7\n",
        "_SUCCESS": "",
    }.items():
        (tmp_path / "in" / name).write_text(text, encoding="utf-8")
    impute(tmp_path / "in", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "x,y\n1,5\n1,7\n"
    (tmp_path / "in/part-3.csv").write_text("y,x\n1,2\n")
    with pytest.raises(InputError, match="other columns"):
        impute(tmp_path / "in", tmp_path / "other.csv")


def test_indicators_and_discarded_rows(run):
    table = "x,y\n1,a\n,b\n9,\n"
    assert run(table, label="y", indicator=True) == (
        "x,y,x_imputed,discarded\n1,a,False,False\n1,b,True,False\n9,,False,True\n"
    )
    assert run(table, label="y", drop_discarded=True, overwrite=True) == "x,y\n1,a\n1,b\n"


def test_z_scores(run):
    assert run("x;k\n1,5;a\n2,5;a\n;\n;a\n", standardize=True) == "x;k\n-1;a\n1;a\n;\n0;a\n"


def test_the_suffix_picks_the_format(run, impute, tmp_path, out):
    assert run(gappy(TABLE), to="out.tsv").splitlines()[1] == "Ash, jr\t007\t1.50\t31\tcat"
    impute(tmp_path / "in.csv", tmp_path / "out.parquet")
    impute(tmp_path / "in.csv", out)
    expected = pd.read_csv(tmp_path / "out.tsv", sep="\t", dtype={"code": str}).to_dict("list")
    assert pd.read_parquet(tmp_path / "out.parquet").to_dict("list") == expected
    assert {name: decoded(out)[name].values.tolist() for name in expected} == expected


def test_a_model_decides_the_kinds_of_a_short_table(run, fit, tmp_path):
    (tmp_path / "train.csv").write_text("x,size\n1.5,2\n2,big\n4,big\n3,2\n2,big\n")
    fit(tmp_path / "train.csv", tmp_path / "model", method="mean")
    assert run("size,x\n2,\n,7\n", model=tmp_path / "model") == "size,x\n2,2.5\nbig,7\n"


def test_overwrite_spares_a_file_that_was_edited(run, tmp_path):
    run(gappy(TABLE))
    (tmp_path / "out.csv").write_text("by hand")
    with pytest.raises(InputError, match="did not write it"):
        run(gappy(TABLE), overwrite=True)


def test_inspect_shows_each_columns_role(inspect, tmp_path):
    (tmp_path / "in.csv").write_text(gappy(TABLE, "?"))
    report = inspect(tmp_path / "in.csv")
    assert {v["name"]: v["role"] for v in report.variables} == {
        "name": "free text", "code": "free text",
        "height": "number", "age": "whole number", "kind": "category",
    }  # fmt: skip
    assert "an empty cell, ?" in str(report)


def test_totals_that_recur_are_data(run):
    table = "group,n\nTotal,«4»\nmen,2\nTotal,6\n"
    assert run(gappy(table)) == filled(table)


def test_a_stray_number_that_recurs_does_not_turn_percentages_into_text(run):
    with pytest.raises(InputError, match="line 8: '1' is no number"):
        run("a,b\n" + "20%,1\n" * 6 + "1,1\n" * 3)
