"""Layers that take turns, such as ERA5's final and preliminary data: one field, stored as two.

Their gaps are no gaps, since another layer has the values.
"""

from collections.abc import Iterator
from shlex import quote

import numpy as np

from filler_dist.encoding.conventions import may_hold_versions
from filler_dist.layouts.base import Layout, Part, Rows
from filler_dist.layouts.screening.markers import Counts

FEWEST_STEPS = 4
TOGETHER = "together"


def suspected_dims(layout: Layout, part: Part) -> list[str]:
    """The dimensions of a variable that may hold versions, unless the user has decided."""
    if layout.fills_empty_rows or layout.is_table:
        return []
    sizes, dims = part.variable.sizes, layout.layer_dims(part)
    left_alone = part.sample_dims if layout.keeps_empty_rows else ()
    open_dims = (dim for dim in dims if dim in sizes and dim not in left_alone)
    return [dim for dim in open_dims if may_hold_versions(dim, sizes)]


def count_turns(layout: Layout, rows: Rows) -> Counts:
    """For each layer, the steps that it has alone; or that some step has several."""
    counts = Counts()
    for part in () if layout.is_table else layout.parts:
        sizes = rows.sizes | dict(zip(part.columns.dims, part.columns.shape, strict=True))
        for dim in suspected_dims(layout, part):
            step_dim = layout.step_dim(part, dim)
            if not step_dim or step_dim not in sizes or sizes[dim] != part.variable.sizes[dim]:
                continue
            first = step_dim, dim
            gaps = _turned(rows.gaps[:, part.span], sizes, first)
            kept = None if rows.kept is None else _turned(rows.kept[:, part.span], sizes, first)
            counts.update({(f"{dim} {x}", part.span.start): n for x, n in _turns(gaps, kept)})
    return +counts


def doubts(layout: Layout, counts: Counts) -> Iterator[str]:
    for part in () if layout.is_table else layout.parts:
        for dim in suspected_dims(layout, part):
            layers = range(part.variable.sizes[dim])
            *alone, together = (counts[f"{dim} {x}", part.span.start] for x in (*layers, TOGETHER))
            if not together and np.count_nonzero(alone) > 1 and sum(alone) >= FEWEST_STEPS:
                yield _message(part.variable.name, dim, layout.step_dim(part, dim))


def _turned(matrix: np.ndarray, sizes: dict[str, int], first: tuple[str, str]) -> np.ndarray:
    axes = [list(sizes).index(dim) for dim in first]
    return np.moveaxis(matrix.reshape(*sizes.values()), axes, [0, 1])


def _turns(gaps: np.ndarray, kept: np.ndarray | None) -> list[tuple[object, int]]:
    """Both are (steps, layers, ...). A layer that --keep-missing covers lacks nothing."""
    cells = tuple(range(2, gaps.ndim))
    for steps in (slice(1), slice(None)):  # the first step clears most data
        has_values = ~gaps[steps].all(axis=cells)
        if kept is not None:
            is_covered = np.asarray(kept[steps].all(axis=cells))
            has_values |= is_covered & ~is_covered.all(axis=1, keepdims=True)
        if (has_values.sum(axis=1) > 1).any():
            return [(TOGETHER, 1)]
    return list(enumerate(has_values.sum(axis=0).tolist()))


def _message(name: str, dim: str, step_dim: str | None) -> str:
    return (
        f"The layers of {name} along {dim} complete each other: no {step_dim} has values in more "
        f"than one, so they may be versions of one field. If so, merge them first, as xarray's "
        f".max({dim!r}) does, or pass --sample-dims={quote(f'{step_dim},{dim}')} --empty-rows keep "
        "to leave the empty steps alone. If not, pass --empty-rows fill to fill them all."
    )
