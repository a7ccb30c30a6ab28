"""Attributes as valid JSON, which has neither NumPy's types, nor NaN, nor infinity."""

import base64
import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

NUMERIC = {"_FillValue", "actual_range", "missing_value", "valid_max", "valid_min", "valid_range"}
NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as Zarr spells them in a fill_value


def as_json(attrs: Mapping[str, Any]) -> dict[str, Any]:
    plain = {name: _plain(value) for name, value in attrs.items()}
    # xarray compares cells with `missing_value`, so it must not hold text.
    if isinstance(markers := plain.get("missing_value"), list):
        plain["missing_value"] = [marker for marker in markers if marker not in NOT_FINITE] or None
    elif markers in NOT_FINITE:
        plain["missing_value"] = None
    return plain


def from_json(attrs: Mapping[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """An array's attributes, with numbers again in those that CF gives numbers."""
    found = {name: _number(value) if name in NUMERIC else value for name, value in attrs.items()}
    if found.get("missing_value", 0) is None:
        found["missing_value"] = math.nan
    marker = found.get("_FillValue")
    if isinstance(marker, str) and marker.endswith("=") and dtype.kind == "f":
        (found["_FillValue"],) = struct.unpack("<d", base64.b64decode(marker))
    return found


def float_fill_value(marker: float) -> str:
    """The `_FillValue` of floats, as xarray writes it in format 3."""
    return base64.b64encode(struct.pack("<d", marker)).decode()


def _plain(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case list() | tuple():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case bytes():
            return value.decode(errors="replace")
        case float() if not math.isfinite(value):
            return json.dumps(value)
    return value


def _number(value: Any) -> Any:
    if isinstance(value, list):
        return [_number(item) for item in value]
    return float(value) if value in NOT_FINITE else value
