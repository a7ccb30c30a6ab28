"""Reading one variable of a clock, in whichever type it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from filler_dist.encoding.categorical import NULL
from filler_dist.encoding.numeric import VALID_RANGE, MissingValueSpec, NumericEncoding
from filler_dist.encoding.times import cf, forms, text
from filler_dist.errors import InputError
from filler_dist.source import TIME_ZONE, Variable

# What a variable is to its clock, unless it is a part such as the year or the hour.
DATE, TIME, COUNT = "date", "time of day", "count"


class Times(NamedTuple):
    instants: np.ndarray  # (n,) seconds since 1970 UTC, or plain numbers; NaN where there is none
    offsets: np.ndarray  # (n,) seconds to add for the local wall clock


@dataclass(frozen=True)
class TimeCells:
    variable: Variable
    part: str
    form: str
    markers: tuple[str, ...] = ()  # from --missing
    units: cf.TimeUnits | None = None
    is_strict: bool = True  # a word among numerals is refused, and not taken for a gap

    @classmethod
    def of(cls, variable: Variable, part: str, form: str, missing: Sequence[str]) -> Self:
        pairs = (option.rpartition("=")[::2] for option in missing)
        names = "", variable.name, variable.name.rpartition("/")[2]
        markers = tuple(value for name, value in pairs if name in names and value != VALID_RANGE)
        units = cf.TimeUnits.of(variable.attrs) if part == DATE and variable.is_numeric else None
        return cls(variable, part, form, markers, units)

    @property
    def is_text(self) -> bool:
        """Whether its cells are dates or times of day that have to be parsed."""
        is_spelled = self.form in (forms.DAYS, forms.MOMENTS, forms.TIMES_OF_DAY)
        return is_spelled and self.variable.dtype.kind in "OSTU"

    def parse(self, cells: np.ndarray) -> text.ParsedText:
        patterns = text.TIMES_OF_DAY if self.form == forms.TIMES_OF_DAY else text.DATES
        return text.parse(cells, patterns, self.markers)

    def times(self, cells: np.ndarray, order: str | None) -> Times:
        """Of a date or a time of day."""
        if cells.dtype.kind in "mM":
            return _from_numpy(cells, self.variable.attrs.get(TIME_ZONE))
        if self.is_text:
            return self._from_text(cells, order)
        if self.form == forms.CFTIME:
            return Times(*cf.read_dates(cells))
        numbers = self.numbers(cells)
        if self.units:
            return Times(*self.units.read(numbers))
        if self.form in forms.STAMPS:
            instants = forms.read_stamps(numbers, self.form)
        elif self.form.startswith(forms.PERIODS):
            instants = _from_ordinals(numbers, self.form)
        else:
            instants = numbers / forms.TICKS_PER_SECOND[self.form]
            if self.variable.is_numeric:  # Unix time, whose negative values mark gaps
                instants[numbers < 0] = np.nan
        return Times(instants, np.zeros(len(cells)))

    def wall_clocks(self, cells: np.ndarray) -> np.ndarray:
        """(2, n) local seconds under each order of day and month. NaN for what is unreadable."""
        if self.is_text:
            return self.parse(cells).wall
        return np.tile(np.add(*self.lenient().times(cells, None)), (2, 1))

    def lenient(self) -> Self:
        return replace(self, is_strict=False)

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        if not self.variable.is_numeric:
            return self._numerals(cells)
        missing = [MissingValueSpec(marker) for marker in self.markers]
        # A count of time starts at zero, and outgrows the range that was declared for it.
        variable = replace(self.variable, masks_zero=False)
        encoding = NumericEncoding.of(variable, missing, [MissingValueSpec(VALID_RANGE)])
        numbers = encoding.decode(cells[:, None], np.dtype(np.float64))[0][:, 0]
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def _numerals(self, cells: np.ndarray) -> np.ndarray:
        from pandas import factorize  # a slow import, which numbers do without

        codes, distinct = factorize(cells.astype(object))
        words = [*(text.as_text(cell).strip() for cell in distinct), ""]  # a null's code is -1
        blanks = text.BLANKS | {NULL, *map(str.lower, self.markers)}
        is_blank = np.array([word.lower() in blanks for word in words])
        numbers = np.array([forms.as_number(word) for word in words])
        if (unreadable := ~np.isfinite(numbers) & ~is_blank).any() and self.is_strict:
            raise self._unreadable(min(np.array(words)[unreadable].tolist()))
        return np.where(is_blank | unreadable, np.nan, numbers)[codes]

    def _from_text(self, cells: np.ndarray, order: str | None) -> Times:
        parsed, name = self.parse(cells), self.variable.name
        if order is None and (cell := parsed.least(parsed.differ)):
            raise InputError(
                f"{cell!r} in {name} may have the day or the month first. Pass --time {name}=dmy "
                f"or --time {name}=mdy."
            )
        wall = parsed.wall[text.ORDERS.index(order)] if order else np.fmax(*parsed.wall)
        if cell := parsed.least(np.isnan(wall) & ~parsed.is_blank):
            raise self._unreadable(cell, f" in the order {order}" if order else "")
        return Times(wall - parsed.offsets, parsed.offsets)

    def _unreadable(self, cell: str, how: str = "") -> InputError:
        what = "number" if self.part == COUNT else self.part
        return InputError(
            f"{cell[:80]!r} in {self.variable.name} is no {what}{how}. Mend the cell, or name it "
            "with --missing if it marks a gap."
        )


def _from_numpy(cells: np.ndarray, zone: Any = None) -> Times:
    if np.datetime_data(cells.dtype)[0] in "YM":  # which have no one length
        cells = cells.astype(f"{cells.dtype.kind}8[s]")
    elapsed = cells - np.datetime64(0, "s") if cells.dtype.kind == "M" else cells
    # Whole seconds apart from their fractions, so that the stored unit changes no bit.
    whole = elapsed.astype("m8[s]")
    second = np.timedelta64(1, "s")
    instants = whole / second + (elapsed - whole) / second
    if zone is None:
        return Times(instants, np.zeros(len(cells)))
    from pandas import DatetimeIndex

    wall = DatetimeIndex(cells, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()
    return Times(instants, (wall - cells) / second)


def _from_ordinals(ordinals: np.ndarray, form: str) -> np.ndarray:
    from pandas import PeriodDtype, PeriodIndex

    whole = np.nan_to_num(ordinals).astype(np.int64)
    periods = PeriodIndex.from_ordinals(whole, freq=PeriodDtype(form).freq)
    starts = _from_numpy(periods.to_timestamp().to_numpy()).instants
    return np.where(np.isnan(ordinals), np.nan, starts)
