"""The model file: safetensors, with a JSON header, a format version and a checksum."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from filler_dist.errors import InputError, check_format
from filler_dist.io.formats import by_suffix
from filler_dist.io.icechunk import records
from filler_dist.model.model import Model
from filler_dist.model.stored import digest
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.repositories import Place, Ref
from filler_dist.storage.zarr_store import JOB_MODEL

FORMAT = 2
FORMAT_KEY = "filler_dist_model"


def beside(output: AnyPath) -> AnyPath:
    """A store holds its model. A file has no room for one."""
    return output.with_name(f".{output.name}.filler.safetensors")


def dumps(model: Model, provenance: dict[str, str] | None = None) -> bytes:
    header, tensors = model.to_plain()
    metadata = {FORMAT_KEY: str(FORMAT), "header": json.dumps(header), "sha256": model.digest}
    return safetensors.numpy.save(tensors, metadata | (provenance or {}))


def save(model: Model, path: AnyPath) -> None:
    objects.write(path, dumps(model))


def read(path: Place, decoder: Any = None) -> Model:
    """Read a model file, or the model in a Zarr or Icechunk output."""
    with _file_at(path) as local:
        return _read(path, local, decoder)


@contextmanager
def _file_at(path: Place) -> Iterator[Path]:
    if isinstance(path, Ref):
        path.existing()
        if (data := records.read(path, JOB_MODEL)) is None:
            raise InputError(f"{path} is no output of filler, so it holds no model.")
        with _holding(data) as file:
            yield file
        return
    objects.check_reach(path)
    found = next((file for file in (path, path / JOB_MODEL) if objects.describe(file)), None)
    if found is None:
        raise InputError(f"There is no model file at {path}. `filler fit IN MODEL` makes one.")
    with objects.local_copy(found) as local:
        yield local


@contextmanager
def _holding(data: bytes) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="filler-") as folder:
        (file := Path(folder, "model")).write_bytes(data)
        yield file


def _read(path: Place, local: Path, decoder: Any) -> Model:
    damaged = InputError(f"{path} is damaged, or is no filler model. Copy or fit it again.")
    try:
        with safe_open(local, "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata[FORMAT_KEY])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["header"]) if version <= FORMAT else {}
    except (SafetensorError, KeyError, ValueError) as error:
        if not isinstance(path, Ref) and by_suffix(path):
            raise InputError(
                f"{path} is data. Of all outputs, only Zarr and Icechunk hold their model. "
                f"Use `filler fit IN MODEL`, or any {beside(path).name} that lies beside it."
            ) from error
        raise damaged from error
    check_format(path, version, FORMAT, "model format")
    if digest(header, tensors) != metadata.get("sha256"):
        raise damaged
    return Model.from_plain(header, tensors, decoder)


def load(path: Place, decoder: Any = None) -> Model:
    """Read a model that is ready to fill."""
    model = read(path, decoder)
    if model.needs_decoder != (decoder is not None):
        raise InputError(
            f"{path} holds the weights of your own decoder, but never its code. In Python, pass "
            "a module of the same architecture: Imputer.load(path, decoder=...)."
            if model.needs_decoder
            else f"{path} brings its own decoder. Leave out decoder=."
        )
    return model


def is_model(path: AnyPath) -> bool:
    return bool(metadata_of(path))


def metadata_of(path: AnyPath) -> dict[str, str]:
    """Empty for a file that is no model of ours."""
    try:
        with objects.local_copy(path) as local, safe_open(local, "numpy") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError):
        return {}
    return metadata if FORMAT_KEY in metadata else {}


@lru_cache(maxsize=1)
def load_once(path: AnyPath, decoder: Any) -> Model:
    """On a worker. Each job's model has a path of its own."""
    if isinstance(path, Path) or (data := objects.read(path)) is None:
        return load(path, decoder)
    with _holding(data) as file:  # it is known to be a file, so one request will do
        return _read(path, file, decoder)
