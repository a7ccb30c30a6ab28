"""The cross-check of arrays, by the block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from filler_dist.blocks.plan import COPY_COPIES, ChunkGrid, Index, grow
from filler_dist.io.crosscheck import Discrepancies, Terms, arrays
from filler_dist.io.crosscheck.arrays import ArrayPiece, ArrayPieces
from filler_dist.jobs.crosscheck.base import ALL, CrossCheck, open_arrays, unless_refused
from filler_dist.tuning import tuning


class ArrayCheck(CrossCheck):
    def run(self) -> Discrepancies:
        try:
            files = list(map(self._at_hand, self.files))
            ours = arrays.joined(list(map(open_arrays, files)) or [self._held()])
            theirs, target = self._open_target()
        except Exception as error:  # each library has errors of its own
            return Discrepancies.on_refusal(ALL, error)
        for name, spans in self.work.source.selection.items() if files else ():
            ours[name] = arrays.within(name, ours[name], spans)
        if flaws := list(_flaws(ours, theirs, self._draws[0])):
            return Discrepancies(flaws)
        task = _ArrayTask(ours, theirs, {name: self._terms(name) for name in ours}, self._draws)
        count = sum(1 for _ in self._regions(ours))
        return self._run(task, self._regions(ours), count, [*files, target])

    def _held(self) -> ArrayPieces:
        """An object has no second reader. The output is still read as xarray decodes it."""
        source, pieces = self.work.source, {}
        for name, x in source.variables.items():
            unit, corner = source.template(name).chunks, (0,) * len(x.dims)
            fill = x.fill_value or x.default_fill
            pieces[name] = ArrayPiece(source.arrays[name], x.dims, x.attrs, unit, fill, corner)
        return pieces

    def _regions(self, ours: dict[str, list[ArrayPiece]]) -> Iterator[tuple[str, int, Index]]:
        most = min(tuning().block_cells, self.work.executor.budget.task_bytes / (8 * COPY_COPIES))
        for name, pieces in ours.items():
            for number, piece in enumerate(pieces):
                cells = most if piece.array.dtype.kind in "biuf" else most / 32
                grid = ChunkGrid(piece.shape, grow(piece.shape, piece.chunks, cells))
                yield from ((name, number, index) for index in grid)


@dataclass(frozen=True)
class _ArrayTask:
    ours: dict[str, list[ArrayPiece]]
    theirs: ArrayPieces
    terms: dict[str, Terms]
    draws: Sequence[int | None]

    def __call__(self, item: tuple[str, int, Index]) -> Discrepancies:
        name, number, index = item
        ours, theirs = self.ours[name][number], self.theirs[name]
        draws = self.draws if len(theirs.shape) > len(ours.shape) else [None]
        pairs = ((ours, theirs.in_draw(draw, len(index))) for draw in draws)
        checks = (partial(arrays.compare, name, *pair, index, self.terms[name]) for pair in pairs)
        return reduce(Discrepancies.merge, (unless_refused(name, check) for check in checks))


def _flaws(
    ours: dict[str, list[ArrayPiece]], theirs: ArrayPieces, draw: int | None
) -> Iterator[str]:
    for name, pieces in ours.items():
        shape = arrays.whole_shape(pieces)
        if name not in theirs:
            yield f"there is no {name}"
        elif (found := theirs[name].in_draw(draw, len(shape)).shape) != shape:
            yield f"{name} has the shape {found}, and in the input {shape}"
