"""Tables in folders named key=value."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FRAME = pd.DataFrame(
    {"x": [1, None, 2, 6], "year": 2020, "zip": ["00501", "00501", "02134", "02134"]}
)


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "run=7" / "lake"


@pytest.fixture
def run(impute, verify, tmp_path):
    def fill(source, **options):
        impute(source, tmp_path / "out.parquet", **options)
        assert verify(source, tmp_path / "out.parquet").ok
        return pq.read_table(tmp_path / "out.parquet")

    return fill


def put(folder, **columns):
    folder.mkdir(parents=True)
    pq.write_table(pa.table(columns), folder / "part.parquet")


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet"])
def test_every_key_is_kept_as_it_is_spelled(run, lake, pattern):
    pq.write_to_dataset(pa.table(FRAME.to_dict("list")), lake, ["year", "zip"])
    assert run(lake / pattern).to_pydict() == FRAME.fillna(3).to_dict("list")


def test_the_keys_of_a_lone_file_in_a_folder_are_kept(run, lake):
    put(lake / "site=a%2Fb" / "serial=12345678901", x=[1.0, None])
    assert run(lake).to_pylist() == [{"x": 1, "site": "a/b", "serial": 12345678901}] * 2


def test_keys_take_the_types_that_pandas_recorded(run, lake):
    frame = FRAME.assign(zip="12345", dose=0.5, ok=True, day=datetime.date(2020, 1, 2))
    frame.to_parquet(lake, partition_cols=["year", "zip", "dose", "ok", "day"])
    pd.testing.assert_frame_equal(run(lake).to_pandas(), frame.fillna(3))


def test_a_key_may_also_be_in_the_files(run, lake):
    put(lake / "month=1", month=pa.array([1, 1], "int8"), x=[1.0, None])
    put(lake / "month=02", x=[3.0])
    result = run(lake)
    assert result.to_pydict() == {"month": [1, 1, 2], "x": [1, 2, 3]}
    assert result["month"].type == pa.int8()


def test_a_null_partition_is_a_gap(run, lake):
    put(lake / "n=4", x=[1.0, None])
    put(lake / "n=__HIVE_DEFAULT_PARTITION__", x=[3.0])
    assert run(lake, ignore="n").to_pydict() == {"x": [1, 2, 3], "n": [4, 4, None]}
    assert run(lake, overwrite=True)["n"].to_pylist() == [4, 4, 4]


def test_folders_of_delimited_text_add_their_keys_too(impute, verify, lake, tmp_path):
    for key, rows in {"00501": "1,2\n,4\n", "02134": "3,6\n"}.items():
        (lake / f"zip={key}").mkdir(parents=True)
        (lake / f"zip={key}" / "part.csv").write_text(f"x,y\n{rows}")
    impute(lake, out := tmp_path / "out.csv")
    assert out.read_text() == "x,y,zip\n1,2,00501\n2,4,00501\n3,6,02134\n"
    assert verify(lake, out).ok
