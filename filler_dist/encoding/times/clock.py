"""What gives the rows their times: one variable, the parts of a date, or their positions."""

import re
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from filler_dist.encoding.conventions import is_time_name
from filler_dist.encoding.times import calendar
from filler_dist.encoding.times.cells import COUNT, DATE, TIME, TimeCells, Times
from filler_dist.encoding.times.text import DateEvidence
from filler_dist.source import Values, Variable

# What pandas calls an index without a name: in a frame, in Parquet and in a CSV file.
UNNAMED_INDEX = re.compile(r"index|level_\d+|__index_level_\d+__|Unnamed: 0")


@dataclass(frozen=True)
class Clock:
    dim: str
    cells: tuple[TimeCells, ...] = ()  # without any, the times are the rows' positions
    order: str | None = None  # dmy or mdy, once it is known

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(own.variable for own in self.cells)

    @property
    def has_calendar(self) -> bool:
        """Whether its times are seconds. Durations are too, and count from 1970."""
        return any(own.part != COUNT for own in self.cells)

    @property
    def title(self) -> str:
        names = ("the index" if UNNAMED_INDEX.fullmatch(v.name) else v.name for v in self.variables)
        return ", ".join(names) or (self.dim if is_time_name(self.dim) else "the rows' order")

    @property
    def is_text(self) -> bool:
        """Whether `evidence` has to be gathered over the data before it is read."""
        return any(own.is_text for own in self.cells)

    def evidence(self, values: Values) -> DateEvidence:
        texts = (own.parse(values[own.variable.name]) for own in self.cells if own.is_text)
        return reduce(DateEvidence.merge, (parsed.evidence for parsed in texts), DateEvidence())

    def settled(self, values: Values) -> "Clock":
        """With the order of day and month, if it has none and these values allow only one."""
        if self.order is None and len(orders := self.evidence(values).orders) == 1:
            return replace(self, order=min(orders))
        return self

    def read(self, values: Values, positions: np.ndarray) -> Times:
        """The times of some rows. No row's depends on which others are among them."""
        wholes, parts, zeros = {}, {}, np.zeros(len(positions))
        for own in self.cells:
            cells = np.asarray(values[own.variable.name])
            if own.part in (DATE, TIME):
                wholes[own.part] = own.times(cells, self.order)
            else:
                parts[own.part] = own.numbers(cells)
        if not self.has_calendar:
            return Times(parts.get(COUNT, positions).astype(np.float64), zeros)

        if "year" in parts:
            parts["year"] = calendar.full_year(parts["year"])
        if DATE not in wholes:
            has_date = parts.keys() - calendar.TIME_OF_DAY.keys()
            start = calendar.seconds_of(parts) if has_date else calendar.time_of_day(parts)
            wholes[DATE], parts = Times(start + zeros, zeros), {}
        instants, offsets = wholes[DATE]
        if parts or TIME in wholes:
            time = wholes.get(TIME) or Times(calendar.time_of_day(parts), zeros)
            # A date that has its own time of day needs no other.
            is_bare = (instants + offsets) % calendar.DAY == 0
            instants, offsets = np.where(is_bare, np.add(wholes[DATE], time), wholes[DATE])
        return Times(instants, np.where(np.isnan(instants), 0.0, offsets))

    def wall_clocks(self, values: Values) -> np.ndarray:
        """(2, n) as `TimeCells` gives them, for a clock that starts with a date or a time."""
        first, *others = self.cells
        walls = first.wall_clocks(values[first.variable.name])
        if not others:
            return walls
        if others[0].part == TIME:
            time = np.fmax(*others[0].wall_clocks(values[others[0].variable.name]))
        else:
            parts = {own.part: own.lenient().numbers(values[own.variable.name]) for own in others}
            time = calendar.time_of_day(parts)
        return np.where(walls % calendar.DAY == 0, walls + time, walls)

    def to_json(self) -> dict[str, Any]:
        return {
            "dim": self.dim,
            "names": [variable.name for variable in self.variables],
            "parts": [own.part for own in self.cells],
            "forms": [own.form for own in self.cells],
            "order": self.order,
        }
