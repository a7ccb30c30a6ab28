"""An evaluation: of a path on a cluster, or of data that the caller holds."""

from typing import Any

import xarray as xr

from filler_dist.cluster.clients import Cluster
from filler_dist.errors import InputError
from filler_dist.evaluation.candidates import Candidate, most_demanding
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.groups import compare
from filler_dist.evaluation.page import Page
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.summary import Evaluation
from filler_dist.io import held
from filler_dist.io.containers import labelled
from filler_dist.io.containers.dispatch import validated
from filler_dist.jobs.in_memory import open_object
from filler_dist.jobs.run import Run
from filler_dist.pipeline import Workload
from filler_dist.pipeline.flags import check_mask_by_sample
from filler_dist.settings import Settings
from filler_dist.storage.paths import PathLike


def run_evaluate(
    run: Run,
    data: Any,
    candidates: dict[str, Candidate],
    design: Design,
    settings: Settings,
    report: PathLike | None,
) -> Evaluation:
    page, given = None, run.take(data) if held.is_input(data) else None
    if report is not None:
        taken = run.locate(given, settings).guarded if given else []
        page = Page.at(run.resolve(report, "out"), taken)
    if design.draws and not any(candidate.has_draws for candidate in candidates.values()):
        raise InputError("Only guided gives draws. Add it, or leave out --draws.")
    demanding = most_demanding(candidates, settings)

    def judged(work: Workload) -> tuple[list[GroupResult], dict[str, str]]:
        for group in work.groups if settings.keep_missing else ():
            check_mask_by_sample(group)
        return compare(work, candidates, design, settings)

    work: Workload
    # Only a sample is read, for which a Dataset needs no cluster unless it is given one.
    if isinstance(data, xr.Dataset | xr.DataArray) and run.cluster == Cluster():
        given = None
    if given:
        with run.workload(run.locate(given, demanding), demanding) as work:
            found = judged(work)
    elif run.cluster == Cluster():
        work = open_object(validated(labelled.left_lazy(data)), demanding, run.reporter)
        found = judged(work)
    else:
        raise InputError(
            "Only a path, an xarray object or a Zarr store is evaluated on a cluster. "
            "Leave out client, scheduler, workers and memory_limit."
        )
    name = str(given) if given else f"{type(data).__name__} in memory"
    evaluation = Evaluation(name, *found, work.arrangement.copied, run.seconds)
    if page:
        page.write(evaluation)
    return evaluation
