"""Whether a file of an output folder has the columns, types and codecs of its twin in the input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from filler_dist.errors import listing
from filler_dist.io.crosscheck import Discrepancies
from filler_dist.io.crosscheck.tables import ParquetStretch, Stretch, parquet_file
from filler_dist.io.crosscheck.text import TextStretch
from filler_dist.io.tables.arrow import writable
from filler_dist.storage.paths import AnyPath

LZ4 = ("LZ4", "LZ4_RAW", "UNKNOWN")  # the last is Hadoop's, which pyarrow cannot write


class Footer(NamedTuple):
    schema: pa.Schema
    codecs: list[tuple[str, set[str]]]  # by leaf. A file without rows may have none.


@dataclass(frozen=True)
class TwinRules:
    scaled: frozenset[str]  # columns that become z-scores
    joint: Mapping[str, pa.DataType]  # a filled column's type, where the files' own differ

    def compare(self, ours: Stretch, theirs: Stretch) -> Discrepancies:
        if isinstance(ours, ParquetStretch) and isinstance(theirs, ParquetStretch):
            flaws = self._of_parquet(ours.path, theirs.path)
        else:
            assert isinstance(ours, TextStretch)
            assert isinstance(theirs, TextStretch)
            flaws = _of_text(ours, theirs)
        return Discrepancies([f"{theirs.name} has {flaw}" for flaw in flaws])

    def _of_parquet(self, source: AnyPath, target: AnyPath) -> Iterator[str]:
        ours, coarse, theirs = _footer(source, "ns"), _footer(source, "us"), _footer(target, "ns")
        if flaws := list(_of_names(ours.schema.names, theirs.schema.names)):
            yield from flaws
            return
        for old, far, new in zip(ours.schema, coarse.schema, theirs.schema, strict=False):
            # INT96 times may become timestamps of either unit.
            kinds = [old.type, writable(old).type, writable(far).type, self.joint.get(old.name)]
            is_alike = new.type in kinds and new.nullable == old.nullable
            if not (pa.types.is_floating(new.type) if old.name in self.scaled else is_alike):
                yield f"{new.name} as {_described(new)}, and the input as {_described(old)}"
        for (_, wanted), (leaf, found) in zip(ours.codecs, theirs.codecs, strict=False):
            if wanted and (odd := sorted(found - wanted)):
                yield f"{leaf} in {listing(odd)}, and the input in {listing(sorted(wanted))}"
                return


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


def _footer(path: AnyPath, unit: str) -> Footer:
    with parquet_file(path, unit) as file:
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        codecs = []
        for place, leaf in enumerate(file.schema):
            found = (group.column(place).compression for group in groups if group.num_rows)
            codecs.append((leaf.path, {LZ4[0] if name in LZ4 else name for name in found}))
        return Footer(file.schema_arrow, codecs)


def _described(field: pa.Field) -> str:
    return f"{field.type}{'' if field.nullable else ' not null'}"
