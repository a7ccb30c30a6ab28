"""The functions that the commands run."""

from typing import TYPE_CHECKING, Any

from filler_dist.errors import listing
from filler_dist.jobs.audit import run_status, run_verify
from filler_dist.jobs.impute import run_fit, run_impute, run_inspect
from filler_dist.jobs.run import Run
from filler_dist.results.audits import Status, Verification
from filler_dist.results.inspection import Inspection
from filler_dist.results.summary import FitSummary, Summary
from filler_dist.settings import Settings
from filler_dist.storage.paths import PathLike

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
    return run_impute(
        run, source, target, options, model, overwrite, indicator, drop_discarded, report
    )


def fit(
    source: PathLike, model: PathLike, *, overwrite: bool = False, **options: Any
) -> FitSummary:
    """Fit a model to `source`, and save it as the file `model`. The options are `impute`'s."""
    run, options = Run.split(options)
    return run_fit(run, source, model, Settings.of(options), overwrite)


def inspect(source: PathLike, **options: Any) -> Inspection:
    """Describe `source`, its gaps and the plan for filling it. The options are `impute`'s."""
    run, options = Run.split(options)
    return run_inspect(run, source, Settings.of(options))


def status(target: PathLike, **options: Any) -> Status:
    """How far the job that writes `target`, an output or a model, has come. It needs no cluster.

    Of `impute`'s options, only `storage_options` matters.
    """
    return run_status(Run.split(options)[0], target)


def verify(
    source: PathLike, target: PathLike, *, model: "PathLike | Imputer | None" = None, **options: Any
) -> Verification:
    """Check that `target` has `source`'s observed cells, and that every gap is accounted for.

    The options that shaped the output are read from it. A file that was filled with a saved model
    needs that `model` again. Of `impute`'s options, those for clusters, stores and text apply.
    """
    run, unknown = Run.split(options)
    if unknown:
        raise TypeError(
            f"verify reads {listing(unknown)} from the output, and takes no such option."
        )
    return run_verify(run, source, target, model)
