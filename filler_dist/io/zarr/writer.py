"""Writing a store: arrays like the input's, declared so that xarray reads what we meant."""

import math
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import StorePath

from filler_dist.blocks.executor import Create
from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.plan import ChunkGrid, Index, Shape
from filler_dist.encoding.numeric import (
    DEFAULT_FILL,
    NAT,
    NumericEncoding,
    cast_marker,
    cast_or_none,
)
from filler_dist.encoding.ranges import without_range
from filler_dist.io.attributes import as_json, float_fill_value
from filler_dist.io.zarr.draws import DrawView, with_draws
from filler_dist.io.zarr.reader import CHUNK_KEY, DIMENSIONS, quiet_zarr, storage_unit
from filler_dist.outputs.base import DRAW
from filler_dist.settings import Settings, named_values
from filler_dist.source import Source, Variable
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import ROOT_FILES, PathStore

# Encoding again with these would change observed values, or move a fill onto a marker.
LOSSY_CODECS = {"astype", "bitround", "fixedscaleoffset", "quantize", "zfpy"}
# Shuffled to its bits, a mask is an eighth of the size before any compression. That is smaller
# than Zstandard makes it, in a sixth of the time.
FLAG_CODEC: dict[str, Any] = {"cname": "lz4", "clevel": 5}
BLOSC_BYTES = 2**31 - 17  # the most that Blosc takes at once


class ZarrWriter:
    def __init__(self, path: AnyPath, lease: Lease | None = None) -> None:
        self.path, self.lease = path, lease
        self._metadata: dict[str, Any] = {}

    def like(self, source: Source, draws: int | None = None) -> Create:
        """For arrays that are named and stored as those of an input are, after any `draws`."""
        return lambda x: self.add(source.key(x.variable.name), x, source.template(x.like), draws)

    def number_draws(self, source: Source, draws: int) -> None:
        """Write their coordinate."""
        numbers = np.arange(draws, dtype=np.int64)
        attrs = {"long_name": "number of the completion"}
        variable = Variable(DRAW, (DRAW,), numbers.shape, numbers.dtype, attrs)
        plain = zarr.create_array({}, shape=(1,), dtype="u1", zarr_format=_format_of(source))
        self.add(DRAW, ArraySpec(DRAW, variable, DRAW, numbers.shape), plain)[:] = numbers

    def add(
        self, key: str, spec: ArraySpec, like: zarr.Array, draws: int | None = None
    ) -> zarr.Array:
        """`like` gives the format and the codecs."""
        return self._opened(key, create({}, spec, like, draws).metadata)

    def _store(self, key: str) -> PathStore:
        return PathStore(self.path / key, writable=True, lease=self.lease)

    def _opened(self, key: str, metadata: Any) -> zarr.Array:
        with quiet_zarr():
            own = metadata.to_buffer_dict(default_buffer_prototype())
        self._metadata |= {f"{key}/{name}": content for name, content in own.items()}
        store = StorePath(self._store(key))
        # With every chunk written, a lost one can be told from one that holds the fill value.
        return zarr.Array(zarr.AsyncArray(metadata, store, {"write_empty_chunks": True}))

    def commit(self, like: Source, provenance: dict[str, Any]) -> None:
        """Write all the metadata. One object, the last, makes the store open."""
        zarr_format = _format_of(like)
        groups = like.groups | {"": like.groups[""] | provenance}
        create_group = partial(zarr.create_group, self._metadata, zarr_format=zarr_format)
        with quiet_zarr():
            for name in sorted(groups, key=len):
                create_group(path=name, attributes=as_json(groups[name]))
            zarr.consolidate_metadata(self._metadata, zarr_format=zarr_format)
        self.write_metadata()

    def write_metadata(self) -> None:
        def write(key: str) -> None:
            put = self.lease.write if self.lease else objects.write
            put(self.path / key, self._metadata[key].to_bytes())

        for keys in in_turns(self._metadata):
            objects.each(write, keys)


def in_turns(metadata: Collection[str]) -> list[list[str]]:
    """Inner nodes come first, and a node's attributes before what makes it open."""

    def turn(key: str) -> tuple[int, bool]:
        return -key.count("/"), posixpath.basename(key) in ROOT_FILES

    return [[x for x in metadata if turn(x) == now] for now in sorted(set(map(turn, metadata)))]


def _format_of(source: Source) -> Any:
    return source.template(next(iter(source.variables))).metadata.zarr_format


def lost_chunks(arrays: dict[str, Any], parts: Mapping[str, Index] | None = None) -> list[str]:
    """Which arrays that a `ZarrWriter` wrote, whole or in `parts`, lack some of their objects."""

    def is_whole(name: str) -> bool:
        given, part = arrays[name], parts[name] if parts else None
        if isinstance(given, DrawView):
            array, key = given.array, re.compile(rf"(c[./])?{given.draw}([./]\d+)+")
            shape, part = (1, *array.shape[1:]), part and (slice(None), *part)
        else:
            array, key, shape = given, CHUNK_KEY, given.shape
        assert isinstance(array.store, PathStore)
        entries = objects.walk(array.store.path / array.path)
        found = sum(bool(key.fullmatch(entry.name)) for entry in entries)
        return found >= len(ChunkGrid(shape, tuple(max(1, n) for n in storage_unit(array)), part))

    checks = zip(arrays, objects.each(is_whole, arrays), strict=True)
    return [name for name, whole in checks if not whole]


def without_implicit_markers(spec: ArraySpec) -> ArraySpec | None:
    """For a variable in which no gap stays, unless that changes nothing.

    To declare such a marker is then needless, and would make xarray read integers as floats.
    """
    if not isinstance(rule := spec.encoding, NumericEncoding):
        return None
    explicit = tuple(m for m in rule.markers if m.origin not in (DEFAULT_FILL, NAT))
    is_same = len(explicit) == len(rule.markers)
    return None if is_same else spec._replace(encoding=replace(rule, markers=explicit))


def enum_attrs(variable: Variable) -> dict[str, Any]:
    """Zarr has no enums, so a store names the members as CF's flags."""
    members = dict(variable.user_type.members) if variable.user_type else {}
    if not members or {"flag_values", "flag_meanings"} & variable.attrs.keys():
        return {}
    meanings = " ".join("_".join(name.split()) for name in members)
    return {"flag_values": list(members.values()), "flag_meanings": meanings}


def copied_spec(variable: Variable, settings: Settings) -> ArraySpec:
    """Unchanged, except that zeros which are data must not start to read as gaps."""
    given = (x for name, x in named_values(settings.not_missing) if name in ("", variable.name))
    cleared = any(cast_or_none(text, variable.dtype) == 0 for text in given)
    if variable.fill_value == 0 and (cleared or not variable.masks_zero):
        variable = replace(variable, fill_value=None)
    return ArraySpec(variable.name, variable, variable.name)


def _declared(variable: Variable, encoding: NumericEncoding, zarr_format: int) -> Variable:
    """Keep the declarations that still hold, and add one for the gaps that stay."""
    attrs, blank = dict(variable.attrs), encoding.blank
    if encoding.range_is_set_aside:
        attrs = without_range(attrs)
    everywhere = [marker for marker in encoding.markers if marker.columns is None]
    live = {marker.origin for marker in everywhere}
    if "_FillValue" not in live:
        attrs.pop("_FillValue", None)
    if "missing_value" in attrs:
        own = (marker.value for marker in everywhere if marker.origin == "missing_value")
        kept = [value.view(encoding.stored).item() for value in own]
        if len(kept) != np.size(attrs["missing_value"]):
            attrs["missing_value"] = kept[0] if len(kept) == 1 else kept
        if not kept:
            del attrs["missing_value"]

    fill_value = variable.fill_value if "fill_value" in live else None
    by_missing_value = "missing_value" in live and not live & {"_FillValue", "fill_value"}
    # xarray applies `_Unsigned` to `_FillValue` alone.
    if blank is not None and not (by_missing_value and encoding.dtype == encoding.stored):
        if zarr_format == 2:
            attrs.pop("_FillValue", None)
            fill_value = blank
        elif DEFAULT_FILL in live or not np.isnan(blank):
            attrs["_FillValue"] = blank.item()
    return replace(variable, attrs=attrs, fill_value=fill_value)


def create(
    objects: dict[str, Any], spec: ArraySpec, like: zarr.Array, draws: int | None = None
) -> zarr.Array:
    """Create an array in memory. Its metadata goes into `objects`."""
    variable, chunks, zarr_format = spec.variable, spec.chunks, like.metadata.zarr_format
    if isinstance(spec.encoding, NumericEncoding):
        variable = _declared(variable, spec.encoding, zarr_format)
    same_type = variable.dtype == like.dtype
    attrs, fill_value = _for_xarray(variable, zarr_format)
    if same_type and not variable.is_numeric:
        fill_value = like.fill_value
    if zarr_format == 2:
        attrs[DIMENSIONS] = [DRAW] * bool(draws) + list(variable.dims)
        if DIMENSIONS not in like.attrs and not variable.is_numeric:
            fill_value = None

    filters = _exact(like.filters, variable.dtype) if same_type else []
    serializer = _exact([like.serializer], variable.dtype) if zarr_format == 3 and same_type else []
    compressors = _exact(like.compressors, variable.dtype)
    if variable.dtype.kind == "b" and not same_type:
        compressors = _for_flags(compressors, zarr_format, chunks or like.chunks)
    axes: dict[str, Any] = {
        "shape": variable.shape,
        "chunks": chunks or like.chunks,
        "shards": None if chunks else like.shards,
        "filters": filters or None,
        "serializer": serializer[0] if serializer else "auto",
        "dimension_names": variable.dims if zarr_format == 3 else None,
    }
    with quiet_zarr():
        return zarr.create_array(
            objects,
            **with_draws(axes, draws) if draws else axes,
            dtype=like.metadata.dtype if same_type else variable.dtype,
            compressors=compressors or None,
            fill_value=fill_value,
            order=like.order if zarr_format == 2 else None,
            zarr_format=zarr_format,
            attributes=as_json(attrs),
            chunk_key_encoding=_key_encoding(like),
        )


def _for_xarray(variable: Variable, zarr_format: int) -> tuple[dict[str, Any], Any]:
    """The attributes and the fill value, with the markers in the form that xarray reads."""
    attrs, fill_value = variable.attrs | enum_attrs(variable), variable.fill_value
    if variable.dtype.kind == "f":
        if (marker := _float_marker(attrs)) is not None and zarr_format == 3:
            attrs["_FillValue"] = float_fill_value(marker)
        elif marker is not None and not np.isfinite(marker):
            attrs.pop("_FillValue", None)
            fill_value = marker if fill_value is None or np.isnan(fill_value) else fill_value
    elif variable.is_numeric and "_FillValue" in attrs:
        if (held := cast_marker(attrs["_FillValue"], variable)) is None:
            del attrs["_FillValue"]
        elif held.dtype.kind == "i":  # under `_Unsigned` = false, xarray wants it with its sign
            attrs["_FillValue"] = held
    elif zarr_format == 3:  # where xarray opens no text that has one
        attrs.pop("_FillValue", None)
    return attrs, fill_value


def _float_marker(attrs: dict[str, Any]) -> Any:
    """`_FillValue`. Where that is free, it takes the infinity that JSON's `missing_value` loses."""
    marker = cast_or_none(attrs.get("_FillValue"), np.dtype(float))
    others = (cast_or_none(x, np.dtype(float)) for x in np.ravel(attrs.get("missing_value", [])))
    infinite = [value for value in others if value is not None and np.isinf(value)]
    return infinite[0] if infinite and (marker is None or np.isnan(marker)) else marker


def _exact(codecs: Sequence[Any], dtype: np.dtype) -> list[Any]:
    lossy = LOSSY_CODECS | ({"delta"} if dtype.kind == "f" else set())
    return [codec for codec in codecs if type(codec).__name__.lower() not in lossy]


def _for_flags(codecs: list[Any], zarr_format: int, chunks: Shape) -> list[Any]:
    if math.prod(chunks) > BLOSC_BYTES:
        return codecs
    if zarr_format == 2:
        return [{"id": "blosc", **FLAG_CODEC, "shuffle": 2}]
    checksums = [codec for codec in codecs if isinstance(codec, Crc32cCodec)]
    return [BloscCodec(**FLAG_CODEC, shuffle="bitshuffle", typesize=1), *checksums]


def _key_encoding(like: zarr.Array) -> Any:
    metadata: Any = like.metadata
    if metadata.zarr_format == 3:
        return metadata.chunk_key_encoding
    return {"name": "v2", "separator": metadata.dimension_separator}
