"""The scan: count the gaps, and gather the statistics and the sample that a fit needs."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from filler_dist.blocks.passes import Block
from filler_dist.blocks.records import Fields, Record
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.errors import InputError
from filler_dist.layouts.base import Layout
from filler_dist.layouts.screening import Screening, inversion
from filler_dist.settings import Settings
from filler_dist.source import Values
from filler_dist.stats.kernels import column_counts
from filler_dist.stats.level_counts import LevelCounts
from filler_dist.stats.one_hot import Exclusions
from filler_dist.stats.sampling import KeyedRows, Quota, Reservoir, Sample
from filler_dist.stats.skips import Crosstab, Levels
from filler_dist.stats.statistics import Statistics

SAMPLE_BYTES = 256_000_000


@dataclass(frozen=True)
class ColumnStats(Record):
    kind = "survey"  # the name that journals have for it

    # Of all rows:
    gaps: np.ndarray  # (d,)
    discarded: int
    screening: Screening
    # Of the rows that the fit may see:
    rows: int
    statistics: Statistics
    levels: dict[int, LevelCounts]  # for each column of categories
    whole: np.ndarray  # (d,) a table's columns that hold only whole numbers
    reservoir: Reservoir
    # The first row of each block that has no gap and no discarded row.
    intact: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # Of the cosines and sines of `Layout.directions`, in the rows that the fit may see.
    components: Statistics = field(default_factory=lambda: Statistics.empty(0))
    crosstab: Crosstab = field(default_factory=Crosstab)  # of a table, in all rows
    exclusions: Exclusions = field(default_factory=Exclusions)  # in the rows that the fit may see

    @classmethod
    def of(cls, layout: Layout, block: Block, gathered: Values, quota: Quota) -> Self:
        stored, positions = block.crop(layout.inputs, gathered), layout.positions(block.region)
        rows = layout.to_rows(stored)
        allowed = layout.may_fit(stored, rows, positions)
        gaps, discarded = column_counts(rows.gaps), int(np.count_nonzero(rows.discarded))
        intact = positions[: 0 if discarded or gaps.any() else 1].copy()
        values, sees_all = rows.values, allowed.all()
        if not sees_all:
            values, positions = values[allowed], positions[allowed]
        with np.errstate(invalid="ignore", over="ignore"):  # of values that the screen refuses
            statistics = Statistics.of(values)
        screening = Screening.of_rows(layout, rows, statistics if sees_all else None)
        whole = np.zeros(layout.width, bool)
        if layout.is_table:
            whole = column_counts(values > np.floor(values)) == 0
        categories = np.flatnonzero(layout.categorical).tolist()
        sampled = layout.with_covariates(values, stored, allowed) if quota.size else values
        return cls(
            gaps,
            discarded,
            screening,
            len(values),
            statistics,
            {c: LevelCounts.of(values[:, c], MAX_CATEGORIES) for c in categories},
            whole,
            quota.draw(sampled, positions),
            intact,
            layout.directions.angles.statistics(values),
            Crosstab.of(rows.values, rows.gaps) if layout.is_table else Crosstab(),
            Exclusions.of(values, statistics, layout.may_be_one_hot),
        )

    def merge(self, other: Self) -> "ColumnStats":
        return ColumnStats(
            self.gaps + other.gaps,
            self.discarded + other.discarded,
            self.screening.merge(other.screening),
            self.rows + other.rows,
            self.statistics.merge(other.statistics),
            {c: own.merge(other.levels[c], MAX_CATEGORIES) for c, own in self.levels.items()},
            self.whole & other.whole,
            self.reservoir.merge(other.reservoir),
            np.concatenate([self.intact, other.intact]) if len(other.intact) else self.intact,
            self.components.merge(other.components),
            self.crosstab.merge(other.crosstab),
            self.exclusions.merge(other.exclusions),
        )

    def sample(self) -> Sample:
        return self.reservoir.sample()

    def can_learn(self, has_decoder: bool) -> bool:
        """Whether there are rows to train on, and columns that could inform each other."""
        if has_decoder:
            return len(self.reservoir) > 0
        return len(self.reservoir) > 1 and (self.statistics.count > 0).sum() > 1

    def has_work(self) -> bool:
        """False only if no gap can be filled."""
        return bool(self.gaps[self.statistics.count > 0].any())

    def to_record(self) -> tuple[Fields, Fields]:
        (header, arrays), quota = self.screening.to_record(), self.reservoir.quota
        header |= {
            "discarded": self.discarded,
            "rows": self.rows,
            "categories": [*self.levels],
            "quota": [quota.size, quota.seed, quota.limit],
            "pieces": len(self.reservoir.pieces),
            "crosstab": [*self.crosstab.columns],
        }
        arrays |= {"gaps": self.gaps, "whole": self.whole, "intact": self.intact}
        arrays |= self.statistics.to_arrays("statistics") | self.components.to_arrays("components")
        for number, piece in enumerate(self.reservoir.pieces):
            arrays |= {f"{number}.{name}": x for name, x in piece._asdict().items()}
        for column, levels in self.crosstab.columns.items():
            arrays |= {f"crosstab.{column}.{name}": x for name, x in levels._asdict().items()}
        for column, counts in self.levels.items():
            arrays |= {f"levels.{column}.{name}": x for name, x in counts._asdict().items()}
        arrays |= {f"exclusions.{name}": x for name, x in self.exclusions._asdict().items()}
        if quota.column_limits is not None:
            arrays["column_limits"] = quota.column_limits
        return header, arrays

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> "ColumnStats":
        def read(kind: Any, prefix: object) -> Any:
            return kind(*(arrays[f"{prefix}.{name}"] for name in kind._fields))

        quota = replace(Quota(*header["quota"]), column_limits=arrays.get("column_limits"))
        levels = {c: read(LevelCounts, f"levels.{c}") for c in header.get("categories", ())}
        for column, pairs in header.get("levels", ()):  # as journal format 1 has them
            levels[column] = LevelCounts(*np.reshape(sorted(pairs), (-1, 2)).T)
        return ColumnStats(
            arrays["gaps"],
            header["discarded"],
            Screening.from_record(header, arrays),
            header["rows"],
            Statistics.from_arrays("statistics", arrays),
            levels,
            arrays["whole"],
            Reservoir(quota, tuple(read(KeyedRows, n) for n in range(header["pieces"]))),
            arrays["intact"],
            Statistics.from_arrays(
                "components", Statistics.empty(0).to_arrays("components") | arrays
            ),
            Crosstab({c: read(Levels, f"crosstab.{c}") for c in header.get("crosstab", ())}),
            read(Exclusions, "exclusions") if "exclusions.zeros" in arrays else Exclusions(),
        )

    def check_mask(self, layout: Layout, settings: Settings) -> None:
        """Refuse one that is probably inverted. A model's own was judged by all of its data."""
        inversion.check_mask(layout, self.screening.counts, settings)

    def check(self, layout: Layout) -> None:
        """Refuse what is ambiguous, or leaves nothing to fit."""
        self.screening.check(layout)
        for column, (levels, _) in self.levels.items():
            if len(levels) > MAX_CATEGORIES and column not in layout.codes:
                raise InputError(
                    f"{layout.titles([column])[0]} has more than {MAX_CATEGORIES:,} levels, the "
                    "limit for a category. Leave it out of --categorical."
                )
        if not self.rows:
            raise InputError(
                f"No rows are left to fit: {self.discarded:,} of {layout.row_count:,} are "
                "discarded, and the rest lie outside --fit-rows. "
                "Check --label, --max-missing and --fit-rows."
            )
