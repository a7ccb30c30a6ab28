"""Parquet files as one table."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pyarrow import types

from filler_dist.encoding.categorical import null_of
from filler_dist.errors import InputError
from filler_dist.io.base import Opening
from filler_dist.io.tables.arrow import as_numbers, as_objects, merged
from filler_dist.io.tables.parquet.files import ParquetFile
from filler_dist.io.tables.table import Changes, Contents, Piece, Table, TableBatch
from filler_dist.storage.paths import AnyPath
from filler_dist.tuning import tuning


class ParquetTable(Table):
    """A piece's place is its first row in its file."""

    def __init__(self, files: Sequence[AnyPath], contents: Contents, opening: Opening) -> None:
        super().__init__(files, contents, opening)
        self.schema = schema_from_text(contents.details["schema"])
        self.far: list[str] = contents.details["far"]  # INT96 columns that need microseconds
        self.batch_rows = batch_rows(len(self.schema))
        # Until the variables are known, any text may be a category.
        texts = (f.name for f in self.schema if types.is_string(f.type))
        self.coded = [x for x in texts if not self.variables or self.variables[x].categories]
        self._run = object()  # so that no footer is taken from another job, whose file has changed

    @classmethod
    def read_contents(cls, files: Sequence[AnyPath], opening: Opening) -> Contents:
        from filler_dist.io.tables.parquet.contents import read_contents  # it builds on this class

        return read_contents(files, opening)

    def file(self, number: int) -> ParquetFile:
        return _file(self.files[number], self._run)

    def read(self, piece: Piece, names: Sequence[str] | None = None) -> Iterator["ParquetBatch"]:
        file, (first,) = self.file(piece.file), piece.place
        rows = range(first, first + piece.stop - piece.start)
        far = [name for name in self.far if names is None or name in names]
        coarse = file.read(rows, far, self.batch_rows, "us") if far else iter(())
        # Both readings must cut their batches alike.
        for batch in file.read(rows, names, self.batch_rows, coded=() if far else self.coded):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            if twin := next(coarse, None):
                columns |= {name: twin[name] for name in far}
            yield ParquetBatch(self, piece.file, columns, len(batch))


@dataclass(frozen=True)
class ParquetBatch(TableBatch):
    table: ParquetTable
    file: int
    stored: Mapping[str, pa.Array]  # in the file's own types
    rows: int

    def __len__(self) -> int:
        return self.rows

    def column(self, name: str) -> np.ndarray:
        variable, column = self.table.variables[name], self.typed(self.table.schema.field(name))
        if variable.is_numeric:
            return as_numbers(column, variable.dtype)
        return as_objects(column, null_of(variable.attrs))

    def to_arrow(self) -> pa.RecordBatch:
        return self.merged(self.table.schema, Changes({}, {}, {}, None))

    def merged(self, schema: pa.Schema, changes: Changes) -> pa.RecordBatch:
        """These columns, changed. Text that was read as codes is spelled out only afterwards."""
        columns = list(map(self.typed, schema))
        pairs = list(zip(schema, columns, strict=True))
        coded = pa.schema([field.with_type(x.type) for field, x in pairs], schema.metadata)
        batch = merged(pa.RecordBatch.from_arrays(columns, schema=coded), changes)
        for place, (field, column) in enumerate(pairs):
            if column.type != field.type:
                batch = batch.set_column(place, field, batch[place].cast(field.type))
        return batch

    def typed(self, field: pa.Field) -> pa.Array:
        """In the field's type, or as a dictionary of it."""
        if (column := self.stored.get(field.name)) is None:
            key = self._cast(pa.array([self.table.keys[field.name][self.file]], pa.string()), field)
            if types.is_string(key.type) and not key.null_count:
                return pa.DictionaryArray.from_arrays(np.zeros(self.rows, np.int32), key)
            if types.is_integer(key.type) and not key.null_count:
                return pa.array(key.to_numpy().repeat(self.rows))
            return pa.repeat(key[0], self.rows)
        is_coded = types.is_dictionary(column.type) and column.type.value_type == field.type
        return column if is_coded or column.type == field.type else self._cast(column, field)

    def _cast(self, column: pa.Array, field: pa.Field) -> pa.Array:
        try:
            return column.cast(field.type)
        except pa.ArrowException as error:
            raise InputError(
                f"{self.table.files[self.file]} has values in {field.name} that the other files' "
                f"type cannot hold ({error})."
            ) from error


def batch_rows(columns: int) -> int:
    return max(1, min(tuning().block_rows, tuning().block_cells // columns))


def schema_as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str | bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


@lru_cache(maxsize=2)
def _file(path: AnyPath, run: object) -> ParquetFile:
    """A large file's footer takes as long to read as a piece of it."""
    return ParquetFile(path)
