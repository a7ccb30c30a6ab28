"""Repeated measurements, taken in turns."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Name = TypeVar("Name")


@dataclass(frozen=True)
class Spread:
    """A figure from each round. `f"{spread:.1f} s"` gives "4.2 (4.0 to 4.7) s"."""

    figures: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.figures)

    def __format__(self, spec: str) -> str:
        least, most = min(self.figures), max(self.figures)
        return f"{self.median:{spec}} ({least:{spec}} to {most:{spec}})"

    def __truediv__(self, other: "Spread") -> "Spread":
        """Round by round, since runs that are close in time share the machine's state."""
        return Spread(tuple(a / b for a, b in zip(self.figures, other.figures, strict=True)))


def in_turns(trials: Mapping[Name, Callable[[], float]], rounds: int) -> dict[Name, Spread]:
    """Each round runs every trial once, so that a busy spell of the machine hits them all."""
    found = [{name: trial() for name, trial in trials.items()} for _ in range(rounds)]
    return {name: Spread(tuple(one[name] for one in found)) for name in trials}
