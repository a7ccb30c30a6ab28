"""An output with draws as one output for each, so that `verify` checks them by the usual rules."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from filler_dist.io.tables.columns import TableColumn
from filler_dist.io.tables.draws import TableDraw, rows_of_files
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.draws import DrawView
from filler_dist.outputs.base import DRAW
from filler_dist.pipeline import Workload
from filler_dist.source import Source


def draw_column(work: Workload, output: Source) -> str | None:
    """Its name, if the output is a stacked table."""
    return output.origin.last_column(DRAW) if work.settings.draws and output.is_table else None


def flaws_of_draws(work: Workload, output: Source) -> Iterator[str]:
    """What rules out taking the draws apart."""
    if not (draws := work.settings.draws):
        return
    if (draw_column(work, output) or DRAW) not in output.variables:
        yield f"there is no {DRAW}"
    elif output.is_table:
        for path, rows in zip(output.origin.files, rows_of_files(output.origin), strict=True):
            if len(rows) % draws:
                yield f"{path.name} has {len(rows):,} rows, which do not make {draws:,} draws"
    elif not np.array_equal(read(DRAW, output.arrays[DRAW], (slice(None),)), np.arange(draws)):
        yield f"{DRAW} does not count from 0 to {draws - 1:,}"
    for name in () if output.is_table else _drawn(work):
        found = output.variables.get(name)
        if found and [*found.sizes.items()][:1] != [(DRAW, draws)]:
            yield f"{name} does not begin with a dimension {DRAW} of length {draws:,}"


def completions_in(work: Workload, output: Source) -> list[Source]:
    if not (draws := work.settings.draws):
        return [output]
    if output.is_table:
        return [_of_table(output, TableDraw(output.origin, draw, draws)) for draw in range(draws)]
    names = [name for name in _drawn(work) if name in output.variables]
    return [_of_arrays(output, names, draw) for draw in range(draws)]


def _drawn(work: Workload) -> list[str]:
    return [work.source.key(x.name) for x in work.outputs if x.is_drawn]


def _of_table(output: Source, table: TableDraw) -> Source:
    shape = (table.pieces[-1].stop,)
    variables = {name: replace(v, shape=shape) for name, v in output.variables.items()}
    return replace(
        output, variables=variables, arrays={x: TableColumn(table, x) for x in variables}
    )


def _of_arrays(output: Source, names: list[str], draw: int) -> Source:
    drawn = (output.variables[name] for name in names)
    variables = {v.name: replace(v, dims=v.dims[1:], shape=v.shape[1:]) for v in drawn}
    arrays = {name: DrawView(output.arrays[name], draw) for name in names}
    return replace(output, variables=output.variables | variables, arrays=output.arrays | arrays)
