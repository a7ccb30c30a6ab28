"""Evaluating each group of an input's variables, with the holdout that suits its layout."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from filler_dist.errors import InputError, listing
from filler_dist.evaluation import fill_report
from filler_dist.evaluation.candidates import Candidate
from filler_dist.evaluation.decoded import for_this_machine
from filler_dist.evaluation.design import Design, TooLittle
from filler_dist.evaluation.experiment import Experiment
from filler_dist.evaluation.fill_report import JobModel
from filler_dist.evaluation.grid import fill_report as grid_report
from filler_dist.evaluation.grid.experiment import GridExperiment
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.patterns import PATTERNS
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.evaluation.summary import Evaluation
from filler_dist.layouts.base import PlannedGroup
from filler_dist.layouts.screening import Screening
from filler_dist.model.fit import TILES
from filler_dist.model.model import Model
from filler_dist.pipeline.workload import Workload
from filler_dist.results.fits import FitReport
from filler_dist.results.summary import Summary
from filler_dist.settings import Settings
from filler_dist.source import Source

MOST_GROUPS = 8  # each keeps its sample, for the plots


class Strategy(NamedTuple):
    sample: type[EvaluationSample]
    experiment: Callable[..., Any]  # of a sample, the candidates, the design and an executor
    report: Callable[[PlannedGroup, Any, JobModel], GroupResult]


# Rows are held out whole, and a cube's cells one by one. Other layouts are judged as rows.
BY_ROWS = Strategy(EvaluationSample, Experiment.of, fill_report.report)
STRATEGIES = {TILES: Strategy(GridSample, GridExperiment, grid_report.report)}


def compare(
    work: Workload, candidates: dict[str, Candidate], design: Design, settings: Settings
) -> tuple[list[GroupResult], dict[str, str]]:
    def suits(name: str) -> bool:
        return any(_strategy(g).sample.may_suit(name, g.layout) for g in work.groups)

    for name in (name for name in design.patterns if not suits(name)):
        need = "that are images or grids" if PATTERNS[name].needs_images else "and not tiles"
        suited = listing(x for x in PATTERNS if suits(x))
        raise InputError(f"--pattern {name} needs rows {need}. Choose from: {suited}.")

    def assess(group: PlannedGroup, sample: EvaluationSample) -> GroupResult:
        return _strategy(group).experiment(sample, candidates, design, work.run).run()

    samples = _draw(work, settings)
    for sample in samples:
        Screening.of(sample.layout, sample.values).check(sample.layout)
    results, skipped = _assess_each(work, samples, assess)
    if not results:
        raise InputError(next(iter(skipped.values())))
    return results, skipped


def judge_fill(
    work: Workload,
    model: Model,
    summary: Summary,
    is_given: bool,
    open_output: Callable[[], Source],
) -> Evaluation:
    """For the report of a job."""
    started = time.monotonic()
    # A given model that observed as many cells as this input has was most likely fitted to it.
    observed = sum(int(model.fits[group.number].statistics.count.sum()) for group in work.groups)
    is_foreign = is_given and observed != summary.cells - summary.gaps

    def assess(group: PlannedGroup, sample: EvaluationSample) -> GroupResult:
        own = for_this_machine(fit := model.fits[group.number], work.settings, model.decoder)
        result = _strategy(group).report(
            group, sample, JobModel(own, is_given, is_foreign, open_output)
        )
        check = str(FitReport.of(group.layout, fit))
        return replace(result, notes=result.notes + [f"The job's own fit: {check}."] * bool(check))

    # The job's --sample-size was for its training.
    found = _assess_each(work, _draw(work, replace(work.settings, sample_size=None)), assess)
    seconds = round(time.monotonic() - started, 2)
    return Evaluation(summary.input, *found, work.arrangement.copied, seconds)


def _strategy(group: PlannedGroup) -> Strategy:
    return STRATEGIES.get(group.layout.kind, BY_ROWS)


def _draw(work: Workload, settings: Settings) -> list[EvaluationSample]:
    return [_strategy(x).sample.draw_from(x, settings) for x in work.groups[:MOST_GROUPS]]


def _assess_each(
    work: Workload, samples: list[EvaluationSample], assess: Callable[..., GroupResult]
) -> tuple[list[GroupResult], dict[str, str]]:
    """Also gives the groups that are left out, with the reason."""
    results, skipped = [], {}
    for group, sample in itertools.zip_longest(work.groups, samples):
        try:
            if sample is None:
                raise TooLittle(f"Only the {MOST_GROUPS} largest are. Name others with --var.")
            results.append(assess(group, sample))
        except TooLittle as reason:
            skipped[listing((p.variable.name for p in group.layout.parts), most=3)] = (
                reason.for_command
            )
    return results, skipped
