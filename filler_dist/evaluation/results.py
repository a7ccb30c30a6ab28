"""What an evaluation finds, as data."""

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from filler_dist.evaluation.decoded import Answer
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.methods import MEAN

if TYPE_CHECKING:
    from filler_dist.methods.filler.latent import LatentSearch

Outcome = dict[str, dict[str, float]]  # of the downstream study: by model, then by score

BASELINE = MEAN.name  # the candidate that all others are measured against
FEWEST_OWN_CELLS = 100  # on fewer, the data's own pattern is too noisy to decide the verdict


@dataclass(frozen=True)
class Score:
    """One method's scores in one trial. Those that do not apply are None."""

    error: float  # the RMSE, where a category's wrong level counts 1
    rmse: float | None
    mae: float | None
    accuracy: float | None
    psnr: float | None
    ssim: float | None
    coverage: float | None  # of the method's 90% intervals
    columns: dict[str, dict[str, float]]  # in their own units; an image is one
    downstream: Outcome | None
    by_length: dict[str, "BandScore"] | None = None  # in series, by the length of the gap
    single: "Fidelity | None" = None  # of this fill; images and cubes have none
    draws: "Fidelity | None" = None  # of the method's draws
    # On maps, for each variable and in its own units.
    by_depth: dict[str, "Bands"] | None = None
    by_date: dict[str, "Bands"] | None = None


@dataclass(frozen=True)
class Fidelity:
    """How well a single fill, or a method's draws on average, would serve statistics."""

    crps: float  # in the unit of `Score.error`
    variance_kept: float | None  # by the median column of numbers that lost cells
    correlation_error: float | None  # the mean absolute one
    columns: dict[str, dict[str, float]]  # each one's CRPS in its own units, and variance kept


@dataclass(frozen=True)
class BandScore:
    """`Score`'s, at one length of gap, depth or date. Real gaps count towards the first two."""

    cells: int
    error: float
    coverage: float | None


Bands = dict[str, BandScore]


@dataclass(frozen=True)
class Comparison:
    """Wilcoxon's signed-rank test on two methods' errors in each row. `better` has less in all."""

    better: str
    worse: str
    p_value: float
    rows_won: int
    rows_lost: int


@dataclass(frozen=True)
class Trial:
    """One pattern at one rate, which for `own` is the share of observed cells that it hid."""

    pattern: str
    rate: float
    cells: int
    scores: dict[str, Score]  # by method
    wilcoxon: list[Comparison]
    draws: int = 0  # that were scored, of each method that has them

    @property
    def ranking(self) -> list[str]:
        """The methods, best first. The mean wins a tie."""
        return sorted(self.scores, key=lambda name: (self.scores[name].error, name != BASELINE))

    def compare(self, first: str, second: str) -> Comparison:
        return next(c for c in self.wilcoxon if {c.better, c.worse} == {first, second})


@dataclass(frozen=True)
class Fills:
    """Some rows of the sample, the cells that were filled, and what each method put there."""

    index: np.ndarray  # (k,) a row comes once for each mask that hid a cell of it
    cells: np.ndarray  # (k, d) those that are scored
    hidden: np.ndarray  # (k, d) those, and any that a fit saw or that stay missing
    rows: dict[str, np.ndarray]  # (k, d) by method
    std: dict[str, np.ndarray] = field(default_factory=dict)  # of the methods that were asked
    lengths: np.ndarray | None = None  # (k, d) in series, each cell's place in `LENGTH_NAMES`
    draws: dict[str, np.ndarray] = field(default_factory=dict)  # (m, cells) in the order of `cells`

    @classmethod
    def of_real(cls, sample: EvaluationSample, method: str, filled: Answer) -> Self | None:
        """From one method's (n, d) rows, unless it filled no gap."""
        cells = np.isnan(sample.values) & ~np.isnan(filled.values)
        if not len(index := np.flatnonzero(cells.any(axis=1))):
            return None
        lengths, cells = sample.gap_lengths(sample.values, cells), cells[index]
        std = {} if filled.std is None else {method: filled.std[index]}
        own = None if lengths is None else lengths[index]
        return cls(index, cells, cells, {method: filled.values[index]}, std, own)

    @classmethod
    def join(cls, masks: list[Self]) -> Self:
        lengths = [x.lengths for x in masks if x.lengths is not None]
        return cls(
            np.concatenate([x.index for x in masks]),
            np.concatenate([x.cells for x in masks]),
            np.concatenate([x.hidden for x in masks]),
            {name: np.concatenate([x.rows[name] for x in masks]) for name in masks[0].rows},
            {name: np.concatenate([x.std[name] for x in masks]) for name in masks[0].std},
            np.concatenate(lengths) if lengths else None,
            {name: np.hstack([x.draws[name] for x in masks]) for name in masks[0].draws},
        )


@dataclass(frozen=True)
class PlotData:
    """The arrays behind the plots."""

    sample: EvaluationSample
    hidden: dict[tuple[str, float], Fills]  # by pattern and rate, for one rate of each
    first_masks: list[Fills]  # of those trials
    scored: np.ndarray  # the cells that could be scored; it broadcasts to (n, d)
    latent: "LatentSearch | None" = None
    real: Fills | None = None  # the data's own gaps, as a job filled them


@dataclass(frozen=True)
class GroupResult:
    """The findings for variables that are filled together. A table is one group."""

    variables: list[str]
    unit: str  # of the overall errors
    rows: int
    sample_rows: int
    sample: str  # in words
    gap_share: float  # of the sample's cells
    trials: list[Trial]
    notes: list[str]
    plot_data: PlotData = field(repr=False, compare=False)
    training_rows: int
    scored_rows: int
    protocol: str  # what the fits saw
    unhidden: Outcome | None  # the downstream study with nothing hidden
    series: dict[str, Any] | None = None  # where the data names a time: its use, or why it has none

    @property
    def shown(self) -> list[Trial]:
        """One trial of each pattern, which the plots show."""
        return [t for t in self.trials if (t.pattern, t.rate) in self.plot_data.hidden]

    @property
    def lead(self) -> Trial:
        """The trial that the verdict rests on: the one that is most like the real gaps."""
        shown = self.shown
        own = [t for t in shown if t.pattern == "own" and t.cells >= FEWEST_OWN_CELLS]
        return (own or [t for t in shown if t.pattern != "own"] or shown)[0]

    def to_dict(self) -> dict[str, Any]:
        plain = asdict(replace(self, plot_data=None))  # type: ignore[arg-type]
        del plain["plot_data"]
        return plain
