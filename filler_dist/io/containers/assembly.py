"""A frame's results, from the arrays that a fill writes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filler_dist.errors import InputError, listing
from filler_dist.io.containers.base import ColumnFills, Frame
from filler_dist.outputs.base import OutputVar
from filler_dist.outputs.extras import Imputed, Missing, Std
from filler_dist.outputs.values import Filled
from filler_dist.source import Values

INDICATOR = "missingindicator_"  # as in scikit-learn


@dataclass(frozen=True)
class Extras:
    """What is wanted beside the filled data, and which completion that is."""

    std: bool = False  # in a container of its own
    std_columns: bool = False  # among a frame's columns, or a Dataset's variables
    indicators: tuple[str, ...] | None = None  # the columns that get a missing indicator
    draw: int | None = None  # as in `Fitted`
    first_row: int = 0  # as in `Layout`


@dataclass(frozen=True)
class Assembly:
    """Columns go by their names."""

    filled: Mapping[str, bool]  # whether each holds levels
    scaled: Sequence[str]
    with_std: Sequence[str]
    extras: Extras

    @classmethod
    def of(cls, outputs: Iterable[OutputVar], extras: Extras) -> Self:
        filled, scaled, with_std = {}, [], []
        for output in outputs:
            name = output.part.variable.name
            if isinstance(output, Std):
                with_std.append(name)
            elif isinstance(output, Filled) and output.layout.is_scaled(output.part):
                scaled.append(name)
            elif isinstance(output, Filled):
                filled[name] = output.part.columns.categories is not None
        return cls(filled, scaled, with_std, extras)

    def __call__(self, frame: Frame, arrays: Mapping[Any, np.ndarray]) -> tuple[Any, Any]:
        """The filled frame, and one of any standard deviations."""
        fills = {}
        for name, are_levels in self.filled.items():
            cells = arrays[Imputed.suffix, name]
            if are_levels or np.count_nonzero(cells):
                fills[name] = ColumnFills(arrays[Filled.suffix, name], cells, are_levels)
        fills |= {name: ColumnFills(arrays[Filled.suffix, name], None) for name in self.scaled}
        std = {name: arrays[Std.suffix, name] for name in self.with_std}
        added = {}
        if self.extras.std_columns:
            added = {Std.name_for(name): std[name] for name in frame.names if name in std}
            check_std_names(added, frame.names)
        filled = frame.filled(fills, added | self._indicators(frame, arrays))
        return filled, frame.like(std) if self.extras.std else None

    def _indicators(self, frame: Frame, arrays: Mapping[Any, np.ndarray]) -> Values:
        added = {}
        for name in self.extras.indicators or ():
            if name not in frame.places:
                raise InputError(f"The input lacks {name}, for which add_indicator=True is set.")
            gaps = arrays.get((Missing.suffix, name))
            added[INDICATOR + name] = (frame.gaps(name) if gaps is None else gaps).astype(float)
        if taken := added.keys() & frame.places.keys():
            raise InputError(
                f"The input already has {listing(sorted(taken))}, which add_indicator=True would "
                "add. Rename it."
            )
        return added


def check_std_names(added: Iterable[str], names: Iterable[str]) -> None:
    if taken := {*added} & {*names}:
        raise InputError(
            f"The input already has {listing(sorted(taken))}, which uncertainty=True would add. "
            "Rename it, or call transform(X, return_std=True)."
        )
