"""When the steps of a grid were, in words and on an axis."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.encoding.times import Clock, cf, find_clocks
from filler_dist.encoding.times.cells import DATE
from filler_dist.errors import InputError
from filler_dist.settings import Settings
from filler_dist.source import Source, Variable

DATED = np.array(["0002", "9998"], "M8[s]").astype(float)  # the times that a plot can show


def are_dates(clock: Clock, times: np.ndarray) -> bool:
    """Durations and times of day are seconds too."""
    cells = clock.cells
    durations = [
        x.variable.dtype.kind == "m" or (x.units and not x.variable.is_time) for x in cells
    ]
    has_date = any(x.part in (DATE, "year") for x in cells) and not all(durations)
    return has_date and bool(DATED[0] < times.min() and times.max() < DATED[1])


@dataclass(frozen=True)
class StepDates:
    """For each row of a sample. Steps without a date go by their place, as in `time[3]`."""

    dim: str
    names: np.ndarray  # no two steps have the same
    places: np.ndarray  # datetime64, or numbers where an axis of dates would be wrong

    @classmethod
    def of(
        cls, source: Source, lead: Variable, dim: str, settings: Settings, steps: np.ndarray
    ) -> Self:
        """`steps` are the rows' places along `dim`."""
        steps, rows = np.unique(steps, return_inverse=True)
        names, places = [f"{dim}[{step}]" for step in steps], steps
        if found := _read(source, lead, dim, settings, steps):
            seconds, calendar = found
            if calendar in cf.YEAR_DAYS or calendar == "julian":
                import cftime  # it has read the calendar's origin

                texts = [x.isoformat() for x in cftime.num2date(seconds, cf.EPOCH, calendar)]
                places = seconds
            else:
                texts = list(np.datetime_as_string(places := seconds.astype("M8[s]")))
            names = _shortest([text.replace("T", " ") for text in texts], names)
        return cls(dim, np.array(names)[rows], places[rows])


def _read(
    source: Source, lead: Variable, dim: str, settings: Settings, steps: np.ndarray
) -> tuple[np.ndarray, str] | None:
    """Whole seconds since 1970, and their calendar. A time that cannot be read stops no report."""
    named = () if settings.time in (("rows",), ("none",)) else settings.time
    try:
        for clock in find_clocks(source, lead, named, settings.missing):
            if clock.dim == dim and clock.has_calendar:
                values = {v.name: np.asarray(source.arrays[v.name][:]) for v in clock.variables}
                times = clock.read(values, np.arange(lead.sizes[dim])).instants[steps]
                first = clock.cells[0]
                calendar = getattr(first.units or values[first.variable.name][0], "calendar", "")
                is_dated = are_dates(clock, times) or calendar in cf.YEAR_DAYS
                if is_dated and np.isfinite(times).all():
                    return np.rint(times).astype(np.int64), calendar
    except InputError:
        pass
    return None


def _shortest(moments: list[str], numbered: list[str]) -> list[str]:
    """The day alone, unless two steps share it; then also the minute, the second or the place."""
    names = [f"{moment}, {number}" for moment, number in zip(moments, numbered, strict=True)]
    for unsaid in ("", ":00", " 00:00:00"):
        shorter = [moment[: len(moment) - len(unsaid)] for moment in moments]
        counts = Counter(shorter)
        names = [new if counts[new] == 1 else old for new, old in zip(shorter, names, strict=True)]
    return names
