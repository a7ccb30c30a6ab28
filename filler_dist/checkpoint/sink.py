"""What is at OUT, and how a job replaces it: a Zarr store in place, a file in one step."""

import hashlib
import json
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zarr

from filler_dist.checkpoint.fingerprint import Fingerprint
from filler_dist.checkpoint.journal import Request, read_versioned
from filler_dist.checkpoint.requests import differences
from filler_dist.io.zarr import contents, permissions
from filler_dist.io.zarr.reader import METADATA_FILES, ROOT_FILES, quiet_zarr
from filler_dist.io.zarr.writer import JOB_FOLDER, JOB_MODEL
from filler_dist.storage import objects
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import PathStore

FORMAT = 2
FORMAT_KEY = "filler_dist_output"


@dataclass(frozen=True)
class Finished:
    """What a finished output says of the job that made it."""

    summary: dict[str, Any]
    # In words, how a request and an input differ from the job's. Nothing, if they do not.
    differences: Callable[[Request, list[AnyPath]], str]


@dataclass(frozen=True)
class Sink(ABC):
    path: AnyPath

    @property
    @abstractmethod
    def folder(self) -> AnyPath:
        """Where jobs keep their state."""

    @property
    def leases(self) -> AnyPath:
        return self.folder / "leases"

    @property
    def journals(self) -> AnyPath:
        return self.folder / "journals"

    @abstractmethod
    def finished(self) -> Finished | None:
        """Refuses a place that holds something of somebody else's."""

    @abstractmethod
    def strangers(self) -> list[str]:
        """What has been added to an output of ours, and would be lost with it."""

    def check_ours(self) -> None:
        contents.refuse_strangers(self.path, self.strangers())


class StoreSink(Sink):
    @property
    def folder(self) -> AnyPath:
        return self.path / JOB_FOLDER

    @property
    def _manifest(self) -> AnyPath:
        return self.folder / "manifest.json"

    def finished(self) -> Finished | None:
        if not (manifest := self._read_manifest()):
            found = (place for place in self._contents() if not contents.is_litter(place.name))
            is_taken = objects.describe(self.path) or any(map(objects.exists, found))
            check_replaceable(self.path, ours=not is_taken, overwrite=True)
            return None
        if not manifest["complete"] or not any(objects.describe(self.path / n) for n in ROOT_FILES):
            return None

        def compare(request: Request, inputs: list[AnyPath]) -> str:
            saved = Fingerprint.from_bytes(objects.read(self.folder / "fingerprint") or b"")
            return differences(manifest["request"], request, lambda: saved.changes(inputs))

        return Finished(manifest["summary"], compare)

    def strangers(self) -> list[str]:
        return contents.strangers_in(self.path, self._nodes(self._read_manifest()))

    def clear(self, claim: Lease, request: Request, model: bytes, nodes: Iterable[str]) -> None:
        """Make room for a job's arrays and groups. At no moment does an old array open in part."""
        manifest = self._read_manifest()
        old = self._nodes(manifest)
        kept = manifest.get("permissions") or permissions.note(self.path, old or ())
        fields = {"request": request, "complete": False, "permissions": kept}
        self._write_manifest(claim, **fields, nodes=old)
        self._remove_contents(claim)
        self._write_manifest(claim, **fields, nodes=sorted(nodes))
        claim.write(self.path / JOB_MODEL, model)

    def finish(
        self, claim: Lease, request: Request, fingerprint: Fingerprint, summary: dict[str, Any]
    ) -> None:
        begun = self._read_manifest()
        permissions.restore(self.path, begun.get("permissions", {}))
        claim.write(self.folder / "fingerprint", fingerprint.to_bytes())
        nodes = begun.get("nodes")
        self._write_manifest(claim, request=request, complete=True, summary=summary, nodes=nodes)

    def abandon(self, claim: Lease) -> None:
        if not self.strangers():
            self._remove_contents(claim)
            own = [JOB_MODEL, f"{JOB_FOLDER}/{self._manifest.name}"]
            objects.remove(self.path, own, claim.check)

    def _nodes(self, manifest: dict[str, Any]) -> list[str] | None:
        """The arrays and groups that the job wrote. Release 0.1.0 names them only in a summary."""
        if manifest.get("nodes") is not None or "summary" not in manifest:
            return manifest.get("nodes")
        nodes = contents.variables_in(manifest["summary"], manifest["request"]["options"])
        with suppress(OSError, ValueError), quiet_zarr():
            root = zarr.open_group(PathStore(self.path), mode="r", use_consolidated=True)
            nodes |= {name for name, x in root.members(max_depth=None) if isinstance(x, zarr.Group)}
        return sorted(nodes)

    def _remove_contents(self, claim: Lease) -> None:
        objects.remove(self.path, METADATA_FILES, claim.check)
        for place in self._contents():
            if isinstance(place, Path):
                (trash := Path(str(claim.folder), "trash")).mkdir()
                place.rename(trash / place.name)
                objects.remove_tree(trash)
            elif objects.describe(place):
                objects.remove(self.path, [place.name], claim.check)
            else:
                names = (entry.name for entry in objects.walk(place))
                metadata = [name for name in names if posixpath.basename(name) in METADATA_FILES]
                objects.remove(place, metadata, claim.check)
                objects.remove_tree(place, claim.check)

    def _contents(self) -> list[AnyPath]:
        return [self.path / name for name in objects.children(self.path) if name != JOB_FOLDER]

    def _read_manifest(self) -> dict[str, Any]:
        data = objects.read(self._manifest)
        return {} if data is None else read_versioned(self._manifest, data, FORMAT_KEY, FORMAT)

    def _write_manifest(self, claim: Lease, **fields: Any) -> None:
        claim.write(self._manifest, json.dumps({FORMAT_KEY: FORMAT, **fields}, indent=2).encode())


@dataclass(frozen=True)
class FileSink(Sink):
    """A file carries its own record, so nothing need stay beside it."""

    provenance: Callable[[AnyPath], dict[str, Any]]  # empty for a file that is not ours
    variables: Callable[[AnyPath], list[str]] = lambda _: []

    @property
    def folder(self) -> AnyPath:
        return self.path.with_name(f".{self.path.name}.filler")

    def finished(self) -> Finished | None:
        if not objects.exists(self.path):
            return None
        provenance = self.provenance(self.path) if objects.describe(self.path) else {}
        check_replaceable(self.path, ours=bool(provenance), overwrite=True)

        def compare(request: Request, inputs: list[AnyPath]) -> str:
            is_same = provenance.get("filler_job") == _digest(request, Fingerprint.of(inputs))
            return "" if is_same else "the options or the input differ"

        return Finished(json.loads(provenance.get("filler_summary", "{}")), compare)

    def strangers(self) -> list[str]:
        if not objects.describe(self.path) or not (found := self.variables(self.path)):
            return []
        provenance = self.provenance(self.path)
        if "filler_summary" not in provenance:  # as in a file that was converted from our store
            return found
        summary, options = (json.loads(provenance[f"filler_{x}"]) for x in ("summary", "settings"))
        ours = contents.variables_in(summary, options)
        return [name for name in found if name not in ours]

    @staticmethod
    def record(
        request: Request, fingerprint: Fingerprint, summary: dict[str, Any]
    ) -> dict[str, str]:
        """What the file's provenance needs for `finished`."""
        return {"filler_job": _digest(request, fingerprint), "filler_summary": json.dumps(summary)}


def _digest(request: Request, fingerprint: Fingerprint) -> str:
    text = json.dumps(request, sort_keys=True).encode()
    return hashlib.sha256(text + fingerprint.to_bytes()).hexdigest()
