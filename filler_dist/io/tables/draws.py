"""One draw of a stacked table, read as a table of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from filler_dist.io.tables.table import Piece, Table, TableBatch

if TYPE_CHECKING:  # it comes with an extra
    import pyarrow as pa


def rows_of_files(table: Table) -> list[range]:
    files = (list(pieces) for _, pieces in groupby(table.pieces, lambda piece: piece.file))
    return [range(pieces[0].start, pieces[-1].stop) for pieces in files]


class TableDraw:
    """Each file has all its rows of the first draw, then those of the second, and so on."""

    def __init__(self, stacked: Table, draw: int, draws: int) -> None:
        self.stacked, self.variables, self.pieces = stacked, stacked.variables, list[Piece]()
        files, row = rows_of_files(stacked), 0
        for number, piece in enumerate(stacked.pieces):
            length = len(files[piece.file]) // draws
            first = files[piece.file].start + draw * length
            if own := range(max(piece.start, first), min(piece.stop, first + length)):
                place = number, own.start - piece.start
                self.pieces.append(Piece(piece.file, row, row := row + len(own), place))
        self.pieces = self.pieces or [Piece(0, 0, 0, (0, 0))]

    def read(self, piece: Piece, names: Sequence[str] | None = None) -> Iterator[TableBatch]:
        (number, skipped), wanted = piece.place, piece.stop - piece.start
        for batch in self.stacked.read(self.stacked.pieces[number], names):
            rows = range(len(batch))[skipped : skipped + wanted]
            yield _SomeRows(batch, rows)
            skipped, wanted = max(0, skipped - len(batch)), wanted - len(rows)
            if not wanted:
                return


@dataclass(frozen=True)
class _SomeRows(TableBatch):
    batch: TableBatch
    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> np.ndarray:
        return self.batch.column(name)[self.rows.start : self.rows.stop]

    def to_arrow(self) -> "pa.RecordBatch":
        return self.batch.to_arrow()[self.rows.start : self.rows.stop]
