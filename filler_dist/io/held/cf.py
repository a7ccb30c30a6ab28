"""Variables that xarray has decoded, encoded again as a file would hold them."""

import json
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.conventions import decode_cf_variable, encode_cf_variable

from filler_dist.encoding.numeric import default_fill
from filler_dist.io.attributes import as_json
from filler_dist.io.containers.labelled import DECODING, describe
from filler_dist.source import Variable

NUMBER_KEYS = ("dtype", "_FillValue", *DECODING)
TIME_KEYS = ("units", "calendar", *NUMBER_KEYS)
UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
REFUSALS = ValueError, TypeError, OverflowError, KeyError  # of an encoding that does not suit


@dataclass(frozen=True)
class CfCoder:
    """One encoding for every chunk of a variable."""

    encoding: dict[str, Any]
    dtype: np.dtype  # as stored
    attrs: dict[str, Any]  # with which a reader undoes it

    @classmethod
    def of(cls, example: np.ndarray, encoding: dict[str, Any]) -> Self:
        """xarray chooses from the example whatever the encoding leaves open."""
        stored = _encoded(example, encoding)
        chosen = {key: stored.attrs[key] for key in ("units", "calendar") if key in stored.attrs}
        return cls(encoding | chosen | {"dtype": stored.dtype}, stored.dtype, dict(stored.attrs))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return _encoded(values, self.encoding).to_numpy().astype(self.dtype, copy=False)

    def keeps(self, values: np.ndarray) -> bool:
        """An encoding outlives changes to the values, which it may then round or wrap."""
        times = xr.coders.CFDatetimeCoder(use_cftime=values.dtype.hasobject)
        try:
            stored = xr.Variable("cell", self(values).ravel(), self.attrs)
            with warnings.catch_warnings(action="ignore"):
                back = decode_cf_variable("", stored, decode_times=times, decode_timedelta=True)
                return bool(back.equals(xr.Variable("cell", values.ravel())))
        except REFUSALS:
            return False


@dataclass(frozen=True)
class Decoded:
    """A variable of an xarray object."""

    name: str
    array: xr.Variable
    example: np.ndarray  # all of its values if they are times in memory, and else few

    @classmethod
    def of(cls, name: str, array: xr.Variable) -> Self:
        if array.dtype.kind in "mMO" and array._in_memory:
            return cls(name, array, array.to_numpy())
        if array.dtype.kind == "O":  # only a value tells dates from text
            return cls(name, array, array[(slice(1),) * array.ndim].to_numpy())
        return cls(name, array, np.zeros(1, array.dtype))

    @property
    def is_time(self) -> bool:
        return self.array.dtype.kind in "mM" or bool(self._calendar)

    @property
    def own(self) -> CfCoder | None:
        """The encoding of the file that it came from, if that makes a difference."""
        encoding, dtype = self.array.encoding, self.array.dtype
        stored = np.dtype(encoding.get("dtype", dtype))
        is_packed = dtype.kind in "iuf" and stored.kind in "iu" and stored != dtype
        if not ("units" in encoding if self.is_time else is_packed):
            return None
        keys = TIME_KEYS if self.is_time else NUMBER_KEYS
        try:
            return CfCoder.of(self.example, {key: encoding[key] for key in keys if key in encoding})
        except REFUSALS:
            return None

    @property
    def lossless(self) -> CfCoder | None:
        """Only times need an encoding at all."""
        if not self.is_time:
            return None
        if self.array._in_memory:
            return CfCoder.of(self.example, {})
        kind = self.array.dtype.kind
        unit = "microseconds" if kind == "O" else UNITS[np.datetime_data(self.array.dtype)[0]]
        units = unit if kind == "m" else f"{unit} since 1970-01-01"
        return CfCoder.of(self.example, {"units": units, "dtype": np.dtype(np.int64)})

    def described(self, coder: CfCoder | None) -> Variable:
        """As it is under an encoding."""
        variable = describe(self.name, self.array)
        if coder:
            is_from_file = variable.default_fill is not None
            attrs = (variable.attrs if self.is_time else self.array.attrs) | coder.attrs
            unwritten = default_fill(coder.dtype) if is_from_file else None
            variable = replace(variable, dtype=coder.dtype, attrs=attrs, default_fill=unwritten)
        elif variable.dtype.kind in "OU":
            variable = replace(variable, dtype=np.dtypes.StringDType())
        return replace(variable, attrs=storable(variable.attrs))

    @property
    def _calendar(self) -> str:
        return getattr(self.example.flat[0], "calendar", "") if self.example.size else ""


def as_text(values: np.ndarray) -> np.ndarray:
    """Objects as a store holds them, in which empty text is the gap."""

    def text(cell: Any) -> str:
        if isinstance(cell, bytes):
            return cell.decode(errors="replace")
        return "" if cell is None or cell != cell else str(cell)

    return np.vectorize(text, [object])(values).astype(np.dtypes.StringDType())


def storable(attrs: dict[Any, Any]) -> dict[str, Any]:
    """What JSON cannot hold, such as a date or a projection, becomes its text."""

    def kept(value: Any) -> Any:
        try:
            json.dumps(plain := as_json({"": value})[""])
        except TypeError:
            return json.loads(json.dumps(plain, default=str))
        return list(value) if isinstance(value, tuple) else value

    return {str(name): kept(value) for name, value in attrs.items()}


def _encoded(values: np.ndarray, encoding: dict[str, Any]) -> xr.Variable:
    dims = [f"dim_{axis}" for axis in range(values.ndim)]
    with warnings.catch_warnings(action="ignore"), np.errstate(invalid="ignore"):
        return encode_cf_variable(xr.Variable(dims, values, encoding=dict(encoding)))
