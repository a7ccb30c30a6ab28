"""The report of an `impute` job. No model is scored in rows known to have trained it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from filler_dist.evaluation.candidates import (
    Candidate,
    OwnFill,
    OwnMethod,
    OwnModel,
    with_baselines,
)
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.experiment import Experiment, with_latent
from filler_dist.evaluation.labels import spread_out
from filler_dist.evaluation.results import BASELINE, Fills, GroupResult
from filler_dist.evaluation.sample import SCORED_SHARE, EvaluationSample
from filler_dist.layouts.base import PlannedGroup
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.settings import Settings
from filler_dist.source import Source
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


class JobModel(NamedTuple):
    model: Model  # of one group
    is_given: bool  # the job took it from the user
    is_foreign: bool  # and it was not fitted to this input
    open_output: Callable[[], Source]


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


def report(group: PlannedGroup, sample: EvaluationSample, job: JobModel) -> GroupResult:
    (fit,), own = job.model.fits, OwnFill(sample, job.model)
    scored, candidate, protocol = _choose(sample, group.settings, job)
    if isinstance(candidate, OwnModel):  # only baselines are fitted, and any other row will do
        sample = replace(sample, may_fit=sample.usable)
    candidates, design = with_baselines(fit.method, candidate), Design(seed=group.settings.seed)
    result = Experiment(sample, scored, candidates, design, group.run, with_study=False).run()

    cells, filled = sample.to_fill & (fit.statistics.count > 0), sample.values.copy()
    if len(index := np.flatnonzero(cells.any(axis=1))):
        filled[index] = np.where(cells[index], own(sample.values, index).values, filled[index])
    result = replace(
        result,
        protocol=protocol.format(scored=result.scored_rows, training=result.training_rows),
        plot_data=replace(result.plot_data, real=Fills.of(cells, fit.method, filled)),
    )
    return with_latent(result, [own])  # the job's own plane, which a second model's is not


def _choose(
    sample: EvaluationSample, settings: Settings, job: JobModel
) -> tuple[np.ndarray, Candidate, str]:
    """The rows to score, the job's model or its stand-in, and what the page says of that."""
    (fit,), unseen = job.model.fits, ~sample.may_fit
    if fit.is_trained:
        unseen |= surely_unseen(fit, sample.positions, settings.seed)
    unseen &= sample.usable
    wanted = round(SCORED_SHARE * sample.usable.sum())
    if unseen.sum() >= min(wanted / 2, ENOUGH_ROWS):
        scored = np.isin(np.arange(len(unseen)), spread_out(unseen, wanted))
        return scored, OwnModel(job.model), GIVEN if job.is_given else UNSEEN
    scored = sample.scored_rows(settings.seed)
    if job.is_foreign or job.model.decoder is not None:
        return scored, OwnModel(job.model), GIVEN
    if not fit.is_trained:
        return scored, OwnMethod(Settings(method=BASELINE)), MEANS
    return scored, OwnMethod(settings), TWIN
