"""A few rows of a fill, the same whatever the blocks, from which a summary tells what it cost."""

from functools import lru_cache

import numpy as np

from filler_dist.blocks.passes import spans_of
from filler_dist.layouts.base import Layout
from filler_dist.methods.base import Field
from filler_dist.methods.validation.holdout import TABLE_WIDTH
from filler_dist.outputs.base import FilledBlock

MOST_ROWS, MOST_CELLS = 2**13, 2**18


def sampled_rows(layout: Layout) -> int:
    """Of the whole data. Pixels, and the columns of very wide rows, are not judged one by one."""
    has_images = any(Field(x.columns.name, x.columns.shape).is_spatial for x in layout.parts)
    if has_images or layout.width > TABLE_WIDTH:
        return 0
    return min(layout.row_count, MOST_ROWS, MOST_CELLS // layout.width)


def no_sample(width: int) -> np.ndarray:
    return np.empty((0, 2, width))


def sample_of(filled: FilledBlock) -> np.ndarray:
    """(k, 2, d) the observed cells and the fills of a block's sampled rows, with NaN elsewhere.

    A block with nothing to fill gives none, as it may have been copied without being read.
    """
    layout, rows = filled.imputer.layout, filled.rows
    if not (size := sampled_rows(layout)) or not filled.todo.any():
        return no_sample(layout.width)
    spans = spans_of(layout.sizes, filled.imputer.block.region).values()
    shape = [len(span) for span in spans]
    places = _places(tuple(layout.sizes.values()), size) - [span.start for span in spans]
    index = np.ravel_multi_index(places[((places >= 0) & (places < shape)).all(axis=1)].T, shape)
    observed = np.where(rows.discarded[index, None], np.nan, rows.values[index])
    estimates = np.broadcast_to(filled.estimates.values, rows.values.shape)[index]
    fills = np.where(filled.todo[index], estimates.clip(*filled.imputer.fit.bounds), np.nan)
    return np.stack([observed, fills], axis=1)


@lru_cache(8)
def _places(shape: tuple[int, ...], size: int) -> np.ndarray:
    """(size, dimensions) at random, since even steps could fall in with a series' rhythm."""
    numbers = np.random.default_rng(0).choice(np.prod(shape), size, replace=False)
    return np.column_stack(np.unravel_index(np.sort(numbers), shape))
