"""How an input has grown since its output was finished, and what else about it may not change."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from filler_dist.display.text import count
from filler_dist.encoding.times import Clock
from filler_dist.encoding.times.cf import TimeUnits
from filler_dist.errors import InputError, listing
from filler_dist.jobs.appending.ledger import outlines
from filler_dist.layouts.past import Growth
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.source import Source

LAST_TIMES = 32  # that show whether the older times ascend
SOON = 4  # spacings
FINER = {"hours": 3600, "minutes": 60, "seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6}
LAST_SECOND = 2**37  # of the dates that a message spells


def refusal(output: object, why: str, way: str = "Undo that") -> InputError:
    return InputError(
        f"Nothing was appended to {output}: {why}. {way}, or pass --overwrite to fill it all anew."
    )


def growth_of(
    source: Source, before: Mapping[str, dict[str, Any]], output: object
) -> dict[str, Growth]:
    """By variable, of those that have grown. It reads no values."""
    now = outlines(source)
    if found := list(_differences(before, now)):
        raise refusal(output, "; ".join(found[:3]))
    grown: dict[str, Growth] = {}
    axes: dict[tuple[str, int], dict[int, str]] = {}
    for name, own in now.items():
        for growth in map(Growth, own["dims"], before[name]["shape"], own["shape"]):
            dim, old, new = growth
            axes.setdefault((dim, old), {}).setdefault(new, name)
            if new < old:
                raise InputError(  # --overwrite would trade an archive for a day
                    f"Nothing was appended to {output}: {name} has {count(new, 'position')} along "
                    f"{dim}, and had {old:,}. Give the whole input, with what is new at its end."
                )
            if new > old and grown.setdefault(name, growth) != growth:
                raise refusal(output, f"{name} has grown along both {grown[name].dim} and {dim}")
    for (dim, _), lengths in axes.items():
        if len(lengths) > 1:
            each = listing(f"{length:,} in {name}" for length, name in lengths.items())
            raise refusal(output, f"the length of {dim} is {each}", "Finish writing the input")
    return grown


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    if gone := [name for name in before if name not in now]:
        yield f"the input no longer has {listing(gone, most=5)}"
    if added := [name for name in now if name not in before]:
        yield f"the input has gained {listing(added, most=5)}"
    for name in (name for name in now if name in before):
        old, new = before[name], now[name]
        # xarray spells one origin in several ways.
        is_same_clock = (units := TimeUnits.of(old)) and units == TimeUnits.of(new)
        free = ("shape", "units") if is_same_clock else ("shape",)
        for key in (key for key in new | old if key not in free and old.get(key) != new.get(key)):
            was, found = (repr(x[key]) if key in x else "none" for x in (old, new))
            yield f"{name} has the {key} {found}, and had {was}"


def check_times(group: PlannedGroup, growth: Growth, output: object) -> None:
    """New times must go on as the last ones went. xarray's `append_dim` accepts any."""
    if not (clock := group.layout.clock(growth.dim, group.source, group.settings)):
        return
    start = max(0, growth.before - LAST_TIMES)
    values = {v.name: np.asarray(group.source.arrays[v.name][start:]) for v in clock.variables}
    times = clock.settled(values).read(values, np.arange(start, growth.now)).instants
    old = growth.before - start
    is_repeat = np.ones(len(times), bool)
    is_repeat[np.unique(times, return_index=True)[1]] = False
    if is_repeat[:old].any() or np.isnan(times[:old]).any():
        return  # they never told positions apart
    is_early = np.append(False, np.diff(times) < 0)
    faults = {
        "has no value at position {at:,}": np.isnan(times),
        "repeats {time} at position {at:,}": is_repeat,
        "goes back to {time} at position {at:,}": is_early & ~is_early[:old].any(),
    }
    for text, places in faults.items():
        if places.any():
            said = text.format(
                time=_shown(times[places.argmax()], clock), at=start + places.argmax()
            )
            raise refusal(output, f"{clock.title} {said}", "Mend the input")
    if found := _in_a_finer_unit(clock, times[:old], times[old]):
        stored, meant = (_shown(x, clock) for x in (times[old], found[1]))
        why = (
            f"{clock.title} leaps to {stored} at position {growth.before:,}, and would be {meant} "
            f"if that counted {found[0]}. xarray appends so when a time does not fit the units"
        )
        raise refusal(output, why, "Store the times as floats, or in finer units")


def _in_a_finer_unit(clock: Clock, old: np.ndarray, new: float) -> tuple[str, float] | None:
    """The unit in which a time that is far too late would be next, and that time."""
    first = clock.variables[0]
    if first.dtype.kind not in "iu" or len(old) < 2 or not (units := TimeUnits.of(first.attrs)):
        return None
    soon = old[-1] + SOON * np.diff(old).max()
    for name, seconds in FINER.items():
        meant = units.origin + (new - units.origin) * seconds / units.seconds
        if old[-1] < meant <= soon < new:
            return name, meant
    return None


def _shown(instant: float, clock: Clock) -> str:
    calendars = {str(v.attrs.get("calendar", "standard")).lower() for v in clock.variables}
    is_real = calendars <= {"standard", "gregorian", "proleptic_gregorian"}
    if not clock.has_calendar:
        return f"{instant:.15g}"
    if not (is_real and abs(instant) < LAST_SECOND):
        return "an earlier time"
    return str(np.datetime64(round(instant), "s")).removesuffix("T00:00:00")
