"""Judging a model of series on held-out runs, by the length of their gaps."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from filler_dist.methods.base import Estimates, Schema
from filler_dist.methods.series.estimator import Rules
from filler_dist.methods.series.neighbours import LENGTH_NAMES, Neighbours
from filler_dist.methods.series.readings import Readings, changes, lengths_of
from filler_dist.methods.validation.calibration import ALL_BUT_EXACT, Z, cross_calibrate
from filler_dist.methods.validation.holdout import TABLE_WIDTH
from filler_dist.methods.validation.scoring import Validation, spreads, unit_name
from filler_dist.stats.statistics import Statistics

FEWEST_RUNS = 8  # for a column to have its own verdict
FLAT_RUNS = 30
LENGTHS = len(LENGTH_NAMES)


@dataclass(frozen=True)
class HeldOutRuns:
    schema: Schema  # with angles expanded
    step: float
    truth: Readings
    gaps: Neighbours  # the held-out cells
    real: Neighbours  # the sample's own gaps
    means: np.ndarray

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.isin(np.arange(self.schema.width), list(self.schema.levels))

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.gaps.length_classes(self.step)

    @cached_property
    def runs(self) -> np.ndarray:
        """The first cell of each. The errors within one are much alike."""
        gaps = self.gaps
        return np.flatnonzero(changes(gaps.columns, gaps.rows - np.arange(len(gaps.rows))))

    @cached_property
    def spreads(self) -> np.ndarray:
        return np.asarray(spreads(self.schema)[self.gaps.columns])

    def errors(self, estimates: np.ndarray) -> np.ndarray:
        """In standard deviations. A wrong level counts 1."""
        errors = np.abs(estimates - self.truth.values[self.gaps.rows, self.gaps.columns])
        is_level = self.categorical[self.gaps.columns]
        return np.where(is_level, errors > 0.5, errors / self.spreads)

    def judge(self, found: Estimates, rules: Rules) -> tuple[Rules, Validation]:
        gaps, categorical = self.gaps, self.categorical
        means = np.where(categorical, 0, self.means)[gaps.columns]
        line = np.where(gaps.exist, gaps.line(categorical), means)
        ours, by_line = self.errors(found.values), self.errors(line)
        by_mean = self.errors(means)
        flat = np.where(self._is_flat(by_mean, ours, by_line), self.means, np.nan)
        ours = np.where(np.isnan(flat[gaps.columns]), ours, by_mean)
        rules = rules._replace(flat=flat)
        prefers_line = self._prefers_line(np.nan_to_num(ours, nan=1) ** 2, by_line**2)
        takes_line = gaps.exist & (prefers_line[self.lengths, gaps.columns] | np.isnan(ours))
        errors = np.where(takes_line, by_line, np.where(np.isnan(ours), by_line, ours))
        std = np.where(takes_line, np.fmax(found.std, np.abs(found.values - line)), found.std)
        factors, coverage = self._calibrate(errors, Z * np.nan_to_num(std) / self.spreads)

        short = Statistics.of(self._by_column(np.where(self.lengths == 0, by_line, np.nan)))
        scale = spreads(self.schema)
        line_std = np.where(
            short.count > 0, np.hypot(short.mean, short.std) * scale, rules.line_std
        )
        rules = rules._replace(prefers_line=prefers_line, std_factors=factors, line_std=line_std)
        return rules, self._validation(errors, by_line, by_mean, coverage)

    def _by_column(self, cells: np.ndarray) -> np.ndarray:
        matrix = np.full(self.truth.values.shape, np.nan, np.float32)
        matrix[self.gaps.rows, self.gaps.columns] = cells
        return matrix

    def _is_flat(self, by_mean: np.ndarray, *others: np.ndarray) -> np.ndarray:
        """(d,) the columns of numbers whose mean beats the others, in short gaps and in all."""
        width, columns = self.schema.width, self.gaps.columns
        is_flat = np.bincount(columns[self.runs], minlength=width) >= FLAT_RUNS
        for errors, chosen in itertools.product(others, (self.lengths == 0, self.lengths >= 0)):
            is_flat &= np.bincount(columns, (by_mean**2 - errors**2) * chosen, width) < 0
        return np.asarray(is_flat & ~self.categorical)

    def _prefers_line(self, ours: np.ndarray, line: np.ndarray) -> np.ndarray:
        """From squared errors: where the model does worse than the line, by more than chance.

        One column of many must show that plainly. With few runs of some length it follows the
        others, and with few in all, the line wins.
        """
        ours, line = (np.add.reduceat(x, self.runs) for x in (ours, line))
        excess, width = ours - line, self.schema.width
        kinds = self.lengths[self.runs] * width + self.gaps.columns[self.runs]
        count, total, squares, by_line = (
            np.bincount(kinds, x, LENGTHS * width).reshape(LENGTHS, width)
            for x in (None, excess, excess**2, line)
        )
        overall = excess.sum() > 0 or len(excess) < FEWEST_RUNS
        by_length = total.sum(axis=1) > np.sqrt(squares.sum(axis=1))
        by_length = np.where(count.sum(axis=1) >= FEWEST_RUNS, by_length, overall)[:, None]
        errors = np.where(by_length, 0, np.where(total > by_line, 1, 2))  # standard ones, to exceed
        return np.where(count >= FEWEST_RUNS, total > errors * np.sqrt(squares), by_length)

    def _calibrate(self, errors: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, float | None]:
        """A factor for each column, then one for each length; and the coverage."""
        columns, width = self.gaps.columns, self.schema.width
        is_number = ~self.categorical[columns]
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
        columns, step, width = self.gaps.columns, self.step, self.schema.width
        kinds = self.lengths * width + columns
        real = self.real.length_classes(step) * width + self.real.columns
        shares = np.bincount(real, minlength=LENGTHS * width)[kinds] + 1e-6
        weights = shares / np.bincount(kinds)[kinds]

        def rmse(errors: np.ndarray, chosen: Any = ...) -> float:
            return float(np.sqrt(np.average(errors[chosen] ** 2, weights=weights[chosen])))

        def in_own_units(errors: np.ndarray, column: int) -> float:
            error = rmse(errors, columns == column)
            return error**2 if self.categorical[column] else error * scale[column]

        scale = spreads(self.schema).tolist()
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
