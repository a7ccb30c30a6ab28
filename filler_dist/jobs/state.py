"""One run of a command: it finds the job finished, carries it on, or starts it."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filler_dist.checkpoint import locking
from filler_dist.checkpoint.fresh import FreshJournal
from filler_dist.checkpoint.identity import INPUT_CHANGED, Fingerprint, Watched, differences
from filler_dist.checkpoint.journal import APPEND, Journal, Request
from filler_dist.checkpoint.stages import stage_progress
from filler_dist.display.progress import Reporter
from filler_dist.errors import DamagedInput, InputError, JobError, StorageError
from filler_dist.jobs.appending.job import Append
from filler_dist.jobs.sinks.base import DataSink, Finished, GrowingSink, Sink
from filler_dist.layouts.arrange import Arrangement
from filler_dist.outputs import check_draw_is_free, check_names_are_free, outputs_of, possible_names
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import access, objects
from filler_dist.storage.lease import TRUST_SECONDS, Lease
from filler_dist.storage.paths import AnyPath, check_literal
from filler_dist.storage.scratch import PREFIX, Scratch
from filler_dist.tuning import tuning

# A journal's own objects. It has BEGUN once its job has started to replace what was at OUT.
FINGERPRINT, DAMAGED, BEGUN = "fingerprint", "damaged", "begun"


@dataclass(frozen=True)
class JobSpec:
    """What a command asks for."""

    sink: Sink
    request: Request
    inputs: list[Watched]
    overwrite: bool
    scratch: AnyPath | None
    will_grow: bool = False  # --append, also where there is no output yet

    @property
    def extends(self) -> bool:
        return APPEND in self.request["options"]

    @property
    def output_request(self) -> Request:
        """An output is that of one job, however often it has been appended to."""
        options = {name: x for name, x in self.request["options"].items() if name != APPEND}
        return self.request | {"options": options}


@contextmanager
def open_job(spec: JobSpec, reporter: Reporter) -> Iterator["JobState | Finished"]:
    """Hold the output for as long as the block runs. If it fails, what is worth keeping stays."""
    sink = spec.sink
    is_busy = objects.exists(sink.journals) or objects.exists(sink.leases)
    if not is_busy and (finished := _already_done(spec)):
        yield finished
        return
    new_folders = [p for p in sink.folder.parents if isinstance(p, Path) and not p.exists()]
    try:
        with locking.hold(sink.leases, sink.path, reporter) as lease:
            if isinstance(sink.path, Path) and sink.path.exists() and not sink.is_in_place:
                # A copy of the data is made there.
                access.shield(Path(str(sink.folder)), sink.path)
            with objects.listed(sink.path, sink.folder, is_deep=True):
                found = _find(spec, lease, reporter)
            if isinstance(found, Finished):
                yield found
                return
            try:
                with found.scratch:
                    yield found
            except BaseException as error:
                with suppress(JobError):
                    found.abort(error)
                raise
            found.remove()
    finally:
        objects.remove_if_empty(sink.leases, sink.journals, sink.folder, *new_folders)


class JobState:
    def __init__(self, spec: JobSpec, lease: Lease, journal: Journal | None) -> None:
        self.spec, self.lease, self.is_resumed = spec, lease, journal is not None
        self.journal = journal or FreshJournal.start(spec.sink.journals, spec.request, lease)
        self.scratch = Scratch(_scratch_root(spec, self.journal), lasting=True)
        self._fingerprint: Future[Fingerprint] = Future()
        self.nodes: set[str] = set()  # a store's arrays and groups, once the input is open
        self.append: Append | None = None  # where the spec `extends` an output
        self.is_committed = False
        self._open, self._closing = True, threading.Lock()
        if self.is_resumed and not self.journal.recall(DAMAGED):
            self._fingerprint.set_result(_saved_fingerprint(self.journal))
        else:  # listing a large store takes a while, and work need not wait for it
            threading.Thread(target=self._take_fingerprint, daemon=True).start()

    @property
    def fingerprint(self) -> Fingerprint:
        return self._fingerprint.result()

    @property
    def has_begun(self) -> bool:
        return self.journal.has(BEGUN)

    @property
    def replaces_work(self) -> bool:
        """Whether `begin` would destroy an output, or another job's part of one."""
        if self.has_begun or not self.spec.sink.is_in_place:
            return False
        return bool(self.spec.sink.finished() or self._others())

    def expect(self, source: Source, arrangement: Arrangement, settings: Settings) -> None:
        """Refuse now what the output could not hold, and note what it will."""
        if not isinstance(sink := self.spec.sink, DataSink):
            return
        layouts, copied = arrangement
        check_names_are_free(source, outputs := outputs_of(*layouts.values()))
        if settings.draws:
            check_draw_is_free(source)
        if not (isinstance(sink.path, Path) or sink.format.is_table):  # NetCDF is a store first
            check_literal("/".join(source.variables))
        sink.format.check(source, outputs)
        filled = {output.part.variable.name for output in outputs}
        self.nodes = possible_names(filled, copied, asdict(settings)) | {*source.groups}

    def begin(self, model: bytes = b"") -> None:
        """The point of no return for whatever was at OUT."""
        sink = self.spec.sink
        if self.has_begun:
            return
        with objects.listed(sink.path, sink.folder, is_deep=True):
            if sink.finished() and not self.spec.overwrite:  # a fit takes time
                raise InputError(f"{sink.path} has appeared. Pass --overwrite to replace it.")
            sink.check_ours()
            for other in (others := self._others()):
                _remove(self.spec, other)
            if others and sink.is_in_place and not isinstance(sink.path, Path):
                time.sleep(TRUST_SECONDS)  # until their workers have seen the lease go
            sink.clear(self, model)
        self.journal.write(BEGUN, b"")
        # A store's chunks count only by later entries. Without this one, it is cleared again.
        if not isinstance(sink, GrowingSink):
            self.journal.flush()

    def check_input(self) -> Fingerprint:
        """Refuse to finish from an input that changed under the job."""
        fingerprint = self.fingerprint
        for held in (x for x in self.spec.inputs if not isinstance(x, AnyPath)):
            held.look_again()
        paths = [x for x in self.spec.inputs if isinstance(x, AnyPath)]
        with objects.listed(*paths[:1], is_deep=True):
            changes = fingerprint.changes(self.spec.inputs)
        self.journal.flush()  # a draft that is whole must be found
        if changes:
            outcome = "the output stays unfinished. Pass --overwrite to start over"
            if self.spec.will_grow:
                outcome = "nothing was published. Run it again once the input is written"
            raise JobError(f"The input changed while the job ran ({changes}), so {outcome}.")
        return fingerprint

    def export_folder(self) -> Path:
        """On the output's disk, if it has one, so that the finished file moves in one step."""
        if not isinstance(self.lease.folder, Path):
            return self.scratch.local_folder()
        (folder := self.lease.folder / "export").mkdir()
        return folder

    def abort(self, error: BaseException) -> None:
        """After an error or an interrupt."""
        if isinstance(error, DamagedInput):
            self._fingerprint.result()
            self.journal.note(DAMAGED, error.objects)
        with self._closing:
            self._open = False
        # Neither Ctrl-C nor a store that is down may hold up the exit.
        is_patient = isinstance(error, Exception) and not isinstance(error, StorageError)
        if not self.journal.flush(None if is_patient else tuning().grace_seconds):
            return
        if self.is_committed:  # what failed came afterwards, such as a report
            self.remove()
        elif isinstance(error, InputError) and not self.is_resumed:
            if self.has_begun:
                self.spec.sink.abandon(self.lease)
            _remove(self.spec, self.journal)
        elif not isinstance(error, StorageError) and not _holds_work(self.journal):
            _remove(self.spec, self.journal)

    def remove(self) -> None:
        self.journal.flush()
        journals, head = self.spec.sink.journals, self.journal.remove_head
        objects.remove_tree(journals, self.lease.check_lately, before=head)
        _remove_scratch(self.spec, self.journal)

    def _others(self) -> list[Journal]:
        return Journal.all(self.spec.sink.journals, self.lease, but=self.journal.folder.name)

    def _take_fingerprint(self) -> None:
        try:
            fingerprint = Fingerprint.of(self.spec.inputs)
            with self._closing:
                if self._open:
                    self.journal.write(FINGERPRINT, fingerprint.to_bytes())
                    self.journal.note(DAMAGED, [])
            self._fingerprint.set_result(fingerprint)
        except Exception as error:
            self._fingerprint.set_exception(error)


def _find(spec: JobSpec, lease: Lease, reporter: Reporter) -> JobState | Finished:
    spec.sink.recover(lease)
    journals, obstacles = [], []
    for journal in _worth_keeping(spec, lease):
        if (obstacle := _obstacle(spec, journal)) and _is_outgrown(spec, journal):
            _remove(spec, journal)
        else:
            journals.append(journal)
            obstacles.append(obstacle)
    mine = journals[obstacles.index("")] if "" in obstacles else None
    begun = [journal for journal in journals if journal.has(BEGUN)]
    if not begun and (finished := _already_done(spec)):
        return finished
    # To start, or to go on before having begun, would in the end replace the others' work.
    is_blocked = mine not in begun if begun else bool(journals) and not mine
    if is_blocked and not spec.overwrite:
        raise InputError(
            f"{spec.sink.path} holds an unfinished job that cannot go on: "
            f"{next(filter(None, obstacles))}. Undo that, or pass --overwrite to start over."
        )
    if mine not in begun and not spec.extends:
        spec.sink.finished()  # refuses what is not ours at all
        spec.sink.check_ours()
    if mine:
        title, done, total, _ = stage_progress(mine)[-1]
        reporter.say(f"Carrying on with {spec.sink.path}, at {title}: {done:,} of {total:,}.")
    return JobState(spec, lease, mine)


def _worth_keeping(spec: JobSpec, lease: Lease) -> list[Journal]:
    """The journals that hold finished work. The others are removed."""
    kept = []
    for journal in Journal.all(spec.sink.journals, lease):
        if _holds_work(journal):
            kept.append(journal)
        else:
            _remove(spec, journal)
    if not kept:  # a job that was killed while tidying may have left part of one
        objects.remove_tree(spec.sink.journals, lease.check)
    return kept


def _already_done(spec: JobSpec) -> Finished | None:
    finished = spec.sink.finished()
    if finished is None or spec.overwrite or spec.extends:
        return None
    if reason := finished.differences(spec.request, spec.inputs):
        may_have_grown = isinstance(spec.sink, GrowingSink) and reason.startswith(INPUT_CHANGED)
        raise InputError(
            f"{spec.sink.path} exists, from another job: {reason}. "
            "Choose another path, or pass --overwrite."
            + " If the input has only grown, pass --append."
            * may_have_grown
        )
    return finished


def _obstacle(spec: JobSpec, journal: Journal) -> str:
    """Why a job cannot carry a journal on. Objects that were damaged may be repaired."""

    def input_changes() -> str:
        return _saved_fingerprint(journal).changes(spec.inputs, journal.recall(DAMAGED) or ())

    return differences(journal.request, spec.request, input_changes)


def _is_outgrown(spec: JobSpec, journal: Journal) -> bool:
    """A daily job that was stopped finds a longer input the next day, and must start over."""
    is_same = not differences(journal.request, spec.request, str)
    return spec.will_grow and (is_same or APPEND in journal.request["options"])


def _holds_work(journal: Journal) -> bool:
    return journal.has(FINGERPRINT) and any(stage.done for stage in stage_progress(journal))


def _saved_fingerprint(journal: Journal) -> Fingerprint:
    return Fingerprint.from_bytes(journal.read(FINGERPRINT) or b"")


def _scratch_root(spec: JobSpec, journal: Journal) -> AnyPath:
    name = f"{PREFIX}{journal.folder.name}"
    return spec.scratch / name if spec.scratch else journal.folder / "scratch"


def _remove(spec: JobSpec, journal: Journal) -> None:
    journal.remove()
    _remove_scratch(spec, journal)


def _remove_scratch(spec: JobSpec, journal: Journal) -> None:
    if spec.scratch:  # any other goes with the journal
        objects.remove_tree(_scratch_root(spec, journal))
