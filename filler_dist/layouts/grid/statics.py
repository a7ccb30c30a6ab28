"""Fields that never change, such as elevation or depth. They inform a cube, and are only copied."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.layouts.grid.cube import Cube, GridBlock
from filler_dist.settings import Settings
from filler_dist.source import FILLED_ROLES, NUMBER, Source, Values, Variable

MOST_STATICS = 8
LARGEST = 1e15  # beyond which a value is a marker that nobody declared, and its square overflows
STATICS = "statics"  # their names, in a fit's config
ROLE = "informs the fill"


@dataclass(frozen=True)
class Statics:
    """A model holds only their names, so each input brings its own values."""

    variables: tuple[Variable, ...] = ()
    unused: tuple[str, ...] = ()  # the input's other measurements, which do not inform the cube

    @classmethod
    def find(
        cls,
        cube: Cube,
        filled: list[Variable],
        source: Source,
        settings: Settings,
        fitted: Collection[str] | None,
    ) -> Self:
        """For a saved model, only among the names that it was `fitted` with."""
        if not cube.has_halo:  # means read nothing else
            return cls()
        options = *settings.ignore, settings.label, settings.keep_missing, settings.fit_rows
        taken = {v.name for name in filter(None, options) for v in source.find(name)}
        taken |= {variable.name for variable in filled}
        others = [
            variable
            for name, variable in source.variables.items()
            if name not in taken and variable.role in FILLED_ROLES
            if variable.group == filled[0].group
        ]
        plane = {dim: cube.sizes[dim] for dim in cube.plane}
        found = [v for v in others if v.role == NUMBER and v.is_numeric and _lies_on(v, plane)]
        found = [v for v in found if fitted is None or v.name in fitted]
        used = {variable.name: variable for variable in found[:MOST_STATICS]}
        return cls(tuple(used.values()), tuple(v.name for v in others if v.name not in used))

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    def read(self, block: GridBlock, gathered: Values) -> np.ndarray:
        """(s, y, x) of a block and its halo; NaN beyond the cube's ends."""
        shape = [len(block.present(dim)) for dim in block.cube.plane]
        fields = np.empty((len(self.variables), *shape), np.float32)
        for field, variable in zip(fields, self.variables, strict=True):
            # Nothing in a field that is only copied may stop a job.
            encoding = replace(
                NumericEncoding.of(variable), doubts_zero=False, range_is_settled=True
            )
            axes = [variable.dims.index(dim) for dim in block.cube.plane]
            stored = np.moveaxis(gathered[variable.name], axes, (-2, -1)).reshape(-1, 1)
            values = encoding.decode(stored, np.dtype(np.float64))[0].reshape(shape)
            field[:] = np.where(abs(values) < LARGEST, values, np.nan)
        return np.pad(fields, [(0, 0), *block.padding()[1:]], constant_values=np.nan)


NO_STATICS = Statics()


def _lies_on(variable: Variable, plane: dict[str, int]) -> bool:
    """Any other dimension has the length one."""
    return {dim: n for dim, n in variable.sizes.items() if dim in plane or n != 1} == plane
