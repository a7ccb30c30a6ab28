"""A cube's statistics as an output keeps them. Later steps use them, and are not counted."""

import hashlib
import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid import steps
from filler_dist.layouts.grid.climatology import Climatology, GridStats
from filler_dist.layouts.grid.cube import Cube
from filler_dist.layouts.grid.long_gaps import usual_spacing
from filler_dist.layouts.past import Past
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Source


class Dates(NamedTuple):
    """An input's steps on their own clock."""

    instants: np.ndarray | None
    has_calendar: bool

    @classmethod
    def of(cls, layout: Layout, cube: Cube, source: Source, settings: Settings) -> Self:
        where = cube, layout.parts[0].variable, source, settings
        if (instants := steps.instants(*where)) is None:
            return cls(None, False)
        return cls(instants, not (clock := steps.clock_of(*where)) or clock.has_calendar)


@dataclass(frozen=True)
class CubePast:
    stats: GridStats  # with the patches of every step in `times`
    arrays: Arrays
    times: np.ndarray  # these four as in `Cube`
    counted: np.ndarray
    first: int
    year: float
    grid: dict[str, Any]  # as `grid_of` gives it
    has_calendar: bool
    last: float | None  # the last of `times`, on the clock
    unit: float | None  # of `times`, on the clock. One step has none.
    gap_step: float | None = None  # that --max-gap counts in

    @classmethod
    def of(cls, cube: Cube, stats: GridStats, arrays: Arrays, grid: Any, dates: Dates) -> Self:
        last = unit = None
        if (instants := dates.instants) is not None:
            way = np.sign((instants[-1] - instants[0]) * (cube.times[-1] - cube.times[0]))
            last, unit = float(instants[-1]), float(way * (usual_spacing(instants) or 0)) or None
        own = cube.times, cube.counted, 0, cube.year
        return cls(stats, arrays, *own, grid, dates.has_calendar, last, unit)

    @classmethod
    def read(cls, past: Past) -> Self:
        stats = GridStats.from_record(past.notes["stats"], past.values)
        notes = {name: value for name, value in past.notes.items() if name != "stats"}
        return cls(stats, past.arrays, past.values[".times"], past.values[".counted"], **notes)

    def to_past(self) -> Past:
        notes = {field.name: getattr(self, field.name) for field in fields(self)}
        notes["stats"], values = self.stats.to_record()
        values |= {f".{name}": notes.pop(name) for name in ("times", "counted")}
        return Past(notes, values, notes.pop("arrays"), len(self.times))

    @property
    def known(self) -> int:
        """How many of the input's own steps it has."""
        return len(self.times) - self.first

    def applied(self, climatology: Climatology) -> Climatology:
        own = {name: getattr(self, name) for name in ("times", "counted", "first", "year")}
        return replace(climatology, cube=replace(climatology.cube, **own))

    def lengthened(self, climatology: Climatology, dates: Dates) -> Self:
        """With room for the input's other steps, whose `GridStats` are then to be `added`."""
        if dates.instants is None:
            times = self.times[-1] + np.arange(1, len(climatology.cube.times) - self.known + 1)
            return self._with_steps(climatology, times)
        own, unit = dates.instants[self.known :], self.unit or usual_spacing(dates.instants)
        before = own[0] - (unit or 1) if self.last is None else self.last
        longer = self._with_steps(climatology, self.times[-1] + (own - before) / (unit or 1))
        return replace(longer, last=float(own[-1]), unit=unit)

    def added(self, new: GridStats, arrays: Arrays) -> Self:
        """Fills stay within the observed range, which a warm week must be free to widen."""
        total, seen = self.stats.merge(new), new.screening
        low = np.minimum(total.statistics.minimum, seen.low)
        high = np.maximum(total.statistics.maximum, seen.high)
        stats = replace(total, statistics=replace(total.statistics, minimum=low, maximum=high))
        return replace(self, stats=stats, arrays=self.arrays | arrays)

    def lent(self, climatology: Climatology, dates: Dates) -> Self:
        """To another input. Blank steps stand before that one's own, for a halo to reach into."""
        start, unit, last = self.times.max() + climatology.halo.steps + 1, None, None
        if dates.instants is not None and dates.has_calendar == self.has_calendar and self.unit:
            assert self.last is not None
            start = self.times[-1] + (dates.instants[0] - self.last) / self.unit
            unit, last = self.unit, float(dates.instants[0] - self.unit)
        blank = start - np.arange(max(climatology.halo.steps, 1), 0, -1)
        longer = self._with_steps(climatology, blank)
        timed = replace(longer, has_calendar=dates.has_calendar, last=last, unit=unit)
        return replace(timed, first=len(longer.times), gap_step=None)

    def _with_steps(self, climatology: Climatology, times: np.ndarray) -> Self:
        counted = np.append(self.counted, np.zeros(len(times), bool))
        longer = replace(self, times=np.append(self.times, times), counted=counted)
        patches = _moved(self.stats.patches, self.applied(climatology), longer.applied(climatology))
        return replace(longer, stats=replace(self.stats, patches=patches))


def grid_of(layout: Layout, cube: Cube, source: Source) -> dict[str, Any]:
    """What two inputs must share for the statistics of one to serve the other, by its name."""
    lead, dims = layout.parts[0].variable, (*cube.layer_dims, *cube.plane)
    found: dict[str, Any] = {
        "shape": [cube.sizes[dim] for dim in dims],
        "units": [str(part.variable.attrs.get("units", "")) for part in layout.parts],
        "--standardize": layout.standardize,
    }
    coordinates = hashlib.sha256()
    for own in filter(None, (source.coordinate(lead, dim) for dim in dims)):
        values = np.asarray(source.arrays[own.name][:])
        text = values.astype(np.float32).tolist() if own.is_numeric else values.tolist()
        coordinates.update(str(text).encode())
    return found | {"coordinates": coordinates.hexdigest()}


def _moved(patches: Any, old: Climatology, new: Climatology) -> Any:
    """A longer record may have larger patches, each of which is some whole ones of the old."""
    cells = patches.tocoo()
    *others, y, x = np.unravel_index(cells.col, old.patch_shape)
    pairs = zip(new.edges, old.edges, (y, x), strict=True)
    plane = [now.searchsorted(before[numbers], "right") - 1 for now, before, numbers in pairs]
    places = cells.row, np.ravel_multi_index((*others, *plane), new.patch_shape)
    return type(patches)((cells.data, places), shape=(2, math.prod(new.patch_shape)))
