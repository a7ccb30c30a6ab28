"""The functions that the commands run. An option left at None takes its default, or a model's."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from filler_dist.api.options import EVALUATE, FIT, IMPUTE, INSPECT, STATUS, VERIFY, described, parse
from filler_dist.cluster.clients import Client
from filler_dist.errors import InputError
from filler_dist.jobs.audit import run_status, run_verify
from filler_dist.jobs.impute import run_fit, run_impute, run_inspect
from filler_dist.jobs.run import Run
from filler_dist.methods import METHODS
from filler_dist.results.audits import Status, Verification
from filler_dist.results.inspection import Inspection
from filler_dist.results.summary import FitSummary, Summary
from filler_dist.settings import Conditions, Duration, Labels, MissingValues, Names, Settings
from filler_dist.storage.paths import PathLike

if TYPE_CHECKING:
    from icechunk import IcechunkStore, Repository, Session
    from xarray import DataArray, Dataset, DataTree
    from zarr import Array, Group
    from zarr.abc.store import Store

    from filler_dist.api.imputer import Imputer
    from filler_dist.evaluation.summary import Evaluation

    Output = PathLike | Repository | Session | IcechunkStore
    Input = Output | Dataset | DataArray | DataTree | Store | Group | Array


@described(IMPUTE)
def impute(
    source: "Input",
    target: "Output",
    *,
    model: "Output | Imputer | None" = None,
    overwrite: bool = False,
    append: bool = False,
    draws: int | None = None,
    indicator: bool = False,
    drop_discarded: bool = False,
    report: PathLike | None = None,
    method: str | None = None,
    search: str | None = None,
    sel: Labels = None,
    variables: Names = None,
    sample_dims: Names = None,
    missing: MissingValues = None,
    not_missing: MissingValues = None,
    missing_where: Conditions = None,
    keep_missing: Conditions = None,
    confirm_mask: bool | None = None,
    categorical: Names = None,
    circular: Names = None,
    time: Names = None,
    group: Names = None,
    max_gap: Duration = None,
    causal: bool | None = None,
    ignore: Names = None,
    label: str | int | None = None,
    max_missing: float | None = None,
    empty_rows: str | None = None,
    standardize: bool | None = None,
    uncertainty: bool | None = None,
    fit_rows: str | slice | None = None,
    sample_size: int | str | None = None,
    steps: int | None = None,
    tile: int | str | None = None,
    donors: bool | None = None,
    seed: int | None = None,
    device: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    scratch: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Summary:
    """Fill the gaps of `source` into `target`, which is a path or a URL.

    The same call carries on an unfinished job, and does nothing to a finished one.

    Examples
    --------
    >>> impute("gappy.zarr", "filled.zarr", method="mean").filled  # doctest: +SKIP
    23040
    """
    run, options = Run.split(locals())
    if draws and report:
        raise InputError(
            "A report judges one best fill, and draws are several others. Leave out --report: "
            "`evaluate` takes --draws, and scores them."
        )
    shape = {"indicator": indicator, "drop_discarded": drop_discarded}
    with run.first_look(source, target, "out"):
        return run_impute(
            run, run.take(source), target, options, model, overwrite, append, report, **shape
        )


@described(FIT)
def fit(
    source: "Input",
    model: PathLike,
    *,
    overwrite: bool = False,
    method: str | None = None,
    search: str | None = None,
    sel: Labels = None,
    variables: Names = None,
    sample_dims: Names = None,
    missing: MissingValues = None,
    not_missing: MissingValues = None,
    missing_where: Conditions = None,
    keep_missing: Conditions = None,
    confirm_mask: bool | None = None,
    categorical: Names = None,
    circular: Names = None,
    time: Names = None,
    group: Names = None,
    max_gap: Duration = None,
    causal: bool | None = None,
    ignore: Names = None,
    label: str | int | None = None,
    max_missing: float | None = None,
    empty_rows: str | None = None,
    standardize: bool | None = None,
    uncertainty: bool | None = None,
    fit_rows: str | slice | None = None,
    sample_size: int | str | None = None,
    steps: int | None = None,
    tile: int | str | None = None,
    donors: bool | None = None,
    draws: bool | None = None,
    seed: int | None = None,
    device: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    scratch: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> FitSummary:
    """Fit a model to `source`, and save it as the file `model`."""
    run, options = Run.split(locals())
    settings = Settings.of(options | {"draws": None}).for_fit(draws)
    with run.first_look(source, model, "model"):
        return run_fit(run, run.take(source), model, settings, overwrite)


@described(INSPECT)
def inspect(
    source: "Input",
    *,
    method: str | None = None,
    search: str | None = None,
    sel: Labels = None,
    variables: Names = None,
    sample_dims: Names = None,
    missing: MissingValues = None,
    not_missing: MissingValues = None,
    missing_where: Conditions = None,
    keep_missing: Conditions = None,
    confirm_mask: bool | None = None,
    categorical: Names = None,
    circular: Names = None,
    time: Names = None,
    group: Names = None,
    max_gap: Duration = None,
    causal: bool | None = None,
    ignore: Names = None,
    label: str | int | None = None,
    max_missing: float | None = None,
    empty_rows: str | None = None,
    standardize: bool | None = None,
    uncertainty: bool | None = None,
    fit_rows: str | slice | None = None,
    sample_size: int | str | None = None,
    steps: int | None = None,
    tile: int | str | None = None,
    donors: bool | None = None,
    seed: int | None = None,
    device: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    scratch: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Inspection:
    """Describe `source`, its gaps, and how `impute` would fill it with these options."""
    run, options = Run.split(locals())
    return run_inspect(run, run.take(source), Settings.of(options))


@described(STATUS | parse("client: Not used.\nprogress: Not used."))
def status(
    target: "Output",
    *,
    client: Client | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Status:
    """How far the job that writes `target` has come. It needs no cluster."""
    return run_status(Run.split(locals())[0], target)


@described(VERIFY)
def verify(
    source: "Input",
    target: "Output",
    *,
    model: "Output | Imputer | None" = None,
    device: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    scratch: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Verification:
    """Check that `target` has `source`'s observed cells, and that every gap is accounted for.

    The options that shaped the output are read from it.
    """
    run, _ = Run.split(locals())
    return run_verify(run, run.take(source), target, model)


@described(EVALUATE | parse("method: The same as `methods`, under `impute`'s name for it."))
def evaluate(
    data: Any,
    methods: Any = None,
    *,
    patterns: str | Sequence[str] | None = None,
    rates: float | Sequence[float] | None = None,
    refit: bool = False,
    draws: int | None = None,
    report: PathLike | None = None,
    method: str | None = None,
    search: str | None = None,
    sel: Labels = None,
    variables: Names = None,
    sample_dims: Names = None,
    missing: MissingValues = None,
    not_missing: MissingValues = None,
    missing_where: Conditions = None,
    keep_missing: Conditions = None,
    confirm_mask: bool | None = None,
    categorical: Names = None,
    circular: Names = None,
    time: Names = None,
    group: Names = None,
    max_gap: Duration = None,
    causal: bool | None = None,
    ignore: Names = None,
    label: str | int | None = None,
    max_missing: float | None = None,
    empty_rows: str | None = None,
    standardize: bool | None = None,
    uncertainty: bool | None = None,
    fit_rows: str | slice | None = None,
    sample_size: int | str | None = None,
    steps: int | None = None,
    tile: int | str | None = None,
    donors: bool | None = None,
    seed: int | None = None,
    device: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    scratch: PathLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> "Evaluation":
    """Hide observed cells of a sample, fill them with each method, and score the fills.

    Only a large file or store is read on a cluster. With `label`, the downstream study runs too.

    Examples
    --------
    >>> import numpy as np
    >>> waves = np.sin(np.arange(1000)[:, None] / [30, 50])
    >>> evaluate(waves, "mean", progress=False).verdict[:18]
    'linear fills best.'
    """
    from filler_dist.evaluation.candidates import choose  # the other jobs start sooner without
    from filler_dist.evaluation.design import Design
    from filler_dist.jobs.evaluate import run_evaluate

    run, options = Run.split(locals())
    if methods is None:
        methods = method or list(METHODS)
    elif method is not None:
        raise TypeError("Give methods or method, not both.")
    settings = Settings.of(options | {"method": None, "draws": None})
    design = Design.of(patterns, rates, refit, settings.seed, draws)
    return run_evaluate(run, data, choose(methods, settings), design, settings, report)
