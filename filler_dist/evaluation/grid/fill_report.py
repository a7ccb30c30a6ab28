"""The report of a job that filled a cube. No model is scored in cells known to have trained it."""

from dataclasses import replace
from functools import partial

import numpy as np

from filler_dist.evaluation.candidates import OwnMethod, OwnModel, with_baselines
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.fill_report import JobModel
from filler_dist.evaluation.grid.candidates import in_tiles
from filler_dist.evaluation.grid.experiment import GridExperiment
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.grid.sampling import SubCubes
from filler_dist.evaluation.results import Fills, GroupResult
from filler_dist.layouts.base import PlannedGroup
from filler_dist.source import Source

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


def report(group: PlannedGroup, sample: GridSample, job: JobModel) -> GroupResult:
    settings, (fit,) = group.settings, job.model.fits
    protocol = GIVEN if job.is_foreign else TWIN if sample.may_fit.all() else UNSEEN
    needs_twin = protocol is TWIN and fit.is_trained
    candidates = with_baselines(
        fit.method, OwnMethod(settings) if needs_twin else OwnModel(job.model)
    )
    result = GridExperiment(sample, candidates, Design(seed=settings.seed), group.run).run()

    if settings.standardize:
        refilled = in_tiles(sample, job.model, sample.values).values
        filled = np.where(sample.to_fill, refilled, sample.values)
    else:
        filled = _written(group, sample, job.open_output())
    real = Fills.of(np.isnan(sample.values) & ~np.isnan(filled), fit.method, filled)
    return replace(
        result,
        protocol=protocol if fit.is_trained else result.protocol,
        notes=result.notes + ([REFILLED] if real and settings.standardize else []),
        plot_data=replace(result.plot_data, real=real),
    )


def _written(group: PlannedGroup, sample: GridSample, output: Source) -> np.ndarray:
    """The sample's rows in the output. The job had more to go on than the sample holds."""
    layout = replace(group.layout, parts=tuple(replace(p, keep=None) for p in group.layout.parts))
    blocks = layout.blocks(group.plan, {v.name: output.arrays[v.name] for v in layout.inputs})
    pieces = group.run.sample(blocks, partial(SubCubes.of, layout), sample.regions).result()
    return np.concatenate([piece.values for piece in pieces]).reshape(sample.values.shape)
