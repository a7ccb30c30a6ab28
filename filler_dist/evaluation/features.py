"""Rows as scikit-learn's models like them: on one scale, with a column for each level."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from filler_dist.methods.validation.scoring import spreads
from filler_dist.model.fit import Fit


@dataclass(frozen=True)
class Features:
    """Columns that the fit never observed are left out."""

    fit: Fit
    standardize: bool = True

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns of numbers, with their centres and scales."""
        known = self.fit.statistics
        columns = np.setdiff1d(np.flatnonzero(known.count), list(self.fit.levels))
        if not self.standardize:
            return columns, np.zeros(len(columns)), np.ones(len(columns))
        return columns, known.mean[columns], spreads(self.fit.schema)[columns]

    @cached_property
    def _levels(self) -> dict[int, np.ndarray]:
        return {column: np.array(pairs)[:, 0] for column, pairs in self.fit.levels.items()}

    def encode(self, rows: np.ndarray) -> np.ndarray:
        columns, centre, scale = self._numbers
        parts = [(rows[:, columns] - centre) / scale]
        for column, levels in self._levels.items():
            cells = rows[:, [column]]
            parts.append(np.where(np.isnan(cells), np.nan, cells == levels.astype(rows.dtype)))
        return np.hstack(parts)

    def decode(self, features: np.ndarray) -> np.ndarray:
        columns, centre, scale = self._numbers
        rows = np.repeat(self.fit.means, len(features), axis=0)
        rows[:, columns] = features[:, : (start := len(columns))] * scale + centre
        for column, levels in self._levels.items():
            span = slice(start, start := start + len(levels))
            rows[:, column] = levels[features[:, span].argmax(axis=1)]
        return rows
