"""The interface of a format. Reading and writing are apart: a format may only be read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

from filler_dist.blocks.executor import Executor
from filler_dist.display.progress import Reporter
from filler_dist.errors import missing_extra
from filler_dist.methods.base import Progress
from filler_dist.outputs.base import OutputVar
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.scratch import Scratch

OUTPUT_FORMAT = 2  # the version of what an output says of its job
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zip")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """How to read delimited text, where the file leaves it open."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None


class Verbatim(TextOptions):
    """For text that was written from typed columns: one row of exact names, then only data."""


def suffix_of(path: AnyPath) -> str:
    """The suffix that tells the format, before any that tells the compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


@dataclass(frozen=True)
class Opening:
    """What it may take to open files."""

    settings: Settings
    text: TextOptions
    scratch: Scratch
    reporter: Reporter
    executor: Callable[[], Executor]  # of the job's workers, which start when it is first called
    is_text: dict[str, bool] = field(default_factory=dict)  # of the columns that are known
    folders: Sequence[Sequence[str]] = ()  # between IN and each file; they may name partitions
    target: "Format | None" = None  # that the job writes
    is_folder: bool = False  # it writes a twin of each file

    def partition_keys(self) -> dict[str, list[str | None]]:
        """The columns that folders named key=value add, as in Hive, with each file's value."""
        files = []
        for names in self.folders:
            pairs = (name.split("=", 1) for name in names if name.find("=") > 0)
            files.append({unquote(k): None if x == HIVE_NULL else unquote(x) for k, x in pairs})
        keys = dict.fromkeys(key for own in files for key in own)
        return {key: [own.get(key) for own in files] for key in keys}


@dataclass(frozen=True)
class Export:
    """A finished store, on its way into a file."""

    filled: Source
    source: Source
    provenance: dict[str, Any]


class Format(ABC):
    """A format that is read. It takes effect once it is listed in `formats.FORMATS`."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()
    is_table: ClassVar[bool] = False
    # Libraries that it imports on first use, and the package's extra that installs them.
    libraries: ClassVar[tuple[str, ...]] = ()
    extra: ClassVar[str] = "all"

    @abstractmethod
    def open(self, files: list[Any], opening: Opening) -> Source:
        """From local files. A store, or the files of a table, may lie anywhere.

        Values stay as they are stored. The arrays go to the workers, so they should be lazy.
        """

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:  # noqa: B027
        """Before any work, refuse what an output in this format could not hold."""

    def adapt(self, source: Source) -> Source:
        """An input, as it has to be described for an output in this format."""
        return source

    def require(self) -> None:
        """Without importing them: some are slow, and most files do without."""
        for library in self.libraries:
            if not find_spec(library):
                raise missing_extra(ModuleNotFoundError(name=library), self.extra)


class FileFormat(Format):
    """A format that is also written, as a file that tells which job wrote it."""

    is_compressible: ClassVar[bool] = False

    @abstractmethod
    def provenance(self, path: AnyPath, maybe_edited: bool) -> dict[str, Any]: ...

    def variables(self, path: AnyPath) -> list[str]:
        """To tell what somebody has added since."""
        return []


class ExportedFormat(FileFormat):
    """The client writes it, from a store that the workers fill."""

    @abstractmethod
    def export(self, export: Export, draft: Path, progress: Progress) -> None:
        """Write the local file `draft`, so that `provenance` finds `export.provenance` again."""
