"""The first reading of Parquet files: their footers, and the columns whose role is in doubt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.roles import MAX_CATEGORIES, PROBE, Profile, table_variables
from filler_dist.encoding.times.forms import EXAMPLES
from filler_dist.errors import InputError
from filler_dist.io.base import Opening
from filler_dist.io.tables import Delimited, Parquet
from filler_dist.io.tables.arrow import as_numbers, as_text, fixed_role, is_number
from filler_dist.io.tables.parquet import int96, schemas
from filler_dist.io.tables.parquet.files import ParquetFile
from filler_dist.io.tables.parquet.table import (
    ParquetTable,
    batch_rows,
    schema_as_text,
    schema_from_text,
)
from filler_dist.io.tables.table import TEXT, Contents, Piece, check_has_rows, check_width
from filler_dist.source import INDEX, NUMBER, Variable
from filler_dist.storage.paths import AnyPath
from filler_dist.tuning import tuning

EXACT_INTEGER = 2**53
FORMULA = r"^\s*(=.|[-+@].*[(|!])"  # text that a spreadsheet would run
HEAD_ROWS = 2**14  # enough to settle most columns
# Each part of a row group is decoded from the group's start, so they are few, and large.
MOST_PARTS, PART_PIECES = 32, 4
CELL_BYTES = 16  # a larger value, such as an image, counts as several cells
MODEL_SHARE = 8  # a model takes far longer over a cell than decoding does


class FileOutline(NamedTuple):
    starts: list[int]  # of the row groups, and then the number of rows
    size: int  # in bytes, before compression
    schemas: tuple[str, str]  # with INT96 in nanoseconds, and in microseconds


def read_contents(files: Sequence[AnyPath], opening: Opening) -> Contents:
    executor, pieces, distinct = opening.executor(), list[Piece](), dict[tuple[str, str], str]()
    learns = opening.settings.abilities.learns
    cells = tuning().piece_cells / (MODEL_SHARE if learns else 1)
    footers = executor.map("open", _footer, files, len(files), is_brief=True)
    for number, (starts, size, own) in enumerate(footers):
        if not distinct:
            check_width(names := schema_from_text(own[0]).names, files[0])
        width = max(1, len(names), size / CELL_BYTES / max(1, starts[-1]))
        most = max(1, int(cells / width))
        distinct.setdefault(own, str(files[number]))
        before = pieces[-1].stop if pieces else 0
        cuts = _cut(starts, most, most if learns else PART_PIECES * most)
        pieces += [Piece(number, before + a, before + b, (a,)) for a, b in cuts]
    check_has_rows(pieces[-1].stop, files[0])

    pairs = {path: (schema_from_text(a), schema_from_text(b)) for (a, b), path in distinct.items()}
    far = _far_columns(files, pieces, list(pairs.values()), opening)
    typed = {path: schemas.with_far_times(*pair, far) for path, pair in pairs.items()}
    schema = schemas.joint(typed, opening.partition_keys(), opening.is_text)
    contents = Contents({}, pieces, {"schema": schema_as_text(schema), "far": far})
    if isinstance(opening.target, Delimited):
        _refuse_formulas(pa.array(schema.names))
    found = _read_columns(ParquetTable(files, contents, opening), opening)
    return contents._replace(variables=_variables(schema, found, pieces[-1].stop))


def _footer(path: AnyPath) -> FileOutline:
    file = ParquetFile(path)
    fine = schema_as_text(file.schema("ns"))
    coarse = schema_as_text(file.schema("us")) if int96.has_any(file.footer) else fine
    groups = map(file.footer.row_group, range(file.footer.num_row_groups))
    return FileOutline(file.starts, sum(group.total_byte_size for group in groups), (fine, coarse))


def _cut(starts: list[int], most: int, part: int) -> list[tuple[int, int]]:
    """Row groups are taken together up to `most` rows. One with twice `part` rows is split."""
    cuts = [0]
    for start, stop in pairwise(starts):
        if stop - cuts[-1] > most and start > cuts[-1]:
            cuts.append(start)
        if (parts := min((stop - start) // part, MOST_PARTS)) > 1:
            cuts += range(start, stop, math.ceil((stop - start) / parts))[1:]
    cuts = [cut for cut in cuts if cut < starts[-1]] or [0]
    return list(pairwise([*cuts, starts[-1]]))


def _far_columns(
    files: Sequence[AnyPath],
    pieces: list[Piece],
    pairs: list[tuple[pa.Schema, pa.Schema]],
    opening: Opening,
) -> list[str]:
    fields = (both for pair in pairs for both in zip(*pair, strict=True))
    if not (names := sorted({fine.name for fine, coarse in fields if fine.type != coarse.type})):
        return []
    items = ((files[piece.file], piece) for piece in pieces)
    work = partial(_extremes, names, batch_rows(len(names)))
    found = opening.executor().map("read", work, items, len(pieces), is_brief=True)
    return int96.far_columns(pair for own in found for pair in own)


def _extremes(
    names: list[str], size: int, item: tuple[AnyPath, Piece]
) -> list[tuple[set[str], set[str]]]:
    path, (_, start, stop, (first,)) = item
    read = partial(ParquetFile(path).read, range(first, first + stop - start), names, size)
    return list(map(int96.extremes, read("ns"), read("us")))


@dataclass(frozen=True)
class Traits:
    """What some rows show of a column."""

    profile: Profile
    is_large: bool = False  # it has whole numbers that a float64 cannot hold
    has_blanks: bool = False  # empty text is among its values

    def merge(self, other: Self) -> Self:
        is_large, has_blanks = self.is_large or other.is_large, self.has_blanks or other.has_blanks
        return type(self)(self.profile.merge(other.profile), is_large, has_blanks)

    def settle(self, field: pa.Field) -> bool:
        """Whether no further row could change the column's role or type."""
        profile, role = self.profile, fixed_role(field)
        if role:
            return role != "date" or len(profile.examples) >= EXAMPLES
        if profile.kind != NUMBER:
            return profile.categories is None
        has_fractions = types.is_floating(field.type) and any(x % 1 > 0 for x in profile.head)
        return has_fractions and len(profile.head) >= PROBE


def _read_columns(table: ParquetTable, opening: Opening) -> dict[str, Traits]:
    """Each column until it is settled. A conversion needs all its text, so then all is read."""
    executor, pieces = opening.executor(), [x for x in table.pieces if x.stop > x.start]
    converts = opening.target is not None and not isinstance(opening.target, Parquet)
    work = partial(_traits, table, converts, isinstance(opening.target, Delimited))
    fields, found = {field.name: field for field in table.schema}, dict[str, Traits]()
    if not converts:
        head = pieces[0]._replace(stop=min(pieces[0].stop, HEAD_ROWS))
        (first,) = executor.map("open", work, [(head, list(fields))], 1)
        found = {name: x for name, x in first.items() if x.settle(fields[name])}
    pending = dict.fromkeys(name for name in fields if name not in found)

    # Items are drawn as results come. Whatever is read of a settled column meanwhile is not used.
    items = ((piece, list(pending)) for piece in pieces)
    for own in executor.map("read", work, items, len(pieces), is_brief=True) if pending else ():
        for name in list(pending):
            found[name] = found[name].merge(own[name]) if name in found else own[name]
            if not converts and found[name].settle(fields[name]):
                del pending[name]
    return {
        name: found[name] if name in pending else replace(found[name], has_blanks=False)
        for name in fields
    }


def _traits(
    table: ParquetTable, converts: bool, to_text: bool, item: tuple[Piece, list[str]]
) -> dict[str, Traits]:
    piece, names = item
    fields, found = [table.schema.field(name) for name in names], dict[str, Traits]()
    for batch in table.read(piece, names) if names else ():
        for field in fields:
            own = _traits_of(batch.typed(field), field, converts, to_text)
            found[field.name] = found[field.name].merge(own) if field.name in found else own
    return found


def _traits_of(column: pa.Array, field: pa.Field, converts: bool, to_text: bool) -> Traits:
    role, rows, kind = fixed_role(field), len(column), column.type
    if not role and (is_number(kind) or types.is_null(kind)):
        keeps_type = types.is_integer(kind) or types.is_floating(kind)
        values = as_numbers(
            column.drop_null(), np.dtype(kind.to_pandas_dtype() if keeps_type else float)
        )
        if types.is_floating(kind):
            return Traits(Profile.of_numbers(values[~np.isnan(values)], rows))
        ends = float(values.min(initial=0)), float(values.max(initial=0))
        return Traits(Profile.of_numbers(values, rows), max(map(abs, ends)) >= EXACT_INTEGER)
    present = rows - column.null_count
    if role == "date":
        examples = as_text(column.drop_null()[: PROBE * EXAMPLES].unique()[:EXAMPLES])
        return Traits(Profile.of_distinct("date", examples.to_pylist(), rows, present))
    if role and not converts:  # nested values and bytes are only ever carried over
        return Traits(Profile("other", rows, present))
    distinct = (
        as_text(column.unique() if types.is_dictionary(kind) else column).unique().drop_null()
    )
    if to_text:
        _refuse_formulas(distinct)
    has_blanks = bool(pc.equal(pc.utf8_trim_whitespace(distinct), "").true_count)
    levels = "levels" if types.is_boolean(kind) or types.is_dictionary(field.type) else "text"
    first = [] if role else distinct[: MAX_CATEGORIES + 1].to_pylist()
    return Traits(Profile.of_distinct(role or levels, first, rows, present), has_blanks=has_blanks)


def _refuse_formulas(texts: pa.Array) -> None:
    """Delimited text has no way to mark a value as text, short of changing it."""
    if found := texts.filter(pc.match_substring_regex(texts, FORMULA)):
        raise InputError(
            f"The table holds the text {found[0].as_py()[:60]!r}, which a spreadsheet would run as "
            "a formula if it came from a CSV file. Write Parquet or Zarr."
        )


def _variables(schema: pa.Schema, found: Mapping[str, Traits], rows: int) -> dict[str, Variable]:
    roles, forms, dtypes = schemas.fixed_roles(schema), schemas.time_forms(schema), {}
    for name, kind in zip(schema.names, schema.types, strict=True):
        profile = found[name].profile
        keeps_type = types.is_floating(kind) or (types.is_integer(kind) and profile.present == rows)
        if found[name].is_large and not keeps_type:
            roles[name] = "id"  # float64 would lose its digits
        if profile.kind == NUMBER and roles.get(name, INDEX) == INDEX:
            dtypes[name] = np.dtype(kind.to_pandas_dtype() if keeps_type else np.float64)
        else:
            dtypes[name] = TEXT
        if profile.kind == "other":
            forms.setdefault(name, "")

    def described(variable: Variable, kind: pa.DataType) -> Variable:
        role = roles.get(variable.name)
        return replace(
            variable,
            role=role or variable.role,
            categories=variable.categories if role in (None, INDEX) else None,
            time_form=forms.get(variable.name, variable.time_form),
            blanks=("null", "NaN"),
            is_integer=types.is_integer(kind),
        )

    profiles = {name: replace(x.profile, rows=rows) for name, x in found.items()}
    attrs = {name: NULL_ATTRS for name, x in found.items() if x.has_blanks}
    variables = table_variables(profiles, dtypes, attrs).values()
    return {v.name: described(v, kind) for v, kind in zip(variables, schema.types, strict=True)}
