"""The experiment on a cube: keep some cells from the fits, and score only among those.

A cube has too few steps to keep whole ones back. A tiled fit also learns from its input's gaps, so
it must see gaps like those that it is tried on.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.display.text import printable
from filler_dist.evaluation.candidates import Candidate
from filler_dist.evaluation.design import Design, TooLittle, TrialFills, conclude
from filler_dist.evaluation.experiment import with_latent
from filler_dist.evaluation.grid.candidates import AsRows, GridFill, Lineup
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.results import FEWEST_OWN_CELLS, Fills, GroupResult
from filler_dist.evaluation.sample import DEFAULT_CELLS

WITHHELD_SHARE = 0.15  # at least, so that the other trials have enough to score
# A small grid has few clouds, so a trial that may score only some of them is drawn again.
ENOUGH_CELLS, MOST_DRAWS = 20_000, 10


@dataclass
class GridExperiment:
    sample: GridSample
    candidates: dict[str, Candidate]
    design: Design
    executor: Executor
    fills: dict[str, GridFill] = field(default_factory=dict)

    def run(self) -> GroupResult:
        sample, design = self.sample, self.design
        self._check_cells()
        self.fills |= self._lineup.ready
        if self._lineup.learners and not design.refit and self._withheld.any():
            self._fit(self._withheld)
        result = conclude(sample, design, self._attempt, self.executor.reporter)
        result = replace(
            result,
            training_rows=int(sample.may_fit.sum()),
            scored_rows=int(self._withheld.any(axis=1).sum()),
            protocol=self._protocol(),
            notes=[*self._lineup.absent, *result.notes],
        )
        as_rows = (fill.tables for fill in self.fills.values() if isinstance(fill, AsRows))
        return with_latent(result, [fill for tables in as_rows for *_, fill in tables])

    @cached_property
    def _lineup(self) -> Lineup:
        return Lineup.of(self.candidates, self.sample)

    @cached_property
    def _withheld(self) -> np.ndarray:
        """(n, d) the cells that may be scored. All of those that the verdict rests on are."""
        sample, design = self.sample, self.design
        if not sample.may_fit.all():
            return sample.may_hide & ~sample.may_fit[:, None]
        if design.refit or not self._lineup.learners:
            return sample.may_hide
        withheld, scored = np.zeros((2, *sample.values.shape), bool)
        enough = max(FEWEST_OWN_CELLS, WITHHELD_SHARE * sample.may_hide.sum())
        for trial in sorted(design.trials(sample), key=lambda t: t[1] != design.shown_rate):
            hidden = self._draw(*trial)
            cells = hidden & sample.reachable(np.where(hidden, np.nan, sample.values))
            withheld |= hidden & cells.any()
            scored |= cells
            if scored.sum() >= enough:
                break
        return withheld

    def _check_cells(self) -> None:
        cube = self.sample.cube
        if not self.sample.may_hide.any():
            raise TooLittle(
                "The sample has no observed cell that could be hidden. Check --keep-missing, "
                "--missing and --fit-rows, or raise --sample-size."
            )
        if len(cube.times) == 1 and not cube.fills_unseen:
            raise TooLittle(
                "A single scene has no other step to tell gaps from land by. Only guided fills "
                "it: with a mask in --keep-missing, or with --empty-rows fill."
            )

    def _draw(self, pattern: str, rate: float, number: int = 0) -> np.ndarray:
        return self.sample.draw(pattern, rate, [*self.design.seed_of(pattern, rate), number])

    def _fit(self, withheld: np.ndarray) -> None:
        unseen = withheld | ~self.sample.may_fit[:, None]
        left = np.where(unseen, np.nan, self.sample.values)
        if not (cells := np.count_nonzero(~np.isnan(left))):
            raise TooLittle("No cell is left to fit. Choose a lower --rate.")
        for name, learner in self._lineup.learners.items():
            self.executor.reporter.say(f"Fitting {printable(name)} to {cells:,} cells.")
            self.fills[name] = learner(left, self.executor)

    def _attempt(self, pattern: str, rate: float) -> TrialFills | None:
        drawn, cells, enough = [], 0, min(ENOUGH_CELLS, self._withheld.sum())
        for number in range(int(np.clip(DEFAULT_CELLS // self._withheld.size, 1, MOST_DRAWS))):
            if fills := self._fill(hidden := self._draw(pattern, rate, number)):
                drawn.append(fills)
                cells += int(fills.cells.sum())
            if cells >= enough or self.design.refit or not (hidden & ~self._withheld).any():
                break
        share = float(hidden.sum() / self.sample.may_hide.sum())
        return TrialFills(Fills.join(drawn), share) if drawn else None

    def _fill(self, hidden: np.ndarray) -> Fills | None:
        sample = self.sample
        gappy = np.where(hidden, np.nan, sample.values)
        todo = (hidden | sample.to_fill) & sample.reachable(gappy)
        cells = hidden & todo & self._withheld
        if not len(index := np.flatnonzero(cells.any(axis=1))):
            return None
        if self.design.refit:
            self._fit(hidden)
        means, rows, std = self._lineup.means(gappy), {}, {}
        for name in (name for name in self.candidates | self.fills if name in self.fills):
            answer = means if self.fills[name] is self._lineup.means else self.fills[name](gappy)
            rows[name] = np.where(todo, answer.or_else(means.values), gappy)[index]
            if answer.std is not None:
                std[name] = answer.std[index]
        return Fills(index, cells[index], hidden[index], rows, std)

    def _protocol(self) -> str:
        if not (fitted := self.sample.may_fit).all():
            return (
                f"Fits and means saw only the {fitted.sum():,} steps of --fit-rows. Cells were "
                f"scored in the {(~fitted).sum():,} others."
            )
        if not self._lineup.learners:
            return "Each cell's mean was taken after the cells were hidden."
        if self.design.refit:
            return "Each method was fitted anew in each trial, after the cells were hidden."
        return (
            f"Each method was fitted once, without {self._withheld.sum():,} of the "
            f"{self.sample.may_hide.sum():,} observed cells. Only those were scored."
        )
