"""Pass 1: count the gaps, and gather the statistics and the sample that a fit needs."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.errors import InputError
from filler_dist.layouts.base import Layout
from filler_dist.layouts.screening import Screening
from filler_dist.methods import METHODS
from filler_dist.settings import Settings
from filler_dist.source import Values
from filler_dist.stats.kernels import column_counts
from filler_dist.stats.sampling import Quota, Reservoir
from filler_dist.stats.skips import Crosstab
from filler_dist.stats.statistics import Statistics

SAMPLE_BYTES = 256_000_000


@dataclass(frozen=True)
class ColumnStats:
    # Of all rows:
    gaps: np.ndarray  # (d,)
    discarded: int
    screen: Screening
    # Of the rows that the fit may see:
    rows: int
    statistics: Statistics
    levels: dict[int, Counter[float]]  # for each column of categories
    whole: np.ndarray  # (d,) a table's columns that hold only whole numbers
    pool: Reservoir
    # The first row of each block that has no gap and no discarded row.
    intact: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # Of the cosines and sines of `Layout.directions`, in the rows that the fit may see.
    components: Statistics = field(default_factory=lambda: Statistics.empty(0))
    crosstab: Crosstab = field(default_factory=Crosstab)  # of a table, in all rows

    @classmethod
    def of(cls, layout: Layout, block: Values, positions: np.ndarray, quota: Quota) -> Self:
        rows = layout.to_rows(block)
        allowed = layout.may_fit(block, rows, positions)
        gaps, discarded = column_counts(rows.gaps), int(np.count_nonzero(rows.discarded))
        intact = positions[: 0 if discarded or gaps.any() else 1].copy()
        values, sees_all = rows.values, allowed.all()
        if not sees_all:
            values, positions = values[allowed], positions[allowed]
        with np.errstate(invalid="ignore", over="ignore"):  # of values that the screen refuses
            statistics = Statistics.of(values)
        screen = Screening.of_rows(layout, rows, statistics if sees_all else None)
        whole = np.zeros(layout.width, bool)
        if layout.is_table:
            whole = column_counts(values > np.floor(values)) == 0
        return cls(
            gaps,
            discarded,
            screen,
            len(values),
            statistics,
            {int(c): _count_levels(values[:, c]) for c in np.flatnonzero(layout.categorical)},
            whole,
            quota.draw(values, positions),
            intact,
            layout.directions.angles.statistics(values),
            Crosstab.of(rows.values, rows.gaps) if layout.is_table else Crosstab(),
        )

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.gaps + other.gaps,
            self.discarded + other.discarded,
            self.screen.merge(other.screen),
            self.rows + other.rows,
            self.statistics.merge(other.statistics),
            {
                # Past the limit, the count need only stay past it.
                column: counts if len(counts) > MAX_CATEGORIES else counts + other.levels[column]
                for column, counts in self.levels.items()
            },
            self.whole & other.whole,
            self.pool.merge(other.pool),
            np.concatenate([self.intact, other.intact]) if len(other.intact) else self.intact,
            self.components.merge(other.components),
            self.crosstab.merge(other.crosstab),
        )

    def check(self, layout: Layout) -> None:
        """Refuse what is ambiguous, or leaves nothing to fit."""
        self.screen.check(layout)
        for column, counts in self.levels.items():
            if len(counts) > MAX_CATEGORIES:
                raise InputError(
                    f"{layout.titles([column])[0]} has more than {MAX_CATEGORIES} levels, the limit "
                    "for a category. Leave it out of --categorical."
                )
        if not self.rows:
            raise InputError(
                f"No rows are left to fit: {self.discarded:,} of {layout.row_count:,} are "
                "discarded, and the rest lie outside --fit-rows. "
                "Check --label, --max-missing and --fit-rows."
            )


def row_bytes(layout: Layout) -> int:
    """What one row takes of the sample's budget, with its key and number."""
    return layout.width * layout.precision.itemsize + 16


def first_quota(layout: Layout, settings: Settings, default_bytes: int = SAMPLE_BYTES) -> Quota:
    rows = (settings.sample_size or default_bytes) // row_bytes(layout)
    most = METHODS[settings.method].training_rows
    if most and rows < 2:
        raise InputError(
            f"--sample-size must hold two rows at least, of {row_bytes(layout):,} bytes each."
        )
    return Quota(min(rows, most), settings.seed)


def _count_levels(column: np.ndarray) -> Counter[float]:
    levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    first = slice(MAX_CATEGORIES + 1)
    return Counter(dict(zip(levels[first].tolist(), counts[first].tolist(), strict=True)))
