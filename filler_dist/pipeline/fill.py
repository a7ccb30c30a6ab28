"""Pass 2: decide which gaps of a block get filled, fill them, and account for the rest."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.layouts.base import Layout, Part, Rows
from filler_dist.layouts.screening import Screening
from filler_dist.methods.base import Estimates
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.settings import Settings
from filler_dist.source import Values
from filler_dist.stats.kernels import blend, clamp, column_counts
from filler_dist.stats.support import Resolution


@dataclass(frozen=True)
class FillCounts:
    filled: np.ndarray  # (d,)
    left: Counter[str]  # gaps that stay, by reason
    discarded: int
    screen: Screening
    devices: frozenset[str]
    with_gaps: frozenset[str] = frozenset()  # the variables in which gaps stay

    @classmethod
    def empty(cls, layout: Layout) -> Self:
        screen = Screening.of(layout, np.empty((0, layout.width)))
        return cls(np.zeros(layout.width, np.int64), Counter(), 0, screen, frozenset())

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.filled + other.filled,
            self.left + other.left,
            self.discarded + other.discarded,
            self.screen.merge(other.screen),
            self.devices | other.devices,
            self.with_gaps | other.with_gaps,
        )


class Filled(NamedTuple):
    values: Values
    imputed: Values
    std: Values  # of the variables that the layout gives one
    discarded: np.ndarray  # over the sample dimensions
    tally: FillCounts
    verbatim: frozenset[str] = frozenset()  # the variables in which only imputed cells changed


@dataclass(frozen=True)
class Filling:
    """All that it takes to fill any block of one family of variables."""

    layout: Layout
    model: Model
    number: int  # of the model's fit for this family
    settings: Settings

    @property
    def fit(self) -> Fit:
        return self.model.fits[self.number]

    def __call__(self, block: Values) -> Filled:
        layout = self.layout
        rows = layout.to_rows(block)
        screen = (
            FillCounts.empty(layout).screen
            if layout.is_screened
            else Screening.of_rows(layout, rows)
        )
        todo, left = rows.gaps, Counter[str]()
        for reason, cells in self._reasons_to_leave(rows):
            if cells.any():
                left[reason] = int(np.count_nonzero(todo & cells))
                todo = todo & ~cells

        found, device = self._estimate(rows, todo)
        estimates = found.values
        values, imputed, std, verbatim = {}, {}, {}, set()
        for part, stored in zip(layout.parts, rows.stored, strict=True):
            name, span = part.variable.name, part.span
            if layout.is_scaled(part):
                matrix = self._z_scores(part, stored, estimates[:, span], todo[:, span])
            elif device and todo is rows.gaps and self._takes_rows_as_they_come(part, stored):
                matrix = estimates[:, span]
                verbatim.add(name)
            else:
                matrix = self._merged(part, stored, estimates[:, span], todo[:, span])
                staying = rows.gaps[:, span] & ~todo[:, span] if left.total() else None
                if (blanked := _blanked(part, matrix, staying)) is matrix:
                    verbatim.add(name)
                matrix = blanked
            values[name] = part.unflatten(matrix, block[name].shape)
            imputed[name] = part.unflatten(todo[:, span], block[name].shape)
            if layout.has_std(part):
                matrix = self._std(part, found.std[:, span], rows.gaps[:, span], todo[:, span])
                std[name] = part.unflatten(matrix, block[name].shape)

        discarded = rows.discarded.reshape(tuple(rows.sizes.values()))
        dropped = int(np.count_nonzero(discarded))
        filled = column_counts(todo)
        stay = column_counts(rows.gaps) > filled if left.total() else np.zeros(0, bool)
        with_gaps = frozenset(p.variable.name for p in layout.parts if stay[p.span].any())
        tally = FillCounts(filled, +left, dropped, screen, frozenset([device]), with_gaps)
        return Filled(values, imputed, std, discarded, tally, frozenset(verbatim))

    def _estimate(self, rows: Rows, todo: np.ndarray) -> tuple[Estimates, str]:
        return self.model.estimate(self.number, rows.values, todo, self.settings)

    def _reasons_to_leave(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        layout = self.layout
        yield "in the label or an ignored column", ~layout.used
        if rows.kept is not None:
            yield "under --keep-missing", rows.kept
        yield "in discarded rows", rows.discarded[:, None]
        yield "in columns that were never observed", self.fit.statistics.count == 0
        if layout.keeps_empty_rows:
            empty = (rows.gaps | ~layout.used).all(axis=1, keepdims=True)
            yield "in rows with nothing observed (--empty-rows fill fills them)", empty
        if layout.keeps_empty_places:
            reason = "where their variable is never observed (--empty-rows fill fills them)"
            yield reason, layout.empty_places(rows)

    def _takes_rows_as_they_come(self, part: Part, stored: np.ndarray) -> bool:
        """A model returns its rows merged and within bounds, and plain floats need no more."""
        rule = part.encoding
        return (
            isinstance(rule, NumericEncoding)
            and not (self.fit.is_tiled or rule.is_packed or self.fit.whole[part.span].all())
            and stored.dtype == self.layout.precision
            and rule.valid == (-np.inf, np.inf)
            and all(np.isnan(marker.value) for marker in rule.markers)
        )

    def _merged(
        self, part: Part, stored: np.ndarray, estimates: np.ndarray, todo: np.ndarray
    ) -> np.ndarray:
        """The stored values with fills put in. Observed cells never pass through a float."""
        if not todo.any():
            return stored
        low, high = (end[part.span] for end in self.fit.bounds)
        if resolution := self.fit.support.resolutions.get(part.span.start):
            estimates = _off_markers(part, estimates, resolution, high[0])
        fills = part.encoding.encode(estimates, low, high, bool(self.fit.whole[part.span].all()))
        return blend(todo, fills, stored.astype(fills.dtype, copy=False))

    def _z_scores(
        self, part: Part, stored: np.ndarray, estimates: np.ndarray, todo: np.ndarray
    ) -> np.ndarray:
        values, _ = part.encoding.decode(stored, np.dtype(np.float64))
        low, high = (end[part.span] for end in self.fit.bounds)
        values = blend(todo, clamp(estimates, low, high), values)
        centre, spread = self._standard(part)
        values = self.fit.angles.of(part.span).near(values, centre)
        return ((values - centre) / spread).astype(self.layout.output_dtype(part))

    def _std(self, part: Part, std: np.ndarray, gaps: np.ndarray, todo: np.ndarray) -> np.ndarray:
        """Zero where a cell was observed. NaN where a gap stays, or got a category's level."""
        if self.layout.is_scaled(part):
            std = std / self._standard(part)[1]
        dtype, given = self.layout.std_dtype(part), todo & ~self.layout.categorical[part.span]
        return blend(given, std.astype(dtype, copy=False), blend(gaps, np.nan, dtype.type(0)))

    def _standard(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the spread that make z-scores of a variable's columns."""
        known, span = self.fit.statistics, part.span
        scaled = (self.layout.used & ~self.layout.categorical)[span]
        centre = np.where(scaled, known.mean[span], 0)
        return centre, np.where(scaled & (known.std[span] > 0), known.std[span], 1)


def _off_markers(part: Part, fills: np.ndarray, resolution: Resolution, high: float) -> np.ndarray:
    """Encoding would move a float off a marker by its last bit, and so off its resolution."""
    rule = part.encoding
    for marker in (
        rule.markers if isinstance(rule, NumericEncoding) and not part.columns.shape else ()
    ):
        if (is_on := fills == marker.value).any():
            fills = np.where(is_on, resolution.beside(float(marker.value), high), fills)
    return fills


def _blanked(part: Part, matrix: np.ndarray, staying: np.ndarray | None) -> np.ndarray:
    """The gaps that stay, as the output declares them. It is `matrix` itself if they are."""
    if staying is None or (blank := part.encoding.blank) is None:
        return matrix
    odd = staying & (matrix != blank) & ~np.isnan(matrix)
    return blend(odd, blank, matrix) if odd.any() else matrix
