"""What a candidate learns from, and the same rows as scikit-learn's models like them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from filler_dist.evaluation.decoded import (
    BY_MEANS,
    Answer,
    DecodedRows,
    as_written,
    for_this_machine,
)
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.methods.validation.scoring import spreads
from filler_dist.model.fit import Fit
from filler_dist.pipeline.fit import fit_means, scan


@dataclass(frozen=True)
class TrainingSet:
    """A fit sees the rows of `values` at `index`. Of `sample`, it uses the layout and the runs."""

    sample: EvaluationSample
    values: np.ndarray  # (n, d) the sample's, less any cells that are held out
    index: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return self.values[self.index]

    @property
    def data(self) -> DecodedRows:
        return self.sample.decoded(self.values, self.index)

    @cached_property
    def start(self) -> Fit:
        """The statistics and the rounding that a job's training would start from."""
        (group,), layout = self.data.plan(BY_MEANS).groups, self.sample.layout
        found = scan(group, len(self.index)).result()
        found.check(layout)
        return fit_means(layout, found, rounds=True)

    @cached_property
    def means(self) -> np.ndarray:
        """(1, d) how a job would fill an empty row: NaN in the columns that it leaves."""
        empty, model = np.full_like(self.values[:1], np.nan), for_this_machine(self.start, BY_MEANS)
        return self.sample.fill(model, empty, np.arange(1)).values

    def rounded(self, estimates: np.ndarray) -> Answer:
        return Answer(as_written(estimates, self.sample.layout, self.start))


@dataclass(frozen=True)
class SklearnColumns:
    """On one scale, with a column for each level. Those that were never observed are left out."""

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
        rows = np.full((len(features), self.fit.schema.width), np.nan)
        rows[:, columns] = features[:, : (start := len(columns))] * scale + centre
        for column, levels in self._levels.items():
            span = slice(start, start := start + len(levels))
            rows[:, column] = levels[features[:, span].argmax(axis=1)]
        return rows
