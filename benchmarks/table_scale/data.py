"""The tables, which are made from a seed, and kept for later runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

NUMBERS = [f"x{place}" for place in range(6)]
CATEGORY, KEY, DECIMALS, CODEC = "kind", "part", 4, "snappy"
FILES, PARTITIONS = 30, 10
WIDE_SHAPE = 100, 4096


def piece(seed: int, rows: int) -> pa.Table:
    """An id, six numbers and a category; a tenth of the last seven is missing."""
    rng = np.random.default_rng(seed)
    numbers = (rng.normal(size=(len(NUMBERS), rows)) + rng.normal(size=rows)).round(DECIMALS)
    columns = dict(zip(NUMBERS, numbers, strict=True))
    columns[CATEGORY] = np.where(numbers[0] > 0, "high", "low")
    gappy = {name: pa.array(x, mask=rng.random(rows) < 0.1) for name, x in columns.items()}
    return pa.table({"id": seed * rows + np.arange(rows)} | gappy)


@dataclass(frozen=True)
class Table:
    """Pieces of one size, as the files of a folder in partitions or as one file."""

    home: Path
    kind: str  # parquet or csv
    is_folder: bool
    piece_rows: int
    pieces: int = FILES

    @property
    def rows(self) -> int:
        return self.pieces * self.piece_rows

    @property
    def suffix(self) -> str:
        return "" if self.is_folder else f".{self.kind}"

    @property
    def path(self) -> Path:
        return self.home / f"{self.kind}-{self.pieces}x{self.piece_rows}{self.suffix}"

    @property
    def tenth(self) -> Self:
        return replace(self, pieces=self.pieces // 10)

    def files_in(self, path: Path) -> list[Path]:
        """Of this table, or of an output."""
        return sorted(path.rglob(f"*.{self.kind}")) if self.is_folder else [path]

    def make(self) -> None:
        _keep(self.path, self._write_folder if self.is_folder else self._write_file)

    def _pieces(self) -> Iterator[pa.Table]:
        return (piece(seed, self.piece_rows) for seed in range(self.pieces))

    def _write_folder(self, folder: Path) -> None:
        for number, table in enumerate(self._pieces()):
            path = folder / f"{KEY}={number % PARTITIONS}" / f"{number}.{self.kind}"
            path.parent.mkdir(parents=True, exist_ok=True)
            if self.kind == "csv":
                pyarrow.csv.write_csv(table, path)
            else:
                pyarrow.parquet.write_table(table, path, compression=CODEC)

    def _write_file(self, path: Path) -> None:
        with pyarrow.csv.CSVWriter(path, piece(0, 1).schema) as file:
            for table in self._pieces():
                file.write_table(table)


def make_wide(home: Path) -> Path:
    rows, columns = WIDE_SHAPE
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(columns, rows)).round(DECIMALS)
    table = {f"x{n}": pa.array(x, mask=rng.random(rows) < 0.1) for n, x in enumerate(numbers)}
    _keep(path := home / "wide.csv", lambda draft: pyarrow.csv.write_csv(pa.table(table), draft))
    return path


def _keep(path: Path, write: Callable[[Path], None]) -> None:
    """Under its name only once it is whole."""
    if not path.exists():
        write(draft := path.with_name(f"draft-{path.name}"))
        draft.rename(path)
