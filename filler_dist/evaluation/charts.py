"""Which way up a picture goes, and where its cells lie."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from filler_dist.encoding.columns import Columns
from filler_dist.encoding.conventions import LATITUDE, LONGITUDE
from filler_dist.evaluation.patterns import plane
from filler_dist.source import Source, Variable


class Axis(NamedTuple):
    name: str
    places: np.ndarray  # its coordinate, or else the cells' numbers
    has_coordinate: bool

    @classmethod
    def of(cls, columns: Columns, axis: int) -> Self:
        name, numbers = columns.dims[axis], np.arange(columns.shape[axis])
        try:
            places = np.array(columns.labels[axis] or numbers, float)
        except ValueError:  # text
            places = numbers
        # Pixels' numbers are no coordinate, but whole degrees are.
        is_named = bool(columns.labels[axis]) and name.lower() in LATITUDE | LONGITUDE
        if np.isfinite(places).all() and (is_named or (places != numbers).any()):
            return cls(name, places, True)
        return cls(name, numbers, False)

    @property
    def spacing(self) -> float:
        """Negative if it descends. A longitude may jump by a turn, so this is the median."""
        return float(np.median(np.diff(self.places))) if len(self.places) > 1 else 0.0


@dataclass(frozen=True)
class Chart:
    """One variable's plane. A grid has coordinates, and is drawn with north up and east right."""

    down: Axis
    across: Axis
    axes: tuple[int, int]  # theirs in a row
    rises: bool  # whether north is at the end of `down`

    @classmethod
    def of_row(cls, columns: Columns) -> Self:
        down, across = plane(columns.shape)
        if columns.dims[across].lower() in LATITUDE or columns.dims[down].lower() in LONGITUDE:
            down, across = across, down
        return cls._of(Axis.of(columns, down), Axis.of(columns, across), (down, across))

    @classmethod
    def of(cls, source: Source, variable: Variable, dims: tuple[str, str]) -> Self:
        """Of a cube's plane, for rows that hold it in this order."""
        columns = Columns.of(variable, [dim for dim in variable.dims if dim not in dims], source)
        down, across = (Axis.of(columns, columns.dims.index(dim)) for dim in dims)
        chart, sizes = cls._of(down, across, (0, 1)), {dim: variable.sizes[dim] for dim in dims}
        for other in source.variables.values():  # a curved grid has a latitude for each cell
            names = {other.name, *(str(other.attrs.get(x)) for x in ("units", "standard_name"))}
            if other.sizes == sizes and other.is_numeric and names & LATITUDE:
                middle = {dims[1]: slice(n := len(across.places) // 2, n + 1)}
                latitudes = np.asarray(source.arrays[other.name][other.index(middle)]).ravel()
                return replace(chart, rises=bool(np.nanmedian(np.diff(latitudes)) > 0))
        return chart

    @classmethod
    def _of(cls, down: Axis, across: Axis, axes: tuple[int, int]) -> Self:
        return cls(down, across, axes, down.has_coordinate and down.spacing > 0)

    @property
    def is_map(self) -> bool:
        return self.down.has_coordinate or self.across.has_coordinate

    @property
    def aspect(self) -> float:
        """Height over width. Coordinates of unlike spacings are taken to be in unlike units."""
        has_both = self.down.has_coordinate and self.across.has_coordinate and self.across.spacing
        cell = abs(self.down.spacing / self.across.spacing) if has_both else 1
        return len(self.down.places) / len(self.across.places) * (cell if 0.2 <= cell <= 5 else 1)

    def within(self, down: slice, across: slice) -> Self:
        return replace(
            self,
            down=self.down._replace(places=self.down.places[down]),
            across=self.across._replace(places=self.across.places[across]),
        )

    @property
    def order(self) -> tuple[slice, slice]:
        """Puts `down` and `across` in the order that they are drawn in."""
        backwards = self.rises, self.across.spacing < 0
        down, across = (slice(None, None, -1 if flips else 1) for flips in backwards)
        return down, across

    def picture(self, cells: np.ndarray) -> np.ndarray:
        """A variable's cells in one row, in their shape, as (height, width, channels)."""
        image = np.moveaxis(cells, self.axes, (0, 1))
        return image.reshape(*image.shape[:2], -1)[self.order]
