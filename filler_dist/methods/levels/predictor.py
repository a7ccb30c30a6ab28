"""A predictor of rows with large categories, from one of the rows that their effects give."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from filler_dist.methods.base import Estimates, Predictor, Schema, StdPredictor
from filler_dist.methods.levels.effects import LevelEffects
from filler_dist.methods.levels.search import LevelSearch, searches


def around(predictor: Predictor, effects: LevelEffects | None, schema: Schema) -> Predictor:
    if effects is None:
        return predictor
    kind = _LevelsWithStd if isinstance(predictor, StdPredictor) else _WithLevels
    return kind(predictor, Restorer(effects, schema))


@dataclass(frozen=True)
class Restorer:
    """From a method's estimates back to whole rows."""

    effects: LevelEffects
    schema: Schema

    def __call__(self, estimates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        effects, gaps, filled = self.effects, np.isnan(rows), estimates[:, : rows.shape[1]].copy()
        shifted, offsets = effects.shifted_columns, effects.offsets(effects.covariates(rows))
        low, high = (end[shifted] for end in self.schema.bounds)
        own = np.where(effects.is_plain, effects.centres, filled[:, shifted])
        filled[:, shifted] = (own + offsets).clip(low, high)
        filled = np.where(gaps, filled, rows)
        for column, _, _, determined in effects.categories:
            values, own = determined.at(rows[:, column]), determined.columns
            is_known = gaps[:, own] & ~np.isnan(values)
            filled[:, own] = np.where(is_known, values, filled[:, own])
            gaps[:, own] &= ~is_known
        for search in self._searches:
            column, _, _, determined = search.category
            if not len(index := np.flatnonzero(gaps[:, column])):
                continue
            chosen = np.where(gaps[index] & self._is_large, np.nan, filled[index])
            filled[index, column], gaps[index, column] = search(rows[index], chosen), False
            # The town must be the postcode's own.
            cells = np.ix_(index, determined.columns[search.exact])
            values = determined.at(filled[index, column])[:, search.exact]
            filled[cells] = np.where(gaps[cells] & ~np.isnan(values), values, filled[cells])
        return filled

    @cached_property
    def _is_large(self) -> np.ndarray:
        return np.isin(np.arange(self.schema.width), [x.category.column for x in self._searches])

    @cached_property
    def _searches(self) -> list[LevelSearch]:
        return searches(self.effects, self.schema)


@dataclass(frozen=True)
class _WithLevels:
    expanded: Any
    restore: Restorer

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.restore(self.expanded(self.restore.effects.expand(rows)), rows)


class _LevelsWithStd(_WithLevels):
    def with_std(self, rows: np.ndarray) -> Estimates:
        estimates, std = self.expanded.with_std(self.restore.effects.expand(rows))
        return Estimates(self.restore(estimates, rows), std[:, : rows.shape[1]])
