"""Having xarray and pyarrow compare an output with its input, on the workers."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from filler_dist.blocks.plan import COPY_COPIES, ChunkGrid, Index, grow
from filler_dist.cluster.preflight import Preflight
from filler_dist.executors.distributed import Distributed
from filler_dist.io.crosscheck import Discrepancies, Terms, arrays
from filler_dist.io.crosscheck.arrays import ArrayPiece, ArrayPieces
from filler_dist.io.formats import by_suffix
from filler_dist.io.netcdf import NetCdf
from filler_dist.io.tables import Parquet
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.pipeline.verify import Dropped
from filler_dist.settings import named_values
from filler_dist.source import Source
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import can_list
from filler_dist.tuning import tuning

ALL = "the files"


@dataclass(frozen=True)
class CrossCheck:
    work: Workload[Distributed]
    model: Model
    output: Source  # as the job's own reader has it
    given: AnyPath  # IN as the user gave it
    files: list[AnyPath]
    target: AnyPath

    def run(self, decimal: str | None, dropped: Dropped | None) -> Discrepancies:
        return self._on_table(decimal, dropped) if self.work.source.is_table else self._on_arrays()

    def _on_arrays(self) -> Discrepancies:
        try:
            files = list(map(self._at_hand, self.files))
            ours = arrays.joined(list(map(_open_arrays, files)))
            theirs = _open_arrays(target := self._at_hand(self.target))
        except Exception as error:  # each library has errors of its own
            return Discrepancies.on_refusal(ALL, error)
        if flaws := list(_flaws(ours, theirs)):
            return Discrepancies(flaws)
        task = _ArrayTask(ours, theirs, {name: self._terms(name) for name in ours})
        count = sum(1 for _ in self._regions(ours))
        return self._run(task, self._regions(ours), count, [*files, target])

    def _on_table(self, decimal: str | None, dropped: Dropped | None) -> Discrepancies:
        from filler_dist.io.crosscheck import table_cells, tables  # pyarrow comes with an extra

        source, target = self.work.source, self.target
        terms = {name: self._terms(name) for name in ["", *source.variables]}
        try:
            if self.output.is_table:
                (theirs,) = _table_parts([target], target, self.output)
            else:
                stored = _open_arrays(target := self._at_hand(target))
                columns = {n: stored[source.key(n)] for n in source.variables}
                theirs = tables.StoredPart(target, columns, terms)
            ours = tables.partitioned(_table_parts(self.files, self.given, source), self.given)
        except Exception as error:
            return Discrepancies.on_refusal(ALL, error)
        task = partial(_unless_refused, ALL)
        bits = dropped.bits if dropped else []
        comparison = table_cells.TableComparison(ours, theirs, terms, decimal, bits)
        return self._run(task, [comparison], 1, [*self.files, target])

    def _run(
        self, task: Callable[..., Any], items: Iterable[Any], count: int, read: list[AnyPath]
    ) -> Discrepancies:
        """A job stages a file that only the client reaches. Then the client has to compare it."""
        executor = self.work.executor
        files = tuple(x for x in {read[0], read[-1]} if isinstance(x, Path) and x.is_file())
        is_unseen = any(executor.workers.ask(Preflight(files).unseen).values())
        found = map(task, items) if is_unseen else executor.map("compare", task, items, count)
        return reduce(Discrepancies.merge, found, Discrepancies())

    def _at_hand(self, path: AnyPath) -> AnyPath:
        """The NetCDF library and zipfile read only local files."""
        if isinstance(path, Path) or not objects.describe(path):
            return path
        return objects.fetch(path, self.work.executor.space.local_folder())

    def _regions(self, ours: dict[str, list[ArrayPiece]]) -> Iterator[tuple[str, int, Index]]:
        most = min(tuning().block_cells, self.work.executor.budget.task_bytes / (8 * COPY_COPIES))
        for name, pieces in ours.items():
            for number, piece in enumerate(pieces):
                cells = most if piece.array.dtype.kind in "biuf" else most / 32
                grid = ChunkGrid(piece.shape, grow(piece.shape, piece.chunks, cells))
                yield from ((name, number, index) for index in grid)

    def _terms(self, name: str) -> Terms:
        """A marker for some of an array's columns is allowed in all of them."""
        source, settings = self.work.source, self.work.settings

        def given(options: tuple[str, ...], of_columns: bool) -> Iterator[str]:
            for owner, text in named_values(options):
                named = [variable.name for variable in source.find(owner)] if owner else [name]
                if name in named or (of_columns and not named):
                    yield text

        terms = Terms((*given(settings.missing, True),), (*given(settings.not_missing, False),))
        for number, layout in self.work.arrangement.layouts.items():
            for part in layout.parts:
                if part.variable.name == name and layout.is_scaled(part):
                    dims = layout.pooled_dims
                    axes = (axis for axis, dim in enumerate(part.variable.dims) if dim in dims)
                    # An angle's z-score goes the shorter way round, so no line runs through them.
                    has_angles = self.model.fits[number].angles.of(part.span)
                    return replace(terms, scaled_along=() if has_angles else tuple(axes))
        return terms


@dataclass(frozen=True)
class _ArrayTask:
    ours: dict[str, list[ArrayPiece]]
    theirs: ArrayPieces
    terms: dict[str, Terms]

    def __call__(self, item: tuple[str, int, Index]) -> Discrepancies:
        name, number, index = item
        pair = self.ours[name][number], self.theirs[name]
        return _unless_refused(name, partial(arrays.compare, name, *pair, index, self.terms[name]))


def _unless_refused(what: str, compare: Callable[[], Discrepancies]) -> Discrepancies:
    try:
        return compare()
    except Exception as error:
        return Discrepancies.on_refusal(what, error)


def _flaws(ours: dict[str, list[ArrayPiece]], theirs: ArrayPieces) -> Iterator[str]:
    for name, pieces in ours.items():
        if name not in theirs:
            yield f"there is no {name}"
        elif (found := theirs[name].shape) != (shape := arrays.whole_shape(pieces)):
            yield f"{name} has the shape {found}, and in the input {shape}"


def _open_arrays(path: AnyPath) -> ArrayPieces:
    if isinstance(path, Path) and path.is_file() and isinstance(by_suffix(path), NetCdf):
        return arrays.open_netcdf(path)
    return arrays.open_zarr(path, can_list(path))


def _table_parts(files: list[AnyPath], given: AnyPath, staged: Source) -> list[Any]:
    from filler_dist.io.crosscheck import tables

    if isinstance(by_suffix(files[0]), Parquet):
        return tables.parquet_parts(files, given)
    return list(map(tables.TextPart, files, staged.origin.text_files))
