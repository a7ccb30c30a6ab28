"""Parquet tables."""

import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from filler_dist import InputError
from tests.support.helpers import decoded

DAY = datetime.date(2020, 1, 2)
# Each column's type, its first three values, and what its last one, a null, becomes.
COLUMNS = {
    "small": (pa.int8(), [1, 2, 2], 2),
    "real": (pa.float32(), [0.5, 1.0, 3.0], 1.5),
    "price": (
        pa.decimal128(5, 2),
        [Decimal("1.10"), Decimal("1.20"), Decimal("1.21")],
        Decimal("1.17"),
    ),
    "flag": (pa.bool_(), [False, False, True], False),
    "kind": (pa.large_string(), ["a", "b", "b"], "b"),
    "level": (pa.dictionary(pa.int8(), pa.string()), ["hi", "lo", "lo"], "lo"),
    "serial": (pa.int64(), [2**60 + 1, 2**60 + 2, 5], None),
    "day": (pa.date32(), [DAY] * 3, None),
    "tags": (pa.list_(pa.int64()), [[1], [1], []], None),
}


@pytest.fixture
def path(tmp_path):
    table = pa.table(
        {name: pa.array([*first, None], kind) for name, (kind, first, _) in COLUMNS.items()}
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=3)
    return tmp_path / "in.parquet"


def test_types_and_values_are_kept(impute, path):
    impute(path, path.with_stem("out"))
    result = pq.read_table(path.with_stem("out"))
    assert result.schema.equals(pq.read_schema(path))
    assert result.to_pydict() == {
        name: [*first, last] for name, (_, first, last) in COLUMNS.items()
    }
    impute(path, path.with_stem("out"), overwrite=True, indicator=True)
    assert pq.read_table(path.with_stem("out"))["real_imputed"].to_pylist() == [False] * 3 + [True]


def test_to_csv_and_zarr(impute, path, out):
    impute(path, path.with_suffix(".csv"))
    lines = path.with_suffix(".csv").read_text().splitlines()
    assert lines[1] == f'1,0.5,1.10,false,"a","hi",{2**60 + 1},2020-01-02,"[1]"'
    assert lines[4] == '2,1.5,1.17,false,"b","lo",,,'
    impute(path, out)
    assert decoded(out)["serial"].values.tolist() == [str(2**60 + 1), str(2**60 + 2), "5", ""]


def test_a_pandas_frame_comes_back_as_it_was(impute, tmp_path):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], "Int64"),
            "grade": pd.Categorical(["b", None, "b"], ["c", "b"], True),
        },
        index=pd.Index([7, 3, 5]),
    )
    frame.to_parquet(tmp_path / "in.parquet")
    impute(tmp_path / "in.parquet", tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "out.parquet"), frame.fillna({"n": 2, "grade": "b"})
    )


def test_a_partitioned_folder(impute, tmp_path):
    frame = pd.DataFrame({"x": [1.5, None, 2.5, 7], "y": [0, 0, 0, None], "site": list("aabb")})
    frame.to_parquet(tmp_path / "in.parquet", partition_cols=["site"])
    impute(tmp_path / "in.parquet", tmp_path / "out.parquet", label="y", drop_discarded=True)
    result = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert result == {"x": [1.5, 2, 2.5], "y": [0, 0, 0], "site": list("aab")}


def test_text_that_a_spreadsheet_would_run_does_not_become_csv(impute, tmp_path):
    pq.write_table(
        pa.table({"x": [1.0, None], "note": ["=SUM(A1:A9)", "-"]}), tmp_path / "in.parquet"
    )
    with pytest.raises(InputError, match="formula"):
        impute(tmp_path / "in.parquet", tmp_path / "out.csv")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_truncated_file_is_refused(impute, path, out):
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        impute(path, out)
    assert list(path.parent.iterdir()) == [path]
