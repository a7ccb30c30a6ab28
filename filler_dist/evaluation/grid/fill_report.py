"""The report of a job that filled a cube. No model is scored in cells known to have trained it."""

from dataclasses import replace
from functools import partial

import numpy as np

from filler_dist.evaluation.candidates import MEAN, Fitted, OwnMethod, with_baselines
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.grid.candidates import Lineup
from filler_dist.evaluation.grid.experiment import GridExperiment
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.grid.sampling import SubCubes
from filler_dist.evaluation.results import Fills, GroupResult
from filler_dist.evaluation.sampling import OnCluster
from filler_dist.executors.distributed import Engine
from filler_dist.executors.tasks import ReadTask
from filler_dist.io.formats import Inputs, TextOptions, open_input
from filler_dist.layouts.base import Layout
from filler_dist.settings import Settings
from filler_dist.storage.paths import AnyPath

UNSEEN = "The job's own model was scored, in steps outside --fit-rows, which it never saw."
TWIN = (
    "The job's model may have trained on any observed cell, and would look too good in them. So a "
    "second model was fitted in the same way to the sample, less the cells that were then scored. "
    "With less to learn from, it may do a little worse than the job's."
)
GIVEN = (
    "The model that you gave was scored, with each cell's statistics taken after the cells were "
    "hidden. What it was trained on is not known here: if this grid was among that, its errors are "
    "too low."
)
REFILLED = "The output holds z-scores, so the real gaps were filled again, from the sample alone."


def assess(
    site: OnCluster,
    number: int,
    excerpt: GridSample,
    job: Fitted,
    is_foreign: bool,
    output: AnyPath,
) -> GroupResult:
    """`is_foreign` says that the job's model was not fitted to this input."""
    settings, method, engine = job.settings, job.learned.method, site.engine
    protocol = GIVEN if is_foreign else TWIN if excerpt.may_fit.all() else UNSEEN
    needs_twin = protocol is TWIN and method != MEAN
    entrants = with_baselines(method, OwnMethod(settings) if needs_twin else job)
    design, reporter = Design(seed=settings.seed), engine.workers.reporter
    family = GridExperiment(excerpt, entrants, design, site.train, reporter).run()

    if settings.standardize:
        refilled = Lineup.of({method: job}, excerpt).ready[method](excerpt.values).values
        filled = np.where(excerpt.to_fill, refilled, excerpt.values)
    else:
        filled = _written(engine, engine.layouts[number], excerpt, output)
    real = Fills.of(np.isnan(excerpt.values) & ~np.isnan(filled), method, filled)
    return replace(
        family,
        protocol=family.protocol if method == MEAN else protocol,
        notes=family.notes + ([REFILLED] if real and settings.standardize else []),
        exhibits=replace(family.exhibits, real=real),
    )


def _written(engine: Engine, layout: Layout, excerpt: GridSample, output: AnyPath) -> np.ndarray:
    """The sample's rows in the output. The job had more to go on than the sample holds."""
    reporter, regions = engine.workers.reporter, excerpt.regions
    source = open_input(
        Inputs([output], []), Settings(), TextOptions(), {}, engine.scratch, reporter
    )
    layout = replace(layout, parts=tuple(replace(part, keep=None) for part in layout.parts))
    arrays = {variable.name: source.arrays[variable.name] for variable in layout.inputs}
    task = ReadTask(layout, arrays, partial(SubCubes.of, layout))
    pieces = engine.runner.map("sample", task, regions, len(regions))
    return np.concatenate([piece.values for piece in pieces]).reshape(excerpt.values.shape)
