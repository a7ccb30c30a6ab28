"""The interface of a table in files: workers read it, and write it, a piece at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from filler_dist.blocks.passes import ONLY_TURN, Turn
from filler_dist.errors import InputError
from filler_dist.io.base import Opening, TextOptions, Verbatim
from filler_dist.source import Variable
from filler_dist.storage.paths import AnyPath

if TYPE_CHECKING:  # it comes with an extra
    import pyarrow as pa

MAX_COLUMNS = 4096
GAP_SPELLINGS = {"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>"}  # in text, in any case
TEXT = np.dtypes.StringDType()  # the type of any column that is not numbers

Fragment = Callable[[], IO[bytes]]  # opens what was written for one piece


class Piece(NamedTuple):
    """Rows of one file, which one task reads. A file with no rows has one empty piece."""

    file: int
    start: int  # in the whole table
    stop: int
    place: tuple[int, ...]  # where the format finds them in the file


class Contents(NamedTuple):
    """What the first reading of a table finds. A journal keeps it, so it holds JSON values."""

    variables: dict[str, Variable]
    pieces: list[Piece]  # in order, with every row in one
    details: dict[str, Any]  # the format's own

    def to_json(self) -> dict[str, Any]:
        variables = (
            vars(v) | {"dtype": v.dtype.str if v.is_numeric else None}
            for v in self.variables.values()
        )
        return self._asdict() | {"variables": list(variables)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        def variable(fields: dict[str, Any]) -> Variable:
            tuples: Any = {name: tuple(x) for name, x in fields.items() if isinstance(x, list)}
            return replace(Variable(**fields | tuples), dtype=np.dtype(fields["dtype"] or TEXT))

        return cls(
            {fields["name"]: variable(fields) for fields in saved["variables"]},
            [Piece(file, start, stop, tuple(at)) for file, start, stop, at in saved["pieces"]],
            saved["details"],
        )


class TableBatch(ABC):
    """Some consecutive rows of a piece, as they were read."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def column(self, name: str) -> np.ndarray:
        """Numbers in their variable's type, with NaN for a gap. Text as objects, with `null_of`.

        The array may be read-only. Each column is asked for once.
        """

    @abstractmethod
    def to_arrow(self) -> "pa.RecordBatch":
        """Every column, partition keys included, for an output in another format."""


class Table(ABC):
    """Files as one table. It travels to the workers, so it holds addresses, and no rows."""

    def __init__(self, files: Sequence[AnyPath], contents: Contents, opening: Opening) -> None:
        self.files, self.pieces, self.variables = files, contents.pieces, contents.variables
        self.keys = opening.partition_keys()

    @classmethod
    @abstractmethod
    def read_contents(cls, files: Sequence[AnyPath], opening: Opening) -> Contents:
        """On the workers, by `opening.executor()`. Refuses files that disagree or are damaged."""

    @abstractmethod
    def read(self, piece: Piece, names: Sequence[str] | None = None) -> Iterator[TableBatch]:
        """In batches of a bounded size. Only those of all columns, or None, can be written."""

    def last_column(self, name: str) -> str:
        """What the files' last column is called here, if it was written as `name`."""
        return name

    def reading_of_output(self, options: TextOptions) -> TextOptions:
        """For delimited text that was written from this table."""
        return Verbatim(header=True, decimal=".")


class Changes(NamedTuple):
    """What becomes of a batch. Every array has a value for each of its rows."""

    fills: Mapping[str, tuple[np.ndarray, np.ndarray]]  # a column's values, and which are fills
    scaled: Mapping[str, np.ndarray]  # columns that become z-scores; NaN is a gap that stays
    added: Mapping[str, np.ndarray]  # further columns, in the order of `TableWriter.added`
    kept: np.ndarray | None  # which rows are written, unless all are


class Added(NamedTuple):
    """A column that the output gains."""

    dtype: np.dtype
    beside: str  # the column that it is about


@dataclass(frozen=True)
class TableWriter(ABC):
    """Writes each piece as a fragment, and joins fragments into files. It travels too."""

    table: Table
    path: AnyPath  # OUT
    # Then each file has a twin, without the partition keys. Otherwise they all become one.
    is_folder: bool
    filled: frozenset[str]  # the columns that may get fills
    scaled: Mapping[str, np.dtype]
    added: Mapping[str, Added]
    turn: Turn = ONLY_TURN  # which draw it writes. A file has them one after another.

    @abstractmethod
    def write(
        self, number: int, batches: Iterable[tuple[TableBatch, Changes]], to: IO[bytes]
    ) -> None:
        """The fragment of a piece. If a folder's file has no other, it is that whole file."""

    @abstractmethod
    def join(
        self, fragments: Iterable[Fragment], provenance: dict[str, Any], to: IO[bytes]
    ) -> None:
        """One file from its fragments, which are not decoded. A folder's has no `provenance`."""


def check_width(names: Sequence[str], path: AnyPath) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{path} has {len(names):,} columns, and a table may have {MAX_COLUMNS:,}. "
            "Store wider data as one array, in Zarr or NetCDF."
        )


def check_has_rows(rows: int, path: AnyPath) -> None:
    if not rows:
        raise InputError(f"{path} has no rows. Check that it was written in full.")
