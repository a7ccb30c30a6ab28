"""The options that say where and how a job runs, and not what it computes."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any, Self

from filler_dist.checkpoint.journal import FORMAT, Journal
from filler_dist.cluster.clients import Cluster
from filler_dist.cluster.in_process import InProcess, fits_one_block
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import Reporter
from filler_dist.executors.distributed import Distributed
from filler_dist.io import held, model_file
from filler_dist.io.base import Opening, TextOptions
from filler_dist.io.formats import Inputs, find_inputs, open_input
from filler_dist.io.held import Given
from filler_dist.jobs.migration import migrate
from filler_dist.jobs.sinks.base import DataSink, Sink
from filler_dist.jobs.state import JobState
from filler_dist.layouts.arrange import FINDINGS, Arrangement, arrange, arrange_like
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.pipeline.blanking import with_blanks
from filler_dist.pipeline.draws import check_layouts_draw
from filler_dist.pipeline.flags import with_flags
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.guards import check_apart
from filler_dist.storage.paths import AnyPath, PathResolver
from filler_dist.storage.repositories import Place, folder_of, place_of
from filler_dist.storage.scratch import Scratch


@dataclass(frozen=True)
class Run:
    cluster: Cluster
    text: TextOptions
    reporter: Reporter
    resolve: PathResolver  # a path or URL, for its role
    scratch_folder: AnyPath | None
    started: float

    @classmethod
    def split(cls, arguments: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """From a public function's arguments: the run, and the settings that were given."""
        given = {name: value for name, value in arguments.items() if value is not None}

        def take(kind: type) -> dict[str, Any]:
            return {field.name: given[field.name] for field in fields(kind) if field.name in given}

        cluster, text = Cluster(**take(Cluster)), TextOptions(**take(TextOptions))
        reporter = Reporter(arguments.get("progress", True))
        resolve = PathResolver(given.get("storage_options"))
        scratch = resolve(folder, "out") if (folder := given.get("scratch")) else None
        return cls(cluster, text, reporter, resolve, scratch, time.monotonic()), take(Settings)

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def first_look(self, source: Any, target: Any, role: str) -> AbstractContextManager[None]:
        """For all that a job asks about IN and OUT before it takes the lease."""
        given = (source, "in"), (target, role)
        paths = (self.resolve(x, own) for x, own in given if isinstance(x, held.PATHS))
        return objects.listed(*paths, is_first=True)

    def take(self, source: Any) -> Given:
        """IN as a path, or as an object that a job can open."""
        return held.take(source, self.cluster.compute, partial(self.resolve, role="in"))

    def place(self, given: Any, role: str) -> Place:
        """OUT or a model: a path, or a version in an Icechunk repository."""
        return place_of(given, partial(self.resolve, role=role), self.scratch_folder)

    def locate(self, source: Given, settings: Settings) -> Inputs:
        return find_inputs(source, settings.keep_missing, self.resolve)

    def model(self, given: Any, target: Place | None = None) -> Model:
        """From a path or an `Imputer`."""
        if hasattr(given, "fitted_model"):
            return given.fitted_model()
        path = self.place(given, "model")
        # An output may be filled again from its own model, and a commit destroys none.
        if isinstance(target, AnyPath) and str(path) != str(target):
            check_apart(target, [folder_of(path)])
        return model_file.load(path)

    def scratch(self) -> Scratch:
        """For a job that has no output to keep it in."""
        return Scratch.temporary(self.scratch_folder)

    @contextmanager
    def connection(
        self,
        inputs: Inputs,
        settings: Settings,
        scratch: Scratch,
        journal: Journal | None = None,
        runs_model: bool = True,
    ) -> Iterator["Connection"]:
        device = settings.model_device if runs_model else "cpu"
        self.cluster.check_device(device)
        with ExitStack() as stack:

            @cache
            def cluster() -> Workers:
                client = stack.enter_context(self.cluster.connect(self.reporter, device))
                return Workers(client, self.reporter, device)

            def workers(source: Source | None) -> Workers | InProcess:
                if not self.cluster.is_unasked or cluster.cache_info().currsize:
                    return cluster()
                if not source:  # until a table is open, only its bytes tell its size
                    return InProcess(self.reporter) if inputs.has_few_bytes() else cluster()
                is_small = fits_one_block(source, with_torch)
                return InProcess(self.reporter, device) if is_small else cluster()

            with_torch = runs_model and settings.abilities.uses_torch
            yield Connection(self, workers, scratch, journal, with_torch)

    @contextmanager
    def workload(
        self,
        inputs: Inputs,
        settings: Settings,
        model: Model | None = None,
        job: JobState | None = None,
    ) -> Iterator[Workload[Distributed]]:
        """Open an input, lay it out, for any model, and plan it."""
        with (
            nullcontext(job.scratch) if job else self.scratch() as scratch,
            self.connection(inputs, settings, scratch, job.journal if job else None) as connection,
        ):
            source = connection.open(inputs, settings, model, job.spec.sink if job else None)
            if job and job.append:
                source = job.append.admit(source)
            laid_out = arrange_like(source, settings, model) if model else arrange(source, settings)
            if job:
                job.expect(source, laid_out, settings)
            work = connection.plan(source, laid_out, settings)
            if job and settings.draws:  # only the survey settles the layouts
                check_layouts_draw(work.arrangement.layouts.values())
            yield work


@dataclass(frozen=True)
class Connection:
    """A run on its cluster, which is not started or joined until there is enough work for it."""

    run: Run
    workers: Callable[[Source | None], Workers | InProcess]
    scratch: Scratch
    journal: Journal | None
    with_torch: bool

    def executor(self, source: Source | None = None) -> Distributed:
        workers, source = self.workers(source), source or Source({}, {})
        return Distributed(source, workers, self.scratch, self.journal, self.with_torch)

    def opening(self, inputs: Inputs, settings: Settings, is_text: dict[str, bool]) -> Opening:
        run, executor = self.run, cache(self.executor)
        folders = inputs.folders
        return Opening(settings, run.text, self.scratch, run.reporter, executor, is_text, folders)

    def open(
        self,
        inputs: Inputs,
        settings: Settings,
        model: Model | None = None,
        sink: Sink | None = None,
    ) -> Source:
        opening = self.opening(inputs, settings, model.text_columns if model else {})
        if isinstance(sink, DataSink):
            opening = replace(opening, target=sink.format, is_folder=sink.is_folder)
        source = open_input(inputs.held or inputs.files, inputs.mask, opening)
        source = opening.target.adapt(source) if opening.target else source
        # A model says what is filled, and so does a job that an earlier release began.
        if not (model or (self.journal and self.journal.format < FORMAT)):
            source = with_flags(source, settings, lambda *task: self.executor(source).map(*task))
        return with_blanks(source, settings, model)

    def plan(
        self, source: Source, arrangement: Arrangement, settings: Settings
    ) -> Workload[Distributed]:
        def plan() -> Workload[Distributed]:
            return Workload.plan(source, arrangement, settings, self.executor(source))

        if (journal := self.journal) and journal.format < FORMAT:
            # It was begun row by row, and goes on so.
            findings = journal.decide(FINDINGS, dict)
            if any(layout.needs_survey for layout in arrangement.layouts.values()):
                arrangement = arrange(source, settings, findings=findings)
            migrate(journal, arrangement.layouts, plan, self.run.reporter)
        return plan()
