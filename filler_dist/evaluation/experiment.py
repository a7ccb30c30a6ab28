"""The experiment: keep some data from the fits, hide cells in it, fill them, and score."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.display.text import printable
from filler_dist.errors import listing
from filler_dist.evaluation.candidates import Fill, OwnFill, TrainingSet
from filler_dist.evaluation.design import TooLittle
from filler_dist.evaluation.downstream import LabelStudy
from filler_dist.evaluation.holdouts import HoldoutStrategy
from filler_dist.evaluation.patterns import PATTERNS
from filler_dist.evaluation.results import Fills, GroupResult, PlotData, Trial
from filler_dist.evaluation.sample import spread_out
from filler_dist.evaluation.scores import Scorecard
from filler_dist.methods.base import Loading

LATENT_ROWS = 2000


class Experiment:
    def __init__(self, holdout: HoldoutStrategy, executor: Executor) -> None:
        self.holdout, self.executor = holdout, executor
        self.sample, self.design = holdout.sample, holdout.design
        self.training = holdout.training_set()
        self.fills: dict[str, Fill] = {}

    def run(self, study: LabelStudy | None = None) -> GroupResult:
        sample, design, holdout = self.sample, self.design, self.holdout
        card, planned, trials = Scorecard(sample), design.trials(sample), []
        is_scored = np.asarray(holdout.scored.any(axis=1))
        if planned and not design.refit and holdout.scored.any():
            self._fit(self.training, self._draws_at(design.shown_rate))
        shown: dict[tuple[str, float], list[Fills]] = {}
        with self.executor.reporter.stage("Score", "trials") as advance:
            for done, (pattern, rate) in enumerate(planned, 1):
                masks, share = self._trial(pattern, rate)
                if masks:
                    fills, downstream = Fills.join(masks), study.score(masks[0]) if study else {}
                    trial = card.trial(pattern, share, fills, downstream)
                    trials.append(card.with_fidelity(trial, fills, len(masks) * is_scored))
                    last = {(pattern, share): masks}
                    shown |= last if rate == design.shown_rate else {}
                advance(done, len(planned))
        if not trials:
            raise TooLittle(
                "No cell was hidden that a fit could fill. own needs gaps that differ from row to "
                "row, dependent needs two columns, and --max-gap leaves long gaps. Choose another "
                "--pattern or --rate."
            )
        gaps, shown = sample.to_fill.sum(), shown or last  # the middle rate may have hidden nothing
        joined = {trial: Fills.join(masks) for trial, masks in shown.items()}
        return GroupResult(
            variables=[part.variable.name for part in sample.layout.parts],
            unit=card.unit,
            rows=sample.total_rows,
            sample_rows=len(sample.values),
            sample=sample.describe(),
            gap_share=float(gaps / (gaps + sample.may_hide.sum())),
            trials=trials,
            notes=[*holdout.notes, *self._notes(trials)],
            plot_data=PlotData(sample, joined, [x[0] for x in shown.values()], holdout.scored),
            training_rows=holdout.training_rows,
            scored_rows=int(is_scored.sum()),
            protocol=holdout.protocol(),
            unhidden=study.unhidden if study else None,
            series=sample.layout.finding,
        )

    def _draws_at(self, rate: float) -> int:
        return 0 if self.sample.images else self.design.draws_at(rate)

    def _fit(self, training: TrainingSet, draws: int) -> None:
        for name, candidate in self.holdout.candidates.items():
            if candidate.learns:
                size = self.holdout.describe(training)
                self.executor.reporter.say(f"Fitting {printable(name)} to {size}.")
            chosen = candidate.drawing() if draws else candidate
            self.fills[name] = chosen.fit(training, self.executor)

    def _trial(self, pattern: str, rate: float) -> tuple[list[Fills], float]:
        """The fills of its masks that had cells to score, and its rate."""
        holdout, masks, cells, tried = self.holdout, [], 0, 0
        for number in holdout.masks:
            hidden, tried = holdout.mask(pattern, rate, number), tried + 1
            if fills := self._fill(hidden, self._draws_at(rate)):
                masks.append(fills)
                cells += int(fills.cells.sum())
            if self.design.refit or holdout.is_enough(cells, hidden):
                break
        return masks, rate if PATTERNS[pattern].has_rate else holdout.share(cells / tried, hidden)

    def _fill(self, hidden: np.ndarray, draws: int) -> Fills | None:
        holdout, truth = self.holdout, self.sample.values
        training = holdout.training_set(hidden) if self.design.refit else self.training
        gappy = np.where(hidden, np.nan, truth)
        means = np.broadcast_to(holdout.means(training, gappy), gappy.shape)
        cells = hidden & holdout.scored & ~np.isnan(means)
        if not len(index := np.flatnonzero(cells.any(axis=1))):
            return None
        if self.design.refit:
            self._fit(training, draws)
        hidden, gaps = (mask[index] for mask in holdout.shown(hidden, cells))
        truth, means, scored = truth[index], means[index], cells[index]
        rows, std, drawn = {}, {}, {}
        for name, fill in self.fills.items():
            answer = fill(gappy, index)
            # A rival may neither leave a gap that a job would fill, nor fill one that it leaves.
            filled = np.where(np.isnan(answer.values) | np.isnan(means), means, answer.values)
            rows[name] = np.where(gaps, filled, truth)
            if answer.std is not None:
                std[name] = answer.std
            if draws and isinstance(fill, OwnFill) and fill.can_draw:
                each = (fill.draw(gappy, index, number) for number in range(draws))
                drawn[name] = np.array([np.where(np.isnan(x), means, x)[scored] for x in each])
        lengths = self.sample.gap_lengths(gappy, cells)
        own = None if lengths is None else lengths[index]
        return Fills(index, scored, hidden, rows, std, own, drawn)

    def _notes(self, trials: list[Trial]) -> Iterator[str]:
        if idle := [x for x in self.design.patterns if all(t.pattern != x for t in trials)]:
            yield f"No cell was hidden by {listing(idle)}."
        ours = {name: fill.model for name, fill in self.fills.items() if isinstance(fill, OwnFill)}
        learners = (name for name in ours if self.holdout.candidates[name].learns)
        if means := [name for name in learners if not ours[name].is_trained]:
            yield f"With no other column to learn from, the mean stands in for {listing(means)}."
        has_draws = any(trial.draws for trial in trials)
        if self.design.draws and not has_draws:
            yield "No method could draw from this data, so only single fills were scored."
        if self.sample.layout.label and has_draws:
            yield "These draws did not see the label. Those of a job do."


def with_latent(result: GroupResult, fills: Iterable[Fill]) -> GroupResult:
    """Add `filler`'s latent map, with the search for a row that has a typical number of cells."""
    models = (fill.model for fill in fills if isinstance(fill, OwnFill))
    if not (model := next((x for x in models if x.fits[0].abilities.has_latent_plane), None)):
        return result
    from filler_dist.methods.filler.latent import LatentSearch  # which imports torch

    plot_data, sample = result.plot_data, result.plot_data.sample
    shown = plot_data.real or plot_data.hidden[result.lead.pattern, result.lead.rate]
    gappy = np.where(shown.cells, np.nan, sample.values[shown.index])
    left = (~np.isnan(gappy)).sum(axis=1)
    row = gappy[np.abs(left - np.median(left[left >= min(1, left.max())])).argmin()]
    placed = spread_out(sample.usable, LATENT_ROWS)
    rows, labels = sample.values[placed], sample.labels[placed]
    (fit,) = model.fits
    atlas, paper = (fit.load_expanded(Loading("cpu", x, model.decoder)) for x in ("atlas", "paper"))
    rows, row = map(fit.for_method, (rows, row[None]))
    latent = LatentSearch.of(atlas, paper, rows, labels, row)
    return replace(result, plot_data=replace(plot_data, latent=latent))
