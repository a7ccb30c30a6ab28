"""Reading what a file says of the job that wrote it."""

import hashlib
import json
import posixpath
from pathlib import Path
from typing import Any

from filler_dist.checkpoint.sink import FORMAT
from filler_dist.errors import check_format
from filler_dist.io.formats import NETCDF, SUFFIXES, TEXT, suffix_of
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath


def of_file(place: AnyPath, maybe_edited: bool = False) -> dict[str, Any]:
    """Empty, unless this program wrote the file. Text must still be as it was written."""
    kind = SUFFIXES[suffix_of(place)]
    try:
        with objects.local_copy(place) as path:
            if kind == TEXT:
                found = dict(json.loads(objects.read(receipt_of(place)) or "{}"))
            else:
                found = _attributes(path) if kind == NETCDF else _schema_metadata(path)
            version = int(found["filler_format"])
            is_intact = kind != TEXT or maybe_edited or found.get("sha256") == _sha256(path)
    except (OSError, ValueError, TypeError, KeyError):
        return {}
    check_format(place, version, FORMAT)
    return found if is_intact else {}


def variables_of(place: AnyPath) -> list[str]:
    """None of text, where the receipt shows any change."""
    if (kind := SUFFIXES[suffix_of(place)]) == TEXT:
        return []
    with objects.local_copy(place) as path:
        return _netcdf_variables(path) if kind == NETCDF else _parquet_columns(path)


def receipt_of(place: AnyPath) -> AnyPath:
    """Text has no room for metadata, so its provenance goes in a hidden file beside it."""
    return place.with_name(f".{place.name}.filler.json")


def receipt(text: Path, provenance: dict[str, Any]) -> bytes:
    return json.dumps(provenance | {"sha256": _sha256(text)}).encode()


def _attributes(path: Path) -> dict[str, Any]:
    from filler_dist.io.netcdf.handles import open_groups

    return dict(open_groups(path)[""].get_attrs())


def _netcdf_variables(path: Path) -> list[str]:
    from filler_dist.io.netcdf.handles import open_groups

    groups = open_groups(path).items()
    return [posixpath.join(group, name) for group, store in groups for name in store.ds.variables]


def _parquet_columns(path: Path) -> list[str]:
    import pyarrow.parquet

    return list(pyarrow.parquet.read_schema(path).names)


def _schema_metadata(path: Path) -> dict[str, Any]:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_schema(path).metadata or {}
    return {k.decode(): x.decode() for k, x in metadata.items() if k.startswith(b"filler_")}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
