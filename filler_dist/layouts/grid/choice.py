"""Which variables are filled as a cube, in tiles, and not as rows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from filler_dist.encoding.columns import other_columns
from filler_dist.encoding.conditions import fitting_condition
from filler_dist.encoding.conventions import Axes
from filler_dist.encoding.masks import find_masks
from filler_dist.errors import InputError, listing
from filler_dist.layouts.grid import steps as stepping
from filler_dist.layouts.grid.cube import Cube
from filler_dist.layouts.groups import VariableGroup
from filler_dist.settings import Settings
from filler_dist.source import Source, Variable

LEAST_SIDE, LEAST_PLANE = 16, 1024
FEW_STEPS = 256  # more than this, and not in time, are pictures to learn from as rows
WIDE_MEANS = 2**18  # up to this width, a model of means keeps them
MOST_PLANES = 10**7  # a job holds some numbers for each step of each layer, and each line of a side


def cubes_in(
    group: VariableGroup, source: Source, settings: Settings
) -> Iterator[tuple[VariableGroup, Cube]]:
    alike: dict[frozenset[str], list[Variable]] = {}
    for variable in group.variables:
        alike.setdefault(frozenset(variable.dims), []).append(variable)
    for variables in alike.values():
        if cube := _chosen(variables, source, settings):
            yield VariableGroup(variables, tuple(cube.sizes)), cube


def for_model(
    group: VariableGroup, source: Source, settings: Settings
) -> tuple[VariableGroup, Cube]:
    """The input of a tiled fit, whatever its shape."""
    lead, *others = group.variables
    cube = _outline(lead, source, settings, is_wanted=True)
    if cube is None or any(other.sizes != lead.sizes for other in others):
        names = listing(variable.name for variable in group.variables)
        raise other_columns(f"it fills tiles, and there is no one grid of {names}")
    if option := _row_option(group.variables, source, settings):
        raise InputError(f"{option} needs rows, and the model fills tiles. Leave it out.")
    cube = _completed(replace(cube, reason="as the model was fitted"), lead, source, settings)
    return VariableGroup(group.variables, tuple(cube.sizes)), cube


def _chosen(variables: list[Variable], source: Source, settings: Settings) -> Cube | None:
    lead = variables[0]
    if settings.tile == 0 or not settings.abilities.fills_tiles or not lead.size:
        return None
    cube = _outline(lead, source, settings, is_wanted=bool(settings.tile))
    if cube is None or not (reason := _reason(cube, variables, source, settings)):
        return None
    if option := _row_option(variables, source, settings):
        if settings.tile or _width(cube, variables) > settings.abilities.max_width:
            raise InputError(
                f"{option} needs rows, and {lead.name} is filled in tiles ({reason}). Leave it out."
            )
        return None
    return _completed(replace(cube, reason=reason), lead, source, settings)


def _outline(
    variable: Variable, source: Source, settings: Settings, is_wanted: bool
) -> Cube | None:
    """A variable's dimensions as those of a cube, if they can be."""
    axes, sizes = Axes(variable, source), variable.sizes
    step_dim = stepping.named_dim(variable, source, settings) or axes.time
    is_raster = len(sizes) > 2 or variable.dims == ("y", "x")  # many a table is ("x", "y")
    plane = axes.plane(plain=is_raster or is_wanted or bool(settings.keep_missing))
    if plane is None and (len(sizes) > 2 or is_wanted):
        rows = [step_dim] if step_dim else settings.sample_dims or variable.dims[:-2][:1]
        longest = sorted((dim for dim in sizes if dim not in rows), key=lambda dim: sizes[dim])[-2:]
        in_order = [dim for dim in sizes if dim in longest]
        plane = (in_order[0], in_order[1]) if len(in_order) == 2 else None
    if plane is None or set(plane) & set(settings.sample_dims) or len(sizes) < len(variable.dims):
        return None
    others = [dim for dim in sizes if dim not in plane]
    if step_dim not in others:
        # The sea floor is no gap that other depths could fill.
        flat = (dim for dim in (*settings.sample_dims, *others) if not axes.is_vertical(dim))
        step_dim = next((dim for dim in flat if dim in others), None)
    order = sorted(others, key=lambda dim: dim == step_dim) + list(plane)
    steps = sizes[step_dim] if step_dim else 1
    shape = {dim: sizes[dim] for dim in order}
    # These take no memory: the steps may yet turn out to be billions of rows.
    return Cube(shape, step_dim, np.broadcast_to(0.0, steps), np.broadcast_to(True, steps))


def _reason(cube: Cube, variables: list[Variable], source: Source, settings: Settings) -> str:
    (_, steps, *sides), width = cube.shape, _width(cube, variables)
    if settings.tile:
        return "as --tile asks"
    if min(sides) < LEAST_SIDE or math.prod(sides) < LEAST_PLANE:
        return ""
    if width > (settings.abilities.max_width if settings.abilities.learns else WIDE_MEANS):
        return f"a step has {width:,} cells, too many for a row"
    enough = math.prod(sides) if Axes(variables[0], source).time else FEW_STEPS
    if settings.abilities.learns and steps < enough:
        return "too few steps to learn from as rows"
    return ""


def _width(cube: Cube, variables: list[Variable]) -> int:
    return sum(variable.size for variable in variables) // len(cube.times)


def _row_option(variables: list[Variable], source: Source, settings: Settings) -> str | None:
    """An option that judges whole rows, or asks for what tiles cannot give."""
    categories = {v.name for name in settings.categorical for v in source.find(name)}
    given = {
        "--label": settings.label is not None,
        "--max-missing": settings.max_missing is not None,
        "--empty-rows keep": settings.empty_rows == "keep",
        "--categorical": any(v.name in categories or _has_levels(v) for v in variables),
    }
    return next((option for option, is_given in given.items() if is_given), None)


def _has_levels(variable: Variable) -> bool:
    return not variable.is_numeric or variable.declares_levels


def _completed(cube: Cube, lead: Variable, source: Source, settings: Settings) -> Cube:
    """With what takes reading the coordinates and masks."""
    _check_size(cube, lead)
    stepping.check_options(lead, cube.reason, settings)
    axes = Axes(lead, source)
    mask = fitting_condition(settings.keep_missing, source, lead)
    is_decided = settings.empty_rows == "fill" or mask is not None
    cube = replace(cube, times=stepping.spaced(cube, lead, source, settings))
    return replace(
        cube,
        year=stepping.year(cube, lead, source, settings),
        counted=_counted(cube, source, settings),
        period=axes.period(cube.plane[1]),
        has_halo=settings.abilities.learns,
        fills_unseen=is_decided and settings.abilities.learns,
    )


def _check_size(cube: Cube, lead: Variable) -> None:
    layers, steps, *sides = cube.shape
    if max(layers * steps, *sides) > MOST_PLANES:
        raise InputError(
            f"{lead.name} has {layers * steps:,} steps in all its layers, each of {sides[0]:,} x "
            f"{sides[1]:,} cells. The limit for tiles is {MOST_PLANES:,} steps, and as many cells "
            "along a side. Check its metadata, or fill the input in parts."
        )


def _counted(cube: Cube, source: Source, settings: Settings) -> np.ndarray:
    """The steps of --fit-rows."""
    if settings.fit_rows is None:
        return cube.counted.copy()
    counted, sizes = np.zeros_like(cube.counted), {cube.step_dim or "": len(cube.counted)}
    if (chosen := settings.fit_range) is not None:
        counted[chosen] = True
    for mask in find_masks(settings.fit_rows, source, "--fit-rows") if chosen is None else ():
        if mask.fits(sizes):
            name = mask.variable.name
            counted = mask.spread({name: np.asarray(source.arrays[name][...])}, sizes)
    if not counted.any():
        raise InputError(
            f"--fit-rows {settings.fit_rows} selects none of the grid's steps. Give a range "
            f"within 0:{len(counted)}, or a variable along {cube.step_dim or 'the steps'} alone."
        )
    return counted
