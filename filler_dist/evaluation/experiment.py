"""The experiment: keep some rows from the fits, hide cells in them, fill, and score."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.display.text import printable
from filler_dist.errors import listing
from filler_dist.evaluation.candidates import (
    LINEAR,
    Candidate,
    Fill,
    OwnFill,
    OwnModel,
    TrainingSet,
)
from filler_dist.evaluation.decoded import as_written
from filler_dist.evaluation.design import Design, TooLittle, TrialFills, conclude
from filler_dist.evaluation.labels import LabelStudy, obstacle_to_study, spread_out
from filler_dist.evaluation.results import BASELINE, Fills, GroupResult
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.methods.base import Loading

# A small sample, or a sparse pattern, is drawn again until there is enough to judge by.
ENOUGH_CELLS, MOST_DRAWS = 2000, 30
FEWEST_ROWS = 3  # to fit
LATENT_ROWS = 2000


@dataclass
class Experiment:
    sample: EvaluationSample
    scored: np.ndarray  # (n,) the rows in which cells are hidden and scored
    candidates: dict[str, Candidate]
    design: Design
    executor: Executor
    with_study: bool = True
    fills: dict[str, Fill] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        sample: EvaluationSample,
        candidates: dict[str, Candidate],
        design: Design,
        run: Executor,
    ) -> Self:
        return cls(sample, sample.scored_rows(design.seed), candidates, design, run)

    def run(self) -> GroupResult:
        sample, design = self.sample, self.design
        self._check_rows()
        notes, study = [], None
        if sample.layout.label and self.with_study:
            if obstacle := obstacle_to_study(sample, self._apart, self.scored):
                notes.append(obstacle)
            else:
                study = LabelStudy(
                    sample, self._training_set, self._apart, self.scored, design.seed
                )
        if design.trials(sample) and not design.refit:
            self._fit(self._training_set)
        result = conclude(sample, design, partial(self._attempt, study), self.executor.reporter)
        result = replace(
            result,
            training_rows=int((sample.may_fit if design.refit else self._apart).sum()),
            scored_rows=int(self.scored.sum()),
            protocol=self._protocol(),
            unhidden=study.unhidden if study else None,
            notes=[*notes, *result.notes, *self._notes()],
        )
        return with_latent(result, self.fills.values())

    @cached_property
    def _apart(self) -> np.ndarray:
        """(n,) the rows that may be fitted, and are not scored."""
        return self.sample.may_fit & self.sample.usable & ~self.scored

    @cached_property
    def _training_set(self) -> TrainingSet:
        return self._teach(self.sample.values, self._apart)

    def _teach(self, values: np.ndarray, rows: np.ndarray) -> TrainingSet:
        sample = self.sample
        return TrainingSet.of(sample.layout, values[rows], sample.positions[rows])

    def _check_rows(self) -> None:
        if not self.scored.any() or self._apart.sum() < FEWEST_ROWS:
            raise TooLittle(
                f"The sample has {self._apart.sum():,} rows to fit and {self.scored.sum():,} to "
                f"score, and an evaluation needs {FEWEST_ROWS} and 1. Check --sample-dims, "
                "--label, --max-missing and --fit-rows, or raise --sample-size."
            )

    def _fit(self, training_set: TrainingSet) -> None:
        for name, candidate in self.candidates.items():
            if name not in (LINEAR, BASELINE) and not isinstance(candidate, OwnModel):
                self.executor.reporter.say(
                    f"Fitting {printable(name)} to {len(training_set.rows):,} rows."
                )
            self.fills[name] = candidate.fit(training_set, self.sample, self.executor)

    def _attempt(self, study: LabelStudy | None, pattern: str, rate: float) -> TrialFills | None:
        seed, drawn, cells, draws = self.design.seed_of(pattern, rate), [], 0, 0
        while cells < ENOUGH_CELLS and draws < (1 if self.design.refit else MOST_DRAWS):
            draws += 1
            if fills := self._fill(self.sample.draw(pattern, rate, [*seed, draws])):
                drawn.append(fills)
                cells += int(fills.cells.sum())
        if not drawn:
            return None
        share = cells / draws / int(self.sample.may_hide[self.scored].sum())
        return TrialFills(Fills.join(drawn), share, study.score_fills(drawn[0]) if study else {})

    def _fill(self, hidden: np.ndarray) -> Fills | None:
        """Rows that are not scored lose cells too, or interpolation would have it too easy."""
        sample = self.sample
        gappy = np.where(hidden, np.nan, sample.values)
        training_set = (
            self._teach(gappy, sample.may_fit) if self.design.refit else self._training_set
        )
        # A column that the fits never observed would stay missing.
        cells = hidden & self.scored[:, None] & (training_set.means.statistics.count > 0)
        if not len(index := np.flatnonzero(cells.any(axis=1))):
            return None
        if self.design.refit:
            self._fit(training_set)
        truth, cells = sample.values[index], cells[index]
        means = as_written(training_set.means.means, sample.layout, training_set.means)
        answers = {name: fill(gappy, index) for name, fill in self.fills.items()}
        rows = {name: np.where(cells, x.or_else(means), truth) for name, x in answers.items()}
        std = {name: x.std for name, x in answers.items() if x.std is not None}
        return Fills(index, cells, cells, rows, std)

    def _notes(self) -> Iterator[str]:
        ours = {name: fill.model for name, fill in self.fills.items() if isinstance(fill, OwnFill)}
        if means := [
            n for n, x in ours.items() if x.settings.abilities.learns and not x.is_trained
        ]:
            yield f"With no other column to learn from, the mean stands in for {listing(means)}."

    def _protocol(self) -> str:
        scored = f"{self.scored.sum():,}"
        if self.design.refit:
            return (
                "Each method was fitted anew in each trial, after the cells were hidden, and "
                f"scored in {scored} rows."
            )
        return (
            f"Each method was fitted once, to {self._apart.sum():,} rows, and scored in {scored} "
            "others, which no fit saw."
        )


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
    rows, row = (fit.expand(fit.to_codes(x)) for x in (rows, row[None]))
    latent = LatentSearch.of(atlas, paper, rows, labels, row)
    return replace(result, plot_data=replace(plot_data, latent=latent))
