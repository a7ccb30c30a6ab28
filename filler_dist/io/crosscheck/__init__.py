"""The cross-check of `verify`: both files as xarray and pyarrow read them.

A fault in the job's own reader would hide itself from a check that used that reader. So nothing
here calls it, and the rules for gaps are stated a second time, on purpose. They only have to say
which cells a job may change.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

LINE_TOLERANCE = 1e-5  # z-scores may be float32
MOST_FLAWS = 10  # a lake may have the same in thousands of files


@dataclass(frozen=True)
class Terms:
    """What the job's options allow it to do to one variable or column."""

    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    scaled_along: tuple[int, ...] | None = None  # of z-scores: the axes that one mean serves
    blanked: Callable[[tuple[slice, ...]], np.ndarray] | None = None  # under --missing-where


@dataclass(frozen=True)
class Discrepancies:
    flaws: list[str] = field(default_factory=list)  # in names and shapes
    changed: int = 0  # observed cells
    first: str = ""
    unread: dict[str, str] = field(default_factory=dict)  # what a reader refused, and why

    @classmethod
    def on_cells(
        cls, name: str, changed: np.ndarray, corner: Iterable[int], lead: Iterable[int] = ()
    ) -> Self:
        if not changed.any():
            return cls()
        inside = np.unravel_index(changed.argmax(), changed.shape)
        at = *lead, *(start + step for start, step in zip(corner, inside, strict=True))
        return cls(changed=int(changed.sum()), first=f"{name}[{', '.join(map(str, at))}]")

    @classmethod
    def on_refusal(cls, what: str, error: Exception) -> Self:
        return cls(unread={what: str(error).partition("\n")[0][:200] or type(error).__name__})

    def merge(self, other: Self) -> Self:
        return type(self)(
            [*dict.fromkeys(self.flaws + other.flaws)][:MOST_FLAWS],
            self.changed + other.changed,
            self.first or other.first,
            other.unread | self.unread,
        )

    @property
    def faults(self) -> list[str]:
        cells = f"{self.changed:,} observed cells differ from the input, first {self.first}"
        return [f"in the cross-check, {x}" for x in self.flaws + [cells] * bool(self.changed)]

    @property
    def unchecked(self) -> list[str]:
        return [f"{what} in the cross-check ({why})" for what, why in self.unread.items()]


def numbers_in(texts: Iterable[str]) -> list[float]:
    """Those of the texts that are numbers."""
    found = []
    for text in texts:
        try:
            found.append(float(text))
        except ValueError:
            continue
    return found


def off_the_line(
    values: np.ndarray, scores: np.ndarray, observed: np.ndarray, axes: tuple[int, ...]
) -> np.ndarray:
    """Whatever the mean and the spread were, z-scores lie on a rising line against their values."""

    def ends(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        among = observed & np.isfinite(array)
        return (
            array.min(axes, keepdims=True, where=among, initial=np.inf),
            array.max(axes, keepdims=True, where=among, initial=-np.inf),
        )

    values, scores = values.astype(np.float64), scores.astype(np.float64)
    (low, high), (least, most) = ends(values), ends(scores)
    with np.errstate(invalid="ignore"):
        line = least + (values - low) / np.where(high > low, high - low, 1) * (most - least)
        tolerance = LINE_TOLERANCE * (1 + np.maximum(abs(least), abs(most)))
        return np.asarray(observed & ~(abs(scores - line) <= tolerance))
