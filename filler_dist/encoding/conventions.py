"""What the CF and UGRID conventions, or else plain names, say an array and its dimensions are."""

import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filler_dist.source import FLAGS, NUMBER, Source, Variable, enclosing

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
    FLAGS: {"flag_values", "flag_masks", "flag_meanings"},
}
STANDARD_NAMES = {
    r"(grid_)?(latitude|longitude)|projection_[xy]_coordinate": "coordinate",
    r"(.+ )?status_flag|(\w+_)?quality_flag": FLAGS,
}
LATITUDE = {"lat", "latitude", "rlat", "nlat", "northing", "degrees_north", "degree_north"}
LONGITUDE = {"lon", "longitude", "long", "degrees_east", "degree_east"}
NORTH = LATITUDE | {"grid_latitude", "projection_y_coordinate"}
EAST = LONGITUDE | {"rlon", "nlon", "easting", "grid_longitude", "projection_x_coordinate"}
VERTICAL = {"z", "lev", "level", "plev", "zlev", "depth", "height", "altitude", "up", "down"}
# Things that are measured each on their own, whether they stand still or move.
PLATFORM = re.compile(
    r"(?i)station|site|sensor|buoy|float|ship|platform|traj|profile|particle|storm|(^|_)id$"
)
TRACKS = re.compile(r"(?i)point|timeSeries|trajectory|profile")  # CF's feature types
BAND = re.compile(r"(?i)band|channel|wavelength|freq")
VERSION = re.compile(r"(?i)expver|version")
MOST_VERSIONS = 4
TELLING_ATTRIBUTES = ("axis", "standard_name", "units", "positive")
EVEN = 0.15  # months differ from their median length by less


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
        return FLAGS
    if not variable.is_numeric:
        return "text" if variable.dtype.kind in "OSTU" else f"{variable.dtype} values"
    return NUMBER if variable.dims else "scalar"


@dataclass(frozen=True)
class Axes:
    variable: Variable
    source: Source

    @property
    def time_dims(self) -> list[str]:
        pairs = ((dim, self.source.coordinate(self.variable, dim)) for dim in self.variable.dims)
        return [dim for dim, own in pairs if dim.lower() in ("t", "time") or (own and own.is_time)]

    @property
    def time(self) -> str | None:
        """A forecast has two, of which one may have a single position."""
        return max(self.time_dims, key=self.variable.sizes.__getitem__, default=None)

    def plane(self, plain: bool) -> tuple[str, str] | None:
        """The dimensions of a map. With `plain`, being called y and x is enough."""
        y = self._find(NORTH | {"y"} if plain else NORTH)
        x = self._find(EAST | {"x"} if plain else EAST)
        return (y, x) if y and x and y != x else self._swath()

    def is_vertical(self, dim: str) -> bool:
        return bool(self._terms(dim) & VERTICAL)

    def times(self, dim: str) -> np.ndarray:
        """The steps' times, in their median spacing. Without a usable coordinate, they are even."""
        even = np.arange(self.variable.sizes[dim], dtype=float)
        values = self._values(dim) if dim == self.time and len(even) > 2 else None
        if values is None:
            return even
        if hasattr(values[0], "timetuple"):  # the dates of a model's calendar
            values = np.array([(date - values[0]).total_seconds() for date in values])
        elif values.dtype.kind in "mM":
            values = (values - values[0]) / np.timedelta64(1, "s")
        elif values.dtype.kind not in "iuf":
            return even
        spacings = np.diff(values.astype(float))
        median = np.median(np.abs(spacings))
        if not median > 0 or np.allclose(np.abs(spacings), median, rtol=EVEN, atol=0):
            return even
        return np.concatenate([[0.0], spacings.cumsum() / median])

    def period(self, dim: str) -> int | None:
        """How many cells go around the globe, if a longitude does. Its last may be its first."""
        values = self._values(dim) if self._terms(dim) & LONGITUDE else None
        if values is None or values.dtype.kind not in "iuf" or len(values) < 3:
            return None
        degrees = np.unwrap(values.astype(float), period=360)
        spacing = abs(degrees[-1] - degrees[0]) / (len(degrees) - 1)
        laps = (n for n in (len(degrees), len(degrees) - 1) if abs(n * spacing - 360) < spacing / 4)
        return next(laps, None)

    def _swath(self) -> tuple[str, str] | None:
        """The two dimensions that a latitude and a longitude both span, unless they are tracks."""
        sizes, spanned = self.variable.sizes, dict[frozenset[str], set[str]]()
        for other in self.source.variables.values() if len(sizes) > 1 else ():
            own = {dim: n for dim, n in other.sizes.items() if n > 1}
            if len(own) == 2 and own.items() <= sizes.items():
                name = posixpath.basename(other.name)
                spanned.setdefault(frozenset(own), set()).update(terms_of(name, other))
        feature = self.source.groups.get(self.variable.group, {}).get("featureType", "")
        for dims, terms in spanned.items():
            are_tracks = TRACKS.search(str(feature)) or any(map(PLATFORM.search, dims))
            if terms & LATITUDE and terms & LONGITUDE and not are_tracks:
                y, x = (dim for dim in sizes if dim in dims)
                return y, x
        return None

    def _find(self, terms: set[str]) -> str | None:
        return next((dim for dim in self.variable.dims if self._terms(dim) & terms), None)

    def _terms(self, dim: str) -> set[str]:
        return terms_of(dim, self.source.coordinate(self.variable, dim))

    def _values(self, dim: str) -> np.ndarray | None:
        coordinate = self.source.coordinate(self.variable, dim)
        return self.source.values(coordinate.name) if coordinate else None


def is_time_name(dim: str) -> bool:
    return dim.lower() == "t" or "time" in dim.lower()


def may_hold_versions(dim: str, sizes: Mapping[str, int]) -> bool:
    """Whether a dimension is small, and its name does not say that it is something else."""
    if not 1 < sizes[dim] <= MOST_VERSIONS or len(sizes) < 2:
        return False
    is_axis = dim.lower() in NORTH | EAST | VERTICAL | {"y", "x"} or is_time_name(dim)
    is_known = is_axis or PLATFORM.search(dim) or BAND.search(dim)
    # The second of two dimensions is a table's columns.
    return bool(VERSION.search(dim)) or (len(sizes) > 2 and not is_known)


def terms_of(name: str, coordinate: Variable | None) -> set[str]:
    attrs = coordinate.attrs if coordinate else {}
    return {str(term).lower() for term in (name, *map(attrs.get, TELLING_ATTRIBUTES))}
