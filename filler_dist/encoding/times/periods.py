"""Dates as users type them. Each stands for a period: 2020 is the year, and 2020-06 its June."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from filler_dist.encoding.masks import numbers_of
from filler_dist.encoding.times.calendar import DAY
from filler_dist.encoding.times.cf import EPOCH, TimeUnits, read_dates
from filler_dist.source import Variable

DATE = re.compile(
    r"(?P<year>\d{4})(?:(?:[-/.]|(?=\d{4}))(?P<month>1[0-2]|0?[1-9])"
    r"(?:(?:[-/.]|(?<=\d{6}))(?P<day>3[01]|[12]\d|0?[1-9])"
    r"(?:[T ](?P<hour>2[0-4]|[01]?\d)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?)?"
    r" ?(?:Z|UTC|(?P<zone>[-+]\d\d)(?::?(?P<zone_minutes>\d\d))?)?)?)?)?",
    re.IGNORECASE,
)
LENGTHS = {"day": DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}
WORLD = ("standard", "gregorian", "proleptic_gregorian")
REFORM = 1583  # from this year on, those three agree
PRECISION = 1e-6  # of seconds since 1970, in float64


@dataclass(frozen=True)
class TimeAxis:
    instants: np.ndarray  # in seconds since 1970, of its own calendar
    calendar: str = "proleptic_gregorian"

    @classmethod
    def of(cls, coordinate: Variable, raw: np.ndarray) -> Self | None:
        """Of dates. Counts of months are only numbers, unless all months are equally long."""
        if raw.dtype.kind == "M":
            return cls((raw - np.datetime64(0, "s")) / np.timedelta64(1, "s") + PRECISION)
        if raw.dtype.kind == "O" and len(raw) and hasattr(raw[0], "calendar"):
            return cls(read_dates(raw)[0] + PRECISION, raw[0].calendar)
        units = TimeUnits.of(coordinate.attrs) if coordinate.is_time else None
        if not (units and coordinate.is_numeric):
            return None
        if units.seconds > 7 * DAY and units.calendar != "360_day":
            return None
        counts, is_known = numbers_of(coordinate, raw)
        # As a fraction of a day, one o'clock may be stored as a moment before it.
        rounding = np.spacing(np.abs(counts)) / 2 if counts.dtype.kind == "f" else 0
        instants, _ = units.read(counts.astype(float) + rounding)
        return cls(np.where(is_known, instants + PRECISION, np.nan), units.calendar)

    @property
    def extent(self) -> str:
        if not len(known := self.instants[~np.isnan(self.instants)]):
            return "has no dates"
        return f"runs from {self._text(known.min())} to {self._text(known.max())}"

    def within(self, text: str) -> np.ndarray | None:
        """For a date, or for A:B. A time has colons too, but no year can follow one of those."""
        cuts = [(text[: x.start()], text[x.end() :]) for x in re.finditer(":", text)]
        for first, last in [(text, text), *cuts]:
            dates = [DATE.fullmatch(end.strip()) for end in (first, last)]
            if all(date or not end.strip() for date, end in zip(dates, (first, last), strict=True)):
                try:
                    start = self._period(dates[0])[0] if dates[0] else -np.inf
                    stop = self._period(dates[1])[1] if dates[1] else np.inf
                except ValueError:  # such as the year 0
                    return None
                return (self.instants >= start) & (self.instants < stop)
        return None

    def _period(self, date: re.Match[str]) -> tuple[float, float]:
        year, month = int(date["year"]), int(date["month"] or 1)
        start = self._first_of(year, month)
        end = self._first_of(year, month + (1 if date["month"] else 12))
        if not (given := [name for name in LENGTHS if date[name]]):
            return start, end
        if (start := start - DAY) + int(date["day"]) * DAY >= end:  # the 31st, where there are 30
            return end, end
        start += sum(float(date[name]) * LENGTHS[name] for name in given)
        if zone := date["zone"]:
            start -= int(zone) * 3600 + int(zone[0] + (date["zone_minutes"] or "0")) * 60
        decimals = len((date["second"] or "").partition(".")[2])
        return start, start + max(LENGTHS[given[-1]] / 10**decimals, 2 * PRECISION)

    def _first_of(self, year: int, month: int) -> float:
        year, month = year + (month - 1) // 12, (month - 1) % 12 + 1
        if self._is_numpys(year):
            return float(np.datetime64(f"{year:04}-{month:02}", "s").astype(np.int64))
        import cftime  # it comes with netCDF4, as do such calendars

        return float(
            cftime.date2num(cftime.datetime(year, month, 1, calendar=self.calendar), EPOCH)
        )

    def _text(self, instant: float) -> str:
        date = np.datetime64(int(instant // 1), "s")
        if self._is_numpys(1970 + int(date.astype("M8[Y]").astype(np.int64))):
            return str(date).removesuffix("T00:00:00")
        import cftime

        text = cftime.num2date(int(instant // 1), EPOCH, self.calendar).isoformat()
        return str(text).removesuffix("T00:00:00")

    def _is_numpys(self, year: int) -> bool:
        return self.calendar == WORLD[-1] or (self.calendar in WORLD and year >= REFORM)
