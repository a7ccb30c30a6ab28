"""Each column's own distribution, as a map between its values and normal scores.

A value that recurs is a point mass, and owns an interval of scores. So any score maps back to a
value within the observed range, and Gaussian scores map back to the column's own skew.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

KNOTS = 128
FAR = 8.0  # no score lies beyond
NAMES = ("values", "lower", "upper", "middle")


class Scores(NamedTuple):
    """The ends coincide, but for a point mass."""

    lower: np.ndarray
    upper: np.ndarray
    middle: np.ndarray  # the mean score between the ends


@dataclass(frozen=True)
class Margins:
    """(d, knots) ascending values and their scores. A column with fewer repeats its last."""

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    middle: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, knots: int = KNOTS) -> Self:
        """From (n, d) rows with gaps. A column that is all gaps holds only zero."""
        tables = [_knots(column[~np.isnan(column)], knots) for column in rows.T]
        length = max((table.shape[1] for table in tables), default=1)
        stacked = np.empty((len(NAMES), len(tables), length))
        for column, table in enumerate(tables):
            stacked[:, column] = np.pad(table, ((0, 0), (0, length - table.shape[1])), "edge")
        return cls(stacked[0], *stacked[1:].astype(np.float32))

    def scores(self, rows: np.ndarray) -> Scores:
        """NaN in the gaps. A value beyond the known range counts as its end."""
        found = np.empty((3, *rows.shape), np.float32)
        for column, (values, lower, upper, middle) in enumerate(self._columns):
            own = rows[:, column].clip(values[0], values[-1])
            before = (values.searchsorted(own, "right") - 1).clip(min=0)
            after = (before + 1).clip(max=len(values) - 1)
            span = np.where(after > before, values[after] - values[before], 1)
            between = upper[before] + (own - values[before]) / span * (lower[after] - upper[before])
            is_knot = own == values[before]
            for part, table in zip(found, (lower, upper, middle), strict=True):
                part[:, column] = np.where(is_knot, table[before], between)
        return Scores(*found)

    def quantiles(self, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values at any scores. `columns` broadcasts, and gives each score's."""
        return self._at(self._lines[1], scores, columns)

    def middles(self, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The middle scores of those very values."""
        middles = self._at(self._lines[2], scores, columns)
        is_mass = self._at(self._lines[3], scores, columns) == 1
        return np.where(is_mass, middles, scores.clip(*(end[columns] for end in self._ends)))

    def straightened(self, plain: np.ndarray, shares: np.ndarray) -> Self:
        """With scores that lie (d,) shares of the way to (d, knots) others, which ascend too."""
        scores = np.stack([self.lower, self.upper, self.middle], axis=1)
        for own, aim, share in zip(scores, plain, shares, strict=True):
            moved = own + share * (np.interp(own, own[2], aim) - own)
            own[:] = np.where(np.abs(own) < FAR, moved.clip(0.5 - FAR, FAR - 0.5), own)
        return type(self)(self.values, *scores.swapaxes(0, 1))

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}.{name}": getattr(self, name) for name in NAMES}

    @classmethod
    def from_arrays(cls, prefix: str, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[f"{prefix}.{name}"] for name in NAMES))

    def _at(self, line: np.ndarray, scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
        places = scores.astype(np.float64).clip(-FAR, FAR) + 4 * FAR * columns
        return np.asarray(np.interp(places, self._lines[0], line))

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        """Each column's table, without its padding."""
        tables = np.stack([getattr(self, name) for name in NAMES], axis=1)
        return [table[:, : table[0].argmax() + 1] for table in tables]

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self.middle[:, 0], self.middle[:, -1]

    @cached_property
    def _lines(self) -> np.ndarray:
        """All columns end to end, for one `interp`: scores, values, middles, and the masses."""
        lines = [np.empty((4, 0))]
        for column, (values, lower, upper, middle) in enumerate(self._columns):
            scores = np.column_stack([lower, upper]).ravel()
            scores[[0, -1]] = -FAR, FAR
            flat = np.stack([values, middle, lower < upper]).repeat(2, axis=1)
            lines.append(np.vstack([scores + 4 * FAR * column, flat]))
        return np.hstack(lines)


def _knots(cells: np.ndarray, knots: int) -> np.ndarray:
    """(4, k), evenly spaced in score, so that the tails get their share."""
    from scipy.special import ndtr, ndtri  # a slow import

    values, counts = np.unique(cells if len(cells) else np.zeros(1), return_counts=True)
    values = values.astype(np.float64)
    total, through = counts.sum(), counts.cumsum()
    # A model keeps the knots, and so none is the value of one row alone, but for the two ends.
    blurred = values[:-2] / 3 + values[1:-1] / 3 + values[2:] / 3
    values[1:-1] = np.where(counts[1:-1] > 1, values[1:-1], blurred.clip(values[:-2], values[2:]))
    if len(values) > knots:
        reach = -ndtri(0.5 / total)
        ranks = ndtr(np.linspace(-reach, reach, knots)) * total
        chosen = np.unique(through.searchsorted(ranks))
        values, counts, through = values[chosen], counts[chosen], through[chosen]
    lower, upper = (ndtri(ends / total).clip(-FAR, FAR) for ends in (through - counts, through))
    density = np.exp(-np.square([lower, upper]) / 2) / np.sqrt(2 * np.pi)
    middle = (density[0] - density[1]) * total / counts
    ends = np.where(counts > 1, [lower, upper], middle)
    return np.vstack([values, ends, middle])
