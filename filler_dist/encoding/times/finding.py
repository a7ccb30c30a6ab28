"""Which clocks an input has: those that it names, the one that --time names, or a model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from filler_dist.encoding.conventions import is_time_name
from filler_dist.encoding.times import cf, forms, names
from filler_dist.encoding.times.calendar import TIME_OF_DAY
from filler_dist.encoding.times.cells import COUNT, DATE, TIME, TimeCells
from filler_dist.encoding.times.clock import UNNAMED_INDEX, Clock
from filler_dist.encoding.times.text import ORDERS
from filler_dist.errors import InputError, listing
from filler_dist.source import INDEX, Source, Variable, enclosing

ROWS = "rows"
# The parts that make a date, best first. A day without a month is that of the year.
DATES_IN_PARTS = (
    ("year", "month", "day"),
    ("year", "day of year"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
    ("year", "day"),
    ("month", "day"),
    ("day of year",),
    ("day",),
)
Plan = dict[str, Variable]  # the variable for each part of a clock


def find_clocks(
    source: Source, lead: Variable, named: Sequence[str], settings_missing: Sequence[str] = ()
) -> list[Clock]:
    """The clock that `named` means, or else all that the data names for `lead`, best first."""
    search = _ClockSearch(source, lead, settings_missing)
    return [search.named(named)] if named else search.unprompted()


def match_clock(
    saved: Mapping[str, Any], source: Source, lead: Variable, settings_missing: Sequence[str] = ()
) -> Clock:
    """A model's clock in a new input, which may store it in another type."""
    return replace(_ClockSearch(source, lead, settings_missing).like(saved), order=saved["order"])


@dataclass(frozen=True)
class _ClockSearch:
    source: Source
    lead: Variable
    missing: Sequence[str]

    def unprompted(self) -> list[Clock]:
        sizes = self.lead.sizes
        dims = [dim for dim in sizes if sizes[dim] > 1] or list(sizes)[:1]
        dims.sort(key=lambda dim: -sizes[dim] if self._is_time(dim) else 0)
        return [clock for dim in dims for clock in self._clocks(dim)]

    def named(self, options: Sequence[str]) -> Clock:
        pairs = [_name_and_order(option) for option in options]
        given, order = [name for name, _ in pairs], next((x for _, x in pairs if x), None)
        if given == [ROWS]:
            return Clock(self.lead.dims[0])
        if len(given) == 1 and given[0] in self.lead.dims and not self.source.is_table:
            return replace(self._of_dimension(given[0]), order=order)
        variables = [self._must_find(name) for name in dict.fromkeys(given)]
        if len({variable.dims for variable in variables}) > 1:
            raise InputError(f"--time names {listing(given)}, which lie along several dimensions.")
        plan = self._alone(*variables) if len(variables) == 1 else self._together(variables)
        return replace(self._clock(plan), order=order)

    def like(self, saved: Mapping[str, Any]) -> Clock:
        if not saved["names"]:
            return Clock(saved["dim"] if saved["dim"] in self.lead.dims else self.lead.dims[0])
        found = [self._find(name) for name in saved["names"]]
        if all(found):
            triples = zip(filter(None, found), saved["parts"], saved["forms"], strict=True)
            cells = tuple(self._as_before(*triple) for triple in triples)
            return Clock(cells[0].variable.dims[0], cells)
        # An index without a name can stand for any date, and any date for it.
        was_index = UNNAMED_INDEX.fullmatch(saved["names"][0])
        for clock in self.unprompted() if saved["parts"] != [COUNT] else ():
            if clock.has_calendar and (
                was_index or UNNAMED_INDEX.fullmatch(clock.variables[0].name)
            ):
                return clock
        wanted = "the index" if was_index else listing(saved["names"])
        raise InputError(
            f"The model takes the time from {wanted}, and the input has no such time: it has "
            f"{listing(self.source.variables)}. Add it, or fit a model with --time none."
        )

    def _as_before(self, variable: Variable, part: str, before: str) -> TimeCells:
        """A few rows, or none, show less of the form than the fit saw."""
        is_stamp = before in forms.STAMPS or before in forms.TICKS_PER_SECOND
        if variable.is_numeric and part not in (DATE, TIME):
            return TimeCells.of(variable, part, forms.NUMBERS, self.missing)
        form = self._form(variable)
        is_open = form == forms.NUMBERS or {form, before} == {"s", forms.UNIX_TWIN}
        if is_stamp and variable.is_numeric and is_open:
            form = before
        elif not form or (part == TIME and form == forms.DAYS and variable.dtype.kind != "M"):
            form = {DATE: forms.MOMENTS, TIME: forms.TIMES_OF_DAY}.get(part, forms.NUMBERS)
        if (form in (forms.NUMBERS, forms.MONTH_NAMES)) == (part in (DATE, TIME)):
            now, then = ("numbers", "dates") if part in (DATE, TIME) else ("dates", "numbers")
            raise InputError(
                f"The model takes the time from {variable.name}, which holds {now}, but held "
                f"{then} in the fit. Convert it, or fit again."
            )
        return TimeCells.of(variable, part, form, self.missing)

    def _clocks(self, dim: str) -> list[Clock]:
        variables = [v for v in self.source.variables.values() if self._lies_along(v, dim)]
        variables.sort(key=lambda v: not _is_axis(v))
        clocks = [self._clock(plan) for plan in self._plans(variables)]
        if self._is_time(dim) and not any(clock.has_calendar for clock in clocks):
            first = self._of_coordinate(dim)
            return [first, *(x for x in clocks if x.to_json() != first.to_json())]
        return clocks

    def _plans(self, variables: list[Variable]) -> Iterator[Plan]:
        called = names.parts_among(variables)
        parts = {part: v for part, v in called.items() if self._is_part(v)}
        dates = [v for v in variables if self._is_date(v)]
        dates = [v for v in dates if not self._is_time_of_day(v) or _is_axis(v)] or dates
        times = [v for v in variables if v not in dates and self._is_time_of_day(v)]
        told = [v for v in times if names.says(names.TIME_OF_DAY, v)]
        spelled = [v for v in times if not _is_duration(v)]
        hours = {part: parts[part] for part in takewhile(parts.__contains__, TIME_OF_DAY)}
        usual = {TIME: told[0]} if told else hours

        for date in sorted(dates, key=_rank):
            following = variables[variables.index(date) + 1 :][:1]
            time = {TIME: following[0]} if following and following[0] in spelled else usual
            is_bare = self._form(date) in (forms.DAYS, "yyyymmdd")
            yield {DATE: date} | (time if is_bare else {})
        day = next((x for x in DATES_IN_PARTS if parts.keys() >= set(x)), ())
        plan = {part: parts[part] for part in day}
        plan |= usual if day and day[-1].startswith("day") else {}
        if len(plan) > 1:
            yield plan
        elif not dates:
            yield from ({TIME: v} for v in told[:1])
            counts = [v for v in variables if names.is_count(names.own_name(v))]
            if len(variables) > 1 or counts != [self.lead]:
                yield from ({COUNT: v} for v in sorted(counts, key=_rank) if self._is_part(v))

    def _of_dimension(self, dim: str) -> Clock:
        own = self._of_coordinate(dim)
        return own if own.cells else next(iter(self._clocks(dim)), own)

    def _of_coordinate(self, dim: str) -> Clock:
        own = self.source.coordinate(self.lead, dim)
        return self._clock(self._alone(own)) if own and self._form(own) else Clock(dim)

    def _alone(self, variable: Variable) -> Plan:
        if not (form := self._form(variable)):
            raise InputError(
                f"--time names {variable.name}, which holds neither dates nor numbers. Name "
                "another, or write its dates as in 2024-03-31 18:00."
            )
        is_count = form in (forms.NUMBERS, forms.MONTH_NAMES)
        return {COUNT if is_count else TIME if form == forms.TIMES_OF_DAY else DATE: variable}

    def _together(self, variables: list[Variable]) -> Plan:
        """A number whose name says nothing is the part after the one before it."""
        called = {v.name: part for part, v in names.parts_among(variables).items()}
        after = {"": "year", "year": "month", "month": "day", "hour": "minute", "minute": "second"}
        plan, part = {}, ""
        for variable in variables:
            if self._is_time_of_day(variable):
                part = TIME
            elif COUNT in self._alone(variable) or self._is_part(variable):
                part = called.get(variable.name) or after.get(part, "hour")
            else:
                part = TIME if DATE in plan and self._form(variable) == forms.DAYS else DATE
            plan[part] = variable
        day = plan.keys() - {TIME, *TIME_OF_DAY}
        is_date = not day or any(day == set(x) for x in ((DATE,), *DATES_IN_PARTS))
        if len(plan) < len(variables) or not is_date or {TIME, "hour"} <= plan.keys():
            raise InputError(
                f"--time names {listing(v.name for v in variables)}, which do not make one time. "
                "Name a date and a time of day, or parts in the order year, month, day, hour."
            )
        return plan

    def _clock(self, plan: Plan) -> Clock:
        cells = []
        for part, variable in plan.items():
            is_spelled = part == TIME and not _is_duration(variable)
            form = forms.TIMES_OF_DAY if is_spelled else self._form(variable)
            cells.append(TimeCells.of(variable, part.removesuffix(" of year"), form, self.missing))
        return Clock(cells[0].variable.dims[0], tuple(cells))

    def _is_time(self, dim: str) -> bool:
        if self.source.is_table:
            return False
        own = self.source.coordinate(self.lead, dim)
        return is_time_name(dim) or names.is_count(dim) or bool(own and self._is_date(own))

    def _is_date(self, variable: Variable) -> bool:
        """Durations, and numbers that only look like dates, need more to say that they are."""
        attrs = variable.attrs
        is_told = names.says(names.DATE, variable) or names.is_count(names.own_name(variable))
        is_told |= attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
        if variable.is_numeric and not (is_told or variable.is_time):
            return False
        if _is_duration(variable) or (_has_units(variable) and not variable.is_time):
            return _is_axis(variable) or names.is_called(names.DATE, variable)
        form = self._form(variable)
        if form in forms.STAMPS or form in forms.TICKS_PER_SECOND:
            return is_told
        return form not in ("", forms.NUMBERS, forms.MONTH_NAMES, forms.TIMES_OF_DAY)

    def _is_time_of_day(self, variable: Variable) -> bool:
        if variable.is_numeric:
            return False
        return _is_duration(variable) or self._form(variable) == forms.TIMES_OF_DAY

    def _is_part(self, variable: Variable) -> bool:
        if variable.is_numeric and _has_units(variable):
            return not variable.is_time
        return self._form(variable) in (forms.NUMBERS, forms.MONTH_NAMES)

    def _form(self, variable: Variable) -> str:
        """A table's was noted when it was profiled. Otherwise the first cells show it."""
        if variable.time_form is not None:
            return variable.time_form
        if variable.dtype.kind in "mM" or _has_units(variable):
            return forms.MOMENTS
        if not (variable.is_numeric or variable.dtype.kind in "OSTU"):
            return ""
        return forms.form_of(np.asarray(self.source.arrays[variable.name][: forms.EXAMPLES]))

    def _lies_along(self, variable: Variable, dim: str) -> bool:
        is_near = self.source.is_table or variable.group in enclosing(self.lead.group)
        return is_near and variable.dims == (dim,) and variable.size == self.lead.sizes[dim]

    def _find(self, name: str) -> Variable | None:
        found = sorted(self.source.find(name), key=lambda v: -len(v.group))
        return next((v for v in found for x in self.lead.dims if self._lies_along(v, x)), None)

    def _must_find(self, name: str) -> Variable:
        if variable := self._find(name):
            return variable
        if not self.source.find(name):
            raise self.source.unknown(name, "--time")
        raise InputError(
            f"--time names {name}, which does not lie along one dimension of {self.lead.name}. "
            f"Name a variable that does, or one of {listing(self.lead.dims)}."
        )


def _name_and_order(option: str) -> tuple[str, str | None]:
    name, _, order = option.rpartition("=")
    return (name, order.lower()) if name and order.lower() in ORDERS else (option, None)


def _has_units(variable: Variable) -> bool:
    return variable.is_numeric and cf.TimeUnits.of(variable.attrs) is not None


def _rank(variable: Variable) -> tuple[bool, ...]:
    return not _is_axis(variable), not names.is_called(names.DATE, variable)


def _is_axis(variable: Variable) -> bool:
    """An index, or the coordinate of a dimension."""
    is_index = variable.role == INDEX or bool(UNNAMED_INDEX.fullmatch(variable.name))
    return is_index or variable.dims == (names.own_name(variable),)


def _is_duration(variable: Variable) -> bool:
    """Parquet's are staged as the text of a count."""
    is_staged = variable.role == "date" and variable.time_form in forms.TICKS_PER_SECOND
    return variable.dtype.kind == "m" or is_staged
