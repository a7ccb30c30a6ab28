"""Jobs from file to file, on a Dask cluster: open, plan, survey, fit, fill and commit."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from filler_dist.checkpoint.requests import request_for
from filler_dist.checkpoint.sink import FileSink, Finished
from filler_dist.checkpoint.state import JobSpec, JobState, open_job
from filler_dist.errors import InputError
from filler_dist.evaluation.page import Page
from filler_dist.executors.distributed import Engine
from filler_dist.io import model_file
from filler_dist.io.file_sink import Destination
from filler_dist.io.formats import Inputs
from filler_dist.io.zarr.contents import variables_written
from filler_dist.jobs import kept_model
from filler_dist.jobs.impute import describe, fill_and_commit, obtain_model
from filler_dist.jobs.run import Run
from filler_dist.layouts.arrange import arrange
from filler_dist.model.model import Model
from filler_dist.pipeline.fit import fit_all
from filler_dist.results.inspection import Inspection
from filler_dist.results.summary import FitSummary, Summary, describe_devices, gap_rules
from filler_dist.settings import Settings
from filler_dist.storage.guards import check_apart
from filler_dist.storage.paths import AnyPath, PathLike
from filler_dist.storage.scratch import PREFIX

if TYPE_CHECKING:
    from filler_dist.api.imputer import Imputer


def impute(
    source: PathLike,
    target: PathLike,
    *,
    model: "PathLike | Imputer | None" = None,
    overwrite: bool = False,
    indicator: bool = False,
    drop_discarded: bool = False,
    report: PathLike | None = None,
    **options: Any,
) -> Summary:
    """Fill the gaps of `source` into `target`. This is what `filler impute` runs.

    The same call carries on an unfinished job, and does nothing to a finished one.

    Parameters
    ----------
    source : path or URL
        A Zarr store, NetCDF files, or a CSV, TSV or Parquet table. It is never written.
    target : path or URL
        A Zarr store, unless its suffix is .nc, .csv, .tsv or .parquet.
    model : path, URL or Imputer, optional
        A fitted model, or an earlier Zarr output. Without one, a model is fitted first.
    overwrite : bool
        Replace an output that this package wrote.
    indicator, drop_discarded : bool
        For a table: add the `<name>_imputed` columns; leave out the discarded rows.
    report : path or URL, optional
        An HTML page to write, which shows how good the fill is.
    **options
        The command's other options with underscores (`variables` for --var, a dict
        `storage_options`), and `client` and `progress`. Without `client` or `scheduler`, the
        job uses the active Dask client, else the configured scheduler, else a local cluster,
        for which a script needs an ``if __name__ == "__main__":`` guard.

    Examples
    --------
    >>> impute("gappy.zarr", "filled.zarr", method="mean").filled  # doctest: +SKIP
    23040
    """
    run, options = Run.split(options)
    destination = Destination(run.place(target, "out"), indicator, drop_discarded)
    given = None if model is None else model_from(model, run, destination.path)
    settings = given.settings.for_model(options) if given else Settings.of(options)
    inputs, origin = run.locate(source, settings), run.place(source, "in")
    shape = {"indicator": indicator, "drop_discarded": drop_discarded, **asdict(run.reading)}
    request = request_for(origin, settings, given.digest if given else None, **shape)
    _check_places(run, destination.path, origin, inputs)
    taken = [origin, *inputs.all, destination.path]
    page = Page.at(run.place(report, "out"), taken) if report else None
    order = JobSpec(destination.output(), request, inputs.all, overwrite, run.scratch_folder)

    with open_job(order, run.reporter) as attempt:
        if isinstance(attempt, JobState):
            with _engine(run, inputs, settings, given, attempt, destination) as engine:
                fitted = obtain_model(engine, attempt, given)
                fields = fill_and_commit(engine, attempt, fitted, destination, bool(given))
                summary = Summary.of(fields, source, target, run.seconds, len(engine.workers.info))
                if isinstance(order.output, FileSink):
                    kept_model.update(destination.path, fitted, bool(given), attempt.claim)
                if page:
                    _report(page, engine, fitted, summary, bool(given), destination.path)
            return summary

    summary = Summary.of(attempt.summary, source, target, run.seconds)
    if page:
        known = given or kept_model.find(order.output, summary.model_sha256)
        with _engine(run, inputs, settings, known) as engine:
            fitted = known or kept_model.confirm(
                fit_all(engine, True), summary.model_sha256, order.output
            )
            _report(page, engine, fitted, summary, bool(given), destination.path)
    return summary


def fit(
    source: PathLike, model: PathLike, *, overwrite: bool = False, **options: Any
) -> FitSummary:
    """Fit a model to `source`, and save it as the file `model`. The options are `impute`'s."""
    run, options = Run.split(options)
    settings, path = Settings.of(options), run.place(model, "model")
    inputs, origin = run.locate(source, settings), run.place(source, "in")
    request = request_for(origin, settings, None, **asdict(run.reading))
    _check_places(run, path, origin, inputs)
    output = FileSink(path, model_file.metadata_of)
    order = JobSpec(output, request, inputs.all, overwrite, run.scratch_folder)

    with open_job(order, run.reporter) as attempt:
        if isinstance(attempt, Finished):
            return FitSummary.of(attempt.summary, source, model, run.seconds)
        with _engine(run, inputs, settings, None, attempt) as engine:
            fitted = fit_all(engine, only_for_gaps=False)
        summary = describe(engine, fitted)
        summary["devices"] = describe_devices(fitted.fits)
        record = output.record(request, attempt.check_input(), summary)
        attempt.begin()
        attempt.claim.write(path, model_file.dumps(fitted, record))
    return FitSummary.of(summary, source, model, run.seconds, len(engine.workers.info))


def inspect(source: PathLike, **options: Any) -> Inspection:
    """Describe `source`, its gaps and the plan for filling it. The options are `impute`'s."""
    run, options = Run.split(options)
    settings = Settings.of(options)
    with run.scratch() as scratch:
        data = run.open(run.locate(source, settings), settings, scratch)
        try:
            arrangement, obstacles = arrange(data, settings), []
        except InputError as obstacle:  # it is too wide for the method, if `mean` can take it
            as_mean = replace(settings, method="mean", uncertainty=False)
            arrangement, obstacles = arrange(data, as_mean), [str(obstacle)]
        with run.engine(data, arrangement, replace(settings, device="cpu"), scratch) as engine:
            surveys = {number: engine.survey(number) for number in arrangement.layouts}
    for number, layout in arrangement.layouts.items():
        try:
            surveys[number].check(layout)
        except InputError as obstacle:
            obstacles.append(str(obstacle))
    return Inspection.of(str(source), data, arrangement, engine.plans, surveys, obstacles)


def model_from(model: "PathLike | Imputer", run: Run, target: AnyPath | None = None) -> Model:
    if hasattr(model, "fitted_model"):
        return model.fitted_model()
    path = run.place(model, "model")
    if target and str(path) != str(target):  # an output may be filled again from its own model
        check_apart(target, [path])
    return model_file.load(path)


def _check_places(run: Run, target: AnyPath, origin: AnyPath, inputs: Inputs) -> None:
    check_apart(target, [origin, *inputs.all])
    if run.scratch_folder:
        check_apart(run.scratch_folder / PREFIX, inputs.all)


@contextmanager
def _engine(
    run: Run,
    inputs: Inputs,
    settings: Settings,
    model: Model | None,
    attempt: JobState | None = None,
    destination: Destination | None = None,
) -> Iterator[Engine]:
    with nullcontext(attempt.scratch) if attempt else run.scratch() as scratch:
        data = run.open(inputs, settings, scratch, model)
        arrangement = model.arrange(data, settings) if model else arrange(data, settings)
        if attempt and destination:
            destination.check_source(data, arrangement.layouts)
            filled, copied = gap_rules(arrangement), arrangement.copied
            attempt.nodes = variables_written(filled, copied, settings.uncertainty) | {*data.groups}
        journal = attempt.journal if attempt else None
        with run.engine(data, arrangement, settings, scratch, journal) as engine:
            yield engine


def _report(
    page: Page, engine: Engine, model: Model, summary: Summary, is_given: bool, output: AnyPath
) -> None:
    from filler_dist.evaluation.fill_report import report_fill  # a slow import

    report_fill(page, engine, model, summary, is_given, output)
