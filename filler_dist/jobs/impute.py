"""Jobs from file to file, on a cluster: open, plan, scan, fit, fill and commit."""

import json
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from filler_dist import __version__
from filler_dist.checkpoint.identity import Fingerprint, request_for
from filler_dist.checkpoint.journal import MODEL
from filler_dist.display.progress import log_stage
from filler_dist.errors import InputError, UnclearTime
from filler_dist.evaluation.page import Page
from filler_dist.io import model_file
from filler_dist.io.base import OUTPUT_FORMAT, Opening, TextOptions
from filler_dist.io.formats import Inputs, open_input
from filler_dist.io.held import Given
from filler_dist.jobs.appending.borrowing import BORROWED, check_not_alone, lender_of, with_borrowed
from filler_dist.jobs.appending.job import Append
from filler_dist.jobs.appending.ledger import Ledger
from filler_dist.jobs.appending.request import growing, settings_for, to_extend, with_append
from filler_dist.jobs.run import Run
from filler_dist.jobs.sinks import check_can_be_written, sink_for
from filler_dist.jobs.sinks.base import (
    Counts,
    DataSink,
    Finished,
    FinishedFill,
    GrowingSink,
    Job,
    Sink,
)
from filler_dist.jobs.sinks.files import FileSink
from filler_dist.jobs.state import JobSpec, JobState, open_job
from filler_dist.layouts.arrange import Arrangement, arrange
from filler_dist.layouts.scan import ColumnStats
from filler_dist.methods import MEAN
from filler_dist.model.model import Model
from filler_dist.model.stored import write_settings
from filler_dist.pipeline.fit import fit_model, scan
from filler_dist.results.inspection import Inspection
from filler_dist.results.summary import (
    FitSummary,
    Summary,
    describe_completions,
    describe_devices,
    describe_fill,
    describe_model,
)
from filler_dist.settings import Settings
from filler_dist.storage.guards import check_apart
from filler_dist.storage.paths import PathLike
from filler_dist.storage.repositories import folder_of, is_icechunk
from filler_dist.storage.scratch import PREFIX

LENT = "filler_lent"  # in the provenance of a job whose model held more than the one that is kept


def run_impute(
    run: Run,
    source: Given,
    target: Any,
    options: dict[str, Any],
    model: Any,
    overwrite: bool,
    append: bool,
    report: PathLike | None,
    **shape: bool,
) -> Summary:
    check_can_be_written(path := run.place(target, "out"))
    target = path if is_icechunk(target) else target
    given = None if model is None else run.model(model, path)
    if earlier := append and to_extend(path, overwrite):
        settings = settings_for(earlier, options, given, path)
    else:
        settings = given.settings.for_model(options) if given else Settings.of(options)
    sink = sink_for(path, inputs := run.locate(source, settings), **shape)
    spec = _specify(run, inputs, sink, settings, overwrite, given, shape)
    if append:
        spec = with_append(spec, inputs, earlier or None)
    taken = [*inputs.guarded, folder_of(path)]
    page = Page.at(run.resolve(report, "out"), taken) if report else None

    with open_job(spec, run.reporter) as job:
        if isinstance(job, Finished):
            fields, workers = job.summary, 0
        elif spec.extends:
            fields, workers = _append(run, job, inputs, settings)
        else:
            with run.workload(inputs, settings, given, job) as work:
                if given:
                    work = with_borrowed(work, given, lender_of(run, model, path), job.journal)
                elif not append:  # a record may begin with one step
                    check_not_alone(work)
                fitted = _obtain_model(work, job, given)
                fields = _fill_and_commit(work, job, inputs, fitted, bool(given))
                workers = len(work.executor.workers.info)
                summary = Summary.of(fields, source, target, run.seconds, workers)
                if page:
                    _report(page, run, work, fitted, summary, bool(given), sink)
            return summary

    summary = Summary.of(fields, source, target, run.seconds, workers)
    if page:
        kept = given or _kept_model(sink, summary.model_sha256)
        # What the job's model had of single rows is gone, and only a second fit gives it back.
        known = None if not given and sink.provenance().get(LENT) else kept
        with run.workload(inputs, settings, known) as work:
            fitted = known or _same_model(work, sink, summary.model_sha256, kept)
            _report(page, run, work, fitted, summary, bool(given), sink)
    return summary


def run_fit(
    run: Run, source: Given, target: PathLike, settings: Settings, overwrite: bool
) -> FitSummary:
    sink = FileSink(run.resolve(target, "model"))
    inputs = run.locate(source, settings)
    spec = _specify(run, inputs, sink, settings, overwrite, None, {})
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


def run_inspect(run: Run, source: Given, settings: Settings) -> Inspection:
    settings, obstacles = replace(settings, device="cpu"), []
    inputs = run.locate(source, settings)
    with run.scratch() as scratch, run.connection(inputs, settings, scratch) as connection:
        data = connection.open(inputs, settings)

        def scanned(arrangement: Arrangement) -> tuple[Job, list[ColumnStats]]:
            work = connection.plan(data, arrangement, settings)
            return work, [scan(group).result() for group in work.groups]

        def as_rows(obstacle: InputError) -> Arrangement:
            """If `mean` can take the data, it is still worth a look."""
            obstacles.append(obstacle.for_command)
            timeless = replace(settings, group=(), max_gap=None, causal=False, donors=None)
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
            found.check_mask(group.layout, settings)
        except InputError as obstacle:
            obstacles.append(obstacle.for_command)
    return Inspection.of(str(source), work, scans, obstacles)


def _specify(
    run: Run,
    inputs: Inputs,
    sink: Sink,
    settings: Settings,
    overwrite: bool,
    given: Model | None,
    shape: dict[str, bool],
) -> JobSpec:
    origin, digest = inputs.held or inputs.origin, given.digest if given else None
    request = request_for(origin, settings, digest, **shape, **asdict(run.text))
    sink.check_apart(inputs)
    if run.scratch_folder:
        check_apart(run.scratch_folder / PREFIX, inputs.places)
    if inputs.held:  # before any work, or a change during the work could go unseen
        Fingerprint.of([inputs.held])
    return JobSpec(sink, request, inputs.all, overwrite, run.scratch_folder)


def _append(
    run: Run, job: JobState, inputs: Inputs, settings: Settings
) -> tuple[dict[str, Any], int]:
    """Returns the summary's fields, and the number of workers if there was anything to add."""
    sink = growing(job.spec.sink)
    earlier = sink.earlier()  # again, now that no other job can change it
    if not earlier or earlier.request["options"] != job.spec.output_request["options"]:
        raise InputError(f"{sink.path} has just been replaced. Run the command again.")
    if job.fingerprint.to_bytes() == earlier.fingerprint.to_bytes():
        return earlier.summary, 0
    job.append = append = Append.to(sink, earlier, inputs)
    with run.workload(inputs, settings, append.model, job) as whole:
        if not (work := append.narrowed(whole)).grown:
            return earlier.summary, 0
        job.journal.share(MODEL, model_file.dumps(append.model))
        fields = _fill_and_commit(work, job, inputs, append.model, is_given=True)
        return fields, len(work.executor.workers.info)


def _obtain_model(work: Job, job: JobState, given: Model | None) -> Model:
    """The job's model, saved where the workers load it."""
    journal = job.journal
    has_new_mask = given and work.settings.keep_missing != given.settings.keep_missing
    # The old output goes once the input is known to be sound.
    if given and (job.replaces_work or has_new_mask):
        for group in work.groups:
            found, known = scan(group).result(), given.fits[group.number].statistics
            found.screening.check_beside(group.layout, known)
            if has_new_mask:
                found.check_mask(group.layout, work.settings)
    if journal.has(MODEL):
        return given or model_file.load(journal.folder / MODEL)
    model = given or fit_model(work, only_for_gaps=True, will_grow=job.spec.will_grow)
    journal.share(MODEL, model_file.dumps(model))
    return model


def _fill_and_commit(
    work: Job, job: JobState, inputs: Inputs, model: Model, is_given: bool
) -> dict[str, Any]:
    """Returns the summary's fields."""
    sink, append = job.spec.sink, job.append
    assert isinstance(sink, DataSink)
    fetch = partial(model_file.load_once, job.journal.folder / MODEL, model.decoder)
    counts, draft = sink.write(job, work, model, fetch)
    ledger = None
    if isinstance(sink, GrowingSink) and not work.source.is_table:
        always_trains, before = is_given or job.spec.will_grow, append.ledger if append else None
        ledger = Ledger.of(work, model, counts, inputs.mask, before, always_trains)
    fingerprint = job.check_input()
    if append:
        append.check_fills(counts)
        summary = append.earlier.summary | {"appended": append.describe(work)}
        provenance = append.earlier.provenance
    else:
        summary, provenance = _describe(work, sink, model, counts, is_given)
    summary |= describe_fill(work.groups, counts)
    summary["devices"] = describe_devices(() if is_given else model.fits, counts.values())
    log_stage("Commit")
    result = FinishedFill(work, model.kept, draft, fingerprint, summary, provenance, ledger)
    sink.commit(job, result)
    return summary


def _describe(
    work: Job, sink: DataSink, model: Model, counts: Counts, is_given: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What an append leaves as it is: of the summary, and the provenance."""
    kept = model.kept
    summary = describe_model(work.arrangement, model) | {"model_sha256": kept.digest}
    summary |= describe_completions(work.arrangement.layouts, model, work.settings, counts)
    borrowed = {group.number: group.past.length for group in work.groups if group.past}
    summary |= {"format": sink.format.name, "borrowed": bool(borrowed)}
    provenance = {  # flat text and numbers, so that the output can go on to NetCDF
        "filler_format": OUTPUT_FORMAT,
        "filler_version": __version__,
        "filler_method": work.settings.method,
        "filler_seed": work.settings.seed,
        "filler_settings": json.dumps(write_settings(work.settings)),
        "filler_model": "given" if is_given else "fitted",
        "filler_model_sha256": kept.digest,
        "filler_fits": json.dumps(summary["fits"]),
    } | ({} if kept is model else {LENT: 1})
    return summary, provenance | ({BORROWED: json.dumps(borrowed)} if borrowed else {})


def _kept_model(sink: DataSink, digest: str) -> Model | None:
    model = model_file.load(path) if (path := sink.model_path()) else None
    return model if model and model.digest == digest else None


def _same_model(work: Job, sink: DataSink, digest: str, kept: Model | None) -> Model:
    """A second fit serves only if it is the same. Means always are."""
    model = fit_model(work, only_for_gaps=True)
    if model.is_trained and model.kept.digest != digest:
        lack = (
            "was kept without its donors" if kept else f"is not at {model_file.beside(sink.path)}"
        )
        raise InputError(
            f"The model that filled {sink.path} {lack}, and a second fit gave another. "
            "Pass --overwrite with --report, to fill it anew."
        )
    return model


def _report(
    page: Page, run: Run, work: Job, model: Model, summary: Summary, is_given: bool, sink: Sink
) -> None:
    from filler_dist.evaluation.groups import judge_fill  # a slow import

    opening = Opening(
        Settings(), TextOptions(), work.executor.space, run.reporter, lambda: work.executor
    )
    from_file = partial(open_input, [sink.path], [], opening)
    output = sink.open if isinstance(sink, GrowingSink) else from_file
    found = judge_fill(work, model, summary, is_given, output)
    page.write(found, summary)
