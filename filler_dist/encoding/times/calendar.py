"""From the parts of dates to seconds since 1970. What is impossible is NaN."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Parts = Mapping[str, Any]  # arrays of floats, or one number for all

DAY = 86_400.0
TIME_OF_DAY = {"hour": 3600.0, "minute": 60.0, "second": 1.0}
PIVOT = 69  # as in POSIX, the year 68 is 2068 and 69 is 1969
ANY_YEAR = 2000.0  # for dates without one; it has a 29 February
MONTHS = "january february march april may june july august september october november december"


def month_number(name: str) -> float:
    """Of an English name, or its first three letters or more."""
    start = name.strip(" .").lower()
    found = (n for n, month in enumerate(MONTHS.split(), 1) if month.startswith(start))
    return next(found, np.nan) if len(start) >= 3 else np.nan


def full_year(year: np.ndarray) -> np.ndarray:
    return np.where((year >= 0) & (year < 100), year + np.where(year < PIVOT, 2000, 1900), year)


def seconds_of(parts: Parts) -> np.ndarray:
    return _days(parts) * DAY + time_of_day(parts)


def time_of_day(parts: Parts) -> np.ndarray:
    """The hour may be 24, and the first part that is given may have any share of the day."""
    total, most = np.zeros(()), DAY
    for name, unit in TIME_OF_DAY.items():
        if name in parts:
            total, most = total + _within(parts[name] * unit, 0, most), unit
    return total


def _days(parts: Parts) -> np.ndarray:
    year = _within(parts.get("year", ANY_YEAR), 1, 9998, whole=True)  # 9999 marks a gap
    if "week" in parts:  # ISO's first has 4 January, and 1970 began on a Thursday
        fourth = _first_day(year, 1) + 3
        return fourth - (fourth + 3) % 7 + 7 * (_within(parts["week"], 0, 53) - 1)
    if "quarter" in parts:
        return _first_day(year, 3 * _within(parts["quarter"], 1, 4, whole=True) - 2)
    day = parts.get("day", 1)
    day = np.floor(day) if "hour" in parts else day  # a fraction would count the hour twice
    if "month" in parts:
        month = _within(parts["month"], 1, 12, whole=True)
        first = _first_day(year, month)
        return first + _within(day, 1, _first_day(year, month + 1) - first + 1 - 1e-9) - 1
    # Loggers stamp the end of a year's last interval with a day that the year does not have.
    first = _first_day(year, 1)
    most = _first_day(year, 13) - first + 1 if "year" in parts else np.inf
    return first + _within(day, 0, most) - 1


def _first_day(year: np.ndarray, month: Any) -> np.ndarray:
    months = (year - 1970) * 12 + month - 1
    days = np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[D]")
    return np.where(np.isnan(months), np.nan, days.astype(np.int64))


def _within(values: Any, least: float, most: Any, whole: bool = False) -> np.ndarray:
    fits = (values >= least) & (values <= most)
    return np.where(fits & (values == np.floor(values)) if whole else fits, values, np.nan)
