"""Training on series, and judging the model on held-out runs, by the length of their gaps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from filler_dist.methods import circular
from filler_dist.methods.base import Estimates, Schema, Training, Weights
from filler_dist.methods.series import SeriesForm, SeriesMethod
from filler_dist.methods.series.constants import Constants
from filler_dist.methods.series.estimator import Rules, SeriesEstimator
from filler_dist.methods.series.grid import TimeGrid, series_lengths
from filler_dist.methods.series.holdout import choose_runs
from filler_dist.methods.series.neighbours import LENGTH_NAMES, Neighbours
from filler_dist.methods.series.readings import Readings, changes, lengths_of, pooled
from filler_dist.methods.validation.calibration import ALL_BUT_EXACT, Z, cross_calibrate
from filler_dist.methods.validation.holdout import TABLE_WIDTH
from filler_dist.methods.validation.scoring import Validation, spreads, unit_name
from filler_dist.stats.statistics import Statistics

SAMPLE = "sample"  # among the weights: its statistics, whose sums do not follow the rows' order
TRAINING_CELLS = 2**22  # on the grid, which has more steps than rows where those are uneven
FEWEST_RUNS = 8  # for a column to have its own verdict
LENGTHS = len(LENGTH_NAMES)


@dataclass(frozen=True)
class SeriesModel:
    """A method on one fit's series. Rows have categories as codes, and angles expanded."""

    method: SeriesMethod
    form: SeriesForm
    grid: TimeGrid
    schema: Schema  # of the rows before their angles are expanded

    @cached_property
    def expanded(self) -> Schema:
        return circular.expand_schema(self.schema)

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.isin(np.arange(self.expanded.width), list(self.schema.levels))

    def load(self, weights: Weights, device: str) -> SeriesEstimator:
        schema = self._as_trained(Statistics.from_arrays(SAMPLE, weights.tensors))
        predictor = self.method.load_series(weights, self.form, schema, device)
        rules = Rules.from_arrays(weights.tensors)
        return SeriesEstimator(self.grid, self.categorical, schema.bounds, predictor, rules)

    def train(
        self, sample: Readings, stretch: int, training: Training
    ) -> tuple[Weights, Validation | None]:
        """`stretch` is the steps of each piece of the sample."""
        points, _ = sample.points(self.categorical)
        rules, width = self._first_rules(points), self.schema.width
        observed = ~np.isnan(points.values[:, :width])
        observed[:, rules.constants.columns[rules.constants.columns < width]] = False
        hidden = choose_runs(observed, np.random.default_rng([training.seed, 1]))
        hidden = self.schema.angles.expand_mask(hidden)
        shown = points._replace(values=np.where(hidden, np.nan, points.values))

        everywhere, known = np.ones(len(hidden), bool), Statistics.of(shown.values)
        pieces = self.grid._replace(window=stretch, halo=0)
        placed = next(pieces.place(shown, everywhere, self.categorical, TRAINING_CELLS))
        schema = self._as_trained(known)
        weights = self.method.train_series(placed.segments, self.form, schema, training)
        weights = replace(weights, tensors=weights.tensors | known.to_arrays(SAMPLE))
        del placed

        def with_rules(rules: Rules) -> Weights:
            return replace(weights, tensors=weights.tensors | rules.to_arrays())

        if not hidden.any():  # nothing shows that the model is any good
            return with_rules(rules._replace(prefers_line=~rules.prefers_line)), None
        gaps = self._gaps(shown, hidden)
        found = self.load(with_rules(rules), training.device)(shown, everywhere, gaps, True)
        real = self._gaps(points, np.isnan(points.values) & hidden.any(axis=0))
        rules, validation = _Trial(self, points, gaps, real, known.mean).judge(found, rules)
        return with_rules(rules), circular.collapse_validation(validation, self.schema)

    def _gaps(self, points: Readings, cells: np.ndarray) -> Neighbours:
        return Neighbours.of(points.starts, points.times, points.values, cells, self.form.is_causal)

    def _as_trained(self, sample: Statistics) -> Schema:
        whole = self.expanded.statistics
        mean = np.where(sample.count > 0, sample.mean, whole.mean)
        known = replace(sample, mean=mean, minimum=whole.minimum, maximum=whole.maximum)
        return replace(self.expanded, statistics=known)

    def _first_rules(self, points: Readings) -> Rules:
        means = pooled(points.values, points.starts, self.categorical)
        within = Statistics.of(points.values - means.repeat(series_lengths(points), axis=0))
        shape, constants = (LENGTHS, self.expanded.width), Constants.of(points, self.schema.levels)
        levels_differ = Statistics.of(means).std > within.std
        return Rules(np.zeros(shape, bool), np.ones(shape), within.std, levels_differ, constants)


@dataclass(frozen=True)
class _Trial:
    model: SeriesModel
    truth: Readings
    gaps: Neighbours  # the held-out cells
    real: Neighbours  # the sample's own gaps
    means: np.ndarray

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.gaps.length_classes(self.model.grid.step)

    @cached_property
    def runs(self) -> np.ndarray:
        """The first cell of each. The errors within one are much alike."""
        gaps = self.gaps
        return np.flatnonzero(changes(gaps.columns, gaps.rows - np.arange(len(gaps.rows))))

    @cached_property
    def spreads(self) -> np.ndarray:
        return np.asarray(spreads(self.model.expanded)[self.gaps.columns])

    def errors(self, estimates: np.ndarray) -> np.ndarray:
        """In standard deviations. A wrong level counts 1."""
        errors = np.abs(estimates - self.truth.values[self.gaps.rows, self.gaps.columns])
        is_level = self.model.categorical[self.gaps.columns]
        return np.where(is_level, errors > 0.5, errors / self.spreads)

    def judge(self, found: Estimates, rules: Rules) -> tuple[Rules, Validation]:
        gaps, categorical = self.gaps, self.model.categorical
        means = np.where(categorical, 0, self.means)[gaps.columns]
        line = np.where(gaps.exist, gaps.line(categorical), means)
        ours, by_line = self.errors(found.values), self.errors(line)
        prefers_line = self._prefers_line(np.nan_to_num(ours**2 - by_line**2, nan=1))
        takes_line = gaps.exist & (prefers_line[self.lengths, gaps.columns] | np.isnan(ours))
        errors = np.where(takes_line, by_line, np.where(np.isnan(ours), by_line, ours))
        std = np.where(takes_line, np.fmax(found.std, np.abs(found.values - line)), found.std)
        factors, coverage = self._calibrate(errors, Z * np.nan_to_num(std) / self.spreads)

        short = Statistics.of(self._by_column(np.where(self.lengths == 0, by_line, np.nan)))
        scale = spreads(self.model.expanded)
        line_std = np.where(
            short.count > 0, np.hypot(short.mean, short.std) * scale, rules.line_std
        )
        rules = rules._replace(prefers_line=prefers_line, std_factors=factors, line_std=line_std)
        return rules, self._validation(errors, by_line, self.errors(means), coverage)

    def _by_column(self, cells: np.ndarray) -> np.ndarray:
        matrix = np.full(self.truth.values.shape, np.nan, np.float32)
        matrix[self.gaps.rows, self.gaps.columns] = cells
        return matrix

    def _prefers_line(self, excess: np.ndarray) -> np.ndarray:
        """Where the model's squared error exceeds the line's by more than chance.

        A column with few runs of some length follows the others. With few in all, the line wins.
        """
        sums, width = np.add.reduceat(excess, self.runs), self.model.expanded.width
        kinds = self.lengths[self.runs] * width + self.gaps.columns[self.runs]
        count, total, squares = (
            np.bincount(kinds, x, LENGTHS * width).reshape(LENGTHS, width)
            for x in (None, sums, sums**2)
        )
        overall = sums.sum() > 0 or len(sums) < FEWEST_RUNS
        by_length = total.sum(axis=1) > np.sqrt(squares.sum(axis=1))
        by_length = np.where(count.sum(axis=1) >= FEWEST_RUNS, by_length, overall)
        return np.where(count >= FEWEST_RUNS, total > np.sqrt(squares), by_length[:, None])

    def _calibrate(self, errors: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, float | None]:
        """A factor for each column, then one for each length; and the coverage."""
        columns, width = self.gaps.columns, self.model.expanded.width
        is_number = ~self.model.categorical[columns]
        widths, counted = widths.clip(min=1e-12), is_number & (widths > ALL_BUT_EXACT / 100)
        sizes = np.add.reduceat(is_number, self.runs, dtype=np.int64)
        middles = np.zeros(len(errors), bool)
        middles[self.runs + lengths_of(self.runs, len(errors)) // 2] = True
        factors, coverage = np.ones((LENGTHS, width)), None
        stages = (columns, counted & middles, (1, width)), (self.lengths, counted, (LENGTHS, 1))
        for groups, chosen, shape in stages if is_number.any() else ():
            own = errors[is_number], widths[is_number], chosen[is_number], sizes, groups[is_number]
            found, coverage = cross_calibrate(*own, shape[0] * shape[1])
            factors, widths = factors * found.reshape(shape), widths * found[groups]
        return factors, coverage

    def _validation(
        self, ours: np.ndarray, line: np.ndarray, mean: np.ndarray, coverage: float | None
    ) -> Validation:
        """Each column and length counts by its share of the real gaps."""
        columns, step, width = self.gaps.columns, self.model.grid.step, self.model.expanded.width
        kinds = self.lengths * width + columns
        real = self.real.length_classes(step) * width + self.real.columns
        shares = np.bincount(real, minlength=LENGTHS * width)[kinds] + 1e-6
        weights = shares / np.bincount(kinds)[kinds]

        def rmse(errors: np.ndarray, chosen: Any = ...) -> float:
            return float(np.sqrt(np.average(errors[chosen] ** 2, weights=weights[chosen])))

        def in_own_units(errors: np.ndarray, column: int) -> float:
            error = rmse(errors, columns == column)
            return error**2 if self.model.categorical[column] else error * scale[column]

        scale = spreads(self.model.expanded).tolist()
        listed = np.unique(columns).tolist() if width <= TABLE_WIDTH else []
        by_length = [
            {
                "gaps": name,
                "cells": int(chosen.sum()),
                "error": rmse(ours, chosen),
                "linear_error": rmse(line, chosen),
            }
            for number, name in enumerate(LENGTH_NAMES)
            if (chosen := self.lengths == number).any()
        ]
        return Validation(
            len(ours),
            rmse(ours),
            rmse(mean),
            unit_name(one_unit=False),
            {c: (in_own_units(ours, c), in_own_units(mean, c)) for c in listed},
            coverage=coverage,
            by_length=by_length,
        )
