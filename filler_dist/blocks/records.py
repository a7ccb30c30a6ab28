"""The results of passes as bytes, for a journal: NumPy archives, with no pickle in them."""

import io
import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

Fields = dict[str, Any]  # JSON values and arrays


class Record(ABC):
    kind: ClassVar[str]
    _kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        cls._kinds[cls.kind] = cls

    @abstractmethod
    def to_record(self) -> tuple[Fields, Fields]:
        """A header of JSON values, and named arrays. Both are a stored format."""

    @classmethod
    @abstractmethod
    def from_record(cls, header: Fields, arrays: Fields) -> "Record": ...


def dumps(result: Record | None) -> bytes:
    """A copy has no result."""
    if result is None:
        return b""
    header, arrays = result.to_record()
    text = json.dumps(header | {"kind": result.kind}).encode()
    np.savez(archive := io.BytesIO(), **arrays, header=np.frombuffer(text, np.uint8))
    return archive.getvalue()


def loads(data: bytes) -> Any:
    if not data:
        return None
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    return Record._kinds[header["kind"]].from_record(header, arrays)
