"""Whether a file of an output folder has the columns, types and codecs of its twin in the input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from filler_dist.errors import listing
from filler_dist.io.crosscheck import Discrepancies
from filler_dist.io.crosscheck.tables import ParquetStretch, TableStretch, parquet_file
from filler_dist.io.crosscheck.text import TextStretch
from filler_dist.io.tables.arrow import writable
from filler_dist.storage.paths import AnyPath

LZ4 = ("LZ4", "LZ4_RAW", "UNKNOWN")  # the last is Hadoop's, which pyarrow cannot write


class Leaf(NamedTuple):
    path: str
    is_int96: bool
    codecs: set[str]  # a file without rows may have none


class Footer(NamedTuple):
    schema: pa.Schema
    leaves: list[Leaf]


@dataclass(frozen=True)
class TwinRules:
    scaled: frozenset[str]  # columns that become z-scores
    joint: Mapping[str, pa.DataType]  # a filled column's type, where the files' own differ

    def compare(self, ours: TableStretch, theirs: TableStretch) -> Discrepancies:
        if isinstance(ours, ParquetStretch) and isinstance(theirs, ParquetStretch):
            flaws = self._of_parquet(ours.path, theirs.path)
        else:
            assert isinstance(ours, TextStretch)
            assert isinstance(theirs, TextStretch)
            flaws = _of_text(ours, theirs)
        return Discrepancies([f"{theirs.name} has {flaw}" for flaw in flaws])

    def _of_parquet(self, source: AnyPath, target: AnyPath) -> Iterator[str]:
        ours, theirs = _footer(source), _footer(target)
        if flaws := list(_of_names(ours.schema.names, theirs.schema.names)):
            yield from flaws
            return
        for old, new in zip(ours.schema, theirs.schema, strict=False):
            kinds = [old.type, writable(old).type, self.joint.get(old.name)]
            is_alike = new.type in kinds and new.nullable == old.nullable
            if not (pa.types.is_floating(new.type) if old.name in self.scaled else is_alike):
                yield f"{new.name} as {_described(new)}, and the input as {_described(old)}"
        for was, now in zip(ours.leaves, theirs.leaves, strict=False):
            if was.is_int96 != now.is_int96:
                yield f"{now.path} {'as' if now.is_int96 else 'not as'} INT96, unlike the input"
            if was.codecs and (odd := sorted(now.codecs - was.codecs)):
                wanted = listing(sorted(was.codecs))
                yield f"{now.path} in {listing(odd)}, and the input in {wanted}"
                return  # as a rule, all columns have the same


def _of_text(ours: TextStretch, theirs: TextStretch) -> Iterator[str]:
    """The suffix names the codec, and a file that has another cannot be read."""
    yield from _of_names(ours.names(), theirs.names())
    old, new = ours.found.delimiter, theirs.found.delimiter
    if old != new and len(ours.found.names) > 1:
        yield f"the delimiter {new!r}, and the input {old!r}"


def _of_names(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Columns may only be added at the end."""
    if new[: len(old)] != old:
        yield f"the columns {listing(new)}, and the input {listing(old)}"


def _footer(path: AnyPath) -> Footer:
    with parquet_file(path, "ns") as file:
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        leaves = []
        for place, leaf in enumerate(file.schema):
            found = (group.column(place).compression for group in groups if group.num_rows)
            codecs = {LZ4[0] if name in LZ4 else name for name in found}
            leaves.append(Leaf(leaf.path, leaf.physical_type == "INT96", codecs))
        return Footer(file.schema_arrow, leaves)


def _described(field: pa.Field) -> str:
    return f"{field.type}{'' if field.nullable else ' not null'}"
