"""What the CF and UGRID conventions say an array is for. Only measurements get filled."""

import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from filler_dist.source import NUMBER, Variable, enclosing

# Attributes that name other variables, and what they make of them. `ancillary_variables` is not
# among them: an error or a count of observations is a measurement too.
REFERENCES = {
    r"(\w+_)?coordinates|grid_mapping|cell_measures|formula_terms": "coordinate",
    r"coordinate_interpolation|interpolation_parameters": "coordinate",
    r"bounds|climatology|nodes": "bounds",
    r"\w+_connectivity|volume_shape_type|interior_ring": "connectivity",
    r"(part_)?node_count|tie_point_mapping|location_index_set": "index",
}
# In these, the word before a colon is a variable as well. In the others it is only a label.
KEYED_BY_VARIABLES = ("grid_mapping", "coordinate_interpolation")
# Attributes with which a variable says what it is itself.
MARKS = {
    "coordinate": {"cf_role", "axis", "_CoordinateAxisType"},
    "index": {"sample_dimension", "instance_dimension", "compress"},
    "flags": {"flag_values", "flag_masks", "flag_meanings"},
}
STANDARD_NAMES = {
    r"(grid_)?(latitude|longitude)|projection_[xy]_coordinate": "coordinate",
    r"(.+ )?status_flag|(\w+_)?quality_flag": "flags",
}


def assign_roles(
    variables: Iterable[Variable], groups: Mapping[str, Mapping[str, Any]]
) -> dict[str, Variable]:
    by_path = {variable.name: variable for variable in variables}
    owners = [*groups.items(), *((v.group, v.attrs) for v in by_path.values())]
    referred = {
        resolve(name, group, by_path): role
        for group, attrs in owners
        for name, role in _references(attrs)
    }
    return {path: replace(v, role=referred.get(path) or _role(v)) for path, v in by_path.items()}


def resolve(name: str, group: str, paths: Container[str]) -> str | None:
    """What a name in a group's metadata means: a path, or else the nearest variable above."""
    for folder in [group] if "/" in name else enclosing(group):
        if (path := posixpath.normpath(posixpath.join(folder, name)).lstrip("/")) in paths:
            return path
    return None


def _references(attrs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for attribute, value in attrs.items():
        if role := _look_up(REFERENCES, attribute):
            text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            for name, colon in re.findall(r"([^\s:,]+)(:?)", text):
                if not colon or attribute in KEYED_BY_VARIABLES:
                    yield name, role


def _look_up(roles: Mapping[str, str], name: Any) -> str | None:
    return next((role for pattern, role in roles.items() if re.fullmatch(pattern, str(name))), None)


def _role(variable: Variable) -> str:
    name, attrs = posixpath.basename(variable.name), variable.attrs
    if variable.role != NUMBER:
        return variable.role
    if name in variable.dims:
        return "coordinate"
    if name.endswith(("_bnds", "_bounds")) and variable.shape[1:] == (2,):
        return "bounds"
    marked = next((role for role, marks in MARKS.items() if marks & attrs.keys()), None)
    if role := marked or _look_up(STANDARD_NAMES, attrs.get("standard_name")):
        return role
    if variable.is_time:
        return "time"
    if variable.user_type:
        return variable.user_type.kind
    if variable.dtype.kind == "b" or attrs.get("dtype") == "bool":  # xarray's int8 for a boolean
        return "flags"
    if not variable.is_numeric:
        return "text" if variable.dtype.kind in "OSTU" else f"{variable.dtype} values"
    return NUMBER if variable.dims else "scalar"
