"""Columns that go around a circle. A method sees each as its cosine and its sine."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from filler_dist.stats.statistics import Statistics

Bounds = tuple[np.ndarray, np.ndarray]
ROUNDING = 1e-12  # by which the mean of equal angles may lie inside the circle


@dataclass(frozen=True)
class Angles:
    """Arrays have their columns last.

    In expanded rows, a cosine takes its angle's place, and the sines follow all the other columns.
    """

    turns: dict[int, float] = field(default_factory=dict)  # a full turn in each column's units

    def __len__(self) -> int:
        return len(self.turns)

    @cached_property
    def columns(self) -> np.ndarray:
        return np.array([*self.turns], int)

    @cached_property
    def _turn(self) -> np.ndarray:
        return np.array([*self.turns.values()], float)

    @cached_property
    def _radian(self) -> np.ndarray:
        return self._turn / (2 * np.pi)

    def of(self, span: slice) -> "Angles":
        """Those among some consecutive columns, numbered from the first."""
        inside = range(span.start, span.stop)
        return Angles({c - span.start: turn for c, turn in self.turns.items() if c in inside})

    def components(self, rows: np.ndarray) -> np.ndarray:
        """The cosines, then the sines."""
        radians = rows[..., self.columns] / self._radian
        with np.errstate(invalid="ignore"):  # of infinity, which is refused later
            return np.concatenate([np.cos(radians), np.sin(radians)], axis=-1)

    def statistics(self, rows: np.ndarray) -> Statistics:
        """Of the components of (n, d) rows."""
        return Statistics.of(self.components(rows)) if self else Statistics.empty(0)

    def expand(self, rows: np.ndarray) -> np.ndarray:
        if not self:
            return rows
        cosines, sines = np.split(self.components(rows), 2, axis=-1)
        expanded = np.concatenate([rows, sines], axis=-1, dtype=rows.dtype)
        expanded[..., self.columns] = cosines
        return expanded

    def expand_mask(self, cells: np.ndarray) -> np.ndarray:
        """Each sine is like its angle."""
        return np.concatenate([cells, cells[..., self.columns]], axis=-1) if self else cells

    def collapse(self, expanded: np.ndarray, bounds: Bounds) -> np.ndarray:
        """Undo `expand`, for estimates."""
        if not self:
            return expanded
        rows, (cosines, sines) = expanded[..., : -len(self)].copy(), self._pair(expanded)
        rows[..., self.columns] = np.arctan2(sines, cosines) * self._radian
        return self.within(rows, bounds)

    def collapse_std(self, expanded: np.ndarray, std: np.ndarray) -> np.ndarray:
        """The angle under which the components' errors appear, seen from the circle's centre."""
        if not self:
            return std
        (cosines, sines), (along_x, along_y) = self._pair(expanded), self._pair(std)
        across = np.hypot(along_x * sines, along_y * cosines)
        angle = np.arctan2(across, cosines**2 + sines**2)
        collapsed = std[..., : -len(self)].copy()
        collapsed[..., self.columns] = np.where(across > 0, angle, np.pi / 2) * self._radian
        return collapsed

    def spread(self, expanded_means: np.ndarray) -> np.ndarray:
        """Each angle's angular deviation, from the means of its components.

        Where the angles lie close together, it is their standard deviation.
        """
        shortfall = 1 - np.hypot(*self._pair(expanded_means))
        return np.sqrt(2 * np.where(shortfall > ROUNDING, shortfall, 0)) * self._radian

    def near(self, rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """The same angles, each moved by whole turns to within half a turn of its anchor."""
        if not self:
            return rows
        moved = np.array(np.broadcast_to(rows, np.broadcast_shapes(rows.shape, anchors.shape)))
        laps = np.rint((moved[..., self.columns] - anchors[..., self.columns]) / self._turn)
        moved[..., self.columns] -= np.nan_to_num(laps) * self._turn
        return moved

    def within(self, rows: np.ndarray, bounds: Bounds) -> np.ndarray:
        """Angles as their column writes them: from 0 to 360, say, or from -180 to 180."""
        if not self:
            return rows
        low, high = bounds
        moved = self.near(rows, (low + high) / 2)
        own = self.columns
        moved[..., own] = moved[..., own].clip(low[own], high[own])
        return moved

    def summarise(self, plain: Statistics, components: Statistics, bounds: Bounds) -> Statistics:
        """Statistics in which each angle has its circular mean, and its angular deviation."""
        if not self:
            return plain
        means = np.concatenate([plain.mean, components.mean[len(self) :]])
        means[self.columns] = components.mean[: len(self)]
        squares = plain.squares.copy()
        squares[self.columns] = plain.count[self.columns] * self.spread(means) ** 2
        return replace(plain, mean=self.collapse(means, bounds), squares=squares)

    def expand_statistics(self, circular: Statistics) -> Statistics:
        """Those of expanded rows. A cosine and its sine are taken to vary alike."""
        if not self:
            return circular
        own, count = self.columns, circular.count[self.columns]
        length = 1 - (circular.std[own] / self._radian) ** 2 / 2
        cosines, sines = np.split(self.components(circular.mean) * np.tile(length, 2), 2)
        squares, ends = count * (1 - length**2) / 2, np.where(count > 0, 1.0, -np.inf)

        def joined(plain: np.ndarray, cosine: np.ndarray, sine: np.ndarray) -> np.ndarray:
            both = np.concatenate([plain, sine])
            both[own] = cosine
            return both

        return Statistics(
            joined(circular.count, count, count),
            joined(circular.mean, cosines, sines),
            joined(circular.squares, squares, squares),
            joined(circular.minimum, -ends, -ends),
            joined(circular.maximum, ends, ends),
        )

    def _pair(self, expanded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return expanded[..., self.columns], expanded[..., -len(self) :]
