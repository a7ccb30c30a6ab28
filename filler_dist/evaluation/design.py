"""Which trials to run."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

from filler_dist.errors import InputError, listing
from filler_dist.evaluation.patterns import PATTERNS
from filler_dist.evaluation.sample import EvaluationSample

RATES = (0.1, 0.3, 0.5)
MOST_RATES = 20
DRAWS, MOST_DRAWS = 3, 100


class TooLittle(InputError):
    """One group of variables gives nothing to evaluate. Others may."""


class LeftOut(Exception):
    """Why a candidate, or the downstream study, cannot take part."""


@dataclass(frozen=True)
class Design:
    """Which gaps to try. Without patterns, those that suit the data."""

    patterns: tuple[str, ...] = ()
    rates: tuple[float, ...] = RATES
    refit: bool = False
    seed: int = 0
    draws: int | None = None  # of each method that has them; 0 is none

    @classmethod
    def of(cls, patterns: Any, rates: Any, refit: bool, seed: int, draws: Any = None) -> Self:
        names = tuple(dict.fromkeys(map(str, _several(patterns))))
        if unknown := [name for name in names if name not in PATTERNS]:
            raise InputError(f"--pattern takes one of {listing(PATTERNS)}; not {unknown[0]!r}.")
        for rate in (rates := _several(rates) or RATES):
            if not isinstance(rate, Real) or not 0 < float(rate) < 1:
                raise InputError(f"--rate takes a fraction between 0 and 1, not {rate!r}.")
        if len(rates) > MOST_RATES:
            raise InputError(f"Give --rate at most {MOST_RATES} times.")
        is_count = isinstance(draws, Integral) and (draws == 0 or 2 <= int(draws) <= MOST_DRAWS)
        if not (is_count or draws is None):  # one draw cannot show its spread
            raise InputError(f"--draws takes 2 to {MOST_DRAWS} here, or 0 for none; not {draws!r}.")
        rates = tuple(sorted(set(map(float, rates))))
        return cls(names, rates, bool(refit), seed, draws and int(draws))

    def trials(self, sample: EvaluationSample) -> list[tuple[str, float]]:
        """The data's own pattern comes first, as it does for the verdict."""
        names = self.patterns or sample.default_patterns
        return [
            (name, rate)
            for name in sorted(names, key=lambda name: name != "own")
            if sample.suits(name)
            for rate in (self.rates if PATTERNS[name].has_rate else [self.shown_rate])
        ]

    @property
    def shown_rate(self) -> float:
        return self.rates[(len(self.rates) - 1) // 2]

    def draws_at(self, rate: float) -> int:
        """Unasked, a few are scored in one trial of each pattern, which adds little time."""
        return DRAWS * (rate == self.shown_rate) if self.draws is None else self.draws

    def seed_of(self, pattern: str, rate: float) -> list[int]:
        """A trial's cells do not depend on which other rates are tried."""
        return [self.seed, round(rate * 1e6) if PATTERNS[pattern].has_rate else 0]


def _several(given: Any) -> tuple[Any, ...]:
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
