"""Looking at an output: how far its job has come, and whether it is what its input calls for."""

import json
from dataclasses import replace
from typing import Any

from filler_dist.checkpoint import locking
from filler_dist.checkpoint.journal import Journal, stage_progress
from filler_dist.errors import InputError, listing
from filler_dist.io import model_file
from filler_dist.io.base import Opening, suffix_of
from filler_dist.io.crosscheck import Discrepancies
from filler_dist.io.formats import Inputs, open_input
from filler_dist.io.zarr.writer import lost_chunks
from filler_dist.jobs.run import Run
from filler_dist.jobs.sinks import FileSink, Sink, sink_for
from filler_dist.layouts.arrange import arrange_as_recorded
from filler_dist.model.stored import read_settings
from filler_dist.pipeline.fit import fit_model
from filler_dist.pipeline.verify import Findings, find_dropped, find_flaws, verify
from filler_dist.results.audits import Status, Verification
from filler_dist.settings import Settings
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, PathLike
from filler_dist.storage.scratch import Scratch
from filler_dist.storage.zarr_store import can_list


def run_status(run: Run, target: PathLike) -> Status:
    objects.check_reach(path := run.resolve(target, "out"))
    sink: Sink = sink_for(path)
    if sink.is_in_place and (objects.describe(path) or objects.exists(FileSink(path).folder)):
        sink = FileSink(path)  # a model
    holder = locking.holder(sink.leases)
    jobs = [(stage_progress(journal), journal.request) for journal in Journal.all(sink.journals)]
    finished = sink.finished()
    if not (holder or jobs or finished or objects.exists(sink.folder)):
        raise InputError(f"No job has written, or is writing, {sink.path}. Check the path.")
    return Status.of(str(target), holder, jobs, finished.summary if finished else None)


def run_verify(run: Run, source: PathLike, target: PathLike, given: Any) -> Verification:
    from filler_dist.jobs.crosscheck import CrossCheck  # xarray would cost every job 70 MB

    sink = sink_for(run.resolve(target, "out"))
    objects.check_reach(sink.path)
    if "filler_settings" not in (provenance := sink.provenance(maybe_edited=True)):
        raise InputError(
            f"{sink.path} is not a finished output of filler. `filler status` tells how far a "
            "job has come."
        )
    settings = replace(read_settings(json.loads(provenance["filler_settings"])), device="cpu")
    is_given, fits = provenance["filler_model"] != "fitted", json.loads(provenance["filler_fits"])
    model = None if given is None else run.model(given)
    model = model or (model_file.read(sink.path) if sink.is_in_place else None)
    if (model or is_given) and not (model and model.digest == provenance["filler_model_sha256"]):
        raise InputError(f"Pass the --model that {sink.path} was filled with.")

    with run.scratch() as scratch:
        inputs = run.locate(source, settings)
        data = run.open(inputs, settings, scratch, model)
        output = _open_output(run, sink.path, inputs, data, settings, scratch)
        data = replace(data, sentinels=data.sentinels + output.sentinels)
        arrangement = arrange_as_recorded(data, settings, model, fits, is_given)
        with run.plan(data, arrangement, settings, scratch, runs_model=False) as work:
            dropped, findings, others = find_dropped(work, output), Findings(), Discrepancies()
            flaws = find_flaws(work, output, dropped)
            if sink.is_in_place and can_list(sink.path) and (lost := lost_chunks(output.arrays)):
                flaws.append(f"chunks of {listing(lost)} are gone")
            if not flaws:
                # A scan of the input gives as much of a model as is needed.
                model = model or fit_model(work, trains=False)
                findings = verify(work, model, output, dropped)
            if model and not flaws and not findings.faults:  # or it would only repeat them
                paths = run.resolve(source, "in"), inputs.files, sink.path
                others = CrossCheck(work, model, output, *paths).run(run.text.decimal, dropped)
    flaws += others.faults
    return Verification.of(str(source), str(target), findings, flaws, others.unchecked, run.seconds)


def _open_output(
    run: Run, path: AnyPath, inputs: Inputs, data: Source, settings: Settings, scratch: Scratch
) -> Source:
    is_alike = suffix_of(inputs.files[0]) == suffix_of(path)
    text = run.text if is_alike else replace(run.text, delimiter=None)
    is_text = {name: not variable.is_numeric for name, variable in data.variables.items()}
    bare = replace(settings, keep_missing=None, categorical=())
    if data.is_table:
        from filler_dist.io.tables.staging import for_output  # its libraries come with an extra

        bare, text = for_output(data, bare, text)
    return open_input([path], [], Opening(bare, text, scratch, run.reporter, is_text))
