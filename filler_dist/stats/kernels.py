"""Passes over a block, for the cases in which NumPy's plain call is several times too slow."""

from typing import Any

import numpy as np

SLAB_CELLS = 2**16  # so that a few working copies stay in a core's own cache
LANES = 1024  # NumPy pays for each row that it reduces, so narrow rows are laid side by side
BYTE_ROWS = 255  # the most that one byte can count
LONG_COLUMN = 2**14  # rows, from which a call for each column costs nothing


def has_long_columns(rows: np.ndarray) -> bool:
    """Whether (n, d) rows are stored column by column, and best taken so."""
    return len(rows) >= LONG_COLUMN and rows.shape[1] > 1 and rows.flags.f_contiguous


def folded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view of (n, d) rows as (m, k * d), with k of them in each, and the rows left over."""
    count, width = rows.shape
    side_by_side = min(LANES // max(1, width), count // 16)
    if side_by_side < 2 or not rows.flags.c_contiguous:
        return rows, rows[:0]
    lines, rest = divmod(count, side_by_side)
    return rows[: count - rest].reshape(lines, side_by_side * width), rows[count - rest :]


def column_range(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest number, in float64: inf and -inf if it has only NaN."""
    lanes, rest = folded(rows)

    def end(pick: np.ufunc, initial: float) -> np.ndarray:
        found = pick.reduce(lanes, axis=0, initial=initial)
        if lanes is not rows:
            found = pick.reduce(np.vstack([found.reshape(-1, rows.shape[1]), rest]), axis=0)
        return found.astype(np.float64)

    return end(np.fmin, np.inf), end(np.fmax, -np.inf)


def column_counts(cells: np.ndarray) -> np.ndarray:
    """How many cells of each column are true. Adding bytes spares a cast of each to int64."""
    if has_long_columns(cells):
        return np.array([np.count_nonzero(column) for column in cells.T], np.int64)
    lanes, rest = folded(cells)
    counts = np.zeros(lanes.shape[1], np.int64)
    for start in range(0, len(lanes), BYTE_ROWS):
        counts += lanes[start : start + BYTE_ROWS].view(np.uint8).sum(axis=0, dtype=np.uint8)
    if lanes is cells:
        return counts
    return counts.reshape(-1, cells.shape[1]).sum(axis=0) + rest.sum(axis=0)


def clamp(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """np.clip between each column's bounds. Its own loop is quick only for scalar ones."""
    if (low == low[0]).all() and (high == high[0]).all():
        return values.clip(low[0], high[0])
    raised = np.maximum(values, low)
    return np.minimum(raised, high, out=raised)


def blend(where: np.ndarray, chosen: Any, others: Any) -> np.ndarray:
    """np.where, on the bits: gaps fall at random, so a branch for each cell is mispredicted."""
    dtype = np.result_type(chosen, others)
    if where.size < SLAB_CELLS or dtype.kind not in "iuf" or dtype.itemsize > 8:
        return np.where(where, chosen, others)
    bits = np.dtype(f"u{dtype.itemsize}")
    with np.nditer(
        [where, np.asarray(chosen, dtype).view(bits), np.asarray(others, dtype).view(bits), None],
        flags=["external_loop", "buffered"],
        op_dtypes=[bool, bits, bits, bits],
        buffersize=SLAB_CELLS,
    ) as slabs:
        for mask, new, old, out in slabs:
            np.bitwise_xor(new, old, out=out)
            out *= mask
            out ^= old
        return slabs.operands[-1].view(dtype)
