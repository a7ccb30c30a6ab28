"""Looking at an output: how far its job has come, and whether it is what its input calls for."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from filler_dist.checkpoint import locking
from filler_dist.checkpoint.journal import Journal
from filler_dist.checkpoint.stages import stage_progress
from filler_dist.errors import InputError, listing
from filler_dist.io import model_file
from filler_dist.io.base import suffix_of
from filler_dist.io.crosscheck import Discrepancies
from filler_dist.io.formats import TEXT, Inputs, find_inputs, open_input
from filler_dist.io.held import Given
from filler_dist.io.held.snapshots import SnapshotInput
from filler_dist.io.tables import for_output, receipt_of
from filler_dist.io.zarr.writer import lost_chunks
from filler_dist.jobs.appending.borrowing import BORROWED, as_borrowed, lender_of
from filler_dist.jobs.appending.ledger import with_pasts
from filler_dist.jobs.run import Connection, Run
from filler_dist.jobs.sinks import sink_for
from filler_dist.jobs.sinks.base import DataSink, GrowingSink, Sink
from filler_dist.jobs.sinks.files import FileSink
from filler_dist.jobs.sinks.folders import FolderSink
from filler_dist.layouts.arrange import arrange_as_recorded
from filler_dist.model.stored import read_settings
from filler_dist.pipeline.fit import fit_model
from filler_dist.pipeline.verify import Findings, find_dropped, find_flaws, verify
from filler_dist.results.audits import Status, Verification
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.repositories import Place, Ref, folder_of, is_icechunk
from filler_dist.storage.zarr_store import can_list


def run_status(run: Run, target: Any) -> Status:
    path, target = _reached(run, target)
    sink = _sink_at(path)
    holder = locking.holder(sink.leases)
    jobs = [(stage_progress(journal), journal.request) for journal in Journal.all(sink.journals)]
    finished = sink.finished()
    if not (holder or jobs or finished or objects.exists(sink.folder)):
        raise InputError(f"No job has written, or is writing, {sink.path}. Check the path.")
    return Status.of(str(target), holder, jobs, finished.summary if finished else None)


def run_verify(run: Run, source: Given, target: Any, given: Any) -> Verification:
    from filler_dist.jobs.crosscheck import check_for  # xarray would cost every job 70 MB

    path, target = _reached(run, target)
    sink = sink_for(path, find_inputs(source, None, run.resolve))
    if "filler_settings" not in (provenance := sink.provenance(maybe_edited=True)):
        raise InputError(
            f"{sink.path} is not a finished output of filler. `filler status` tells how far a "
            "job has come."
        )
    settings = replace(read_settings(json.loads(provenance["filler_settings"])), device="cpu")
    is_given, fits = provenance["filler_model"] != "fitted", json.loads(provenance["filler_fits"])
    model = None if given is None else run.model(given)
    model = model or (model_file.read(path) if isinstance(sink, GrowingSink) else None)
    if (model or is_given) and not (model and model.digest == provenance["filler_model_sha256"]):
        raise InputError(f"Pass the --model that {sink.path} was filled with.")

    inputs = run.locate(source, settings)
    with (
        run.scratch() as scratch,
        run.connection(inputs, settings, scratch, runs_model=False) as connection,
    ):
        written = _written(run, sink)
        if sink.is_folder and (flaws := list(_odd_files(inputs.names, written.names))):
            return Verification.of(str(source), str(target), Findings(), flaws, [], run.seconds)
        data = connection.open(inputs, settings, model, sink)
        output = _open_output(connection, written, inputs, data, settings)
        data = replace(data, sentinels=data.sentinels + output.sentinels)
        work = connection.plan(
            data, arrange_as_recorded(data, settings, model, fits, is_given), settings
        )
        if model and isinstance(sink, GrowingSink) and (own := sink.ledger()) and own.is_frozen:
            work = with_pasts(work, own.pasts, model)
        elif model and BORROWED in provenance:
            lender = lender_of(run, given, path)
            work = as_borrowed(work, model, lender, json.loads(provenance[BORROWED]))
        dropped, findings, others = find_dropped(work, output), Findings(), Discrepancies()
        flaws = find_flaws(work, output, dropped)
        if sink.is_in_place and can_list(sink.path) and (lost := lost_chunks(output.arrays)):
            flaws.append(f"chunks of {listing(lost)} are gone")
        if not flaws:
            # A scan of the input gives as much of a model as is needed.
            model = model or fit_model(work, trains=False)
            findings = verify(work, model, output, dropped)
        if model and not flaws and not findings.faults:  # or it would only repeat them
            paths = inputs.origin, inputs.files, sink.path, written
            others = check_for(data)(work, model, output, *paths, run.text.decimal, dropped).run()
    flaws += others.faults
    return Verification.of(str(source), str(target), findings, flaws, others.unchecked, run.seconds)


def _reached(run: Run, target: Any) -> tuple[Place, object]:
    """Where OUT is, and what to call it."""
    objects.check_reach(folder_of(path := run.place(target, "out")))
    return path, path if is_icechunk(target) else target


def _written(run: Run, sink: DataSink) -> Inputs:
    if isinstance(sink.place, Ref):
        return Inputs([], [], held=SnapshotInput(sink.place, run.cluster.compute))
    return find_inputs(sink.path, None, run.resolve) if sink.is_folder else Inputs([sink.path], [])


def _sink_at(path: Place) -> Sink:
    """With no input to go by, a name without a suffix may be a store, a model or a folder."""
    if not (sink := sink_for(path, None)).is_in_place or isinstance(path, Ref):
        return sink
    if objects.describe(path):
        return FileSink(path)
    is_beside = objects.describe(receipt_of(path)) or objects.exists(FileSink(path).folder)
    return FolderSink(path, TEXT, False, False) if is_beside else sink


def _odd_files(wanted: list[str], found: list[str]) -> Iterator[str]:
    if lost := sorted({*wanted} - {*found}):
        yield f"there is no {listing(lost, most=5)}"
    if added := sorted({*found} - {*wanted}):
        yield f"the input has no {listing(added, most=5)}"


def _open_output(
    connection: Connection, written: Inputs, inputs: Inputs, data: Source, settings: Settings
) -> Source:
    is_text = {name: not variable.is_numeric for name, variable in data.variables.items()}
    opening = connection.opening(
        written, replace(settings, keep_missing=None, categorical=(), sel=()), is_text
    )
    if (
        data.is_table
        and written.files
        and suffix_of(inputs.files[0]) != suffix_of(written.files[0])
    ):
        opening = replace(opening, text=replace(opening.text, delimiter=None))
    if data.is_table:
        opening = for_output(data, opening)
    return open_input(written.held or written.files, [], opening)
