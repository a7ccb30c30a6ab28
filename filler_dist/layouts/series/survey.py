"""What only the values show: the order of a date, the groups, the step, and whether time helps."""

import math
from dataclasses import dataclass, replace
from shlex import quote
from typing import Any

import numpy as np

from filler_dist.encoding.times import Clock, DateEvidence
from filler_dist.errors import InputError, UnclearTime, listing
from filler_dist.layouts.covariates import CovariateReader
from filler_dist.layouts.series import choice
from filler_dist.layouts.series.grouping import COMMON, Grouping, GroupSearch
from filler_dist.layouts.series.looks import Looks
from filler_dist.layouts.series.timing import Timing
from filler_dist.methods.series.grid import find_step, series_lengths
from filler_dist.methods.series.verdict import follows_the_calendar
from filler_dist.settings import Settings

MOST_CLOCKS = 3
LONG = 128  # rows, for a series to show how it goes with another
NO_HELP = "neighbouring rows do not help"
DATE_TELLS = "the date tells as much as neighbouring rows"
NO_GROUP = "many rows share each time, and no column shows them to be series"


@dataclass(frozen=True)
class Survey:
    looks: Looks
    settings: Settings

    def finding(self, clocks: tuple[Clock, ...]) -> dict[str, Any]:
        """As JSON values: the timing, or the reason why the rows are no series."""
        layout, reasons = self.looks.layout, []
        cells = layout.width * layout.row_count // layout.sizes[clocks[0].dim]
        must = bool(choice.demand(self.settings)) or cells > self.settings.abilities.max_width
        # Of several clocks, one along which neighbours help comes before the likeliest.
        for is_forced in sorted({must and len(clocks) == 1, must}):
            for clock in clocks[:MOST_CLOCKS]:
                if isinstance(found := self._under(clock, is_forced), Timing):
                    return found.to_json() | {"stations": self._stations(clock), "reason": ""}
                reasons.append(found)
        return {"time": clocks[0].title, "reason": reasons[0]}

    def checked(self, timing: Timing) -> Timing:
        """A model's timing, for a new input."""
        clocks, evidence = self._readable(timing.clock, is_told=False)
        if len(clocks) != 1:
            raise _unclear(timing.clock, evidence)
        timing = replace(timing, clock=clocks[0], is_checked=True)
        if not timing.cohorts:
            return timing
        cohorts = self._cohorts(timing)
        # New groups in later rows must not move the others, for as long as memory allows.
        is_kept = timing.grid.is_causal and cohorts <= 4 * timing.cohorts
        return timing if is_kept else replace(timing, cohorts=cohorts)

    def _under(self, clock: Clock, is_forced: bool) -> Timing | str:
        """The timing under this clock, or the reason against it."""
        clocks, evidence = self._readable(clock, is_told=bool(clock.order))
        tried = [self._grouping(Timing(one), is_forced) for one in clocks]
        found = [x for x in tried if x and (is_forced or x.gain.helps)]
        if found and not is_forced and any(map(self._is_dated_rows, found)):
            return DATE_TELLS
        if len(clocks) != 1 and (found or is_forced):
            raise _unclear(clock, evidence)
        if found:
            return self._completed(found[0])
        return NO_HELP if any(tried) else NO_GROUP if clocks else _fault(evidence)

    def _is_dated_rows(self, found: Grouping) -> bool:
        """Whether they would do better each on its own, informed by the date."""
        layout, timing = self.looks.layout, found.timing
        filled = [part.variable for part in layout.parts]
        reader = CovariateReader.find(self.looks.source, self.settings, filled)
        names = {variable.name for variable in timing.clock.variables}
        if timing.groups or not names or names - {variable.name for variable in reader.variables}:
            return False
        return follows_the_calendar(found.points, layout.categorical)

    def _readable(self, clock: Clock, is_told: bool) -> tuple[list[Clock], DateEvidence]:
        """The clock under each order of day and month that could be meant."""
        found = self.looks.evidence(clock)
        if found.unreadable:
            return [], found
        if clock.order in found.orders or (len(found.orders) > 1 and not found.differ):
            return [clock], found
        return [replace(clock, order=x) for x in sorted(() if is_told else found.orders)], found

    def _grouping(self, timing: Timing, is_forced: bool) -> Grouping | None:
        source, settings, clock = self.looks.source, self.settings, timing.clock
        groups, search = (
            choice.groups_of(source, settings, clock),
            GroupSearch(self.looks, is_forced),
        )
        if groups and self._stations(clock):
            raise InputError("--group needs the time as the only one of --sample-dims.")
        if settings.group or self._stations(clock) or not clock.variables:
            return search.under(replace(timing, groups=groups))
        return search.best(timing, choice.unused_names(source, settings))

    def _completed(self, found: Grouping) -> Timing:
        (timing, points, *_), layout, method = found, self.looks.layout, self.settings.abilities
        grid = timing.grid._replace(is_causal=self.settings.causal)
        if not len(points.times):
            names = listing(variable.name for variable in timing.variables)
            raise InputError(f"No row has a value in {names}. Name another time, or group.")
        if has_times := bool(timing.clock.variables):
            step, origin = find_step(points, timing.clock.has_calendar)
            grid = grid._replace(step=step, origin=origin)
        timing, members = replace(timing, grid=grid), choice.members_for(layout.width)
        if not (method.learns and method.fills_series):
            return timing.for_line()
        if self._stations(timing.clock):
            return replace(timing, members=members if layout.sizes[timing.clock.dim] >= LONG else 1)
        if not (timing.groups and has_times) or np.median(series_lengths(points)) < LONG:
            return timing
        times = self.looks.first_rows(replace(timing, groups=())).readings.times
        slots = times if grid.is_causal else grid.slots(times)
        if len(slots) / len(np.unique(slots)) < COMMON:
            return timing
        timing = replace(timing, members=members)
        return replace(timing, cohorts=self._cohorts(timing))

    def _stations(self, clock: Clock) -> list[str]:
        return [dim for dim in self.looks.layout.sizes if dim != clock.dim]

    def _cohorts(self, timing: Timing) -> int:
        return max(1, math.ceil(self.looks.count_groups(timing.groups) / timing.members))


def _fault(evidence: DateEvidence) -> str:
    if evidence.unreadable:
        return f"{evidence.unreadable!r} is no date"
    return "day and month are not always in that order"


def _unclear(clock: Clock, evidence: DateEvidence) -> UnclearTime:
    first, *others = names = [variable.name for variable in clock.variables]
    if evidence.unreadable or len(evidence.orders) < 2:
        return UnclearTime(f"In {listing(names)}, {_fault(evidence)}. Mend that, or name no time.")
    day, month = (quote(",".join([f"{first}={order}", *others])) for order in ("dmy", "mdy"))
    return UnclearTime(
        f"In {listing(names)}, {evidence.differ!r} could have its day or its month first, and so "
        f"could every other date. Pass --time {day} if the day is first, or --time {month} if the "
        "month is."
    )
