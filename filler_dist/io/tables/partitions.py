"""The columns that folders named key=value add to the files inside them, as Hive writes them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

Keys = dict[str, str | None]

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # and not 02134, which no integer spells


def keys_of(folders: Sequence[str]) -> Keys:
    pairs = (folder.partition("=") for folder in folders)
    return {
        unquote(key): None if value == NULL_PARTITION else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def key_columns(keys: Sequence[Keys]) -> dict[str, list[str | None]]:
    """Each key's value for each file."""
    names = dict.fromkeys(name for own in keys for name in own)
    return {name: [own.get(name) for own in keys] for name in names}


def key_type(name: str, values: list[str | None], schema: pa.Schema) -> pa.DataType:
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
