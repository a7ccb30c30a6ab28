"""What the cross-checks of arrays and of tables share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from filler_dist.executors.distributed import Distributed
from filler_dist.io.crosscheck import Discrepancies, Terms, arrays
from filler_dist.io.crosscheck.arrays import ArrayPieces
from filler_dist.io.formats import Inputs, by_suffix
from filler_dist.io.held.stores import StoreInput
from filler_dist.io.netcdf import NetCdf
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.pipeline.blanking import Blanked
from filler_dist.pipeline.verify import Dropped
from filler_dist.settings import named_values
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import can_list

ALL = "the files"


@dataclass(frozen=True)
class CrossCheck(ABC):
    work: Workload[Distributed]
    model: Model
    output: Source  # as the job's own reader has it
    given: Any  # IN as the user gave it; None for an object, which has no files
    files: list[AnyPath]
    target: AnyPath
    written: Inputs  # its files
    decimal: str | None
    dropped: Dropped | None

    @abstractmethod
    def run(self) -> Discrepancies: ...

    @property
    def _draws(self) -> Sequence[int | None]:
        return range(count) if (count := self.work.settings.draws) else [None]

    def _run(
        self, task: Callable[..., Any], items: Iterable[Any], count: int, read: list[AnyPath]
    ) -> Discrepancies:
        """A job stages a file that only the client reaches. Then the client has to compare it."""
        executor = self.work.executor
        files = tuple(x for x in {*read[:1], *read[-1:]} if isinstance(x, Path) and x.is_file())
        is_seen = executor.sees(files)
        found = executor.map("compare", task, items, count) if is_seen else map(task, items)
        return reduce(Discrepancies.merge, found, Discrepancies())

    def _open_target(self) -> tuple[ArrayPieces, AnyPath]:
        """The output's arrays, and where they are read from."""
        if isinstance(held := self.written.held, StoreInput):
            return arrays.open_zarr(held.root, can_list=True), self.target
        return open_arrays(target := self._at_hand(self.target)), target

    def _at_hand(self, path: AnyPath) -> AnyPath:
        """The NetCDF library and zipfile read only local files."""
        if isinstance(path, Path) or not objects.describe(path):
            return path
        return objects.fetch(path, self.work.executor.space.local_folder())

    def _terms(self, name: str) -> Terms:
        """A marker for some of an array's columns is allowed in all of them."""
        source, settings = self.work.source, self.work.settings

        def given(options: tuple[str, ...], of_columns: bool) -> Iterator[str]:
            for owner, text in named_values(options):
                named = [variable.name for variable in source.find(owner)] if owner else [name]
                if name in named or (of_columns and not named):
                    yield text

        terms = Terms((*given(settings.missing, True),), (*given(settings.not_missing, False),))
        if isinstance(array := source.arrays.get(name), Blanked):
            terms = replace(terms, blanked=array.cells)
        for number, layout in self.work.arrangement.layouts.items():
            for part in layout.parts:
                if part.variable.name == name and layout.is_scaled(part):
                    dims = layout.pooled_dims
                    axes = (axis for axis, dim in enumerate(part.variable.dims) if dim in dims)
                    # An angle's z-score goes the shorter way round, so no line runs through them.
                    has_angles = self.model.fits[number].angles.of(part.span)
                    return replace(terms, scaled_along=() if has_angles else tuple(axes))
        return terms


def unless_refused(what: str, compare: Callable[[], Discrepancies]) -> Discrepancies:
    try:
        return compare()
    except Exception as error:
        return Discrepancies.on_refusal(what, error)


def open_arrays(path: AnyPath) -> ArrayPieces:
    if isinstance(path, Path) and path.is_file() and isinstance(by_suffix(path), NetCdf):
        return arrays.open_netcdf(path)
    return arrays.open_zarr(path, can_list(path))
