"""What is at OUT, and how a job replaces it: a Zarr store in place, a file in one step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from filler_dist.checkpoint.fingerprint import Fingerprint
from filler_dist.checkpoint.journal import Request
from filler_dist.io.base import Format
from filler_dist.io.zarr.contents import refuse_strangers
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.model.model import Model
from filler_dist.outputs import check_names_are_free
from filler_dist.outputs.base import OutputVar
from filler_dist.pipeline.workload import Workload
from filler_dist.source import Source
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath, check_literal

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState


@dataclass(frozen=True)
class Finished:
    """What a finished output says of the job that made it."""

    summary: dict[str, Any]
    # In words, how a request and an input differ from the job's. Nothing, if they do not.
    differences: Callable[[Request, list[AnyPath]], str]


class Result(NamedTuple):
    """What a job has to commit."""

    work: Workload
    writer: ZarrWriter  # whose arrays are complete
    fingerprint: Fingerprint
    summary: dict[str, Any]
    provenance: dict[str, Any]

    def commit_store(self, **more: Any) -> None:
        source = self.work.source
        zarr_format = source.template(next(iter(source.variables))).metadata.zarr_format
        root = source.groups[""] | self.provenance | more
        self.writer.commit(source.groups | {"": root}, zarr_format)


@dataclass(frozen=True)
class Sink(ABC):
    path: AnyPath

    # Then the old output must go before the new one is written, and a failed one is cleared away.
    is_in_place: ClassVar[bool] = False

    @property
    def folder(self) -> AnyPath:
        """Where jobs keep their state."""
        return self.path.with_name(f".{self.path.name}.filler")

    @property
    def leases(self) -> AnyPath:
        return self.folder / "leases"

    @property
    def journals(self) -> AnyPath:
        return self.folder / "journals"

    @abstractmethod
    def finished(self) -> Finished | None:
        """Refuses a path that holds something of somebody else's."""

    def strangers(self) -> list[str]:
        """What has been added to an output of ours, and would be lost with it."""
        return []

    def check_ours(self) -> None:
        refuse_strangers(self.path, self.strangers())

    def clear(self, job: "JobState", model: bytes) -> None:  # noqa: B027
        """Make room for what is written in place."""

    def abandon(self, lease: Lease) -> None:  # noqa: B027
        """Remove what a job that cannot go on has written in place."""


class DataSink(Sink):
    """For filled data, and not a model."""

    @property
    @abstractmethod
    def format(self) -> Format: ...

    @abstractmethod
    def writer(self, job: "JobState", model: Model) -> ZarrWriter:
        """The store that the workers fill."""

    @abstractmethod
    def commit(self, job: "JobState", result: Result) -> None: ...

    @abstractmethod
    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]:
        """Empty, unless this is a finished output of ours."""

    @abstractmethod
    def model_path(self) -> AnyPath | None:
        """Where the model that filled it is, if it is kept."""

    def keep_model(self, model: Model, is_given: bool, lease: Lease) -> None:
        """After the commit."""

    def flaws(self, output: Source) -> list[str]:
        """What is wrong with a finished output, and would not show in its cells."""
        return []

    def check_source(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        check_names_are_free(source, outputs)
        if not isinstance(self.path, Path):  # a file, too, is first written as a store beside it
            check_literal("/".join(source.variables))
        self.format.check(source, outputs)
