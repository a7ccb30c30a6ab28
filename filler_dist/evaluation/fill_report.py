"""The report of an `impute` job. No model is scored in rows known to have trained it."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from filler_dist.evaluation import sampling
from filler_dist.evaluation.candidates import MEAN, Candidate, Fitted, OwnMethod, with_baselines
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.experiment import Experiment, rounded, with_latent
from filler_dist.evaluation.grid import fill_report as cubes
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.labels import spread_out
from filler_dist.evaluation.page import Page
from filler_dist.evaluation.results import Fills, GroupResult
from filler_dist.evaluation.sample import SCORED_SHARE, EvaluationSample
from filler_dist.evaluation.summary import Evaluation
from filler_dist.executors.distributed import Engine
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.results.fits import FitReport
from filler_dist.results.summary import Summary
from filler_dist.settings import Settings
from filler_dist.stats.sampling import row_keys
from filler_dist.storage.paths import AnyPath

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


class Choice(NamedTuple):
    scored: np.ndarray  # (n,)
    contender: Candidate  # the job's model, or what stands in for it
    protocol: str  # what the page says of that


def report_fill(
    page: Page, engine: Engine, model: Model, summary: Summary, given: bool, output: AnyPath
) -> None:
    """`given` says that the job took its model from the user, and did not fit it."""
    started, site = time.monotonic(), sampling.OnCluster(engine)
    # A given model that observed as many cells as this input has was most likely fitted to it.
    observed = sum(int(model.fits[number].statistics.count.sum()) for number in site.layouts)
    is_foreign = given and observed != summary.cells - summary.gaps

    def assess(number: int, excerpt: EvaluationSample) -> GroupResult:
        job = Fitted(model.fits[number], engine.settings, model.decoder)
        if isinstance(excerpt, GridSample):
            family = cubes.assess(site, number, excerpt, job, is_foreign, output)
        else:
            family = _assess(site, excerpt, job, _choose(excerpt, job, given, is_foreign))
        check = str(FitReport.of(site.layouts[number], job.learned))
        return replace(family, notes=family.notes + [f"The job's own fit: {check}."] * bool(check))

    # The job's --sample-size was for its training.
    families, skipped = sampling.assess_each(
        site, replace(engine.settings, sample_size=None), assess
    )
    seconds = round(time.monotonic() - started, 2)
    page.write(Evaluation(summary.input, families, skipped, site.copied, seconds), summary)


def surely_unseen(fit: Fit, positions: np.ndarray, seed: int) -> np.ndarray:
    """Which rows cannot have been in the training sample that a fit drew from this data.

    The sample is the rows with the smallest keys, overall and in each column. Keys are uniform,
    so the k-th smallest of n lies far below the bound used here.
    """
    counts = fit.statistics.count[fit.statistics.count > 0]
    reserved = fit.training_rows // (4 * len(fit.statistics.count))

    def bound(k: int, n: int) -> float:
        return k and (k + 8 * math.sqrt(k) + 30) / n

    limit = max(bound(fit.training_rows, counts.max()), bound(reserved, counts.min()))
    return row_keys(positions, seed) / 2.0**64 > limit


def _assess(
    site: sampling.OnCluster, excerpt: EvaluationSample, job: Fitted, choice: Choice
) -> GroupResult:
    settings, fit = job.settings, job.learned
    scored, contender, protocol = choice
    if contender is job:  # only the baselines are fitted here, and any other row will do for them
        excerpt = replace(excerpt, may_fit=excerpt.usable)
    entrants = with_baselines(fit.method, contender)
    design, reporter = Design(seed=settings.seed), site.engine.workers.reporter
    family = Experiment(excerpt, scored, entrants, design, site.train, reporter, False).run()

    family = replace(
        family,
        protocol=protocol.format(scored=family.scored_rows, training=family.training_rows),
        exhibits=replace(family.exhibits, real=_real_fills(excerpt, job)),
    )
    return with_latent(family, [job])  # the job's own plane, which a second model's is not


def _choose(excerpt: EvaluationSample, job: Fitted, given: bool, is_foreign: bool) -> Choice:
    settings, fit = job.settings, job.learned
    unseen = ~excerpt.may_fit
    if fit.method != MEAN:
        unseen |= surely_unseen(fit, excerpt.positions, settings.seed)
    unseen &= excerpt.usable
    wanted = round(SCORED_SHARE * excerpt.usable.sum())
    if unseen.sum() >= min(wanted / 2, ENOUGH_ROWS):
        scored = np.isin(np.arange(len(unseen)), spread_out(unseen, wanted))
        return Choice(scored, job, GIVEN if given else UNSEEN)
    scored = excerpt.scored_rows(settings.seed)
    if is_foreign or job.decoder is not None:
        return Choice(scored, job, GIVEN)
    if fit.method == MEAN:
        return Choice(scored, OwnMethod(Settings(method=MEAN)), MEANS)
    return Choice(scored, OwnMethod(settings), TWIN)


def _real_fills(excerpt: EvaluationSample, job: Fitted) -> Fills | None:
    fit = job.learned
    cells, filled = excerpt.to_fill & (fit.statistics.count > 0), excerpt.values.copy()
    if len(index := np.flatnonzero(cells.any(axis=1))):
        estimates = rounded(job(excerpt.values, index), excerpt.layout, fit)
        filled[index] = np.where(cells[index], estimates, filled[index])
    return Fills.of(cells, fit.method, filled)
