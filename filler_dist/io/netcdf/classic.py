"""How long a classic NetCDF file must be. The library reads zeros past the end of a short one."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

# By the first four bytes of CDF-1, CDF-2 and CDF-5: the bytes in a count, and in an offset.
WIDTHS = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
ITEM_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))  # by the type's code


class Extent(NamedTuple):
    begin: int
    size: int  # of all the values, or of one record's
    has_records: bool


def check_length(path: Path) -> None:
    """Raise ValueError for a classic file that lacks any of its values."""
    length = path.stat().st_size
    with path.open("rb") as file:
        if not (widths := WIDTHS.get(file.read(4))):
            return
        header = _HeaderReader(file, length, *widths)
        records = header.count()
        extents = list(header.extents())
    if records == 256**header.count_bytes - 1:  # a stream, whose length tells how many it has
        records = 0
    if length < (needed := max(_ends(extents, records), default=0)):
        raise ValueError(f"it has {length:,} of {needed:,} bytes")


def _ends(extents: list[Extent], records: int) -> Iterator[int]:
    sizes = [extent.size for extent in extents if extent.has_records]
    stride = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    for begin, size, has_records in extents:
        if not has_records:
            yield begin + size
        elif records:
            yield begin + (records - 1) * stride + size


def _padded(size: int) -> int:
    return -(-size // 4) * 4


@dataclass(frozen=True)
class _HeaderReader:
    file: BinaryIO
    length: int
    count_bytes: int
    offset_bytes: int

    def extents(self) -> Iterator[Extent]:
        dimensions = [self.count() for _ in self._entries()]
        self._skip_attributes()
        for _ in self._entries():
            shape = [dimensions[self.count()] for _ in range(self.count())]
            self._skip_attributes()
            size = self._item_bytes() * math.prod(filter(None, shape))  # 0 stands for the records
            self.count()  # the size again, which overflows for a large variable
            yield Extent(self._number(self.offset_bytes), size, shape[:1] == [0])

    def count(self) -> int:
        return self._number(self.count_bytes)

    def _entries(self) -> Iterator[None]:
        """Step through a list, up to what follows each entry's name."""
        self._number(4)  # what it is a list of
        for _ in range(self.count()):
            self._skip(self.count())
            yield None

    def _skip_attributes(self) -> None:
        for _ in self._entries():
            self._skip(self._item_bytes() * self.count())

    def _item_bytes(self) -> int:
        return ITEM_BYTES[self._number(4)]

    def _number(self, size: int) -> int:
        if len(data := self.file.read(size)) < size:
            raise ValueError("it ends within its header")
        return int.from_bytes(data, "big")

    def _skip(self, size: int) -> None:
        self.file.seek(min(_padded(size), self.length), os.SEEK_CUR)
