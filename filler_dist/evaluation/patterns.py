"""Gap patterns.

Each takes (n, ...) rows in which NaN is a gap, a rate and a generator, and returns a boolean array
that broadcasts to the rows: True where a cell is to be hidden.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata

from filler_dist.methods.series.holdout import random_runs

# Under `dependent`, the log odds of a gap differ by this much between the ends of its cause.
DEPENDENCE = 6.0
CLOUD_BLUR = 4.0  # in cells
OUTAGE = 6, 72  # the rows in the shortest, and in the longest


def random(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """Each cell, with probability `rate`."""
    return rng.random(rows.shape) < rate


def outages(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """In each column on its own, runs of rows that may overlap, `rate` of the cells in all."""
    cells = np.ones(rows.shape, bool).reshape(len(rows), -1)
    return random_runs(cells, rate, *OUTAGE, rng).reshape(rows.shape)


def block(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """In each image, one rectangle of its proportions and `rate` of its area, placed uniformly."""

    def span(length: int) -> np.ndarray:
        side = round(length * math.sqrt(rate))
        offset = np.arange(length) - rng.integers(length - side + 1, size=(len(rows), 1))
        return (offset >= 0) & (offset < side)

    down, across = _along_plane(rows.shape, span)
    return down & across


def grid(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """Evenly spaced whole pixel rows and columns at a random phase, `rate` of the area in all."""
    share = 1 - math.sqrt(1 - rate)

    def lines(length: int) -> np.ndarray:
        return (np.arange(length) * share + rng.random((len(rows), 1))) % 1 < share

    down, across = _along_plane(rows.shape, lines)
    return down | across


def clouds(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """In each image, the lowest `rate` of white noise that is blurred by a Gaussian."""
    axes = tuple(1 + axis for axis in plane(rows.shape[1:]))
    shape = [length if axis in (0, *axes) else 1 for axis, length in enumerate(rows.shape)]
    sky = gaussian_filter(rng.standard_normal(shape), CLOUD_BLUR, axes=axes)
    return sky < np.quantile(sky, rate, axis=axes, keepdims=True)


def dependent(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """`rate` of each column, mostly where one other column is high, or where it is low."""
    table = rows.reshape(len(rows), -1)
    (count, width), observed = table.shape, ~np.isnan(table)
    (varied,) = np.nonzero(np.fmax.reduce(table) > np.fmin.reduce(table))
    others = varied if len(varied) > 1 else np.arange(width)
    drawn = rng.integers(len(others), size=width)
    causes = others[np.where(others[drawn] == np.arange(width), drawn - 1, drawn)]

    ranks = rankdata(np.where(observed, table, np.inf), axis=0)
    height = np.where(observed, (ranks - 0.5) / observed.sum(axis=0).clip(1) - 0.5, 0)
    odds = DEPENDENCE * rng.choice([-1, 1], width) * height[:, causes]
    urge = np.where(observed, odds + rng.logistic(size=(count, width)), -np.inf)
    # Rounded at random, so that the rate holds on average in columns with few cells.
    quota = np.floor(rate * observed.sum(axis=0) + rng.random(width))
    return ((-urge).argsort(axis=0).argsort(axis=0) < quota).reshape(rows.shape)


def own(rows: np.ndarray, rate: float, rng: Generator) -> np.ndarray:
    """The data's own gaps, moved along the rows, so that outages keep their length and company.

    They have their own rate, and `rate` is not used. No column loses more than half its cells.
    """
    gaps, count = np.isnan(rows), len(rows)
    hidden = np.roll(gaps, rng.integers(max(1, count // 4), max(2, 3 * count // 4)), axis=0) & ~gaps
    return hidden & (hidden.cumsum(axis=0) <= (~gaps).sum(axis=0) // 2)


class Pattern(NamedTuple):
    draw: Callable[[np.ndarray, float, Generator], np.ndarray]
    needs_images: bool = False
    has_rate: bool = True


PATTERNS = {
    "random": Pattern(random),
    "outages": Pattern(outages),
    "block": Pattern(block, needs_images=True),
    "grid": Pattern(grid, needs_images=True),
    "clouds": Pattern(clouds, needs_images=True),
    "dependent": Pattern(dependent),
    "own": Pattern(own, has_rate=False),
}
FOR_ROWS = "own", "random", "block", "grid", "dependent"  # the defaults
FOR_SERIES = "own", "random", "outages"
FOR_MAPS = "own", "clouds"


def draw(rows: np.ndarray, pattern: str, rate: float, seed: int | Generator = 0) -> np.ndarray:
    """The observed cells of `rows` that a pattern hides."""
    return PATTERNS[pattern].draw(rows, rate, np.random.default_rng(seed)) & ~np.isnan(rows)


def hide(truth: np.ndarray, pattern: str, rate: float, seed: int = 0) -> np.ndarray:
    """A copy of `truth` with NaN in the hidden cells."""
    return np.where(draw(truth, pattern, rate, seed), np.nan, truth)


def plane(shape: tuple[int, ...]) -> tuple[int, int]:
    """The two axes of one row that are its picture: the longest. Others are channels or levels."""
    first, second = sorted(np.argsort(shape, kind="stable")[-2:].tolist())
    return first, second


def _along_plane(shape: tuple[int, ...], line: Callable[[int], np.ndarray]) -> list[np.ndarray]:
    """An (n, length) `line` along each axis of the picture, shaped to broadcast to the rows."""
    lines = []
    for axis in plane(shape[1:]):
        lengths = [length if other == axis else 1 for other, length in enumerate(shape[1:])]
        lines.append(line(shape[1 + axis]).reshape(shape[0], *lengths))
    return lines
