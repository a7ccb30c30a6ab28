"""Estimating the gaps of series: by a model, or by the line where that does better."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.base import Estimates
from filler_dist.methods.levels.effects import as_one_level
from filler_dist.methods.series import SeriesPredictor
from filler_dist.methods.series.by_rows import RowOpinion, blend
from filler_dist.methods.series.constants import Constants
from filler_dist.methods.series.grid import Placed, TimeGrid
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings

PREFIX = "rules."  # among a fit's weights


class Rules(NamedTuple):
    """What a fit found beside its model. A length is a place in `LENGTH_NAMES`."""

    prefers_line: np.ndarray  # (lengths, d)
    std_factors: np.ndarray  # (lengths, d)
    line_std: np.ndarray  # (d,) of the line, across a short gap
    levels_differ: np.ndarray  # (d,) series lie further apart than each varies
    flat: np.ndarray  # (d,) the mean of a column in which nothing does better; NaN for the others
    row_shares: np.ndarray  # (d,) the weight of any model of rows
    constants: Constants

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = self._asdict()
        arrays |= {f"constants.{k}": x for k, x in arrays.pop("constants")._asdict().items()}
        return {PREFIX + name: x for name, x in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        constants = Constants(*(arrays[f"{PREFIX}constants.{x}"] for x in Constants._fields))
        return cls._make([*(arrays[PREFIX + name] for name in cls._fields[:-1]), constants])


@dataclass(frozen=True)
class SeriesEstimator:
    grid: TimeGrid
    categorical: np.ndarray  # (d,)
    bounds: tuple[np.ndarray, np.ndarray]
    predictor: SeriesPredictor
    rules: Rules
    by_rows: RowOpinion | None = None
    large: list[int] = field(default_factory=list)  # categories whose levels no model sees

    def __call__(
        self, points: Readings, is_near: np.ndarray, gaps: Neighbours, with_std: bool
    ) -> Estimates:
        """For each of the `gaps`. Points that are not near only lend their values to the line."""
        rules, columns, line = self.rules, gaps.columns, gaps.line(self.categorical)
        is_constant = np.isin(columns, rules.constants.columns)
        values, std = line.copy(), rules.line_std[columns]
        numbers = np.full(points.values.shape, -1, np.int32)  # of the gaps that the model fills
        numbers[gaps.rows[~is_constant], columns[~is_constant]] = np.flatnonzero(~is_constant)
        plain = points._replace(values=as_one_level(points.values, self.large))
        near, numbers = plain.select(is_near), numbers[is_near]
        for placed in self.grid.place(near, (numbers >= 0).any(axis=1), self.categorical):
            self._by_model(placed, numbers[placed.points], gaps, Estimates(values, std), with_std)

        if self.by_rows and rules.row_shares[columns].any():
            opinion = self.by_rows(plain, gaps, with_std)
            values, std = blend(Estimates(values, std), opinion, rules.row_shares[columns])
        values = np.where(np.isnan(rules.flat[columns]), values, rules.flat[columns])

        lengths = gaps.length_classes(self.grid.step)
        by_line = gaps.exist & (rules.prefers_line[lengths, columns] | ~np.isfinite(values))
        std = np.where(by_line, np.fmax(std, np.abs(values - line)), std)
        values, std = np.where(by_line, line, values), std * rules.std_factors[lengths, columns]
        if is_constant.any():
            self._constants(points, gaps, is_constant, Estimates(values, std))
        return Estimates(gaps.within_bounds(values, self.bounds), std)

    def _by_model(
        self, placed: Placed, numbers: np.ndarray, gaps: Neighbours, into: Estimates, with_std: bool
    ) -> None:
        """`into` has the line. It stays where another row of the same step has the cell."""
        segments, (points, columns) = placed.segments, np.nonzero(numbers >= 0)
        steps, numbers = placed.steps[points], numbers[points, columns]
        is_open = np.isnan(segments.values[steps, columns])
        steps, columns, numbers = steps[is_open], columns[is_open], numbers[is_open]
        if not len(steps):
            return
        wanted = np.zeros(segments.values.shape, bool)
        wanted[steps, columns] = True
        found = self.predictor(segments, wanted, with_std)
        estimates, line = found.values[steps, columns].astype(np.float64), into.values[numbers]

        count = len(wanted)
        grid = segments.bounds[:-1], np.arange(count), segments.values
        even = Neighbours.of(*grid, wanted, self.grid.is_causal)
        at = (even.columns * count + even.rows).searchsorted(columns * count + steps)
        # The model takes a row to lie on its step. The two lines tell what that changes.
        is_alike = (np.isnan(even.times[:, at]) == np.isnan(gaps.times[:, numbers])).all(axis=0)
        shifts = np.nan_to_num(line - even.line(self.categorical)[at])
        estimates += np.where(is_alike & ~self.categorical[columns], shifts, 0)
        # With nothing of a column in its window, it cannot know that series' level.
        is_blind = ~even.exist[at] & gaps.exist[numbers] & self.rules.levels_differ[columns]
        into.values[numbers] = np.where(is_blind, line, estimates)
        if with_std:
            into.std[numbers] = found.std[steps, columns]

    def _constants(
        self, points: Readings, gaps: Neighbours, chosen: np.ndarray, into: Estimates
    ) -> None:
        constants, starts = self.rules.constants, points.starts
        known = np.fmin.reduceat(points.values[:, constants.columns], starts)
        # A field that turns up later must not change what went before.
        means, std = constants.predict(
            np.full_like(known, np.nan) if self.grid.is_causal else known
        )
        series = starts.searchsorted(gaps.rows[chosen], "right") - 1
        cells = series, constants.columns.searchsorted(gaps.columns[chosen])
        guesses = np.where(
            self.categorical[gaps.columns[chosen]], means[cells].round(), means[cells]
        )
        nearest, exists = gaps.line(np.ones_like(self.categorical))[chosen], gaps.exist[chosen]
        into.values[chosen] = np.where(exists, nearest, guesses)
        into.std[chosen] = np.where(exists, 0, std[cells])
