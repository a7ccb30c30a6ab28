"""Which cells of a tile to hide: another tile's real gaps, or gaps that a new input may have."""

import numpy as np
from scipy import ndimage

from filler_dist.methods.guided.grid.sample import TilePosition, TileSample
from filler_dist.methods.guided.grid.scenes import Box

NOISE_SIDE = 256  # the side of the fields that clouds are cut from, which wrap around
CLOUD_SIZES = (4.0, 1.5, 3.0, 6.0, 10.0)  # of the blur; the first is the default
DEFAULT_COVER = -0.524  # three tenths of a standard normal lie below it
TRIES = 8
LEAST_HIDDEN = 0.1  # of a tile


class TileMaskGenerator:
    """Draws (v, h, w) masks."""

    def __init__(self, sample: TileSample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        noise = rng.standard_normal((NOISE_SIDE, NOISE_SIDE), np.float32)
        fields = [ndimage.gaussian_filter(noise, size, mode="wrap") for size in CLOUD_SIZES]
        self.fields = [field / field.std() for field in fields]

        gaps = np.array([self._gaps(step).sum() for step in sample.steps])
        is_lost = np.array([not sample.observed(step).any() for step in sample.steps], bool)
        self.donors = [sample.steps[index] for index in np.flatnonzero((gaps > 0) & ~is_lost)]
        self.outages = gaps[is_lost].sum() / max(gaps.sum(), 1)  # missing steps' share of the gaps

    def like_real(self, height: int, width: int) -> np.ndarray:
        """Real gaps, or default clouds where there are none."""
        hidden = np.zeros((self.sample.variables, height, width), bool)
        for _ in range(TRIES if self.donors else 0):
            hidden |= self._borrow(self.donors[self.rng.integers(len(self.donors))], height, width)
            if hidden.mean() > LEAST_HIDDEN:  # rare gaps are piled up, or little would be learned
                break
        return hidden if hidden.any() else self.clouds(height, width)

    def varied(self, height: int, width: int) -> np.ndarray:
        kind = self.rng.random()
        if kind < 0.75:
            return self.like_real(height, width)
        if kind < 0.95:
            size = int(self.rng.integers(len(CLOUD_SIZES)))
            return self.clouds(height, width, size, self.rng.uniform(-0.9, 0.1))
        shape = self.sample.variables, height, width
        return self.rng.random(shape) < self.rng.uniform(0.05, 0.6)

    def clouds(
        self, height: int, width: int, size: int = 0, cover: float = DEFAULT_COVER
    ) -> np.ndarray:
        """The variables share them half of the time."""
        variables = self.sample.variables
        tops, lefts = self.rng.integers(NOISE_SIDE, size=(2, self.rng.choice([1, variables]), 1, 1))
        rows, columns = tops + np.arange(height)[:, None], lefts + np.arange(width)
        field = self.fields[size][rows % NOISE_SIDE, columns % NOISE_SIDE]
        return np.broadcast_to(field < cover, (variables, height, width))

    def everything(self, height: int, width: int) -> np.ndarray:
        return np.ones((self.sample.variables, height, width), bool)

    def half_of(self, gaps: np.ndarray) -> np.ndarray:
        """Each gap stays whole, or goes."""
        labels, count = ndimage.label(gaps.any(axis=0))
        return gaps & (self.rng.random(count + 1) < 0.5)[labels]

    def _borrow(self, donor: TilePosition, height: int, width: int) -> np.ndarray:
        """Mirrored at random, so that a step can lend to itself, and at its ends if too small."""
        box = donor.box
        rows, columns = min(height, box.height), min(width, box.width)
        top = box.top + int(self.rng.integers(box.height - rows + 1))
        left = box.left + int(self.rng.integers(box.width - columns + 1))
        gaps = self._gaps(donor._replace(box=Box(top, left, rows, columns)))
        if (rows, columns) != (height, width):
            above, before = self.rng.integers([height - rows + 1, width - columns + 1])
            pads = (0, 0), (above, height - rows - above), (before, width - columns - before)
            gaps = np.pad(gaps, pads, mode="symmetric")
        return gaps[:, :: self.rng.choice([-1, 1]), :: self.rng.choice([-1, 1])]

    def _gaps(self, position: TilePosition) -> np.ndarray:
        return self.sample.ever_observed(position) & ~self.sample.observed(position)
