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
from filler_dist.layouts.base import Estimated, Layout, Rows
from filler_dist.layouts.rows import RowImputer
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
        return self.fitted.fit.angles.expand_mask(self.layout.categorical)

    def _surround(self, piece: SeriesPiece) -> Surrounded:
        fit = self.fitted.fit
        values = piece.readings.values
        values = fit.for_series(values) if self.layout.learns else fit.expand(fit.to_codes(values))
        coded = piece.readings._replace(values=values)
        return Surrounded.of(coded, piece.rows >= 0, self.layout.timing.grid)

    def _estimate(self, around: Surrounded) -> np.ndarray:
        layout, fit, count = self.layout, self.fitted.fit, len(around.is_own)
        readings = around.readings
        readings = readings if self.edges is None else readings.joined(around.beyond(self.edges))
        points, numbers = readings.points(self._categorical)
        own, grid = numbers[:count][around.is_own], layout.timing.grid
        is_own, is_near = (
            np.bincount(x, minlength=len(points.times)) > 0 for x in (own, numbers[:count])
        )
        cells = np.isnan(points.values) & is_own[:, None]
        cells &= fit.angles.expand_mask(fit.statistics.count > 0)
        gaps = Neighbours.of(points.starts, points.times, points.values, cells, grid.is_causal)
        gaps = gaps.within(*self.span, grid.is_causal) if self.span else gaps

        marks = np.select(layout.leaves(gaps), [IS_UNSEEN, IS_TOO_LONG])
        wanted = gaps.select(marks == 0)
        if fit.is_trained and layout.learns and len(wanted.rows):
            tried = partial(trial.on_series, fit, points, is_near, wanted)
            estimator = self.fitted.predictor(self._load, tried)
            found = estimator(points, is_near, wanted, layout.uncertainty)
        else:
            found = Estimates(wanted.line(self._categorical), np.zeros(len(wanted.rows)))
        values, std = _decoded(fit, points, wanted, found, layout.learns)
        stay = (marks != 0) & (gaps.columns < layout.width)
        values[gaps.rows[stay], gaps.columns[stay]] = marks[stay]
        return np.asarray((np.hstack([values, std]) if layout.uncertainty else values)[own])

    def _load(self, fit: Fit, loading: Loading) -> SeriesEstimator:
        return self.layout.model(fit).load(fit.weights, loading.device)


def _decoded(
    fit: Fit, points: Readings, gaps: Neighbours, found: Estimates, is_shifted: bool
) -> Estimates:
    """The points' rows with the estimates in them, as levels, angles and rounded numbers."""
    values, std = points.values.astype(np.float64), np.zeros(points.values.shape)
    values[gaps.rows, gaps.columns], std[gaps.rows, gaps.columns] = found
    std = fit.angles.collapse_std(values, std)
    values = fit.from_codes(fit.angles.collapse(values, fit.bounds))
    # A neighbour's own value is one that the column can hold, though the fit never saw it.
    is_copy = (found.values == gaps.values).any(axis=0) & (gaps.columns < values.shape[1])
    copies, rounded = (gaps.rows[is_copy], gaps.columns[is_copy]), fit.support.nearest(values)
    rounded[copies] = values[copies]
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
        values = fit.settled(fit.from_series(values, rows.values), rows.values)
        std = self.found[:, layout.width :] if layout.uncertainty else None
        return Estimated(values, std, self.fitted.device if fit.is_trained else "")
