"""Parquet files as one table, and what each of Arrow's types is to a table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from filler_dist.display.progress import Reporter
from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.times.forms import PERIODS
from filler_dist.errors import InputError, listing
from filler_dist.io.base import Opening
from filler_dist.io.tables import int96
from filler_dist.source import INDEX

EXTENSION = b"ARROW:extension:name"  # of a type that no library has registered in this process
BATCH_CELLS, BUFFER_BYTES = 2**20, 2**16
EXACT_INTEGER = 2**53
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # and not 02134, which no integer spells
# Text that a spreadsheet would run.
FORMULA = r"^\s*(=.|[-+@].*[(|!])"


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_string(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def fixed_role(field: pa.Field) -> str | None:
    """The role of a column whose type rules out filling it."""
    if EXTENSION in (field.metadata or {}):
        return "other"
    if types.is_temporal(field.type):
        return "date"
    return None if _is_plain(field.type) else "other"


def is_opaque(kind: pa.DataType) -> bool:
    """Whether Arrow has no text for it, as for lists and bytes."""
    return not (types.is_temporal(kind) or _is_plain(kind))


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return is_string(kind) or is_number(kind) or types.is_boolean(kind) or types.is_null(kind)


def writable(field: pa.Field, in_struct: bool = False) -> pa.Field:
    """pyarrow reads views inside a struct from Parquet, but cannot write them back."""
    kind = field.type
    if in_struct and (types.is_string_view(kind) or types.is_binary_view(kind)):
        kind = pa.large_string() if is_string(kind) else pa.large_binary()
    elif types.is_struct(kind):
        kind = pa.struct([writable(child, in_struct=True) for child in kind])
    elif types.is_list(kind) or types.is_large_list(kind):
        list_of = pa.list_ if types.is_list(kind) else pa.large_list
        kind = list_of(writable(kind.value_field, in_struct))
    return field.with_type(kind)


def as_numbers(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    """With NaN for null."""
    if types.is_decimal(column.type):  # Arrow's own cast makes 0.35 into 0.35000000000000003
        column = column.cast(pa.string())
    return column.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def as_text(column: pa.Array) -> pa.Array:
    if types.is_boolean(column.type):
        return pc.if_else(column, "True", "False")  # as a model fitted in pandas spells them
    if not is_opaque(column.type):
        return column.cast(pa.string())
    try:
        return pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string())
    except (OverflowError, ValueError):  # a date inside it that Python cannot hold
        if len(column) > 1:
            return pa.concat_arrays([as_text(column[row : row + 1]) for row in range(len(column))])
        whole = {"window": 2**30, "container_window": 2**30, "skip_new_lines": True}
        return pa.array([column.to_string(**whole)])


class ParquetTable:
    blanks: tuple[str, ...] = ("null", "NaN")

    def __init__(self, paths: list[Path], opening: Opening) -> None:
        self.paths, self.keys = paths, opening.partition_keys()
        self.lengths = [_length(path) for path in paths]
        self.far = int96.far_columns(paths, _read)
        self.schema = _typed(self._joint_schema(), opening.is_text)
        self.names: list[str] = self.schema.names
        index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self.roles = {name: INDEX for name in self.names if name in index}
        self.roles |= {f.name: role for f in self.schema if (role := fixed_role(f))}
        kinds = {field.name: field.type for field in self.schema}
        self.levels = {n for n, x in kinds.items() if types.is_boolean(x) or types.is_dictionary(x)}
        self.integers = {field.name for field in self.schema if types.is_integer(field.type)}
        self.time_forms = _time_forms(self.schema)
        self.attrs: dict[str, dict[str, Any]] = {}
        self.doubts: dict[str, str] = {}
        self.dtypes: dict[str, np.dtype] = {}
        self.formula = next((name for name in self.names if re.match(FORMULA, name)), None)

    def _joint_schema(self) -> pa.Schema:
        """The files' columns, and then the keys of their folders that are not among them."""
        schemas, keys = list(map(self._schema, self.paths)), self.keys
        common = set(schemas[0].names) - keys.keys()
        for path, schema in zip(self.paths, schemas, strict=True):
            if len(set(schema.names)) < len(schema) or set(schema.names) - keys.keys() != common:
                raise InputError(
                    f"{path.name} repeats a column, or has other columns than "
                    f"{self.paths[0].name}: {listing(schema.names)}. Fill the files one at a time."
                )
        try:
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files' column types do not agree: {error}") from error
        for name, values in keys.items():
            if name not in schema.names:
                schema = schema.append(pa.field(name, _key_type(name, values, schema)))
        return schema

    def _schema(self, path: Path) -> pa.Schema:
        fine, coarse = int96.schema(path, "ns"), int96.schema(path, "us")
        fields = [coarse.field(f.name) if f.name in self.far else f for f in fine]
        return pa.schema(fields, fine.metadata)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for number, path in enumerate(self.paths):
            coarse = _read(path, "us")
            for batch in _read(path, "ns"):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                if far := self.far & columns.keys():
                    twin = next(coarse)
                    columns |= {name: twin[name] for name in far}
                for name in set(self.names) - columns.keys():
                    key = pa.scalar(self.keys[name][number], pa.string())
                    columns[name] = pa.repeat(key, len(batch))
                arrays = [_conformed(columns[field.name], field, path) for field in self.schema]
                yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def scan(self, reporter: Reporter) -> tuple[int, dict[str, np.dtype]]:
        rows, has_nulls, is_large = 0, set(), set()
        with reporter.stage("Read", "rows") as advance:
            for batch in self.batches():
                for name, column in zip(self.names, batch.columns, strict=True):
                    if column.null_count:
                        has_nulls.add(name)
                    if not is_number(column.type):
                        self._scan_text(name, as_text(column))
                    elif _is_large(column):
                        is_large.add(name)
                advance(rows := rows + len(batch), sum(self.lengths))

        for field in self.schema:
            name, kind = field.name, field.type
            keeps_type = (name in self.integers and name not in has_nulls) or types.is_floating(
                kind
            )
            if name in is_large and not keeps_type:
                self.roles[name] = "id"  # float64 would lose its digits
            holds_numbers = is_number(kind) or types.is_null(kind)
            if holds_numbers and self.roles.get(name, INDEX) == INDEX:
                self.dtypes[name] = np.dtype(kind.to_pandas_dtype() if keeps_type else np.float64)
            else:
                self.dtypes[name] = np.dtype(object)
        return rows, self.dtypes

    def _scan_text(self, name: str, text: pa.Array) -> None:
        if pc.equal(pc.utf8_trim_whitespace(text), "").true_count:
            self.attrs[name] = NULL_ATTRS
        if not self.formula and (found := text.filter(pc.match_substring_regex(text, FORMULA))):
            self.formula = found[0].as_py()

    def frames(self) -> Iterator[pd.DataFrame]:
        for batch in self.batches():
            columns = zip(self.names, batch.columns, strict=True)
            yield pd.DataFrame({name: self._series(name, column) for name, column in columns})

    def _series(self, name: str, column: pa.Array) -> pd.Series:
        if (dtype := self.dtypes[name]).kind != "O":
            return pd.Series(as_numbers(column, dtype))
        return pd.Series(as_text(column).to_numpy(zero_copy_only=False), dtype=object)


@contextmanager
def _blamed(path: Path, fault: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} {fault} ({error}).") from error


def _length(path: Path) -> int:
    with _blamed(path, "is truncated, or is not Parquet"), pq.ParquetFile(path) as file:
        return file.metadata.num_rows


def _read(path: Path, unit: str, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """`unit` is that of INT96 timestamps."""
    options = {"coerce_int96_timestamp_unit": unit, "buffer_size": BUFFER_BYTES}
    with _blamed(path, "is damaged"), pq.ParquetFile(path, pre_buffer=False, **options) as file:
        size = max(256, BATCH_CELLS // max(1, len(file.schema_arrow)))
        # One at a time, since each row group has dictionaries of its own.
        groups = range(file.num_row_groups)
        batches = (
            x for n in groups for x in file.iter_batches(size, [n], names, use_threads=False)
        )
        if unit == "us" and int96.may_misplace(file):
            yield from map(int96.put_back, batches, _read(path, "ns", names))
        else:
            yield from batches


def _conformed(column: pa.Array, field: pa.Field, path: Path) -> pa.Array:
    if column.type == field.type:
        return column
    with _blamed(path, f"has values in {field.name} that the other files' type cannot hold"):
        return column.cast(field.type)


def _typed(schema: pa.Schema, is_text: dict[str, bool]) -> pa.Schema:
    """A column of nothing but nulls may have no type, and could then hold no fill of a model's."""
    fields = [
        f.with_type(pa.string() if is_text[f.name] else pa.float64())
        if types.is_null(f.type) and f.name in is_text
        else writable(f)
        for f in schema
    ]
    return pa.schema(fields, schema.metadata)


def _time_forms(schema: pa.Schema) -> dict[str, str]:
    """Durations and pandas' periods are staged as the text of a count."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    recorded = {column.get("field_name"): str(column.get("numpy_type")) for column in columns}
    periods = {name: kind for name, kind in recorded.items() if kind.startswith(PERIODS)}
    return periods | {f.name: f.type.unit for f in schema if types.is_duration(f.type)}


def _is_large(numbers: pa.Array) -> bool:
    """Whether integers or decimals go beyond the whole numbers of a float64."""
    if types.is_floating(numbers.type):
        return False
    if types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.float64())
    return any(abs(end or 0) >= EXACT_INTEGER for end in pc.min_max(numbers).as_py().values())


def _key_type(name: str, values: list[str | None], schema: pa.Schema) -> pa.DataType:
    """The type that pandas recorded for a key. Failing that, integers if they spell the same."""
    recorded = {c.get("field_name"): c for c in (schema.pandas_metadata or {}).get("columns", [])}
    with suppress(KeyError, TypeError, ValueError, pa.ArrowException):
        return pa.array(values, pa.string()).cast(_recorded_type(recorded[name])).type
    texts = [value for value in values if value is not None]
    if not texts or not all(map(INTEGER.fullmatch, texts)):
        return pa.string()
    return pa.int32() if all(abs(int(text)) < 2**31 for text in texts) else pa.int64()


def _recorded_type(column: dict[str, Any]) -> pa.DataType:
    kind = column["pandas_type"]
    if kind == "datetime":
        return pa.from_numpy_dtype(np.dtype(column["numpy_type"]))
    if kind in ("unicode", "object") or column["numpy_type"] in ("str", "string"):
        return pa.string()
    return pa.date32() if kind == "date" else pa.type_for_alias(kind)
