"""Whether two outputs hold the same rows, in any order."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from benchmarks.table_scale.data import CATEGORY, DECIMALS, KEY, NUMBERS, Table
from benchmarks.table_scale.peers import database, scan_sql


class Digest(NamedTuple):
    rows: int
    hashes: int  # of the rows, with their partition and their numbers' first decimals
    codecs: set[str]
    sums: list[float]  # for the further decimals of the fills

    @classmethod
    def of(cls, table: Table, output: Path) -> Self:
        numbers = (f"round({name} * {10**DECIMALS})::BIGINT" for name in NUMBERS)
        cells = ", ".join(["id", CATEGORY, *numbers, *[KEY] * table.is_folder])
        totals = ", ".join(f"sum({name})" for name in NUMBERS)
        files, codecs = list(map(str, table.files_in(output))), []
        with database() as sql:
            query = f"SELECT count(*), sum(hash({cells})), {totals} FROM {scan_sql(table, output)}"
            ((rows, hashes, *sums),) = sql.sql(query).fetchall()
            if table.kind == "parquet":
                codecs = sql.sql(f"SELECT compression FROM parquet_metadata({files})").fetchall()
        return cls(rows, hashes, {name for (name,) in codecs}, sums)

    def agrees_with(self, other: Self) -> bool:
        return self[:3] == other[:3] and np.allclose(self.sums, other.sums, 0, 1e-10 * self.rows)
