"""A table's columns as arrays, which are read where the files lie."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

import numpy as np

from filler_dist.io.base import Opening
from filler_dist.io.tables.draws import TableDraw
from filler_dist.io.tables.table import Contents, Table, TableBatch
from filler_dist.io.zarr.reader import template
from filler_dist.source import Arrays, Source
from filler_dist.storage.paths import AnyPath
from filler_dist.tuning import tuning

Readable = Table | TableDraw

CHUNK_CELLS = 2**22  # of all columns together, where a table is written as a store


def open_table(kind: type[Table], files: Sequence[AnyPath], opening: Opening) -> Source:
    executor = opening.executor()
    files = executor.share(files)
    saved = executor.decide("table", lambda: kind.read_contents(files, opening).to_json())
    table = kind(files, Contents.from_json(saved), opening)
    variables = dict(table.variables)
    for key in table.keys if opening.is_folder else ():
        variables[key] = replace(variables[key], names_folders=True)

    step = min(table.pieces[-1].stop, tuning().chunk_rows, CHUNK_CELLS // len(variables))
    alike = {variable.dtype: variable for variable in variables.values()}
    templates = {dtype: template(variable, chunks=(step,)) for dtype, variable in alike.items()}
    return Source(
        variables,
        {name: TableColumn(table, name) for name in variables},
        is_table=True,
        templates={name: templates[variable.dtype] for name, variable in variables.items()},
        origin=table,
        sentinels=(files[0],),
    )


@dataclass
class Held:
    """A batch, with the columns that have been asked of it."""

    start: int
    batch: TableBatch
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def stop(self) -> int:
        return self.start + len(self.batch)

    def rows(self, name: str, start: int, stop: int) -> np.ndarray:
        if name not in self.columns:
            self.columns[name] = self.batch.column(name)
        return self.columns[name][max(0, start - self.start) : stop - self.start]


class Cursor:
    """Reads some columns together. As long as it moves forwards, nothing is decoded twice."""

    def __init__(self, table: Readable, names: Sequence[str]) -> None:
        self.table, self.names = table, names
        self.offered: Held | None = None  # what the caller has read anyway
        self._held: deque[Held] = deque()
        self._next: Iterator[Held] = iter(())

    def rows(self, name: str, start: int, stop: int) -> np.ndarray:
        if self.offered and self.offered.start <= start and stop <= self.offered.stop:
            return self.offered.rows(name, start, stop)
        held, pieces = self._held, self.table.pieces
        number = bisect_right(pieces, start, key=attrgetter("stop"))
        if not held or start < held[0].start or held[-1].stop < pieces[number].start:
            held.clear()
            self._next = _batches(self.table, self.names, number)
        while not held or held[0].stop <= start or held[-1].stop < stop:
            if held and held[0].stop <= start:
                held.popleft()
            else:
                held.append(next(self._next))
        parts = [x.rows(name, start, stop) for x in held if x.start < stop]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _batches(table: Readable, names: Sequence[str], first: int) -> Iterator[Held]:
    """No method of the cursor: in a cycle with it, its rows would wait for the collector."""
    for number in range(first, len(table.pieces)):
        start = (piece := table.pieces[number]).start
        for batch in filter(len, table.read(piece, names)):
            yield Held(start, batch)
            start += len(batch)


@dataclass(frozen=True)
class TableColumn:
    """Text comes as Python's strings, which are quicker to look up than NumPy's."""

    table: Readable
    name: str
    cursor: Cursor | None = None  # without one, each read decodes its pieces anew

    @property
    def shape(self) -> tuple[int]:
        return (self.table.pieces[-1].stop,)

    @property
    def dtype(self) -> np.dtype:
        return self.table.variables[self.name].dtype

    def __getitem__(self, index: slice | tuple[slice]) -> np.ndarray:
        (span,) = index if isinstance(index, tuple) else (index,)
        if not (rows := range(self.shape[0])[span]):
            return np.empty(0, self.dtype)
        cursor = self.cursor or Cursor(self.table, [self.name])
        return cursor.rows(self.name, rows.start, rows.stop)


def read_together(arrays: Arrays) -> Arrays:
    """For one task: the same arrays, with a cursor for all the columns of each table."""
    tables = defaultdict[Readable, dict[str, str]](dict)
    for key, array in arrays.items():
        if isinstance(array, TableColumn):
            tables[array.table][key] = array.name
    shared: Arrays = {}
    for table, names in tables.items():
        cursor = Cursor(table, list(dict.fromkeys(names.values())))
        shared |= {key: TableColumn(table, name, cursor) for key, name in names.items()}
    return arrays | shared


def table_of(arrays: Iterable[object]) -> Readable | None:
    return next((x.table for x in arrays if isinstance(x, TableColumn)), None)
