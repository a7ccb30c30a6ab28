"""The names of a variable's columns, and matching them to those that a model was fitted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filler_dist.encoding.categorical import Categories
from filler_dist.errors import InputError, listing
from filler_dist.source import CODE, UNNAMED, Source, Variable

Labels = tuple[str, ...] | None


@dataclass(frozen=True)
class Columns:
    """One variable's features: its dimensions other than the rows', in C order."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    labels: tuple[Labels, ...]  # each dimension's coordinate, where it has one
    categories: tuple[Any, ...] | None = None
    is_code: bool = False  # numbers that are taken for levels by their name, as postcodes are

    @classmethod
    def of(cls, variable: Variable, sample_dims: Sequence[str], source: Source) -> Self:
        sizes = {dim: size for dim, size in variable.sizes.items() if dim not in sample_dims}
        coordinates = (source.coordinate(variable, dim) for dim in sizes)
        labels = tuple(_as_text(source.values(c.name)) if c else None for c in coordinates)
        categories = None if variable.is_numeric else Categories.of(variable.categories or ())
        is_code = variable.is_numeric and variable.role == CODE
        return cls(variable.name, tuple(sizes), tuple(sizes.values()), labels, categories, is_code)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def title(self, column: int) -> str:
        """A column's full name, such as `age`, `data[3]` or `sst[10.5,120]`."""
        place = zip(np.unravel_index(column, self.shape), self.labels, strict=True)
        labels = ",".join(texts[i] if texts else str(i) for i, texts in place)
        return f"{self.name}[{labels}]" if self.shape else self.name

    def find(self, name: str) -> np.ndarray:
        """A mask of the columns with this title, or with this label alone."""
        inside = name.removeprefix(f"{self.name}[").removesuffix("]") if "[" in name else name
        wanted = [inside] if len(self.shape) == 1 else inside.split(",")
        found = np.zeros(self.shape, bool)
        if len(wanted) == len(self.shape):
            axes = zip(wanted, self.labels, self.shape, strict=True)
            hits = [np.array(texts or np.arange(n).astype(str)) == one for one, texts, n in axes]
            found[np.ix_(*hits)] = True
        return found.ravel()

    def order_for(self, fitted: "Columns") -> np.ndarray | None:
        """Where each of a model's columns is among these; None if each is in its place."""
        if (self.categories is None) != (fitted.categories is None):
            kinds = ("numbers", "text") if self.categories is None else ("text", "numbers")
            raise other_columns(f"{self.name} holds {kinds[0]}, but held {kinds[1]} in the fit")
        same_dims = sorted(self.dims) == sorted(fitted.dims)
        axes = [self.dims.index(dim) for dim in fitted.dims] if same_dims else range(len(self.dims))
        if tuple(self.shape[axis] for axis in axes) != fitted.shape:
            raise other_columns(
                f"a row of {self.name} has shape {self.shape}, but had {fitted.shape} in the fit"
            )
        places = [self._places(axis, want) for axis, want in zip(axes, fitted.labels, strict=True)]
        order = np.arange(self.size).reshape(self.shape).transpose(axes)[np.ix_(*places)].ravel()
        return None if (order == np.arange(self.size)).all() else order

    def _places(self, axis: int, wanted: Labels) -> Sequence[int]:
        own = self.labels[axis]
        if own is None or wanted is None or own == wanted:
            return range(self.shape[axis])
        where = {label: place for place, label in enumerate(own)}
        if absent := [label for label in wanted if label not in where]:
            raise other_columns(f"{self.dims[axis]} in {self.name} lacks {listing(absent)}")
        if len(set(wanted)) < len(wanted):
            raise other_columns(f"{self.dims[axis]} repeats labels, and is in another order")
        return [where[label] for label in wanted]


def counterparts(
    fitted: Sequence[Columns], candidates: dict[str, Variable]
) -> list[Variable | None]:
    """The input's variable for each of a model's. A bare array can stand for any lone one."""
    if len(fitted) == len(candidates) == 1 and UNNAMED in (fitted[0].name, *candidates):
        return list(candidates.values())
    return [candidates.get(columns.name) for columns in fitted]


def other_columns(difference: str) -> InputError:
    return InputError(
        f"The model is for other columns: {difference}. Use a model fitted on data like this."
    )


def _as_text(coordinate: Any) -> tuple[str, ...]:
    labels = np.asarray(coordinate)
    # Seven digits, so that a float32 coordinate matches its float64 twin.
    if labels.dtype.kind == "f":
        short = tuple(f"{label:.7g}" for label in labels)
        if len(set(short)) == len(short):
            return short
    return tuple(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels)
