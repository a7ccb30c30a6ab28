"""The report of an `impute` job. No model is scored in cells known to have trained it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from filler_dist.evaluation.candidates import (
    CELL_MEANS,
    LINEAR,
    Candidate,
    Fixed,
    Interpolation,
    OwnFill,
    OwnMethod,
    with_intervals,
)
from filler_dist.evaluation.decoded import BY_MEANS, Answer
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.experiment import Experiment, with_latent
from filler_dist.evaluation.grid_sample import GridSample, SubCubes
from filler_dist.evaluation.holdouts import (
    SCORED_SHARE,
    HoldoutStrategy,
    SingleCells,
    WholeRows,
    WholeStretches,
    scored_rows,
)
from filler_dist.evaluation.results import BASELINE, Fills, GroupResult
from filler_dist.evaluation.sample import EvaluationSample, spread_out
from filler_dist.evaluation.series_sample import SeriesSample
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.outputs.extras import Std
from filler_dist.results.views import FitReport
from filler_dist.source import Region, Source, Variable
from filler_dist.stats.sampling import RESERVED_PART, row_keys

ENOUGH_ROWS = 100  # that the job's model did not train on, for it to be scored itself

UNSEEN = (
    "The job's own model was scored, in {scored:,} rows that were not in its training sample. "
    "At most, they count towards its columns' means and ranges."
)
TWIN = (
    "The job's model trained on most of these rows, and would look too good in them. So a second "
    "model was fitted in the same way to {training:,} rows, and scored in {scored:,} others, which "
    "it never saw. With fewer rows, it may do a little worse than the job's."
)
MEANS = "The means were taken anew from {training:,} rows, and scored in {scored:,} others."
GIVEN = (
    "The model that you gave was scored, in {scored:,} rows. What it was trained on is not known "
    "here: if these rows were among that, its errors are too low."
)
SERIES_UNSEEN = "The job's own model was scored, in {scored:,} rows outside --fit-rows."
SERIES_TWIN = TWIN.replace("trained on most of these rows", "may have trained on any of these rows")
LINE = "Nothing was fitted but the means, to {training:,} rows, and {scored:,} others were scored."
CUBE_UNSEEN = "The job's own model was scored, in steps outside --fit-rows, which it never saw."
CUBE_TWIN = (
    "The job's model may have trained on any observed cell, and would look too good in them. So a "
    "second model was fitted in the same way to the sample, less the cells that were then scored. "
    "With less to learn from, it may do a little worse than the job's."
)
CUBE_GIVEN = (
    "The model that you gave was scored, with each cell's statistics taken after the cells were "
    "hidden. What it was trained on is not known here: if this grid was among that, its errors are "
    "too low."
)
REFILLED = "The output holds z-scores, so the real gaps were filled again, from the sample alone."
NO_STD = (
    "The output has no std, so that of the real gaps comes from the job's model on the sample "
    "alone, and is blank at a place that the sample never observes. --uncertainty would write it."
)
PARTLY = (
    "The job's model filled the real gaps again, from the sample alone. The job read beyond its "
    "stretches, so the output can differ a little."
)


class JobModel(NamedTuple):
    group: PlannedGroup
    model: Model  # of that group
    is_given: bool  # the job took it from the user
    is_foreign: bool  # and it was not fitted to this input
    open_output: Callable[[], Source]

    @property
    def fit(self) -> Fit:
        return self.model.fits[0]

    @property
    def design(self) -> Design:
        return Design(seed=self.group.settings.seed, draws=0)

    def with_intervals(self) -> "JobModel":
        if not self.fit.is_trained:
            return self
        return self._replace(
            model=replace(self.model, settings=with_intervals(self.model.settings))
        )


def in_rows(job: JobModel, sample: EvaluationSample) -> GroupResult:
    """The job's model where it has enough unseen rows, and else a second one."""
    settings, fit, unseen = job.group.settings, job.fit, ~sample.may_fit
    if fit.is_trained:
        unseen |= surely_unseen(fit, sample.positions, settings.seed)
    unseen &= sample.usable
    wanted, scored = round(SCORED_SHARE * sample.usable.sum()), scored_rows(sample, settings.seed)
    candidate: Candidate = Fixed(OwnFill(sample, job.model))
    if unseen.sum() >= min(wanted / 2, ENOUGH_ROWS):
        scored = np.isin(np.arange(len(unseen)), spread_out(unseen, wanted))
        protocol = GIVEN if job.is_given else UNSEEN
    elif job.is_foreign or job.model.decoder is not None:
        protocol = GIVEN
    elif fit.is_trained:
        donors = bool(settings.donors) if job.is_given else settings.donors
        candidate, protocol = OwnMethod(replace(settings, donors=donors)), TWIN
    else:
        candidate, protocol = OwnMethod(BY_MEANS), MEANS
    if isinstance(candidate, Fixed):  # only baselines are fitted, and any other row will do
        sample = replace(sample, may_fit=sample.usable)
    holdout = WholeRows(sample, _with_baselines(job, candidate), job.design, scored)
    return _report(job, holdout, protocol, _refilled(job, sample))


def in_stretches(job: JobModel, sample: SeriesSample) -> GroupResult:
    """The same in series, where only rows outside --fit-rows are unseen."""
    settings, fit = job.group.settings, job.fit
    job = job.with_intervals()
    candidate: Candidate = Fixed(OwnFill(sample, job.model))
    if not fit.is_trained:
        candidate, protocol = OwnMethod(replace(BY_MEANS, method=fit.method)), LINE
    elif job.is_foreign or job.model.decoder is not None:
        protocol = GIVEN
    elif (sample.usable & ~sample.may_fit).any():
        protocol = SERIES_UNSEEN
    else:
        candidate, protocol = OwnMethod(settings), SERIES_TWIN
    holdout = WholeStretches(sample, _with_baselines(job, candidate), job.design)
    return _report(job, holdout, protocol, _refilled(job, sample), PARTLY * sample.is_partial)


def in_cells(job: JobModel, sample: GridSample) -> GroupResult:
    """The same on a cube, where only steps outside --fit-rows are unseen."""
    settings, fit = job.group.settings, job.fit
    job = job.with_intervals()
    candidate: Candidate = Fixed(OwnFill(sample, job.model))
    if not fit.is_trained:
        candidate, protocol = CELL_MEANS, ""
    elif job.is_foreign:
        protocol = CUBE_GIVEN
    elif sample.may_fit.all():
        candidate, protocol = OwnMethod(settings), CUBE_TWIN
    else:
        protocol = CUBE_UNSEEN
    holdout = SingleCells(sample, _with_baselines(job, candidate), job.design)
    if settings.standardize:
        return _report(job, holdout, protocol, _refilled(job, sample), REFILLED)
    written = _written(job, sample)
    if written.std is not None or not job.model.settings.uncertainty:
        return _report(job, holdout, protocol, written)
    return _report(job, holdout, protocol, written._replace(std=_refilled(job, sample).std), NO_STD)


def _report(
    job: JobModel, holdout: HoldoutStrategy, protocol: str, filled: Answer, note: str = ""
) -> GroupResult:
    """`filled` is the sample with the job's fills in its real gaps, and `note` is about those.

    An empty `protocol` leaves the holdout's own.
    """
    result, sample = Experiment(holdout, job.group.executor).run(), holdout.sample
    real = Fills.of_real(sample, job.fit.method, filled)
    validation = str(FitReport.of(job.group.layout, job.fit))
    notes = note if real else "", validation and f"The job's own fit: {validation}."
    protocol = protocol.format(scored=result.scored_rows, training=result.training_rows)
    result = replace(
        result,
        protocol=protocol or result.protocol,
        notes=[*result.notes, *filter(None, notes)],
        plot_data=replace(result.plot_data, real=real),
        series=job.fit.series,
    )
    return with_latent(result, [OwnFill(sample, job.model)])  # a second model's plane is another


def _with_baselines(job: JobModel, candidate: Candidate) -> dict[str, Candidate]:
    named = {job.fit.method: candidate}
    named.setdefault(LINEAR, Interpolation())
    named.setdefault(BASELINE, OwnMethod(BY_MEANS))
    return named


def surely_unseen(fit: Fit, positions: np.ndarray, seed: int) -> np.ndarray:
    """Which rows cannot have been in the training sample that a fit drew from this data.

    The sample is the rows with the smallest keys, overall and in each column. Keys are uniform,
    so the k-th smallest of n lies far below the bound used here.
    """
    counts = fit.statistics.count[fit.statistics.count > 0]
    reserved = fit.training_rows // (RESERVED_PART * len(fit.statistics.count))

    def bound(k: int, n: int) -> float:
        return k and (k + 8 * math.sqrt(k) + 30) / n

    limit = max(bound(fit.training_rows, counts.max()), bound(reserved, counts.min()))
    return row_keys(positions, seed) / 2.0**64 > limit


def _refilled(job: JobModel, sample: EvaluationSample) -> Answer:
    filled, std = sample.fill(job.model, sample.values, np.arange(len(sample.values)))
    return Answer(np.where(sample.to_fill, filled, sample.values), std)


def _written(job: JobModel, sample: GridSample) -> Answer:
    """The sample's rows in the output. The job had more to go on than the sample holds."""
    group, output = job.group, job.open_output()
    layout = replace(group.layout, parts=tuple(replace(p, keep=None) for p in group.layout.parts))
    blocks = layout.blocks(group.plan, {v.name: output.arrays[v.name] for v in layout.inputs})
    pieces = group.executor.sample(blocks, partial(SubCubes.of, layout), sample.regions).result()
    values = np.concatenate([x.values for x in pieces]).reshape(sample.values.shape)
    stds = [Std(layout, part).variable for part in layout.parts if Std.applies(layout, part)]
    if len(stds) < len(layout.parts):
        return Answer(values)

    def read(std: Variable, region: Region) -> np.ndarray:
        cells = np.asarray(output.arrays[std.name][std.index(region)])
        order = [std.dims.index(dim) for dim in sample.whole.sizes]
        return cells.transpose(order).reshape(-1, sample.images[0].columns.size)

    return Answer(values, np.block([[read(x, region) for x in stds] for region in sample.regions]))
