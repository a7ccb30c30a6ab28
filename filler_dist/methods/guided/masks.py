"""Which observed cells each training step hides from the network, and then asks it for."""

from collections.abc import Callable

import numpy as np

from filler_dist.methods.base import Holdout, Schema
from filler_dist.methods.guided.config import ImageShape
from filler_dist.methods.validation.holdout import gaps_are_clumped

NEARLY_COMPLETE = 0.01
IMAGE_RATES, FLAT_RATES = (0.1, 0.32), (0.05, 0.35)  # the share that a row with gaps loses
MOST_PATTERN_CELLS = 2**24
WHOLE_GROUPS = 0.5

Masks = Callable[[int], np.ndarray]


def for_schema(draw: Masks, schema: Schema, rng: np.random.Generator) -> Masks:
    """Covariates are never hidden. A one-hot group often goes as a whole, or it is too easy."""

    def masks(count: int) -> np.ndarray:
        hidden = draw(count)
        for start, stop, _ in schema.one_hot:
            rows = np.flatnonzero(rng.random(count) < WHOLE_GROUPS)
            hidden[rows, start:stop] = hidden[rows, start, None]
        hidden[:, list(schema.covariates)] = False
        return hidden

    return masks


class MaskGenerator:
    """Draws fresh masks that resemble the real gaps.

    Rows with gaps lose only a little more, so that they still look like the rows to be filled.
    Complete rows say nothing of the gaps to come, so they lose any amount, in any shape.
    """

    def __init__(
        self,
        rows: np.ndarray,
        holdout: Holdout,
        image: ImageShape | None,
        rng: np.random.Generator,
        covariates: tuple[int, ...] = (),
    ) -> None:
        self.image, self.rng, self.width = image, rng, rows.shape[1]
        gaps = np.isnan(rows)
        gaps[holdout.index] &= np.isnan(holdout.truth)
        gaps &= ~gaps.all(axis=0)  # a column that was never observed is no gap to imitate
        gaps[:, list(covariates)] = False
        self.complete = gaps.mean() * self.width < NEARLY_COMPLETE * (self.width - len(covariates))
        donors = np.flatnonzero(gaps.any(axis=1) & gaps_are_clumped(gaps))
        self.patterns = gaps[rng.permutation(donors)[: MOST_PATTERN_CELLS // self.width]]

    def __call__(self, count: int) -> np.ndarray:
        """(count, d) booleans, True where a cell is to be hidden."""
        rng = self.rng
        if not self.complete:
            rate = rng.uniform(*(IMAGE_RATES if self.image else FLAT_RATES), (count, 1))
        else:
            rate = 0.05 + (0.9 if self.image else 0.6) * rng.random((count, 1)) ** 1.2
        hidden = rng.random((count, self.width), np.float32) < rate.astype(np.float32)
        if self.complete and self.image:
            blocks, grids = count // 3, count // 8
            hidden[:blocks] = self._blocks(self.image, blocks)
            hidden[blocks : blocks + grids] = self._grids(self.image, grids)
        if len(self.patterns):
            copied = rng.random(count) < 0.5
            hidden[copied] = self.patterns[rng.integers(len(self.patterns), size=copied.sum())]
        return hidden[rng.permutation(count)]

    def _blocks(self, image: ImageShape, count: int) -> np.ndarray:
        def span(length: int) -> np.ndarray:
            side = np.ceil(length * self.rng.uniform(0.25, 0.85, (count, 1)))
            offset = np.arange(length) - np.floor(self.rng.random((count, 1)) * (length - side + 1))
            return (offset >= 0) & (offset < side)

        return _as_rows(span(image.height)[:, :, None] & span(image.width)[:, None], image)

    def _grids(self, image: ImageShape, count: int) -> np.ndarray:
        share = self.rng.uniform(0.05, 0.65, (count, 1))

        def lines(length: int) -> np.ndarray:
            return (np.arange(length) * share + self.rng.random((count, 1))) % 1 < share

        return _as_rows(lines(image.height)[:, :, None] | lines(image.width)[:, None], image)


def _as_rows(pixels: np.ndarray, image: ImageShape) -> np.ndarray:
    """Hide the same (n, h, w) pixels in every channel."""
    flat = pixels.reshape(len(pixels), image.pixels)
    if image.channels_last:
        return flat.repeat(image.channels, axis=1)
    return np.tile(flat, image.channels)
