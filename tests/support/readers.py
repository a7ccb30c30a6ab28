"""A folder of tables on a disk, read as the users of four libraries would."""

from collections.abc import Callable
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

# Each library has errors of its own. Anything else is a fault of the test.
REFUSALS = (OSError, ValueError, pa.ArrowException, pl.exceptions.PolarsError, duckdb.Error)
OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def with_pandas(folder: Path, kind: str) -> pa.Table:
    """It reads text only a file at a time."""
    if kind == "parquet":
        frame = pd.read_parquet(folder)
    else:
        frame = pd.concat(map(pd.read_csv, sorted(folder.rglob("*.csv"))), ignore_index=True)
    return pa.Table.from_pandas(frame).replace_schema_metadata()


def with_pyarrow(folder: Path, kind: str) -> pa.Table:
    return ds.dataset(folder, format=kind, partitioning="hive").to_table()


def with_polars(folder: Path, kind: str) -> pa.Table:
    frame = pl.read_parquet(folder) if kind == "parquet" else pl.read_csv(folder / "**/*.csv")
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def with_duckdb(folder: Path, kind: str) -> pa.Table:
    with duckdb.connect(config=OFFLINE) as database:
        return database.sql(f"FROM read_{kind}('{folder}/**/*.{kind}')").to_arrow_table()


READERS: dict[str, Callable[[Path, str], pa.Table]] = {
    "pandas": with_pandas,
    "pyarrow": with_pyarrow,
    "polars": with_polars,
    "duckdb": with_duckdb,
}


def opened(folder: Path, kind: str) -> dict[str, pa.Table]:
    """What those of the readers get that take the folder for a table."""
    tables = {}
    for name, read in READERS.items():
        try:
            tables[name] = read(folder, kind)
        except REFUSALS:
            continue
    return tables
