"""Finding and reading a table's dates and keys, which inform its rows and are only copied."""

import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Self

import numpy as np

from filler_dist.encoding.labels import hashed, labels_of
from filler_dist.encoding.roles import is_key
from filler_dist.encoding.times import Clock, find_clocks, match_clock
from filler_dist.encoding.times.calendar import DAY
from filler_dist.encoding.times.cells import DATE, TIME
from filler_dist.errors import InputError, listing
from filler_dist.model.covariates import DATE_FIELDS, HALF, KEY_FIELDS, Covariates, split_fields
from filler_dist.settings import Settings
from filler_dist.source import Source, Values, Variable

MOST_DATES, MOST_KEYS = 4, 4


@dataclass(frozen=True)
class CovariateReader:
    """None stands for one that a model uses, and the input lacks. It counts as missing."""

    clocks: tuple[Clock | None, ...] = ()
    keys: tuple[Variable | None, ...] = ()

    @classmethod
    def find(cls, source: Source, settings: Settings, filled: list[Variable]) -> Self:
        if not (source.is_table and settings.abilities.takes_covariates) or settings.variables:
            return cls()
        taken = {variable.name for variable in filled} | _unused(settings)
        found = find_clocks(source, filled[0], (), settings.missing)
        clocks = list(filter(None, (_without(clock, taken) for clock in found)))
        keys = [v for v in source.variables.values() if v.name not in taken and is_key(v)]
        return cls(tuple(clocks[:MOST_DATES]), tuple(keys[:MOST_KEYS]))

    @classmethod
    def match(cls, used: Covariates, source: Source, settings: Settings, lead: Variable) -> Self:
        def clock(saved: dict[str, Any]) -> Clock | None:
            try:
                found = match_clock(saved, source, lead, settings.missing)
            except InputError:
                return None
            return _without(found, unused)

        unused = _unused(settings)
        keys = (None if name in unused else source.variables.get(name) for name, _ in used.keys)
        reader = cls(tuple(clock(date.clock) for date in used.dates), tuple(keys))
        pairs = zip(used.leads, (*reader.clocks, *reader.keys), strict=True)
        if absent := [name for name, found in pairs if not found and name not in unused]:
            message = (
                f"The model uses {listing(absent)}, which the input lacks. Fills may be worse."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        return reader

    @property
    def variables(self) -> list[Variable]:
        dates = (variable for clock in self.clocks if clock for variable in clock.variables)
        return [*dates, *filter(None, self.keys)]

    @property
    def width(self) -> int:
        return DATE_FIELDS * len(self.clocks) + KEY_FIELDS * len(self.keys)

    def read(self, stored: Values, index: np.ndarray, used: Covariates | None = None) -> np.ndarray:
        """The (k, f) cells of the rows at `index`: all, or those that a fit has chosen."""
        fields = (self._fields(number, stored, index) for number in self._numbers(used))
        return np.hstack([np.empty((len(index), 0)), *fields], dtype=np.float32)

    def select(self, cells: np.ndarray, used: Covariates) -> np.ndarray:
        """Of all the cells, those that a fit has chosen."""
        fields = split_fields(cells, len(self.clocks), len(self.keys))
        return np.hstack([fields[number] for number in self._numbers(used)])

    def _numbers(self, used: Covariates | None) -> Iterable[int]:
        if used is None or used.width == self.width:
            return range(len(self.clocks) + len(self.keys))
        found = [x and x.variables[0].name for x in self.clocks] + [x and x.name for x in self.keys]
        return map(found.index, used.leads)

    def _fields(self, number: int, stored: Values, index: np.ndarray) -> np.ndarray:
        if number >= len(self.clocks):
            if not ((key := self.keys[number - len(self.clocks)]) and len(index)):
                return np.full((len(index), KEY_FIELDS), np.nan)
            labels = labels_of(key, stored[key.name][index])
            halves = np.column_stack(np.divmod(hashed(labels) % HALF**2, HALF))
            return np.where(np.isnan(labels)[:, None], np.nan, halves)
        if not ((clock := self.clocks[number]) and len(index)):
            return np.full((len(index), DATE_FIELDS), np.nan)
        walls = clock.wall_clocks({v.name: stored[v.name][index] for v in clock.variables})
        days, seconds = np.divmod(walls, DAY)
        # Rounded to float32, the last instant of a day would be the next one's first.
        return np.column_stack([*days, np.floor(np.fmax(*seconds)) / DAY])


def _unused(settings: Settings) -> set[str]:
    return set(filter(None, [*settings.ignore, settings.label, settings.keep_missing]))


def _without(clock: Clock, taken: Collection[str]) -> Clock | None:
    """A date, or a part of one, in numbers that get filled informs as those numbers."""
    cells = tuple(takewhile(lambda own: own.variable.name not in taken, clock.cells))
    return replace(clock, cells=cells) if cells and cells[0].part in (DATE, TIME) else None
