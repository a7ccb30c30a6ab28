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
from filler_dist.evaluation.experiment import Experiment, with_latent
from filler_dist.evaluation.fill_report import JobModel
from filler_dist.evaluation.grid_sample import GridSample
from filler_dist.evaluation.holdouts import HoldoutStrategy, SingleCells, WholeRows, WholeStretches
from filler_dist.evaluation.patterns import PATTERNS
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.evaluation.series_sample import SeriesSample
from filler_dist.evaluation.summary import Evaluation
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.screening import Screening
from filler_dist.layouts.series.layout import SeriesLayout
from filler_dist.model.fit import TILES
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.pipeline.draws import check_layouts_draw
from filler_dist.results.summary import Summary
from filler_dist.settings import Settings
from filler_dist.source import Source

MOST_GROUPS = 8  # each keeps its sample, for the plots


class Strategy(NamedTuple):
    sample: type[EvaluationSample]
    holdout: Callable[[Any, dict[str, Candidate], Design], HoldoutStrategy]
    report: Callable[[JobModel, Any], GroupResult]


# Other layouts are judged as rows.
BY_ROWS = Strategy(EvaluationSample, WholeRows, fill_report.in_rows)
STRATEGIES = {
    TILES: Strategy(GridSample, SingleCells, fill_report.in_cells),
    SeriesLayout.kind: Strategy(SeriesSample, WholeStretches, fill_report.in_stretches),
}


def compare(
    work: Workload, candidates: dict[str, Candidate], design: Design, settings: Settings
) -> tuple[list[GroupResult], dict[str, str]]:
    kinds = [(_strategy(group).sample, group.layout) for group in work.groups]
    suited = [x for x in PATTERNS if any(kind.may_suit(x, layout) for kind, layout in kinds)]
    if name := next((name for name in design.patterns if name not in suited), None):
        need = "that are images or grids" if PATTERNS[name].needs_images else "and not tiles"
        raise InputError(f"--pattern {name} needs rows {need}. Choose from: {listing(suited)}.")

    def assess(group: PlannedGroup, sample: EvaluationSample) -> GroupResult:
        holdout = _strategy(group).holdout(sample, candidates, design)
        experiment = Experiment(holdout, work.executor)
        return with_latent(experiment.run(holdout.study()), experiment.fills.values())

    samples = _draw(work, settings)
    if design.draws:
        check_layouts_draw(sample.layout for sample in samples if sample.images)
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
        own = for_this_machine(model.fits[group.number], work.settings, model.decoder)
        job = JobModel(group, own, is_given, is_foreign, open_output)
        return _strategy(group).report(job, sample)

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
            results.append(result := assess(group, sample))
            if work.settings.max_gap:
                result.notes.append(sample.on_max_gap)
        except TooLittle as reason:
            names = listing((part.variable.name for part in group.layout.parts), most=3)
            skipped[names] = reason.for_command
    return results, skipped
