"""Fields that never change, such as elevation or depth. They inform a cube, and are only copied."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.layouts.grid.cube import Cube, GridBlock
from filler_dist.layouts.groups import reason_to_copy
from filler_dist.settings import Settings
from filler_dist.source import FILLED_ROLES, NUMBER, Source, Values, Variable

MOST_STATICS = 8
LARGEST = 1e15  # beyond which a value is a marker that nobody declared, and its square overflows
ROLE = "informs the fill"


@dataclass(frozen=True)
class Statics:
    """A model holds nothing about them, so each input brings its own."""

    variables: tuple[Variable, ...] = ()
    unused: tuple[str, ...] = ()  # the input's other measurements, which cannot inform the cube

    @classmethod
    def find(cls, cube: Cube, filled: list[Variable], source: Source, settings: Settings) -> Self:
        if not cube.has_halo:  # means read nothing else
            return cls()
        plane, own = {dim: cube.sizes[dim] for dim in cube.plane}, {v.name for v in filled}
        unnamed = replace(settings, variables=())  # --var says what to fill, not what to read
        others = [
            v
            for v in source.variables.values()
            if v.name not in own and v.role in FILLED_ROLES
            if v.group == filled[0].group and not reason_to_copy(v, set(), source, unnamed)
        ]
        found = [v for v in others if v.role == NUMBER and v.is_numeric and _lies_on(v, plane)]
        names = {v.name for v in found[:MOST_STATICS]}
        return cls(
            tuple(found[:MOST_STATICS]), tuple(v.name for v in others if v.name not in names)
        )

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


def _lies_on(variable: Variable, plane: dict[str, int]) -> bool:
    """Any other dimension has the length one."""
    return {dim: n for dim, n in variable.sizes.items() if dim in plane or n != 1} == plane
