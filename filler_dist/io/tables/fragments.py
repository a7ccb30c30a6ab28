"""A table's output on its way: a fragment for each piece, and the files that they become."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np

from filler_dist.blocks.passes import Written
from filler_dist.errors import JobError
from filler_dist.io.tables import receipt_of
from filler_dist.io.tables.table import Added, Changes, TableBatch, TableWriter
from filler_dist.outputs.base import DRAW, OutputVar
from filler_dist.outputs.extras import Discarded, Imputed
from filler_dist.outputs.values import Filled
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath

Key = tuple[str, str]  # of an output variable
FilledBatches = Iterator[tuple[TableBatch, Sequence[Written]]]  # each batch, with its blocks


@dataclass(frozen=True)
class OutputColumns:
    """Which of a fill's arrays go where in a table's file."""

    fills: dict[str, tuple[Key, Key]]  # a column's values, and its mask
    scaled: Mapping[str, OutputVar]
    added: dict[str, OutputVar]
    discarded: Key | None  # if those rows are left out
    draw: int | None  # for a last column

    @classmethod
    def of(
        cls, outputs: Sequence[OutputVar], indicator: bool, drops: bool, draw: int | None = None
    ) -> "OutputColumns":
        fills, scaled, added, discarded = {}, {}, {}, None
        for output in outputs:
            layout, part = output.layout, output.part
            if isinstance(output, Filled) and layout.is_scaled(part):
                scaled[output.name] = output
            elif isinstance(output, Filled):
                fills[output.name] = output.key, Imputed(layout, part).key
            elif drops and isinstance(output, Discarded):
                discarded = output.key
            elif isinstance(output, Imputed) and part.variable.names_folders:
                continue
            elif output.in_tables or indicator:
                added[output.name] = output
        return cls(fills, scaled, added, discarded, draw)

    def for_writer(self) -> dict[str, Any]:
        added = {n: Added(x.variable.dtype, x.part.variable.name) for n, x in self.added.items()}
        if self.draw is not None:
            added[DRAW] = Added(np.dtype(np.int64), next(iter({**self.fills, **self.scaled})))
        return {
            "filled": frozenset(self.fills),
            "scaled": {name: x.variable.dtype for name, x in self.scaled.items()},
            "added": added,
        }

    def changes(self, blocks: Sequence[Written], rows: int) -> Changes:
        """For a batch that these blocks make up. One without rows has none."""

        def whole(key: Key, dtype: Any = bool) -> np.ndarray:
            parts = [block.arrays[key] for block in blocks] or [np.empty(0, dtype)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)

        added = {name: whole(x.key, x.variable.dtype) for name, x in self.added.items()}
        if self.draw is not None:
            added[DRAW] = np.full(rows, self.draw, np.int64)
        return Changes(
            {name: (whole(x, float), whole(mask)) for name, (x, mask) in self.fills.items()},
            {name: whole(x.key, x.variable.dtype) for name, x in self.scaled.items()},
            added,
            ~whole(self.discarded) if self.discarded else None,
        )


@dataclass(frozen=True)
class Fragments:
    """They lie in the job's journal, where no reader of OUT sees them."""

    writer: TableWriter
    columns: OutputColumns
    folder: AnyPath
    lease: Lease

    def path(self, number: int) -> AnyPath:
        return self.folder / str(number)

    def numbers(self, pieces: Sequence[int], draws: Iterable[int] | None = None) -> list[int]:
        """Those of some pieces' fragments, in the order of a file: in all draws, or in some."""
        count, draws = len(self.writer.table.pieces), draws or range(self.writer.turn.total)
        return [draw * count + piece for draw in draws for piece in pieces]

    def own(self, pieces: Sequence[int]) -> list[int]:
        """In the draw that it writes."""
        return self.numbers(pieces, [self.writer.turn.number])

    def write(self, number: int, fill: Callable[[], FilledBatches]) -> None:
        """If a store fails on the way, the piece is filled again."""

        def changes() -> Iterator[tuple[TableBatch, Changes]]:
            try:
                for batch, blocks in fill():
                    yield batch, self.columns.changes(blocks, len(batch))
            except Exception as error:
                raise _FillFailed from error

        path = self.path(*self.own([number]))
        try:
            self.lease.stream(path, lambda to: self.writer.write(number, changes(), to))
        except _FillFailed as failure:
            raise failure.__cause__ or failure from None

    def sizes(self) -> dict[int, int]:
        """Of those that are there."""
        return {int(x.name): x.size for x in objects.walk(self.folder) if x.name.isdigit()}

    def join(
        self,
        numbers: Sequence[int],
        path: AnyPath,
        size: int,
        provenance: dict[str, Any],
        with_receipt: bool = False,
    ) -> None:
        """One file in one step. Its receipt comes first, so that it never stands without one."""
        fragments = [partial(objects.opened, self.path(number)) for number in numbers]

        def produce(file: IO[bytes]) -> None:
            if not with_receipt:
                self.writer.join(fragments, provenance, file)
                return
            with ThreadPoolExecutor(1) as pool:
                hashed: Any = _Hashed(file, pool)
                self.writer.join(fragments, provenance, hashed)
            receipt = provenance | {"sha256": hashed.digest.hexdigest()}
            self.lease.write(receipt_of(path), json.dumps(receipt).encode())

        self.lease.stream(path, produce, size)


class _FillFailed(JobError):
    """Carries an error past the retries, which would blame the store."""


class _Hashed(io.RawIOBase):
    """It hashes beside the writing, since the whole cluster waits for this one task."""

    def __init__(self, file: IO[bytes], pool: ThreadPoolExecutor) -> None:
        self.file, self.pool, self.digest = file, pool, hashlib.sha256()

    def write(self, data: Any) -> int:
        hashing = self.pool.submit(self.digest.update, data)
        count = self.file.write(data)
        hashing.result()
        return count
