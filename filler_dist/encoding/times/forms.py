"""How a variable's cells could spell a time, judged from a few of them.

A form is one of the constants here, a key of `STAMPS` or `TICKS_PER_SECOND`, or a type of pandas'
periods. It is empty if the cells are no time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from filler_dist.encoding.times import calendar, text

EXAMPLES = 100
MOST = 0.8  # of the examples; a stray cell is then reported, and does not hide the column
ALL = 0.98  # nearly; many a number is a stamp by chance
DAYS, MOMENTS, TIMES_OF_DAY = "days", "moments", "times of day"
NUMBERS, MONTH_NAMES, CFTIME = "numbers", "month names", "cftime"
PERIODS = "period["  # ordinals, as in period[M]
STAMPS = {"yyyymm": 1, "yyyymmdd": 2, "yyyymmddhh": 3, "yyyymmddhhmm": 4, "yyyymmddhhmmss": 5}
STAMP_PARTS = ("month", "day", "hour", "minute", "second")  # two digits each, after the year
STAMP_YEARS = 1700, 2200
UNIX_TWIN, TWIN_YEARS = "yyyymmddhh", (1900, 2100)  # today's Unix seconds have ten digits too
TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
UNIX_SECONDS = 1e8, 4.2e9  # 1973 to 2103


def form_of(cells: np.ndarray) -> str:
    """Of a variable's first numbers or text."""
    if cells.dtype.kind in "iuf":
        return form_of_numbers(cells)
    return form_of_cells([cell for cell in cells.tolist() if cell is not None])


def form_of_numbers(examples: Sequence[float] | np.ndarray) -> str:
    numbers = np.asarray(examples, float)
    numbers = numbers[_between(numbers, 1, np.inf)]  # not the markers of gaps
    if not len(numbers) or numbers.max() < STAMP_YEARS[0] * 100:
        return NUMBERS
    for form, pairs in STAMPS.items():
        is_recent = _between(
            numbers / 100**pairs, *(TWIN_YEARS if form == UNIX_TWIN else STAMP_YEARS)
        )
        if is_recent.mean() > ALL and np.isfinite(read_stamps(numbers, form)).mean() > ALL:
            return form
    for form, ticks in TICKS_PER_SECOND.items():
        if _between(numbers / ticks, *UNIX_SECONDS).mean() > MOST:
            return form
    return NUMBERS


def form_of_cells(examples: Sequence[Any]) -> str:
    """Of text, or of objects that print as it. None is null."""
    if len(examples) and hasattr(examples[0], "calendar"):
        return CFTIME
    cells = np.array([text.as_text(cell) for cell in examples], object)
    dates = text.parse(cells, text.DATES)
    if not (present := ~dates.is_blank).any():
        return ""
    numbers = np.array([as_number(cell) for cell in cells[present]])
    if np.isfinite(numbers).mean() > MOST:
        has_names = any(cell[:3].isalpha() for cell in cells[present][np.isfinite(numbers)])
        return MONTH_NAMES if has_names else form_of_numbers(numbers)
    # 18.05.01 may be either.
    days = np.fmax(*dates.wall)[present]
    times = text.parse(cells, text.TIMES_OF_DAY).wall[0, present]
    as_days, as_times = np.isfinite(days).mean(), np.isfinite(times).mean()
    if max(as_days, as_times) <= MOST:
        return ""
    if as_times > as_days:
        return TIMES_OF_DAY
    return MOMENTS if (days % calendar.DAY > 0).any() else DAYS


def as_number(cell: str) -> float:
    """Of a numeral or a month's name. NaN for anything else."""
    try:
        return float(cell)
    except ValueError:
        return calendar.month_number(cell)


def read_stamps(numbers: np.ndarray, form: str) -> np.ndarray:
    parts, rest = {}, numbers
    for name in reversed(STAMP_PARTS[: STAMPS[form]]):
        rest, parts[name] = np.divmod(rest, 100)
    return calendar.seconds_of(parts | {"year": np.where(rest < 1000, np.nan, rest)})


def _between(values: np.ndarray, least: float, most: float) -> np.ndarray:
    return (values >= least) & (values < most)
