"""Jobs from file to file, on a cluster: open, plan, scan, fit, fill and commit."""

import json
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from filler_dist import __version__
from filler_dist.blocks.executor import Create
from filler_dist.checkpoint.identity import request_for
from filler_dist.checkpoint.journal import MODEL
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, UnclearTime
from filler_dist.evaluation.page import Page
from filler_dist.executors.distributed import Distributed
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT, Opening, TextOptions
from filler_dist.io.formats import Inputs, open_input
from filler_dist.io.zarr.writer import copied_spec, without_implicit_markers
from filler_dist.jobs.run import Run
from filler_dist.jobs.sinks import DataSink, FileSink, Finished, FinishedFill, Sink, sink_for
from filler_dist.jobs.state import JobSpec, JobState, open_job
from filler_dist.layouts.arrange import Arrangement, arrange
from filler_dist.layouts.scan import ColumnStats
from filler_dist.methods import MEAN
from filler_dist.model.model import Model
from filler_dist.model.stored import write_settings
from filler_dist.outputs import outputs_of
from filler_dist.pipeline import Workload
from filler_dist.pipeline.fill import FillCounts, fill
from filler_dist.pipeline.fit import fit_model, scan
from filler_dist.results.inspection import Inspection
from filler_dist.results.summary import (
    FitSummary,
    Summary,
    describe_devices,
    describe_fill,
    describe_model,
)
from filler_dist.settings import Settings
from filler_dist.storage.guards import check_apart
from filler_dist.storage.paths import AnyPath, PathLike
from filler_dist.storage.scratch import PREFIX

Job = Workload[Distributed]


def run_impute(
    run: Run,
    source: PathLike,
    target: PathLike,
    options: dict[str, Any],
    model: Any,
    overwrite: bool,
    report: PathLike | None,
    **shape: bool,
) -> Summary:
    sink = sink_for(run.resolve(target, "out"), **shape)
    given = None if model is None else run.model(model, sink.path)
    settings = given.settings.for_model(options) if given else Settings.of(options)
    spec, inputs = _specify(run, source, sink, settings, overwrite, given, shape)
    taken = [run.resolve(source, "in"), *inputs.all, sink.path]
    page = Page.at(run.resolve(report, "out"), taken) if report else None

    with open_job(spec, run.reporter) as job:
        if isinstance(job, JobState):
            with run.workload(inputs, settings, given, job) as work:
                fitted = _obtain_model(work, job, given)
                fields = _fill_and_commit(work, job, sink, fitted, bool(given))
                workers = len(work.executor.workers.info)
                summary = Summary.of(fields, source, target, run.seconds, workers)
                if page:
                    _report(page, run, work, fitted, summary, bool(given), sink.path)
            return summary

    summary = Summary.of(job.summary, source, target, run.seconds)
    if page:
        known = given or _kept_model(sink, summary.model_sha256)
        with run.workload(inputs, settings, known) as work:
            fitted = known or _same_model(work, sink, summary.model_sha256)
            _report(page, run, work, fitted, summary, bool(given), sink.path)
    return summary


def run_fit(
    run: Run, source: PathLike, target: PathLike, settings: Settings, overwrite: bool
) -> FitSummary:
    sink = FileSink(run.resolve(target, "model"))
    spec, inputs = _specify(run, source, sink, settings, overwrite, None, {})
    with open_job(spec, run.reporter) as job:
        if isinstance(job, Finished):
            return FitSummary.of(job.summary, source, target, run.seconds)
        with run.workload(inputs, settings, None, job) as work:
            model = fit_model(work)
        summary = describe_model(work.arrangement, model)
        summary["devices"] = describe_devices(model.fits)
        record = sink.record(spec.request, job.check_input(), summary)
        job.begin()
        job.lease.write(sink.path, model_file.dumps(model, record))
    return FitSummary.of(summary, source, target, run.seconds, len(work.executor.workers.info))


def run_inspect(run: Run, source: PathLike, settings: Settings) -> Inspection:
    settings, obstacles = replace(settings, device="cpu"), []
    with run.scratch() as scratch:
        data = run.open(run.locate(source, settings), settings, scratch)

        def scanned(arrangement: Arrangement) -> tuple[Job, list[ColumnStats]]:
            with run.plan(data, arrangement, settings, scratch) as work:
                return work, [scan(group).result() for group in work.groups]

        def as_rows(obstacle: InputError) -> Arrangement:
            """If `mean` can take the data, it is still worth a look."""
            obstacles.append(obstacle.for_command)
            timeless = replace(settings, group=(), max_gap=None, causal=False)
            return arrange(data, replace(timeless, method=MEAN.name, uncertainty=False))

        try:
            arrangement = arrange(data, settings)
        except InputError as obstacle:  # such as rows that are too wide for the method
            arrangement = as_rows(obstacle)
        try:
            work, scans = scanned(arrangement)
        except UnclearTime as obstacle:
            work, scans = scanned(as_rows(obstacle))
    for group, found in zip(work.groups, scans, strict=True):
        try:
            found.check(group.layout)
        except InputError as obstacle:
            obstacles.append(obstacle.for_command)
    return Inspection.of(str(source), work, scans, obstacles)


def _specify(
    run: Run,
    source: PathLike,
    sink: Sink,
    settings: Settings,
    overwrite: bool,
    given: Model | None,
    shape: dict[str, bool],
) -> tuple[JobSpec, Inputs]:
    inputs, origin = run.locate(source, settings), run.resolve(source, "in")
    digest = given.digest if given else None
    request = request_for(origin, settings, digest, **shape, **asdict(run.text))
    check_apart(sink.path, [origin, *inputs.all])
    if run.scratch_folder:
        check_apart(run.scratch_folder / PREFIX, inputs.all)
    return JobSpec(sink, request, inputs.all, overwrite, run.scratch_folder), inputs


def _obtain_model(work: Job, job: JobState, given: Model | None) -> Model:
    """The job's model, saved where the workers load it."""
    journal = job.journal
    if given and job.replaces_work:  # the old output goes once the input is known to be sound
        for group in work.groups:
            known = given.fits[group.number].statistics
            scan(group).result().screening.check_beside(group.layout, known)
    if journal.has(MODEL):
        return given or model_file.load(journal.folder / MODEL)
    model = given or fit_model(work, only_for_gaps=True)
    journal.write(MODEL, model_file.dumps(model))
    return model


def _fill_and_commit(
    work: Job, job: JobState, sink: DataSink, model: Model, is_given: bool
) -> dict[str, Any]:
    """Returns the summary's fields."""
    writer = sink.writer(job, model)
    counts = _write(work, model, job.journal.folder / MODEL, writer.like(work.source))
    fingerprint = job.check_input()
    summary = describe_model(work.arrangement, model)
    summary |= describe_fill(work.arrangement.layouts, counts)
    summary["format"] = sink.format.name
    summary["devices"] = describe_devices(() if is_given else model.fits, counts.values())
    provenance = {  # flat text and numbers, so that the output can go on to NetCDF
        "filler_format": OUTPUT_FORMAT,
        "filler_version": __version__,
        "filler_method": work.settings.method,
        "filler_seed": work.settings.seed,
        "filler_settings": json.dumps(write_settings(work.settings)),
        "filler_model": "given" if is_given else "fitted",
        "filler_model_sha256": model.digest,
        "filler_fits": json.dumps(summary["fits"]),
    }
    log_stage("Commit")
    sink.commit(job, FinishedFill(work, model, writer, fingerprint, summary, provenance))
    return summary


def _write(work: Job, model: Model, saved: AnyPath, create: Create) -> dict[int, FillCounts]:
    """Every array of the output: those that the fill writes, and copies of the others."""
    fetch, source = partial(model_file.load_once, saved, model.decoder), work.source
    counts = {n: x.result() for n, x in fill(work, model, create, fetch).counts.items()}
    for group in work.groups:
        for spec in (output.spec(group.plan) for output in outputs_of(group.layout)):
            has_gaps = spec.like in counts[group.number].with_gaps
            if not has_gaps and (plain := without_implicit_markers(spec)):
                create(plain)
    copies = [copied_spec(source.variables[x], work.settings) for x in work.arrangement.copied]
    work.executor.copy("rest", copies, source.arrays, {x.variable.name: create(x) for x in copies})
    return counts


def _kept_model(sink: DataSink, digest: str) -> Model | None:
    model = model_file.load(path) if (path := sink.model_path()) else None
    return model if model and model.digest == digest else None


def _same_model(work: Job, sink: DataSink, digest: str) -> Model:
    """Where none is kept, a second fit serves only if it is the same. Means always are."""
    model = fit_model(work, only_for_gaps=True)
    if model.is_trained and model.digest != digest:
        raise InputError(
            f"The model that filled {sink.path} is not at {model_file.beside(sink.path)}, and a "
            "second fit gave another. Pass --overwrite with --report, to fill it anew."
        )
    return model


def _report(
    page: Page, run: Run, work: Job, model: Model, summary: Summary, is_given: bool, output: AnyPath
) -> None:
    from filler_dist.evaluation.groups import judge_fill  # a slow import

    opening = Opening(Settings(), TextOptions(), work.executor.space, run.reporter)
    found = judge_fill(work, model, summary, is_given, partial(open_input, [output], [], opening))
    page.write(found, summary)
