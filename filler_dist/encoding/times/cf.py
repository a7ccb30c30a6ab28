"""CF's times: counts of a unit since a date, in the world's calendar or a model's."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.encoding.durations import SECONDS
from filler_dist.encoding.times.calendar import DAY

EPOCH = "seconds since 1970-01-01"
TRUE_YEAR = 365.2425
YEAR_DAYS = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}
FINE_UNITS = {r"us|microseconds?": 1e-6, r"ns|nanoseconds?": 1e-9}


class TimeUnits(NamedTuple):
    seconds: float  # in a unit
    origin: float  # in seconds since 1970; zero for a duration
    calendar: str

    @classmethod
    def of(cls, attrs: Mapping[str, Any]) -> Self | None:
        unit, _, date = str(attrs.get("units", "")).strip().partition(" since ")
        calendar = str(attrs.get("calendar", "standard")).lower()
        year = YEAR_DAYS.get(calendar, TRUE_YEAR) * DAY
        units = SECONDS | FINE_UNITS | ({"months?": year / 12, "years?": year} if date else {})
        seconds = next((n for name, n in units.items() if re.fullmatch(name, unit.lower())), None)
        origin = _origin(date.strip(), calendar) if date and seconds else 0.0
        return None if seconds is None or origin is None else cls(seconds, origin, calendar)

    def read(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        instants = self.origin + counts * self.seconds
        return instants, _season_offsets(instants, self.calendar)


def read_dates(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """cftime's objects."""
    import cftime  # optional, but such cells show that it is there

    instants = np.full(len(cells), np.nan)
    present = np.array([isinstance(cell, cftime.datetime) for cell in cells], bool)
    calendar = cells[present][0].calendar if present.any() else ""
    if calendar:
        instants[present] = cftime.date2num(cells[present], EPOCH, calendar)
    return instants, _season_offsets(instants, calendar)


def _season_offsets(instants: np.ndarray, calendar: str) -> np.ndarray:
    """The whole days that keep a model's shorter or longer years in step with the seasons."""
    drift = TRUE_YEAR / YEAR_DAYS.get(calendar, TRUE_YEAR) - 1
    return np.rint(np.floor(instants / DAY) * drift) * DAY


def _origin(date: str, calendar: str) -> float | None:
    try:
        import cftime

        start = cftime.num2date(0, f"seconds since {date}", calendar)
        return float(cftime.date2num(start, EPOCH, calendar))
    except (ImportError, ValueError, TypeError):
        from pandas import Timestamp

        try:
            return Timestamp(date).timestamp()
        except ValueError:
            return None
