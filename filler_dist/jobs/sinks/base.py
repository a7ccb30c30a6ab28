"""The interface of what is at OUT: whether it is finished, and how a job replaces it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from filler_dist.checkpoint.identity import Fingerprint, Watched
from filler_dist.checkpoint.journal import Request
from filler_dist.executors.distributed import Distributed
from filler_dist.io.base import Format
from filler_dist.io.formats import Inputs
from filler_dist.io.zarr import replacing
from filler_dist.jobs.appending.ledger import Ledger
from filler_dist.model.model import Model
from filler_dist.model.stored import read_settings
from filler_dist.pipeline import Workload
from filler_dist.pipeline.draws import check_model_draws
from filler_dist.pipeline.fill import FillCounts
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import guards
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.repositories import Place

if TYPE_CHECKING:
    from filler_dist.jobs.state import JobState

Job = Workload[Distributed]
Fetch = Callable[[], Model]  # on a worker
Counts = dict[int, FillCounts]  # by group


@dataclass(frozen=True)
class Finished:
    """What a finished output says of the job that made it."""

    summary: dict[str, Any]
    # In words, how a request and an input differ from the job's. Nothing, if they do not.
    differences: Callable[[Request, list[Watched]], str]


class Earlier(NamedTuple):
    """A finished output, as an append finds it."""

    request: Request
    summary: dict[str, Any]
    provenance: dict[str, Any]
    fingerprint: Fingerprint

    @property
    def settings(self) -> Settings:
        return read_settings(json.loads(self.provenance["filler_settings"]))


class FinishedFill(NamedTuple):
    """What a job has to commit."""

    work: Job
    model: Model
    draft: Any  # as `write` left it
    fingerprint: Fingerprint
    summary: dict[str, Any]
    provenance: dict[str, Any]
    ledger: Ledger | None  # for a sink that can append


@dataclass(frozen=True)
class Sink(ABC):
    path: AnyPath

    # Then the old output must go before the new one is written, and a failed one is cleared away.
    is_in_place: ClassVar[bool] = False

    @property
    def place(self) -> Place:
        return self.path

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

    def check_apart(self, inputs: Inputs) -> None:
        guards.check_apart(self.path, inputs.guarded)

    def strangers(self) -> list[str]:
        """What has been added to an output of ours, and would be lost with it."""
        return []

    def check_ours(self) -> None:
        replacing.refuse_strangers(self.path, self.strangers())

    def clear(self, job: "JobState", model: bytes) -> None:  # noqa: B027
        """Make room for what is written in place."""

    def recover(self, lease: Lease) -> None:  # noqa: B027
        """Finish a commit that a kill has cut short."""

    def abandon(self, lease: Lease) -> None:  # noqa: B027
        """Remove what a job that cannot go on has written in place."""


class DataSink(Sink):
    """Filled data, as opposed to a model."""

    format: Format
    is_folder: ClassVar[bool] = False

    def write(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        """The counts are those of one completion."""
        check_model_draws(work, model)
        return self.draft(job, work, model, fetch)

    @abstractmethod
    def draft(self, job: "JobState", work: Job, model: Model, fetch: Fetch) -> tuple[Counts, Any]:
        """Fill, into a draft that no reader opens."""

    @abstractmethod
    def commit(self, job: "JobState", result: FinishedFill) -> None: ...

    @abstractmethod
    def provenance(self, maybe_edited: bool = False) -> dict[str, Any]: ...

    @abstractmethod
    def model_path(self) -> Place | None: ...


class GrowingSink(DataSink):
    """One that can be appended to. Its `draft` and `commit` then see `job.append`."""

    @abstractmethod
    def earlier(self) -> Earlier | None:
        """None unless it is finished."""

    @abstractmethod
    def ledger(self) -> Ledger | None: ...

    @abstractmethod
    def ledger_array(self, name: str) -> Any: ...

    @abstractmethod
    def model(self) -> Model: ...

    @abstractmethod
    def open(self) -> Source: ...
