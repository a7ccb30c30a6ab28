"""Which trials to run, and from their fills to the findings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError, listing
from filler_dist.evaluation.downstream import Outcome
from filler_dist.evaluation.patterns import FOR_GRIDS, FOR_ROWS, PATTERNS
from filler_dist.evaluation.results import Fills, GroupResult, PlotData
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.evaluation.scorecard import Scorecard

RATES = (0.1, 0.3, 0.5)
MOST_RATES = 20


class TooLittle(InputError):
    """One family of variables gives nothing to evaluate. Others may."""


@dataclass(frozen=True)
class Design:
    """Which gaps to try. Without patterns, those that suit the data."""

    patterns: tuple[str, ...] = ()
    rates: tuple[float, ...] = RATES
    refit: bool = False
    seed: int = 0

    @classmethod
    def of(cls, patterns: Any, rates: Any, refit: bool, seed: int) -> Self:
        names = tuple(dict.fromkeys(map(str, _several(patterns))))
        if unknown := [name for name in names if name not in PATTERNS]:
            raise InputError(f"--pattern takes one of {listing(PATTERNS)}; not {unknown[0]!r}.")
        for rate in (rates := _several(rates) or RATES):
            if not isinstance(rate, Real) or not 0 < float(rate) < 1:
                raise InputError(f"--rate takes a fraction between 0 and 1, not {rate!r}.")
        if len(rates) > MOST_RATES:
            raise InputError(f"Give --rate at most {MOST_RATES} times.")
        return cls(names, tuple(sorted(set(map(float, rates)))), bool(refit), seed)

    def trials(self, sample: EvaluationSample) -> list[tuple[str, float]]:
        """The data's own pattern comes first, as it does for the verdict."""
        names = self.patterns or (FOR_GRIDS if sample.is_grid else FOR_ROWS)
        return [
            (name, rate)
            for name in sorted(names, key=lambda name: name != "own")
            if sample.suits(name)
            for rate in (self.rates if PATTERNS[name].has_rate else [self.shown_rate])
        ]

    @property
    def shown_rate(self) -> float:
        return self.rates[(len(self.rates) - 1) // 2]

    def seed_of(self, pattern: str, rate: float) -> list[int]:
        """A trial's cells do not depend on which other rates are tried."""
        return [self.seed, round(rate * 1e6) if PATTERNS[pattern].has_rate else 0]


@dataclass(frozen=True)
class TrialFills:
    """What the methods made of one pattern at one rate."""

    fills: Fills
    share: float  # of the observed cells, that were hidden
    downstream: dict[str, Outcome] = field(default_factory=dict)


def conclude(
    sample: EvaluationSample,
    design: Design,
    attempt: Callable[[str, float], TrialFills | None],
    reporter: Reporter,
) -> GroupResult:
    """Run and score the trials. What the fits saw is for the caller to add."""
    card, planned, trials = Scorecard(sample), design.trials(sample), []
    shown: dict[tuple[str, float], Fills] = {}
    with reporter.stage("Score", "trials") as advance:
        for done, (pattern, rate) in enumerate(planned, 1):
            if made := attempt(pattern, rate):
                share = rate if PATTERNS[pattern].has_rate else made.share
                trials.append(card.trial(pattern, share, made.fills, made.downstream))
                last = {(pattern, share): made.fills}
                shown |= last if rate == design.shown_rate else {}
            advance(done, len(planned))
    if not trials:
        raise TooLittle(
            "No cell was hidden that a fit could fill. own needs gaps that differ from row to "
            "row, and dependent two columns. Choose another --pattern or --rate."
        )
    idle = [name for name in design.patterns if all(t.pattern != name for t in trials)]
    gaps = sample.to_fill.sum()
    return GroupResult(
        variables=[part.variable.name for part in sample.layout.parts],
        unit=card.unit,
        rows=sample.total_rows,
        sample_rows=len(sample.values),
        sample=sample.describe(),
        gap_share=float(gaps / (gaps + sample.may_hide.sum())),
        trials=trials,
        notes=[f"No cell was hidden by {listing(idle)}."] if idle else [],
        plot_data=PlotData(sample, shown or last),  # the middle rate may have hidden nothing
    )


def _several(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
