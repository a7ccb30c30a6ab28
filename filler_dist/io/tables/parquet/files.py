"""One Parquet file: its footer, and any stretch of its rows, read where the file lies."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from filler_dist.errors import DamagedInput, InputError
from filler_dist.io.tables.parquet import int96
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath

BATCH_BYTES = 2**26
CODED_ROWS = 2**14  # smaller row groups are quicker to read several at a time
# For each column. A store takes as long to answer as to send a megabyte.
DISK_BUFFER, STORE_BUFFER, ALL_BUFFERS = 2**16, 2**22, 2**27


@dataclass(frozen=True)
class ParquetFile:
    path: AnyPath

    @cached_property
    def footer(self) -> pq.FileMetaData:
        try:
            with self._opened() as handle:
                return pq.read_metadata(handle)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{self.path} is truncated, or is not Parquet ({error}).") from error

    @cached_property
    def starts(self) -> list[int]:
        """The first row of each row group, and then the number of rows."""
        groups = map(self.footer.row_group, range(self.footer.num_row_groups))
        return [0, *accumulate(group.num_rows for group in groups)]

    def schema(self, unit: str = "ns") -> pa.Schema:
        """`unit` is that of INT96 timestamps."""
        with self._reader(unit) as reader:
            return reader.schema_arrow

    def read(
        self,
        rows: range,
        names: Sequence[str] | None,
        size: int,
        unit: str = "ns",
        coded: Sequence[str] = (),
    ) -> Iterator[pa.RecordBatch]:
        """In batches of at most `size` rows. Text that is `coded` may come as a dictionary."""
        if rows.stop > self.starts[-1]:
            raise DamagedInput(f"{self.path} has lost rows. Restore it.", [str(self.path)])
        if rows and unit == "us" and int96.may_misplace(self.footer):
            both = (self._read(rows, names, size, each, ()) for each in ("us", "ns"))
            return map(int96.put_back, *both)
        return self._read(rows, names, size, unit, coded) if rows else iter(())

    def _read(
        self, rows: range, names: Sequence[str] | None, size: int, unit: str, coded: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        starts = self.starts
        groups = range(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
        first, start = self.footer.row_group(groups[0]), starts[groups.start]
        size = max(
            1,
            min(
                size,
                rows.stop - start,
                BATCH_BYTES * first.num_rows // max(1, first.total_byte_size),
            ),
        )
        is_whole = rows == range(start, starts[groups.stop])
        codes = self._leaves(coded) if first.num_rows >= CODED_ROWS else []
        leaves = None if names is None else self._leaves(names)
        with self._reader(unit, is_whole, codes) as reader:
            # Each row group has dictionaries of its own, which no batch can join.
            is_apart = codes or self._has_dictionaries
            for run in [[n] for n in groups] if is_apart else [groups]:
                for batch in reader.reader.iter_batches(size, run, leaves, use_threads=False):
                    # The reader cannot skip, so a row group is always decoded from its start.
                    if len(wanted := batch[max(0, rows.start - start) : rows.stop - start]):
                        yield wanted
                    if (start := start + len(batch)) >= rows.stop:
                        return
            raise pa.ArrowInvalid("it has fewer rows than its footer says")

    @cached_property
    def _has_dictionaries(self) -> bool:
        return any("dictionary<" in str(kind) for kind in self.schema().types)

    @cached_property
    def _leaf_names(self) -> list[str]:
        """For each of Parquet's own columns, the table's that it is part of."""
        with self._reader("ns") as reader:
            return [path[0] for path in reader.reader.column_paths]

    def _leaves(self, names: Sequence[str]) -> list[int]:
        """By name, pyarrow would also take the field b of a struct a for a column called a.b."""
        wanted = set(names)
        return [leaf for leaf, name in enumerate(self._leaf_names) if name in wanted]

    @contextmanager
    def _reader(
        self, unit: str, fetches_all: bool = False, coded: Sequence[int] = ()
    ) -> Iterator[pq.ParquetFile]:
        is_local, footer = isinstance(self.path, Path), self.footer
        share = ALL_BUFFERS // max(1, footer.num_columns)
        try:
            with self._opened() as handle:
                yield pq.ParquetFile(
                    handle,
                    metadata=footer,
                    read_dictionary=list(coded),
                    coerce_int96_timestamp_unit=unit,
                    buffer_size=DISK_BUFFER
                    if is_local
                    else max(DISK_BUFFER, min(STORE_BUFFER, share)),
                    pre_buffer=fetches_all and not is_local,
                    page_checksum_verification=True,
                )
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise DamagedInput(
                f"{self.path} is damaged ({str(error).strip()}). Restore it, and run the same "
                "command again.",
                [str(self.path)],
            ) from error

    def _opened(self) -> Any:
        is_local = isinstance(self.path, Path)
        return pa.OSFile(str(self.path)) if is_local else objects.opened(self.path)
