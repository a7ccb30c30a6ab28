"""Which series a row belongs to, and when it is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from filler_dist.encoding.labels import HASH_BITS, hashed, labels_of
from filler_dist.encoding.times import Clock, match_clock
from filler_dist.errors import InputError, listing
from filler_dist.methods.series import HALO, WINDOW, SeriesForm
from filler_dist.methods.series.grid import TimeGrid
from filler_dist.methods.series.readings import Readings
from filler_dist.settings import Settings
from filler_dist.source import Source, Values, Variable

LINE_HALO = 64  # steps, where no model runs. Longer gaps are bridged by their edges.
BY_POSITION = TimeGrid(1.0, 0.0, WINDOW, HALO)


@dataclass(frozen=True)
class Timing:
    clock: Clock
    groups: tuple[Variable, ...] = ()
    grid: TimeGrid = BY_POSITION
    members: int = 1  # the series in a cohort, which inform each other
    cohorts: int = 0  # that the groups are hashed into, if they have several members
    is_checked: bool = True  # the order of its dates, and its cohorts, suit this very input

    @property
    def variables(self) -> list[Variable]:
        return [*self.clock.variables, *self.groups]

    @property
    def counts_rows(self) -> bool:
        """Whether a row's time is its place in its group, which shows only once they are sorted."""
        return bool(self.groups) and not self.clock.variables

    def roles(self, but: Iterable[str]) -> dict[str, str]:
        roles = {v.name: "group" if v in self.groups else "time" for v in self.variables}
        filled = set(but)
        return {name: role for name, role in roles.items() if name not in filled}

    def form(self, is_panel: bool) -> SeriesForm:
        return SeriesForm(self.grid.step, self.clock.has_calendar, is_panel, self.grid.is_causal)

    def readings(self, stored: Values, rows: range, values: np.ndarray) -> Readings:
        """A row that lacks its time or its group is a series of its own, in a negative cohort."""
        positions = np.arange(rows.start, rows.stop)
        times, offsets = self.clock.read(stored, positions)
        times = np.where(np.isfinite(times), times, np.nan)
        cohorts, series = np.zeros((2, len(rows)))
        if self.groups:
            cohorts, series = self.identify([labels_of(v, stored[v.name]) for v in self.groups])
        is_alone = np.isnan(times) | np.isnan(series)
        offsets = np.where(np.isnan(times) | (not self.clock.variables), np.nan, offsets)
        cohorts = np.where(is_alone, -1.0 - positions, cohorts)
        return Readings(cohorts, np.nan_to_num(times), np.nan_to_num(series), offsets, values)

    def identify(self, labels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cohort and series, from a hash of its groups' labels."""
        hashes = hashed(*labels)
        cohorts = hashes % self.cohorts if self.cohorts else hashes >> (64 - HASH_BITS)
        series = np.where(np.isnan(labels).any(axis=0), np.nan, hashes % 2**HASH_BITS)
        return cohorts.astype(np.float64), series

    def stretches(self, readings: Readings, steps: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """For sampling: each row's stretch of `steps`, and a hash of that and its cohort."""
        numbers = self.grid.slots(readings.times) // steps * (not self.counts_rows)
        return numbers, hashed(readings.cohorts, numbers, seed=seed) >> (64 - HASH_BITS)

    def for_line(self) -> Self:
        return replace(self, grid=self.grid._replace(window=1, halo=LINE_HALO))

    def to_json(self) -> dict[str, Any]:
        """Models and outputs store it."""
        return {
            "time": self.clock.title,
            "clock": self.clock.to_json(),
            "has_calendar": self.clock.has_calendar,
            "group": [variable.name for variable in self.groups],
            "step": self.grid.step,
            "origin": self.grid.origin,
            "window": self.grid.window,
            "halo": self.grid.halo,
            "causal": self.grid.is_causal,
            "members": self.members,
            "cohorts": self.cohorts,
        }

    @classmethod
    def from_json(
        cls, saved: Mapping[str, Any], source: Source, lead: Variable, settings: Settings
    ) -> Self:
        clock = match_clock(saved["clock"], source, lead, settings.missing)
        if absent := [name for name in saved["group"] if name not in source.variables]:
            raise InputError(
                f"The model tells series apart by {listing(absent)}, which the input lacks. Add it."
            )
        grid = TimeGrid(*(saved[key] for key in ("step", "origin", "window", "halo", "causal")))
        groups = tuple(source.variables[name] for name in saved["group"])
        return cls(clock, groups, grid, saved["members"], saved["cohorts"])
