"""Which variables may be series, and along what. Only metadata is read."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from filler_dist.encoding.times import Clock, find_clocks
from filler_dist.errors import InputError, listing
from filler_dist.layouts.groups import VariableGroup
from filler_dist.methods.base import Field
from filler_dist.methods.validation.holdout import TABLE_WIDTH
from filler_dist.settings import NONE, Settings, flag, named_values
from filler_dist.source import Source, Variable

JOINT_WIDTH = 512  # wider arrays are networks, in which one model serves every station
MOST_JOINT_WIDTH = 4096


class PossibleSeries(NamedTuple):
    variables: VariableGroup
    clocks: list[Clock]  # best first


def demand(settings: Settings) -> str | None:
    """An option under which rows are series, whether or not their neighbours help."""
    if not settings.abilities.fills_rows:
        return f"--method {settings.method}"
    options = "max_gap", "causal", "time", "group"
    given = (x for x in options if getattr(settings, x) not in (None, False, (), (NONE,)))
    return next(map(flag, given), None)


def candidates_in(
    group: VariableGroup, source: Source, settings: Settings
) -> Iterator[PossibleSeries]:
    if settings.time == (NONE,) or not _may_be_series(settings):
        return
    try:
        clocks = clocks_of(group.variables[0], source, settings)
    except InputError:  # --time may be for other variables; `refuse_without_time` tells
        return
    given = settings.sample_dims
    if not (clocks := [clock for clock in clocks if not given or clock.dim in given]):
        return
    dim = clocks[0].dim
    clocks = [clock for clock in clocks if clock.dim == dim]
    variables = [variable for variable in group.variables if dim in variable.dims]
    if demand(settings) or not _is_better_as_rows(variables, dim, settings):
        yield from (PossibleSeries(x, clocks) for x in _forms(variables, dim, source, settings))


def clocks_of(lead: Variable, source: Source, settings: Settings) -> list[Clock]:
    unused = set() if settings.time else unused_names(source, settings)
    clocks = find_clocks(source, lead, settings.time, settings.missing)
    return [clock for clock in clocks if not unused & {v.name for v in clock.variables}]


def unused_names(source: Source, settings: Settings) -> set[str]:
    names = filter(None, [*settings.ignore, settings.label, settings.keep_missing])
    return {variable.name for name in names for variable in source.find(name)}


def groups_of(source: Source, settings: Settings, clock: Clock) -> tuple[Variable, ...]:
    """The columns that --group names. An array's stations are its groups as it is."""
    dims = {dim for variable in source.variables.values() for dim in variable.dims} - {clock.dim}
    groups = []
    for name in (name for name in settings.group if name != NONE and name not in dims):
        if not (found := source.find(name)):
            raise source.unknown(name, "--group")
        if not (along := [variable for variable in found if variable.dims == (clock.dim,)]):
            raise InputError(f"--group names {name}, which does not run along {clock.dim} alone.")
        groups.append(along[0])
    return tuple(groups)


def refuse_without_time(lead: Variable, source: Source, settings: Settings) -> None:
    """For an input in which no layout has found a time."""
    if (settings.group or settings.causal) and not _may_be_series(settings):
        raise InputError(
            f"{settings.method} fills each row on its own, and has no use for "
            f"{'--group' if settings.group else '--causal'}. Use --method guided or linear."
        )
    if not (option := demand(settings)):
        return
    if settings.time == (NONE,):
        raise InputError(f"{option} needs a time, and --time is none. Leave one of them out.")
    if not (clocks := clocks_of(lead, source, settings)):
        raise InputError(
            f"{option} needs a time, and the data names none. Pass --time with its name, or "
            "--time rows if the rows are in order."
        )
    if settings.sample_dims and clocks[0].dim not in settings.sample_dims:
        raise InputError(f"{option} needs the time, {clocks[0].dim}, among --sample-dims.")


def _may_be_series(settings: Settings) -> bool:
    return settings.abilities.fills_series or bool(settings.max_gap)


def _is_better_as_rows(variables: list[Variable], dim: str, settings: Settings) -> bool:
    """Images are; and so are short series that each lie within a row."""
    lead = variables[0]
    features = Field("", tuple(n for other, n in lead.sizes.items() if other != dim))
    if len(settings.sample_dims) > 2 or settings.tile == 0:
        return True
    if dim not in (settings.sample_dims or lead.dims[:1]) and lead.sizes[dim] <= TABLE_WIDTH:
        return features.size > lead.sizes[dim]
    return features.is_spatial and features.size > TABLE_WIDTH


def _forms(
    variables: list[Variable], dim: str, source: Source, settings: Settings
) -> Iterator[VariableGroup]:
    if len(settings.sample_dims) > 1:
        if not (option := _row_option(source, settings, by_column=False)):
            yield VariableGroup(variables, settings.sample_dims)
        elif demand(settings):
            raise InputError(f"{option} needs the time as the only one of --sample-dims.")
        return
    width = sum(variable.size // max(1, variable.sizes[dim]) for variable in variables)
    is_named = any(name in v.dims and name != dim for name in settings.group for v in variables)
    option, abilities = _row_option(source, settings, by_column=True), settings.abilities
    if (is_named or width > JOINT_WIDTH) and abilities.fills_series and not option:
        alike: dict[frozenset[str], list[Variable]] = {}
        for variable in variables:
            alike.setdefault(frozenset(variable.dims), []).append(variable)
        yield from (VariableGroup(own, own[0].dims) for own in alike.values())
    elif width <= MOST_JOINT_WIDTH or not (abilities.fills_series and abilities.learns):
        yield VariableGroup(variables, (dim,))
    elif demand(settings):
        names = listing(variable.name for variable in variables)
        raise InputError(
            f"{option} needs whole rows, and a step of {names} has {width:,} cells: over "
            f"{MOST_JOINT_WIDTH:,}, each station is a series of its own. Leave it out."
        )


def _row_option(source: Source, settings: Settings, by_column: bool) -> str | None:
    """An option that is about whole steps or single stations, which a network does not know."""
    markers = (name for name, _ in named_values(settings.missing + settings.not_missing))
    names = filter(None, [*settings.ignore, *settings.categorical, *settings.circular, *markers])
    given = {
        "--fit-rows": settings.fit_range is not None,
        "--label": by_column and settings.label is not None,
        "--max-missing": by_column and settings.max_missing is not None,
        "--standardize": by_column and settings.standardize,
        "--empty-rows keep": by_column and settings.empty_rows == "keep",
        "Naming a column": by_column and any(x != NONE and not source.find(x) for x in names),
    }
    return next((option for option, is_given in given.items() if is_given), None)


def members_for(width: int) -> int:
    """The series in a cohort."""
    return max(16, 64 // math.isqrt(width))
