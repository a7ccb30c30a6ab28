"""The ways to keep what is scored from the fits: in rows, in stretches, or cell by cell."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from filler_dist.evaluation.candidates import SPATIAL, Candidate, Fixed, TrainingSet
from filler_dist.evaluation.decoded import BY_MEANS
from filler_dist.evaluation.design import Design, LeftOut, TooLittle
from filler_dist.evaluation.downstream import LabelStudy
from filler_dist.evaluation.grid_sample import GridSample
from filler_dist.evaluation.results import FEWEST_OWN_CELLS
from filler_dist.evaluation.sample import DEFAULT_CELLS, EvaluationSample
from filler_dist.evaluation.series_sample import SeriesSample

SCORED_SHARE, STRETCHES = 0.25, 25  # of the rows
SERIES_ROWS, FEWEST_STRETCHES = 250, 3  # a series is held out in stretches that outlast outages
FEWEST_TRAINING_ROWS = 3
HELD_OUT_SHARE = 0.15  # of a cube's cells at least, so that the other trials have enough to score
# A small sample, or a sparse pattern, is masked again until there is enough to judge by.
ENOUGH_CELLS, MOST_MASKS = 2000, 30
ENOUGH_SERIES_CELLS = 8000  # which are only some 200 outages
# So is a trial that may score only some of a small cube's few clouds.
ENOUGH_CUBE_CELLS, MOST_CUBE_MASKS = 20_000, 10


class HoldoutStrategy(ABC):
    """It raises `TooLittle` for a sample that cannot be split."""

    scored: np.ndarray  # the cells that may be scored; it broadcasts to (n, d)
    masks: range  # the numbers of the most masks in a trial
    training_rows: int

    def __init__(
        self, sample: EvaluationSample, candidates: dict[str, Candidate], design: Design
    ) -> None:
        self.sample, self.candidates, self.design = sample, candidates, design
        self.notes: list[str] = []

    @abstractmethod
    def training_set(self, hidden: np.ndarray | None = None) -> TrainingSet:
        """All but the holdout or, for a fit within a trial, all but its `hidden` cells."""

    @abstractmethod
    def describe(self, training: TrainingSet) -> str:
        """The size of a training set that is about to be fitted."""

    @abstractmethod
    def means(self, training: TrainingSet, gappy: np.ndarray) -> np.ndarray:
        """A job's fills with means, which broadcast to (n, d). NaN where it would leave a gap."""

    @abstractmethod
    def shown(self, hidden: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In the rows that are kept of a mask, the cells that count as hidden, and as gaps."""

    @abstractmethod
    def is_enough(self, cells: int, hidden: np.ndarray) -> bool:
        """Whether a trial ends with this many scored cells, after the mask `hidden`."""

    @abstractmethod
    def share(self, cells_per_mask: float, hidden: np.ndarray) -> float:
        """Of the observed cells, that such a mask hides."""

    @abstractmethod
    def protocol(self) -> str:
        """What the fits saw, in words."""

    def study(self) -> LabelStudy | None:
        return None

    def mask(self, pattern: str, rate: float, number: int) -> np.ndarray:
        return self.sample.draw(pattern, rate, [*self.design.seed_of(pattern, rate), number])

    def _admit(
        self, candidates: dict[str, Candidate], adapt: Callable[[Candidate], Candidate]
    ) -> None:
        for name, candidate in candidates.items():
            try:
                self.candidates[name] = adapt(candidate)
            except LeftOut as reason:
                self.notes.append(f"{name} is left out: {reason}.")


class WholeRows(HoldoutStrategy):
    """Rows that are not scored lose cells too, or interpolation would have it too easy."""

    def __init__(
        self,
        sample: EvaluationSample,
        candidates: dict[str, Candidate],
        design: Design,
        scored: np.ndarray | None = None,
    ) -> None:
        super().__init__(sample, candidates, design)
        self.rows = scored_rows(sample, design.seed) if scored is None else scored
        self.others = sample.may_fit & sample.usable & ~self.rows
        if not self.rows.any() or self.others.sum() < FEWEST_TRAINING_ROWS:
            raise TooLittle(
                f"The sample has {self.others.sum():,} rows to fit and {self.rows.sum():,} to "
                f"score, and an evaluation needs {FEWEST_TRAINING_ROWS} and 1. Check "
                "--sample-dims, --label, --max-missing and --fit-rows, or raise --sample-size."
            )
        self.scored, self.masks = self.rows[:, None], range(1, MOST_MASKS + 1)
        self.training_rows = int((sample.may_fit if design.refit else self.others).sum())
        self._training_set = TrainingSet(sample, sample.values, np.flatnonzero(self.others))

    def training_set(self, hidden: np.ndarray | None = None) -> TrainingSet:
        if hidden is None:
            return self._training_set
        gappy = np.where(hidden, np.nan, self.sample.values)
        return TrainingSet(self.sample, gappy, np.flatnonzero(self.sample.may_fit))

    def describe(self, training: TrainingSet) -> str:
        return f"{len(training.index):,} rows"

    def means(self, training: TrainingSet, gappy: np.ndarray) -> np.ndarray:
        return training.means

    def shown(self, hidden: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return cells, cells

    def is_enough(self, cells: int, hidden: np.ndarray) -> bool:
        return cells >= ENOUGH_CELLS

    def share(self, cells_per_mask: float, hidden: np.ndarray) -> float:
        return cells_per_mask / int(self.sample.may_hide[self.rows].sum())

    def protocol(self) -> str:
        if self.design.refit:
            return (
                "Each method was fitted anew in each trial, after the cells were hidden, and "
                f"scored in {self.rows.sum():,} rows."
            )
        return (
            f"Each method was fitted once, to {self.others.sum():,} rows, and scored in "
            f"{self.rows.sum():,} others, which no fit saw."
        )

    def study(self) -> LabelStudy | None:
        try:
            if self.sample.layout.label:
                return LabelStudy(self._training_set, self.others, self.rows, self.design.seed)
        except LeftOut as reason:
            self.notes.append(f"No downstream study: {reason}.")
        return None


class WholeStretches(WholeRows):
    """To a fit, the scored stretches are absent rows. A fill sees them amid their neighbours."""

    sample: SeriesSample

    def __init__(
        self, sample: SeriesSample, candidates: dict[str, Candidate], design: Design
    ) -> None:
        count = np.clip(
            SCORED_SHARE * sample.usable.sum() // SERIES_ROWS, FEWEST_STRETCHES, STRETCHES
        )
        super().__init__(sample, {}, design, scored_rows(sample, design.seed, int(count)))
        self.masks = self.masks[: max(1, DEFAULT_CELLS // sample.values.size)]
        self._admit(candidates, lambda candidate: candidate.on_series(sample))

    def means(self, training: TrainingSet, gappy: np.ndarray) -> np.ndarray:
        sample, means = self.sample, training.means
        if sample.splits_steps:
            own = sample.station_means(gappy)
            means = np.where(np.isnan(own + means), means, own)
        return np.where(sample.left(gappy, sample.may_hide & self.scored), np.nan, means)

    def is_enough(self, cells: int, hidden: np.ndarray) -> bool:
        return cells >= ENOUGH_SERIES_CELLS


def scored_rows(sample: EvaluationSample, seed: int, most: int = STRETCHES) -> np.ndarray:
    """(n,) the rows to keep from the fits: those outside --fit-rows, else some stretches.

    Scattered rows would each have their neighbours in the fit, even in a long outage.
    """
    if (outside := sample.usable & ~sample.may_fit).any():
        return outside
    rng, scored = np.random.default_rng([seed, 4]), np.zeros(len(sample.values), bool)
    usable = np.flatnonzero(sample.usable)
    stretches = max(1, min(most, int(len(usable) * SCORED_SHARE)))
    for share in np.array_split(usable, stretches):
        length = round(len(share) * SCORED_SHARE)
        start = rng.integers(len(share) - length + 1)
        scored[share[start : start + length]] = True
    return scored


class SingleCells(HoldoutStrategy):
    """A cube has too few steps to hold out whole ones.

    A tiled fit also learns from its input's gaps, so it must see gaps like those of the trials.
    """

    sample: GridSample

    def __init__(
        self, sample: GridSample, candidates: dict[str, Candidate], design: Design
    ) -> None:
        super().__init__(sample, {}, design)
        if not sample.may_hide.any():
            raise TooLittle(
                "The sample has no observed cell that could be hidden. Check --keep-missing, "
                "--missing and --fit-rows, or raise --sample-size."
            )
        if len(sample.cube.times) == 1 and not sample.cube.fills_unseen:
            raise TooLittle(
                "A single scene has no other step to tell gaps from land by. Only guided fills "
                "it: with a mask in --keep-missing, or with --empty-rows fill."
            )
        self._admit(candidates, lambda candidate: candidate.on_cube(sample))
        if SPATIAL not in candidates:
            self.candidates[SPATIAL] = Fixed(sample.across_space)
        self._any_learns = any(candidate.learns for candidate in self.candidates.values())
        self._mean_model = sample.decoded(sample.values).fit(BY_MEANS)
        self.scored, self.training_rows = self._hold_out(), int(sample.may_fit.sum())
        self.masks = range(np.clip(DEFAULT_CELLS // sample.values.size, 1, MOST_CUBE_MASKS))

    def _hold_out(self) -> np.ndarray:
        """It takes in all the cells that the verdict rests on."""
        sample, design = self.sample, self.design
        if not sample.may_fit.all():
            return sample.may_hide & ~sample.may_fit[:, None]
        if design.refit or not self._any_learns:
            return sample.may_hide
        held_out, scored = np.zeros((2, *sample.values.shape), bool)
        enough = max(FEWEST_OWN_CELLS, HELD_OUT_SHARE * sample.may_hide.sum())
        for trial in sorted(design.trials(sample), key=lambda t: t[1] != design.shown_rate):
            hidden = self.mask(*trial, 0)
            cells = hidden & ~np.isnan(self._cell_means(np.where(hidden, np.nan, sample.values)))
            held_out |= hidden & cells.any()
            scored |= cells
            if scored.sum() >= enough:
                break
        return held_out

    def training_set(self, hidden: np.ndarray | None = None) -> TrainingSet:
        unseen = (self.scored if hidden is None else hidden) | ~self.sample.may_fit[:, None]
        left = np.where(unseen, np.nan, self.sample.values)
        return TrainingSet(self.sample, left, np.arange(len(left)))

    def describe(self, training: TrainingSet) -> str:
        if not (cells := np.count_nonzero(~np.isnan(training.values))):
            raise TooLittle("No cell is left to fit. Choose a lower --rate.")
        return f"{cells:,} cells"

    def means(self, training: TrainingSet, gappy: np.ndarray) -> np.ndarray:
        return self._cell_means(gappy)

    def _cell_means(self, gappy: np.ndarray) -> np.ndarray:
        data = self.sample.decoded(gappy)
        # A fill takes all statistics anew but an angle's range, which hidden cells must not widen.
        model = data.fit(BY_MEANS) if self.sample.schema.angles else self._mean_model
        return data.fill(model).values

    def shown(self, hidden: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return hidden, hidden | self.sample.to_fill

    def is_enough(self, cells: int, hidden: np.ndarray) -> bool:
        is_scored_in_full = not (hidden & ~self.scored).any()
        return is_scored_in_full or cells >= min(ENOUGH_CUBE_CELLS, self.scored.sum())

    def share(self, cells_per_mask: float, hidden: np.ndarray) -> float:
        return float(hidden.sum() / self.sample.may_hide.sum())

    def protocol(self) -> str:
        if not (fitted := self.sample.may_fit).all():
            return (
                f"Fits and means saw only the {fitted.sum():,} steps of --fit-rows. Cells were "
                f"scored in the {(~fitted).sum():,} others."
            )
        if not self._any_learns:
            return "Each cell's mean was taken after the cells were hidden."
        if self.design.refit:
            return "Each method was fitted anew in each trial, after the cells were hidden."
        return (
            f"Each method was fitted once, without {self.scored.sum():,} of the "
            f"{self.sample.may_hide.sum():,} observed cells. Only those were scored."
        )
