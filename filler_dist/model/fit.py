"""What was learned about one group of variables."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.encoding.columns import Columns
from filler_dist.methods import MEAN, METHODS, circular, donors
from filler_dist.methods.base import (
    Estimates,
    Field,
    Loading,
    Method,
    Predictor,
    Schema,
    StdPredictor,
    Weights,
)
from filler_dist.methods.levels import predictor as many_levels
from filler_dist.methods.levels.effects import LevelEffects
from filler_dist.methods.validation.scoring import Validation
from filler_dist.model.covariates import Covariates
from filler_dist.stats.angles import Angles
from filler_dist.stats.constraints import Constraints
from filler_dist.stats.one_hot import OneHot
from filler_dist.stats.skips import Skip
from filler_dist.stats.statistics import Statistics
from filler_dist.stats.support import Support

STD_FACTORS = "std_factors"  # the calibration, among the weights of a method that gives a std
DRAWS = "draws"  # in the weights' config, and before a dot in their names, of a fit that can draw
ROWS, TILES = "rows", "tiles"  # the kinds of layout that the first model format knew
FIRST_COLUMNS = 16  # columns, in which most rows show that they are not empty


class Unaided(NamedTuple):
    """What takes the place of the parts of a fit that rest on single rows."""

    validation: Validation | None
    std_factors: np.ndarray | None
    effects: LevelEffects | None


@dataclass(frozen=True)
class Fit:
    columns: tuple[Columns, ...]
    sample_dims: tuple[str, ...]
    statistics: Statistics
    whole: np.ndarray  # (d,) columns that take only whole numbers
    # For each column of categories, its (level, count) pairs, most frequent first.
    levels: dict[int, list[tuple[float, int]]]
    method: str = MEAN.name
    weights: Weights = field(default_factory=Weights)
    validation: Validation | None = None
    training_rows: int = 0
    device: str = "cpu"  # that trained it
    layout: str = ROWS  # its kind
    angles: Angles = field(default_factory=Angles)  # their `statistics` are circular
    support: Support = field(default_factory=Support)  # the values that fills are rounded to
    skips: tuple[Skip, ...] = ()  # in the data that it was fitted to
    series: dict[str, Any] | None = None  # how its rows lie in time, or why that is not used
    one_hot: tuple[OneHot, ...] = ()  # their columns are numbers, whatever their type
    covariates: Covariates = field(default_factory=Covariates)
    effects: LevelEffects | None = None  # of its large categories
    constraints: Constraints = field(default_factory=Constraints)
    unaided: Unaided | None = None  # only of a fit that holds rows, or values of single rows

    @property
    def abilities(self) -> Method:
        return METHODS[self.method]

    @property
    def is_trained(self) -> bool:
        return self.abilities.learns

    @property
    def can_draw(self) -> bool:
        return DRAWS in self.weights.config

    @property
    def donors(self) -> int:
        """How many rows lend their values."""
        return donors.count(self.weights)

    def without_rows(self) -> Self:
        """With no donors, and with the validation of what it can do then."""
        if self.unaided is None:
            return self
        (validation, factors, effects), weights = self.unaided, donors.removed(self.weights)
        if factors is not None:
            weights = replace(weights, tensors=weights.tensors | {STD_FACTORS: factors})
        return replace(self, weights=weights, validation=validation, effects=effects, unaided=None)

    @cached_property
    def schema(self) -> Schema:
        """The columns as a method sees them, with categories as codes."""
        names = ("mean", "squares", "minimum", "maximum")
        coded = {name: getattr(self.statistics, name).copy() for name in names}
        for column, pairs in self.levels.items():
            codes, counts = np.arange(len(pairs)), np.array([count for _, count in pairs])
            centre = np.average(codes, weights=counts)
            summary = centre, counts @ (codes - centre) ** 2, 0, len(pairs) - 1
            for name, value in zip(names, summary, strict=True):
                coded[name][column] = value
        return Schema(
            tuple(Field(columns.name, columns.shape) for columns in self.columns),
            replace(self.statistics, **coded),
            {column: len(pairs) for column, pairs in self.levels.items()},
            tuple(np.flatnonzero(self.whole).tolist()),
            self.support,
            self.angles,
            one_hot=self.one_hot,
        )

    @cached_property
    def wide_schema(self) -> Schema:
        """Of a predictor's rows, which have the features of any covariates after their own."""
        known = self.covariates
        return self.schema.with_covariates(known.statistics, known.levels) if known else self.schema

    @cached_property
    def circular_schema(self) -> Schema:
        """Of the rows that `expand` gives."""
        return self.schema if self.has_own_decoder else circular.expand_schema(self.wide_schema)

    @cached_property
    def method_schema(self) -> Schema:
        """Of the rows that `for_method` gives."""
        schema = self.circular_schema
        return self.effects.expand_schema(schema) if self.effects else schema

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The range that each column's fills must keep to. Constraints may lead beyond theirs."""
        low, high = Schema(self.schema.fields, self.statistics).bounds
        low[self.constraints.columns], high[self.constraints.columns] = -np.inf, np.inf
        return low, high

    @cached_property
    def means(self) -> np.ndarray:
        """(1, d) each column's mean, or its most frequent level."""
        means = self.schema.statistics.mean.copy()
        means[list(self.levels)] = 0
        return self.from_codes(means[None])

    @cached_property
    def mean_fills(self) -> np.ndarray:
        """(1, d) the means, as values that their columns can hold."""
        return self.support.nearest(self.means)

    @cached_property
    def drift(self) -> np.ndarray:
        """(d,) how much harder each column's gaps are than its held-out cells."""
        factors = self.validation.drift if self.validation else {}
        return np.array([factors.get(column, 1.0) for column in range(self.schema.width)])

    @cached_property
    def mean_std(self) -> np.ndarray:
        """(1, d) the standard deviation of a fill with `means`."""
        return (self.statistics.std * self.drift)[None]

    @cached_property
    def mean_columns(self) -> list[int]:
        """Where the method did no better than the mean on held-out cells."""
        config = self.weights.config
        columns = config.get(donors.DONORS, config).get("mean_columns", [])
        # An angle's components each have their own verdict, which the predictor follows.
        others = {*self.angles.turns, *(self.effects.informed_columns if self.effects else ())}
        others.update(column for x in self.constraints.equations for column in x.columns)
        return [c for c in columns if c < len(self.whole) and c not in others]

    @property
    def has_own_decoder(self) -> bool:
        return bool(self.weights.config.get("own_decoder"))

    def load(self, loading: Loading) -> Predictor:
        predictor = self.load_expanded(loading)
        if self.has_own_decoder:
            return predictor
        predictor = many_levels.around(predictor, self.effects, self.circular_schema)
        return circular.around(predictor, self.wide_schema)

    def load_expanded(self, loading: Loading) -> Predictor:
        """The method's own predictor, of the rows that `for_method` gives."""
        return self.abilities.load(self.weights, self.method_schema, loading)

    def for_method(self, values: np.ndarray, cells: np.ndarray | None = None) -> np.ndarray:
        rows = self.expand(self.widened(self.to_codes(values), cells))
        return self.effects.expand(rows) if self.effects else rows

    def expand(self, codes: np.ndarray) -> np.ndarray:
        """A user's own decoder gives angles as they are, and any other gives their components."""
        return codes if self.has_own_decoder else self.angles.expand(codes)

    def for_series(self, values: np.ndarray) -> np.ndarray:
        """Rows for a method of series, which takes no covariates."""
        codes = self.to_codes(values)
        return self.expand(self.effects.shift(codes) if self.effects else codes)

    def from_series(self, estimates: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Estimates for `values`, with what `for_series` took out of them."""
        if not self.effects:
            return estimates
        restored = self._restorer(self.to_codes(estimates), self.to_codes(values))
        rounded, own = (
            self.support.nearest(self.from_codes(restored)),
            [*self.effects.informed_columns],
        )
        estimates = estimates.copy()
        estimates[:, own] = rounded[:, own]
        return estimates

    def to_codes(self, values: np.ndarray) -> np.ndarray:
        """Rows for a method: NaN for any level or column that the fit never saw."""
        unseen = self.statistics.count == 0
        if not self.levels and not unseen.any():
            return values
        codes = np.where(unseen, np.nan, values)
        for column, (ascending, order) in self._sorted_levels(values.dtype).items():
            own = values[:, column]
            nearest = ascending.searchsorted(own).clip(max=len(order) - 1)
            codes[:, column] = np.where(ascending[nearest] == own, order[nearest], np.nan)
        return codes

    def estimate(
        self,
        predictor: Predictor,
        values: np.ndarray,
        wanted: np.ndarray,
        cells: np.ndarray | None = None,
    ) -> np.ndarray:
        """A copy of (n, d) `values`, with an estimate within bounds in every gap.

        Only wanted rows with something to go on reach the predictor. The others get the means.
        `cells` are those of the wanted rows' covariates.
        """
        codes, asked = self._select(values, wanted, cells)
        return self._complete(predictor(codes), asked, values)

    def estimate_with_std(
        self,
        predictor: StdPredictor,
        values: np.ndarray,
        wanted: np.ndarray,
        cells: np.ndarray | None = None,
    ) -> Estimates:
        """The same, and the estimates' calibrated standard deviations."""
        codes, asked = self._select(values, wanted, cells)
        estimates, raw = (x[:, : len(self.whole)] for x in predictor.with_std(codes))
        raw *= self.weights.tensors[STD_FACTORS] * self.drift
        std = np.repeat(self.mean_std.astype(values.dtype), len(values), axis=0)
        std[asked] = np.where(np.isfinite(estimates + raw), raw, self.mean_std)
        self.constraints.narrow(std, values)
        return Estimates(self._complete(estimates, asked, values), std)

    def settled(self, estimates: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Estimates for (n, d) `values`, which keep to the constraints and the one-hot groups."""
        if not (self.one_hot or self.constraints):
            return estimates
        estimates = np.array(np.broadcast_to(estimates, values.shape))
        for group in self.one_hot:
            group.settle(estimates, values, self.bounds[1] > 0)
        self.constraints.settle(estimates, values)
        return estimates

    def widened(
        self, codes: np.ndarray, cells: np.ndarray | None = None, rows: Any = ...
    ) -> np.ndarray:
        """With the features of the covariates in some `rows`."""
        if not self.covariates:
            return codes
        wide = np.full((len(codes), self.wide_schema.width), np.nan, codes.dtype)
        wide[:, : codes.shape[1]] = codes
        if cells is not None:
            wide[rows, codes.shape[1] :] = self.covariates.features(cells)
        return wide

    def _select(
        self, values: np.ndarray, wanted: np.ndarray, cells: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        codes, asked = self.widened(self.to_codes(values), cells, wanted), wanted.copy()
        doubtful = np.flatnonzero(wanted & np.isnan(codes[:, :FIRST_COLUMNS]).all(axis=1))
        asked[doubtful] = ~np.isnan(codes[doubtful]).all(axis=1)
        return codes if asked.all() else codes[asked], asked

    def _complete(self, estimates: np.ndarray, asked: np.ndarray, values: np.ndarray) -> np.ndarray:
        """All the rows filled, from the predictor's answers for those that it was asked."""
        filled = estimates = self.from_codes(estimates[:, : len(self.whole)])
        if not asked.all():
            filled = values.copy()
            filled[asked] = estimates
        # The method knows only its sample's means, and these are of all the rows.
        filled[:, self.mean_columns] = values[:, self.mean_columns]
        # The predictor saw these columns as codes, or not at all.
        coded = [*self.levels, *np.flatnonzero(self.statistics.count == 0)]
        own = values[:, coded]
        filled[:, coded] = np.where(np.isnan(own), filled[:, coded], own)
        # Those gaps are left, and any where values far beyond the fit's overflowed a network.
        if np.isnan(filled.max(initial=0)):
            most = np.finfo(filled.dtype).max
            np.copyto(filled, self.means.clip(-most, most), where=np.isnan(filled))
        if self.support:
            return np.where(np.isnan(values), self.support.nearest(filled), values)
        return filled

    @cached_property
    def _restorer(self) -> many_levels.Restorer:
        assert self.effects
        return many_levels.Restorer(self.effects, self.schema)

    @cached_property
    def _levels(self) -> dict[int, np.ndarray]:
        return {c: np.array([level for level, _ in pairs]) for c, pairs in self.levels.items()}

    def _sorted_levels(self, dtype: np.dtype) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Each category's levels in ascending order, and their codes."""
        if dtype not in self._lookups:
            orders = {column: own.argsort() for column, own in self._levels.items()}
            self._lookups[dtype] = {
                c: (self._levels[c][order].astype(dtype), order) for c, order in orders.items()
            }
        return self._lookups[dtype]

    @cached_property
    def _lookups(self) -> dict[np.dtype, dict[int, tuple[np.ndarray, np.ndarray]]]:
        return {}

    def from_codes(self, estimates: np.ndarray) -> np.ndarray:
        coded = np.nan_to_num(estimates[:, [*self.levels]]).astype(int).T
        for column, codes in zip(self.levels, coded, strict=True):
            estimates[:, column] = self._levels[column].take(codes, mode="clip")
        return estimates
