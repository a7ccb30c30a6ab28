"""A cube's steps in time, under --time and --max-gap."""

import numpy as np

from filler_dist.encoding.conventions import Axes
from filler_dist.encoding.durations import MaxGap
from filler_dist.encoding.times import Clock, find_clocks
from filler_dist.encoding.times.calendar import DAY
from filler_dist.encoding.times.cells import Times
from filler_dist.encoding.times.cf import TRUE_YEAR, TimeUnits
from filler_dist.errors import InputError, listing
from filler_dist.layouts.grid.cube import Cube
from filler_dist.layouts.grid.long_gaps import GapLimit, usual_spacing
from filler_dist.settings import Settings
from filler_dist.source import Source, Variable

EVEN, AS_FOUND = ("rows",), ((), ("none",))


def named_dim(variable: Variable, source: Source, settings: Settings) -> str | None:
    """The one of a variable's dimensions that --time means, if any."""
    for name in (option.partition("=")[0] for option in settings.time[:1]):
        along = (v.dims[0] for v in source.find(name) if len(v.dims) == 1)
        return next((dim for dim in (name, *along) if dim in variable.dims), None)
    return None


def spaced(cube: Cube, lead: Variable, source: Source, settings: Settings) -> np.ndarray:
    """The steps' times, in their median spacing."""
    if cube.step_dim is None:
        return np.zeros(1)
    if settings.time in AS_FOUND:
        return Axes(lead, source).times(cube.step_dim)
    times = _read(_clock(cube.step_dim, lead, source, settings), lead, source)
    return (times - times[0]) / (usual_spacing(times) or 1)


def clock_of(cube: Cube, lead: Variable, source: Source, settings: Settings) -> Clock | None:
    """The one that `spaced` goes by, unless it counts the steps."""
    is_time = settings.time not in AS_FOUND or cube.step_dim == Axes(lead, source).time
    clock = _clock(cube.step_dim, lead, source, settings) if cube.step_dim and is_time else None
    return clock if clock and clock.variables else None


def instants(cube: Cube, lead: Variable, source: Source, settings: Settings) -> np.ndarray | None:
    """The steps' times on their clock, if they all have one. A scene's may be a scalar."""
    if cube.step_dim is None:
        scalars = [v for v in source.variables.values() if v.is_time and not v.dims]
        if len(scalars) != 1 or not (units := TimeUnits.of(scalars[0].attrs)):
            return None
        return units.read(np.array([source.arrays[scalars[0].name][()]], float))[0]
    try:
        clock = clock_of(cube, lead, source, settings)
        return _read(clock, lead, source) if clock else None
    except InputError:  # `spaced` does without
        return None


def year(cube: Cube, lead: Variable, source: Source, settings: Settings) -> float:
    """Its length in the cube's times, or zero without dates."""
    try:
        clock = clock_of(cube, lead, source, settings)
        dates = np.add(*_times(clock, lead, source)) if clock and clock.has_calendar else [0]
    except InputError:  # `spaced` does without
        return 0.0
    return (
        float(np.ptp(cube.times) / span * TRUE_YEAR * DAY) if (span := np.ptp(dates)) > 0 else 0.0
    )


def gap_limit(
    cube: Cube, lead: Variable, source: Source, settings: Settings, step: float | None = None
) -> GapLimit | None:
    if settings.max_gap is None:
        return None
    if cube.step_dim is None:
        raise InputError(
            f"--max-gap needs steps in time, and {lead.name} has only the dimensions "
            f"{listing(lead.dims)}. Leave it out."
        )
    clock = _clock(cube.step_dim, lead, source, settings)
    times = _read(clock, lead, source)
    times = -times if times[0] > times[-1] else times
    if (np.diff(times) < 0).any():
        raise InputError(
            f"--max-gap needs the steps of {lead.name} in order, and {clock.title} is not sorted. "
            "Sort them, or pass --time rows to count steps as they are stored."
        )
    return GapLimit.of(MaxGap.parse(settings.max_gap), times, clock.has_calendar, step)


def check_options(lead: Variable, reason: str, settings: Settings) -> None:
    if settings.causal:
        raise InputError(
            f"--causal needs series, and {lead.name} is filled in tiles ({reason}), which draw on "
            "later steps too. Use --method linear, which can do without them, or leave it out."
        )
    if settings.group:
        raise InputError(
            f"--group needs rows, and {lead.name} is filled in tiles ({reason}). Leave it out."
        )


def _clock(dim: str, lead: Variable, source: Source, settings: Settings) -> Clock:
    if settings.time == EVEN:
        return Clock(dim)
    named = () if settings.time in AS_FOUND else settings.time
    clocks = [x for x in find_clocks(source, lead, named, settings.missing) if x.dim == dim]
    if named and not clocks:
        raise InputError(
            f"--time names {listing(named)}, and the steps of {lead.name} run along {dim}. Name "
            "that, or pass --tile off."
        )
    return (clocks or find_clocks(source, lead, [dim], settings.missing))[0]


def _times(clock: Clock, lead: Variable, source: Source) -> Times:
    values = {v.name: np.asarray(source.arrays[v.name][:]) for v in clock.variables}
    return clock.settled(values).read(values, np.arange(lead.sizes[clock.dim]))


def _read(clock: Clock, lead: Variable, source: Source) -> np.ndarray:
    times = _times(clock, lead, source).instants
    if np.isnan(times).any():
        raise InputError(
            f"Step {np.isnan(times).argmax():,} of {lead.name} has no time in {clock.title}. Give "
            "it one, or pass --time rows to count steps as they are stored."
        )
    return times
