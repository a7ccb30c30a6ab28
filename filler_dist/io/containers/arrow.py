"""Arrow tables and record batches, and Polars frames, which share their memory with Arrow."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from filler_dist.errors import InputError, listing
from filler_dist.io.containers import arrow_columns
from filler_dist.io.containers.base import ColumnFills, ColumnType, Frame
from filler_dist.source import Values


class ArrowFrame(Frame):
    """A column without fills comes back as the very memory that it was."""

    def __init__(self, native: Any) -> None:
        super().__init__(native, self._names(native))
        self.table = self._table(native)
        self.columns: list[pa.ChunkedArray] = self.table.columns
        self.own_types: list[pa.DataType] = self.table.schema.types

    def types(self) -> list[ColumnType]:
        return list(map(arrow_columns.type_of, self.own_types))

    def values(self, name: str, dtype: np.dtype) -> np.ndarray:
        return arrow_columns.values_of(self.columns[self.places[name]], dtype)

    def gaps(self, name: str) -> np.ndarray:
        return arrow_columns.gaps_of(self.columns[self.places[name]])

    def filled(self, fills: Mapping[str, ColumnFills], added: Values) -> Any:
        changed = {}
        for name, own in fills.items():
            if own.changes:
                try:
                    changed[name] = arrow_columns.put(self.columns[self.places[name]], own)
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    raise _too_narrow(name, self.own_types[self.places[name]], own) from error
        return self._with(changed, {name: arrow_columns.floats(x) for name, x in added.items()})

    def like(self, columns: Values) -> Any:
        names = [name for name in self.names if name in columns]
        return self._of({name: arrow_columns.floats(columns[name]) for name in names})

    def select(self, names: Iterable[str]) -> Any:
        return self.native.select(list(names))

    def to_pandas(self) -> pd.DataFrame:
        """For a fit, which looks at every column."""
        columns = dict(zip(self.names, map(arrow_columns.readable, self.columns), strict=True))
        frame = arrow_columns.to_pandas(pa.table(columns))
        # What pandas has noted as its index labels the rows, and is not filled.
        noted = (self.table.schema.pandas_metadata or {}).get("index_columns", ())
        index = [name for name in noted if isinstance(name, str) and name in columns]
        return frame.set_index(index) if index else frame

    def _names(self, native: Any) -> list[str]:
        return native.schema.names

    def _table(self, native: Any) -> pa.Table:
        return native if isinstance(native, pa.Table) else pa.Table.from_batches([native])

    def _with(self, changed: Mapping[str, Any], added: Mapping[str, pa.Array]) -> Any:
        columns, schema, retyped = list(self.columns), self.table.schema, {}
        for name, column in changed.items():
            columns[place := self.places[name]] = column
            if column.type != self.own_types[place]:
                retyped[name] = pa.field(name, column.type)
        if retyped or added:
            fields = [retyped.get(field.name, field) for field in schema]
            fields += [pa.field(name, column.type) for name, column in added.items()]
            schema = pa.schema(fields, _without_dtypes(schema.metadata, retyped))
        return self._native(pa.Table.from_arrays([*columns, *added.values()], schema=schema))

    def _of(self, columns: Mapping[str, pa.Array]) -> Any:
        return self._native(pa.table(columns))

    def _native(self, table: pa.Table) -> Any:
        if isinstance(self.native, pa.Table):
            return table
        columns = [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in table.columns]
        return pa.RecordBatch.from_arrays(columns, schema=table.schema)


class PolarsFrame(ArrowFrame):
    """Only the columns with fills come back through Arrow, which has no word for some types."""

    def select(self, names: Iterable[str]) -> Any:
        return self.native[:, [self.places[name] for name in names]]  # `select` takes patterns

    def _names(self, native: Any) -> list[str]:
        return native.columns

    def _table(self, native: Any) -> pa.Table:
        self.dtypes = native.dtypes
        if opaque := [n for n, dtype in enumerate(self.dtypes) if _is_opaque(dtype.base_type())]:
            native = native.clone()
            for place in opaque:
                marks = arrow_columns.placeholder(native.to_series(place).is_null().to_numpy())
                native.replace_column(place, self._of({self.names[place]: marks}).to_series())
        return pa.table(native)

    def _with(self, changed: Mapping[str, Any], added: Mapping[str, pa.Array]) -> Any:
        result = self.native.clone()
        plain = {name: arrow_columns.decoded(column) for name, column in changed.items()}
        for name, series in zip(plain, self._of(plain).get_columns(), strict=True):
            place = self.places[name]
            if plain[name] is not changed[name]:
                levels = series.cast(self.dtypes[place], strict=False)
                if levels.null_count() > series.null_count():
                    lost = series.filter(levels.is_null()).drop_nulls().to_numpy()
                    raise _too_narrow(name, "Enum", ColumnFills(lost, None))
                series = levels
            result.replace_column(place, series)
        return result.hstack(self._of(added)) if added else result

    def _of(self, columns: Mapping[str, pa.Array]) -> Any:
        import polars as pl  # optional, but such a frame shows that it is there

        return pl.DataFrame(pa.table(columns))


@lru_cache
def _is_opaque(dtype: Any) -> bool:
    """Types that Arrow lacks, and nested ones, which may hold those."""
    return dtype.is_nested() or dtype.__name__ in ("Object", "Int128", "UInt128")


def _too_narrow(name: str, kind: object, fills: ColumnFills) -> InputError:
    values = fills.values if fills.cells is None else fills.values[fills.cells]
    return InputError(
        f"The type of {name}, {kind}, cannot hold its fills ({listing(pd.unique(values), 3)}). "
        "Give it the type that it had in the fit."
    )


def _without_dtypes(metadata: dict[bytes, bytes] | None, names: Mapping[str, Any]) -> Any:
    """pandas would cast these columns back to the types that it has noted."""
    if not (names and metadata and b"pandas" in metadata):
        return metadata
    noted = json.loads(metadata[b"pandas"])
    noted["columns"] = [x for x in noted["columns"] if x.get("field_name") not in names]
    return metadata | {b"pandas": json.dumps(noted).encode()}
