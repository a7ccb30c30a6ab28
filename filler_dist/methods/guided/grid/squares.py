"""Fields as squares of cells, so that a small product for each square is one call."""

import numpy as np

SQUARE = 16
TAPS = np.array([1, 2.2, 2.8, 2.2, 1], np.float32) / 9.2  # of the blur across squares
# How far beyond a cell's own square the interpolation of a blur looks.
REACH = (len(TAPS) // 2 + 1) * SQUARE
LATTICE = (0, 2, 1, 3)  # the first cell of four in each row: no lost row or column hides them all


def to_squares(fields: np.ndarray, out: np.ndarray) -> np.ndarray:
    """(n, h, w) into (rows, columns, n, cells). With a quarter of the cells, those of a lattice."""
    rows, columns, count, cells = out.shape
    if cells < SQUARE**2:
        lattice = np.empty((count, rows * SQUARE // 2, columns * SQUARE // 2), np.float32)
        for row, first in enumerate(LATTICE):
            lattice[:, row // 2 :: 2, row % 2 :: 2] = fields[:, row::4, first::4]
        fields = lattice
    side = fields.shape[1] // rows
    cut = fields.reshape(count, rows, side, columns, side).transpose(1, 3, 0, 2, 4)
    out.reshape(cut.shape)[...] = cut
    return out


def to_field(squares: np.ndarray, out: np.ndarray) -> None:
    """(rows, columns, cells) into (h, w)."""
    rows, columns, _ = squares.shape
    cut = squares.reshape(rows, columns, SQUARE, SQUARE).swapaxes(1, 2)
    out.reshape(cut.shape)[...] = cut


def blur(values: np.ndarray) -> np.ndarray:
    """Of (rows, columns, ...), with nothing beyond the edges."""
    middle = len(TAPS) // 2
    for _ in range(2):
        total = TAPS[middle] * values
        for lag, tap in enumerate(TAPS[middle + 1 :], 1):
            part = tap * values
            total[lag:] += part[:-lag]
            total[:-lag] += part[lag:]
        values = total.swapaxes(0, 1)
    return values


def _shares() -> np.ndarray:
    """(9, cells): of a square and the eight around it, in bilinear interpolation."""
    offsets = (np.arange(SQUARE) + 0.5) / SQUARE - 0.5
    along = np.stack([(-offsets).clip(0), 1 - abs(offsets), offsets.clip(0)])
    return np.einsum("ay,bx->abyx", along, along).reshape(9, -1).astype(np.float32)


SHARES = _shares()


def around(values: np.ndarray) -> np.ndarray:
    """(rows + 2, columns + 2, ...) to (rows, columns, 9, ...)."""
    rows, columns = (length - 2 for length in values.shape[:2])
    return np.stack([values[y : y + rows, x : x + columns] for y, x in np.ndindex(3, 3)], axis=2)


def blend(weights: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Each cell's sum of `squares`, under weights from `around` that vary smoothly."""
    return np.einsum("...nc,nc->...c", weights @ squares, SHARES)
