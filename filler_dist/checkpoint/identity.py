"""What makes two runs one job: the same request, and an input with the same fingerprint."""

import hashlib
import itertools
import json
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any, Protocol, Self

import numpy as np

from filler_dist.checkpoint.journal import Request
from filler_dist.errors import listing
from filler_dist.settings import BEFORE, Settings, flag
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import METADATA_FILES, can_list

# Two hashes for each object, so that millions of chunks fit in megabytes.
RECORD = np.dtype([("name", "<u8"), ("state", "<u8")])
BATCH = 4096
MOST_NAMED = 3
INPUT_CHANGED = "the input has changed"


class HasStates(Protocol):
    """An input that is no file or folder."""

    def states(self) -> Iterator[tuple[str, bytes]]:
        """Each part's name, and bytes that change when it does."""

    def look_again(self) -> None:
        """Until then, `states` may repeat what it found before."""


Watched = AnyPath | HasStates


@dataclass(frozen=True)
class Fingerprint:
    records: np.ndarray  # sorted by name

    @classmethod
    def of(cls, inputs: Iterable[Watched]) -> Self:
        records = np.fromiter((record for _, record in _scan(inputs)), RECORD)
        return cls(np.unique(records))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(np.frombuffer(data, RECORD))

    def to_bytes(self) -> bytes:
        return self.records.tobytes()

    def differing(self, inputs: Iterable[Watched]) -> list[str] | None:
        """The objects that are new or have changed. None if some are gone, as no name is kept."""
        accounted = np.zeros(len(self.records), bool)
        found = [name for name, _ in self._compare(inputs, accounted)]
        return found if accounted.all() else None

    def changes(self, inputs: Iterable[Watched], excused: Iterable[str] = ()) -> str:
        """How the input differs now, in words. Nothing, if only the `excused` objects do."""
        names, excused = self.records["name"], set(excused)
        accounted = np.isin(names, np.array([_hash(name.encode()) for name in excused], "<u8"))
        named: dict[str, list[str]] = {"changed": [], "new": []}
        counts = dict.fromkeys(named, 0)
        for name, kind in self._compare(inputs, accounted):
            if name not in excused:
                named[kind] = [*named[kind], name][:MOST_NAMED]
                counts[kind] += 1
        found = []
        for kind in filter(counts.get, named):
            more = counts[kind] - len(named[kind])
            rest = f" and {more:,} more" if more else ""
            found.append(f"{kind}: {listing(named[kind])}{rest}")
        if gone := int((~accounted).sum()):
            found.append(f"removed: {gone:,} of its objects")
        return "; ".join(found)

    def _compare(
        self, inputs: Iterable[Watched], accounted: np.ndarray
    ) -> Iterator[tuple[str, str]]:
        """Each object that is changed or new. The records that are still there get `accounted`."""
        names, scan = np.ascontiguousarray(self.records["name"]), _scan(inputs)
        while batch := list(itertools.islice(scan, BATCH)):
            now = np.array([record for _, record in batch], RECORD)
            at = names.searchsorted(now["name"]).clip(max=len(names) - 1)
            before = self.records[at] if len(names) else np.zeros_like(now)
            is_known = before["name"] == now["name"]
            accounted[at[is_known]] = True
            for number in np.flatnonzero(before != now):
                yield batch[number][0], "changed" if is_known[number] else "new"


def _scan(inputs: Iterable[Watched]) -> Iterator[tuple[str, tuple[int, int]]]:
    for name, state in _all_states(list(inputs)):
        yield name, (_hash(name.encode(errors="replace")), _hash(state))


def _all_states(inputs: list[Watched]) -> Iterator[tuple[str, bytes]]:
    for held in (x for x in inputs if not isinstance(x, AnyPath)):
        yield from held.states()
    remaining = (x for x in inputs if isinstance(x, AnyPath))
    while paths := list(itertools.islice(remaining, BATCH)):  # a lake has many thousands
        for path, file in zip(paths, objects.each(objects.describe, paths), strict=True):
            yield from _states(path, file)


def _states(path: AnyPath, file: objects.Entry | None) -> Iterator[tuple[str, bytes]]:
    root = str(path)
    if not can_list(path):  # a web server shows no more than the top of a store
        for name in METADATA_FILES:
            if content := objects.read(path / name):
                yield f"{root}/{name}", content
    if file:
        yield root, f"{file.size} {file.version}".encode()
    elif can_list(path):
        metadata = []
        for name, size, version in objects.walk(path):
            if posixpath.basename(name) in METADATA_FILES:
                metadata.append(name)
            elif not _is_litter(name):
                yield f"{root}/{name}", f"{size} {version}".encode()
        contents = objects.each(objects.read, (path / name for name in metadata))
        yield from ((f"{root}/{x}", y or b"") for x, y in zip(metadata, contents, strict=True))


def _is_litter(name: str) -> bool:
    """File browsers leave hidden files in any folder that they are shown."""
    return posixpath.basename(name).startswith(".")


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little")


def request_for(source: object, settings: Settings, model: str | None, **options: Any) -> Request:
    """`model` is the hash of one that was given. A job may go on on another device."""
    # An option that an earlier release lacked makes no other job of this one, while it has the
    # value that it gets when nobody gives it: its default, or that of a model from before it.
    unsaid = {
        option.name
        for option in fields(settings)
        if BEFORE in option.metadata
        and getattr(settings, option.name) == (option.metadata[BEFORE] if model else option.default)
    }
    given = asdict(settings) | options
    options = {name: x for name, x in given.items() if name not in {"device", *unsaid}}
    return dict(json.loads(json.dumps({"input": str(source), "model": model, "options": options})))


def differences(old: Request, new: Request, input_changes: Callable[[], str]) -> str:
    found = []
    if old["input"] != new["input"]:
        found.append(f"the input was {old['input']}")
    if old["model"] != new["model"]:
        found.append("--model was " + ("another model" if old["model"] else "not given"))
    for name in new["options"] | old["options"]:
        if (before := old["options"].get(name)) != (value := new["options"].get(name)):
            found.append(f"{flag(name)} was {_shown(before)} and is now {_shown(value)}")
    if not found and (changes := input_changes()):
        found.append(f"{INPUT_CHANGED} ({changes})")
    return "; ".join(found)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    text = ", ".join(value) if isinstance(value, list) else str(value)
    return "not given" if value in (None, []) else text
