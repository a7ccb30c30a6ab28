"""One schema for the files of a table, with the columns that their folders add."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from filler_dist.encoding.times.forms import PERIODS
from filler_dist.errors import InputError, listing
from filler_dist.io.tables.arrow import fixed_role, writable
from filler_dist.source import INDEX

INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # and not 02134, which no integer spells

Keys = Mapping[str, list[str | None]]  # of the partitions, with each file's value


def joint(schemas: Mapping[str, pa.Schema], keys: Keys, is_text: Mapping[str, bool]) -> pa.Schema:
    """`schemas` go by the first file that has each. The keys that no file has come last."""
    (first, schema), *_ = schemas.items()
    for path, own in schemas.items():
        if len(set(own.names)) < len(own):
            raise InputError(f"{path} repeats a column: {listing(own.names)}. Rename one.")
        if odd := sorted((set(own.names) ^ set(schema.names)) - keys.keys()):
            raise InputError(
                f"{path} has other columns than {first}: only one of them has {listing(odd)}. "
                "Fill the files one at a time."
            )
        try:
            schema = pa.unify_schemas([schema, own], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"The column types of {path} do not agree with those of {first} and any files "
                f"between: {error}. Convert the column, or fill the files one at a time."
            ) from error
    for name, values in keys.items():
        if name not in schema.names:
            schema = schema.append(pa.field(name, _key_type(name, values, schema)))
    return pa.schema([_typed(field, is_text) for field in schema], schema.metadata)


def with_far_times(fine: pa.Schema, coarse: pa.Schema, far: list[str]) -> pa.Schema:
    """From a file's schemas with INT96 in nanoseconds and in microseconds."""
    return pa.schema([coarse.field(f.name) if f.name in far else f for f in fine], fine.metadata)


def fixed_roles(schema: pa.Schema) -> dict[str, str]:
    """Of the columns whose type or metadata rules out filling them."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    roles = {name: INDEX for name in schema.names if name in index}
    return roles | {field.name: role for field in schema if (role := fixed_role(field))}


def time_forms(schema: pa.Schema) -> dict[str, str]:
    """Durations and pandas' periods are read as the text of a count."""
    recorded = {name: str(x.get("numpy_type")) for name, x in _recorded(schema).items()}
    periods = {name: kind for name, kind in recorded.items() if kind.startswith(PERIODS)}
    return periods | {f.name: f.type.unit for f in schema if types.is_duration(f.type)}


def _typed(field: pa.Field, is_text: Mapping[str, bool]) -> pa.Field:
    """A column of nothing but nulls may have no type, and could then hold no fill of a model's."""
    if types.is_null(field.type) and field.name in is_text:
        return field.with_type(pa.string() if is_text[field.name] else pa.float64())
    return writable(field)


def _recorded(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    return {x.get("field_name"): x for x in (schema.pandas_metadata or {}).get("columns", [])}


def _key_type(name: str, values: list[str | None], schema: pa.Schema) -> pa.DataType:
    """The type that pandas recorded for a key. Failing that, integers if they spell the same."""
    with suppress(KeyError, TypeError, ValueError, pa.ArrowException):
        return pa.array(values, pa.string()).cast(_recorded_type(_recorded(schema)[name])).type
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
