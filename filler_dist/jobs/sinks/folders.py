"""A table as a folder, with a twin of each file of the input."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filler_dist.checkpoint.journal import read_versioned
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, listing
from filler_dist.io.base import OUTPUT_FORMAT
from filler_dist.io.tables import Delimited, receipt_of, sha256_of
from filler_dist.io.tables.fragments import Fragments
from filler_dist.io.zarr.replacing import is_litter
from filler_dist.jobs.sinks.base import Finished, FinishedFill, Job
from filler_dist.jobs.sinks.tables import TableSink
from filler_dist.storage import objects
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.lease import Lease
from filler_dist.storage.objects import Entry
from filler_dist.storage.paths import AnyPath

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState

FORMAT_KEY = "filler_format"
# It is not Parquet, nor UTF-8. Its row is wider than its header, and a quote is never closed.
PLACEHOLDER = b'filler has not finished this folder. Run its command again.\n\xff,\xff,"\xff\n'
GUARD = "filler-unfinished.csv.gz"


@dataclass(frozen=True)
class FolderSink(TableSink):
    """No store can rename a folder. So every file is first a placeholder, which no reader takes.

    Some readers take any file in a folder for data, so the receipt lies beside it.
    """

    names: Sequence[str] = ()  # of its files

    is_folder = True

    @classmethod
    def of(cls, path: AnyPath, *details: Any) -> Self:
        if not path.name or (isinstance(path, Path) and path.is_mount()):
            raise InputError(
                f"{path} is the top of a disk or a bucket, and a job keeps its state beside its "
                "output. Choose a folder inside it."
            )
        return cls(path, *details)

    @property
    def first_file(self) -> AnyPath:
        return self.path / self.names[0]

    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        receipt = self._receipt()
        return receipt if receipt.get("complete") and objects.exists(self.path) else {}

    def finished(self) -> Finished | None:
        receipt, found = self._receipt(), self._files()
        is_ours = bool(receipt) or not found
        check_replaceable(self.path, is_ours and not objects.describe(self.path), overwrite=True)
        if not (found and receipt["complete"]):
            return None
        finished = self.finished_with(receipt)
        intact = {name for name, file in found.items() if self._is_as_written(file, receipt)}
        if odd := [name for name in receipt["files"] if name not in intact]:
            reason = f"since then, {listing(odd, most=3)} changed or went"
            return replace(finished, differences=lambda *_: reason)
        return finished

    def strangers(self) -> list[str]:
        """A file that somebody has edited is no longer ours."""
        receipt, files = self._receipt(), self._files().values()
        return sorted(file.name for file in files if not self._is_as_written(file, receipt))

    def clear(self, job: "JobState", model: bytes) -> None:
        """At no moment are old files read together with new ones."""
        old, new, lease = self._files(), [*self._guards, *self.names], job.lease
        self._write_receipt(lease, complete=False, files=dict.fromkeys([*old, *new]))
        log_stage("Clear")
        self._create(new[0], lease)
        self._block(self._guards, lease)
        self._block(self.names, lease)
        objects.remove(self.path, stale := old.keys() - {*new}, lease.check)
        folders = {
            above for name in stale for above in (self.path / name).parents[: name.count("/")]
        }
        objects.remove_if_empty(*sorted(folders, key=str, reverse=True))

    def lost(self, job: "JobState", fragments: Fragments) -> list[str]:
        sizes, pieces = fragments.sizes(), self._pieces(fragments)
        pending = self._pending() if job.has_begun else self.names
        return [name for name in pending if not sizes.keys() >= {*fragments.own(pieces[name])}]

    def publish(self, job: "JobState", result: FinishedFill) -> None:
        fragments, sizes = result.draft, result.draft.sizes()
        job.begin()
        self._block({*self.names} - self._files().keys(), job.lease)  # if any went meanwhile
        log_stage("Publish")
        pending, pieces = self._pending(), self._pieces(fragments)
        numbered = ((name, fragments.numbers(pieces[name])) for name in pending)
        items = ((name, own, sum(sizes[n] for n in own)) for name, own in numbered)
        place = partial(_place, fragments, self.path)
        placed = result.work.executor.map("publish", place, items, len(pending), is_brief=True)
        for done, _ in enumerate(placed, start=1):
            log_stage("Publish", done, len(pending))
        objects.remove(self.path, self._guards, job.lease.check)
        described = self._describe(result.work)
        self._write_receipt(job.lease, **result.provenance, complete=True, **described)

    def _describe(self, work: Job) -> dict[str, Any]:
        """Each file's size. An edit may keep that of text, so it also gets its version and hash."""
        found = self._files()
        described: dict[str, Any] = {"files": {name: found[name].size for name in self.names}}
        if isinstance(self.format, Delimited):
            paths = [self.path / name for name in self.names]
            hashes = work.executor.map("publish", sha256_of, paths, len(paths), is_brief=True)
            pairs = zip(self.names, hashes, strict=True)
            described["hashes"] = {name: (found[name].version, own) for name, own in pairs}
        return described

    def _is_as_written(self, file: Entry, receipt: dict[str, Any]) -> bool:
        if receipt.get("files", {}).get(file.name, -1) not in (None, file.size):
            return False
        version, digest = receipt.get("hashes", {}).get(file.name, (file.version, None))
        return version == file.version or digest == sha256_of(self.path / file.name)

    def _pieces(self, fragments: Fragments) -> dict[str, list[int]]:
        numbers = defaultdict(list)
        for number, piece in enumerate(fragments.writer.table.pieces):
            numbers[self.names[piece.file]].append(number)
        return numbers

    def _pending(self) -> list[str]:
        """Once the job has begun, any file that is no placeholder is finished."""
        real = {name for name, file in self._files().items() if file.size != len(PLACEHOLDER)}
        doubtful = [name for name in self.names if name not in real]
        is_done = objects.each(_is_done, (self.path / name for name in doubtful))
        return [name for name, done in zip(doubtful, is_done, strict=True) if not done]

    @property
    def _guards(self) -> list[str]:
        """Spark takes any bytes for text, a placeholder too, but fails on what does not unpack."""
        folders = {posixpath.dirname(x) for x in self.names if isinstance(self.format, Delimited)}
        return sorted({posixpath.join(folder, GUARD) for folder in folders} - {*self.names})

    def _create(self, name: str, lease: Lease) -> None:
        """With a placeholder in it from the start: to pandas, an empty folder is an empty table."""
        if isinstance(self.path, Path) and not self.path.exists():
            lease.write((draft := Path(str(lease.folder), "folder")) / name, PLACEHOLDER)
            lease.move(draft, self.path)

    def _block(self, names: Iterable[str], lease: Lease) -> None:
        objects.each(lambda name: lease.write(self.path / name, PLACEHOLDER), names)

    def _files(self) -> dict[str, Entry]:
        entries = objects.walk(self.path)
        return {entry.name: entry for entry in entries if not is_litter(entry.name)}

    def _receipt(self) -> dict[str, Any]:
        if (data := objects.read(path := receipt_of(self.path))) is None:
            return {}
        return read_versioned(path, data, FORMAT_KEY, OUTPUT_FORMAT)

    def _write_receipt(self, lease: Lease, **fields: Any) -> None:
        lease.write(
            receipt_of(self.path), json.dumps({FORMAT_KEY: OUTPUT_FORMAT} | fields).encode()
        )


def _place(fragments: Fragments, folder: AnyPath, item: tuple[str, list[int], int]) -> None:
    name, numbers, size = item
    if numbers[1:]:
        fragments.join(numbers, folder / name, size, {})
    elif objects.describe(source := fragments.path(numbers[0])) or not _is_done(folder / name):
        fragments.lease.move(source, folder / name)  # unless a task that was lost has done so


def _is_done(path: AnyPath) -> bool:
    found = objects.describe(path)
    return bool(found and (found.size != len(PLACEHOLDER) or objects.read(path) != PLACEHOLDER))
