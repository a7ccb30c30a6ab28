"""The same fill in DuckDB and in polars: one streaming pass for the means, and one to write.

Unlike filler, they need not keep the order of the rows, check the values, or flush their files.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from benchmarks.table_scale.data import CATEGORY, CODEC, KEY, NUMBERS, Table

CORES = 2


def database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"threads": CORES, "preserve_insertion_order": False})
    return connection.execute("SET enable_progress_bar = false")


def scan_sql(table: Table, path: Path) -> str:
    files = list(map(str, table.files_in(path)))
    return f"read_{table.kind}({files}, hive_partitioning = {table.is_folder})"


def with_duckdb(table: Table, target: Path) -> None:
    source = scan_sql(table, table.path)
    totals = ", ".join([*(f"sum({x})" for x in NUMBERS), *(f"count({x})" for x in NUMBERS)])
    options = [f"FORMAT {table.kind}"]
    options += [f"COMPRESSION {CODEC}"] if table.kind == "parquet" else []
    options += [f"PARTITION_BY ({KEY})"] if table.is_folder else []
    with database() as sql:
        levels = sql.sql(f"SELECT {CATEGORY}, count(*), {totals} FROM {source} GROUP BY ALL")
        fills = _fills(levels.fetchall())
        filled = ", ".join(f"coalesce({name}, ${name}) AS {name}" for name in fills)
        query = f"SELECT * REPLACE ({filled}) FROM {source}"
        sql.execute(f"COPY ({query}) TO '{target}' ({', '.join(options)})", fills)


def with_polars(table: Table, target: Path) -> None:
    """With a sink for each file, which keeps the partitions as they are."""
    files, numbers = table.files_in(table.path), pl.col(NUMBERS)
    scan = pl.scan_csv if table.kind == "csv" else pl.scan_parquet
    totals = pl.len(), numbers.sum(), numbers.count().name.suffix("_count")
    levels = scan(files).group_by(CATEGORY).agg(*totals).collect(engine="streaming")
    filled = [pl.col(name).fill_null(x) for name, x in _fills(levels.rows()).items()]

    def sink(file: Path) -> pl.LazyFrame:
        frame, twin = scan(file).with_columns(filled), target / file.relative_to(table.path)
        options: dict[str, Any] = {"maintain_order": False, "mkdir": True, "lazy": True}
        if table.kind == "csv":
            return frame.sink_csv(twin, **options)
        return frame.sink_parquet(twin, compression=CODEC, **options)

    pl.collect_all(map(sink, files), engine="streaming")


PEERS: dict[str, Callable[[Table, Path], None]] = {"duckdb": with_duckdb, "polars": with_polars}


def _fills(by_level: Iterable[tuple[Any, ...]]) -> dict[str, Any]:
    """From each level's name and rows, and then the sums and the counts of the numbers."""
    levels, rows, *columns = zip(*by_level, strict=True)
    sums, counts = columns[: len(NUMBERS)], columns[len(NUMBERS) :]
    means = [sum(total) / sum(count) for total, count in zip(sums, counts, strict=True)]
    _, commonest = max((n, x) for n, x in zip(rows, levels, strict=True) if x is not None)
    return dict(zip(NUMBERS, means, strict=True)) | {CATEGORY: commonest}
