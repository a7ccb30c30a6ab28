"""Estimating a block of series, from its windows and the edges of its long gaps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from filler_dist.blocks.passes import Block
from filler_dist.blocks.sorting import RECORDS, Listing
from filler_dist.encoding.durations import TOO_LONG
from filler_dist.layouts.base import Layout, Rows
from filler_dist.layouts.imputer import Estimated
from filler_dist.layouts.rows import RowImputer
from filler_dist.layouts.series import draws
from filler_dist.layouts.series.pieces import ROW, Reader, SeriesPiece
from filler_dist.methods.base import Estimates, Loading
from filler_dist.methods.series.edges import FIELDS, Surrounded
from filler_dist.methods.series.estimator import SeriesEstimator
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import Readings
from filler_dist.model import trial
from filler_dist.model.fit import Fit
from filler_dist.model.model import Fitted
from filler_dist.source import Values

if TYPE_CHECKING:
    from filler_dist.layouts.series.layout import SeriesLayout
    from filler_dist.methods.series.draws.drawer import SeriesDrawer

# Among estimates, these stand for the gaps that stay.
IS_TOO_LONG, IS_UNSEEN = np.inf, -np.inf
NEVER, NOT_YET = "in series that never observe them", "before their series is first observed"


@dataclass(frozen=True)
class SeriesContext:
    """What a block needs to know of the whole input."""

    layout: "SeriesLayout"
    fitted: Fitted
    reader: Reader
    span: tuple[float, float] | None  # the first and last times, if all series have the same
    edges: np.ndarray | None = None

    def imputer(
        self, layout: Layout, fitted: Fitted, block: Block, gathered: Values
    ) -> "SeriesImputer":
        return SeriesImputer(layout, fitted, block, gathered, self.estimates(block, gathered))

    def with_edges(self, found: Listing) -> "SeriesContext":
        return replace(self, edges=found.rows[found.rows[:, 0].argsort(kind="stable")])

    def report_edges(self, block: Block, gathered: Values) -> Listing:
        grid, with_ends = self.layout.timing.grid, self.span is None
        around = map(self._surround, self.reader(block, gathered))
        found = (x.edges(grid, self._categorical, with_ends) for x in around)
        return Listing(np.concatenate([np.empty((0, FIELDS)), *found]))

    def estimates(self, block: Block, gathered: Values) -> np.ndarray:
        """For the block's own rows: the estimates and, with uncertainty, their std beside them."""
        layout, count = self.layout, math.prod(map(len, block.inner.values()))
        found = np.empty((count, layout.width * (1 + layout.uncertainty)))
        for piece in self.reader(block, gathered):
            if (is_own := piece.rows >= 0).any():
                found[piece.rows[is_own]] = self._estimate(self._surround(piece))
        return found

    def numbered_estimates(self, block: Block, gathered: Values) -> np.ndarray:
        """Of sorted records, to be sorted back."""
        ((dim, own),) = block.inner.items()
        rows = gathered[RECORDS][own.start - block.present(dim).start :][: len(own), ROW]
        return np.column_stack([rows, self.estimates(block, gathered)])

    @cached_property
    def _categorical(self) -> np.ndarray:
        own = self.fitted.fit.angles.expand_mask(self.layout.categorical)
        return np.append(own, draws.nominal(draws.label_of(self.fitted)))

    def _surround(self, piece: SeriesPiece) -> Surrounded:
        layout, fit, label = self.layout, self.fitted.fit, draws.label_of(self.fitted)
        values, cells = np.hsplit(piece.readings.values, [layout.width])
        values = fit.for_series(values) if layout.learns else fit.expand(fit.to_codes(values))
        values = draws.with_label(values, label, cells, layout.label_reader.is_text)
        coded = piece.readings._replace(values=values)
        return Surrounded.of(coded, piece.rows >= 0, layout.timing.grid)

    def _estimate(self, around: Surrounded) -> np.ndarray:
        layout, fit, count = self.layout, self.fitted.fit, len(around.is_own)
        readings = around.readings
        readings = readings if self.edges is None else readings.joined(around.beyond(self.edges))
        points, numbers = readings.points(self._categorical)
        own = numbers[:count][around.is_own]
        is_own, is_near = (
            np.bincount(x, minlength=len(points.times)) > 0 for x in (own, numbers[:count])
        )
        is_seen = fit.angles.expand_mask(fit.statistics.count > 0)
        cells = np.isnan(points.values[:, : len(is_seen)]) & is_own[:, None] & is_seen
        gaps, marks = self._neighbours(points, cells), np.zeros(cells.shape, np.float16)
        marks[gaps.rows, gaps.columns] = np.select(layout.leaves(gaps), [IS_UNSEEN, IS_TOO_LONG])
        wanted = gaps.select(marks[gaps.rows, gaps.columns] == 0)

        values, std = points.values.astype(np.float64), np.zeros(cells.shape)
        places, is_copy = (wanted.rows, wanted.columns), np.zeros(cells.shape, bool)
        values[places], std[places] = self._fill(points, is_near, wanted)
        is_copy[places] = (values[places] == wanted.values).any(axis=0)
        values, std, marks = values[own], std[own], marks[own, : layout.width]
        if draws.is_drawing(self.fitted) and (is_shared := np.bincount(numbers)[own] > 1).any():
            rows = around.readings.select(around.is_own).select(is_shared)
            is_drawn = np.isnan(points.values[own[is_shared]])
            values[is_shared] = self._drawer().repeated(rows, values[is_shared], is_drawn)
        found = Estimates(values[:, : len(is_seen)], std)
        values, std = _decoded(fit, found, is_copy[own, : layout.width], layout.learns)
        values = np.where(marks == 0, values, marks)
        return np.hstack([values, std]) if layout.uncertainty else values

    def _fill(self, points: Readings, is_near: np.ndarray, gaps: Neighbours) -> Estimates:
        fit, no_std = self.fitted.fit, np.zeros(len(gaps.rows))
        if not (fit.is_trained and self.layout.learns and len(gaps.rows)):
            return Estimates(gaps.line(self._categorical), no_std)
        plain = points._replace(values=points.values[:, : fit.circular_schema.width])
        tried = partial(trial.on_series, fit, plain, is_near, gaps)
        estimator = self.fitted.predictor(self._load, tried)
        if draws.is_drawing(self.fitted):
            return Estimates(self._drawer()(estimator, points, is_near, gaps), no_std)
        return estimator(plain, is_near, gaps, self.layout.uncertainty)

    def _drawer(self) -> "SeriesDrawer":
        return draws.drawer_of(self.layout.model(self.fitted.fit), self.fitted, self._neighbours)

    def _neighbours(self, points: Readings, cells: np.ndarray) -> Neighbours:
        is_causal = self.layout.timing.grid.is_causal
        gaps = Neighbours.of(points.starts, points.times, points.values, cells, is_causal)
        return gaps.within(*self.span, is_causal) if self.span else gaps

    def _load(self, fit: Fit, loading: Loading) -> SeriesEstimator:
        return self.layout.model(fit).load(fit.weights, loading.device)


def _decoded(fit: Fit, found: Estimates, is_copy: np.ndarray, is_shifted: bool) -> Estimates:
    """Rows with estimates in them, as levels, angles and rounded numbers."""
    std = fit.angles.collapse_std(*found)
    values = fit.from_codes(fit.angles.collapse(found.values, fit.bounds))
    # A neighbour's own value is one that the column can hold, though the fit never saw it.
    rounded = np.where(is_copy, values, fit.support.nearest(values))
    if fit.effects and is_shifted:  # these are rounded once their levels' means are back in them
        rounded[:, fit.effects.shifted_columns] = values[:, fit.effects.shifted_columns]
    return Estimates(rounded, std)


@dataclass(frozen=True)
class SeriesImputer(RowImputer):
    layout: Any
    found: np.ndarray  # as `SeriesContext.estimates` gives them

    @classmethod
    def from_records(cls, layout: Layout, fitted: Fitted, block: Block, gathered: Values) -> Self:
        """For rows that were estimated in time order, and sorted back."""
        return cls(layout, fitted, block, gathered, gathered[RECORDS][:, 1:])

    @cached_property
    def fit(self) -> Fit:
        """The estimates keep to their bounds already, which may be wider than the fit's."""
        fit = self.fitted.fit
        if not self.layout.estimates_in_time:
            return fit
        is_free = ~np.isin(np.arange(self.layout.width), fit.angles.columns)
        known = fit.statistics
        low, high = (
            np.where(is_free, *x) for x in ((-np.inf, known.minimum), (np.inf, known.maximum))
        )
        return replace(fit, statistics=replace(known, minimum=low, maximum=high))

    def reasons_to_leave(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        yield from super().reasons_to_leave(rows)
        values = self.found[:, : self.layout.width]
        yield NOT_YET if self.layout.timing.grid.is_causal else NEVER, values == IS_UNSEEN
        yield TOO_LONG, values == IS_TOO_LONG

    def estimate(self, rows: Rows, todo: np.ndarray) -> Estimated:
        layout, fit = self.layout, self.fitted.fit
        if not layout.estimates_in_time:
            return super().estimate(rows, todo)
        values = np.where(todo, self.found[:, : layout.width], fit.means)
        known = rows.values
        if fit.effects and self.fitted.draw is not None and todo.any():
            fit, known = draws.with_drawn_levels(fit, values, known)
        values = _settled(fit, fit.from_series(values, known), rows.values)
        std = self.found[:, layout.width :].copy() if layout.uncertainty else None
        if std is not None:
            fit.constraints.narrow(std, rows.values)
        return Estimated(values, std, self.fitted.device if fit.is_trained else "")


def _settled(fit: Fit, estimates: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Constraints would pull a fill back into the fit's range, which its series may have left."""
    settled, own = fit.settled(estimates, values), fit.constraints.columns
    if own:
        (low, high), cells = (end[own] for end in fit.schema.bounds), estimates[:, own]
        beyond = np.flatnonzero(((cells < low) | (cells > high)).any(axis=1))[:, None], own
        settled[beyond] = estimates[beyond]
    return settled
