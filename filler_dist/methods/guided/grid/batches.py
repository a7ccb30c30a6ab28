"""Tiles with hidden cells: some held out for good to validate a fit, the rest to train on."""

import copy
import itertools
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from filler_dist.methods.guided.grid.excerpts import Excerpt
from filler_dist.methods.guided.grid.guides import RegionalGuides
from filler_dist.methods.guided.grid.history import Memory
from filler_dist.methods.guided.grid.network import FLIPS
from filler_dist.methods.guided.grid.scenes import (
    GUIDES,
    OFFSETS,
    SIGNED,
    Box,
    Scene,
    cut,
    interior,
)
from filler_dist.methods.guided.grid.squares import SQUARE
from filler_dist.methods.guided.grid.tiling import STRIDE, VALUE, GuidedTiling
from filler_dist.methods.tiles import Window

OVERHANG = 16
NOISE_SIDE = 256  # the side of the fields that clouds are cut from, which wrap around
CLOUD_SIZES = (4.0, 1.5, 3.0, 6.0, 10.0, 20.0)  # of the blur; the first is the default
DEFAULT_COVER = -0.524  # three tenths of a standard normal lie below it
TRIES = 8
CLARITY = 3  # the power of its cover by which a step is drawn
LEAST_HIDDEN, USUALLY_HIDDEN = 0.1, 0.2  # of a tile
TILE_HALO = 8  # around a training tile, for the interpolations alone
GUIDE_HALO = 32  # around that, for the regression. It would look farther, but a fit must be quick.
POOL, USES = 128, 3  # tiles are kept, and each is seen about this often, mirrored anew
HOLDOUT_SIDE, HOLDOUT_HALO = 64, 24  # of a tile with held-out cells
HOLDOUT_CELLS = 2**19  # in all such tiles
MOST_HOLDOUT = 0.25  # of the sample's observed cells
OUTAGES = 0.04, 0.6  # the least and the greatest share of training tiles that hide a whole step
LONGEST_OUTAGE = 6  # on either side of that step


class TilePosition(NamedTuple):
    window: int
    step: int
    box: Box


class TileSample:
    """Only the counted steps of the windows' interiors are learned from."""

    def __init__(self, windows: list[Window], tiling: GuidedTiling) -> None:
        self.windows, self.tiling = windows, tiling
        self.variables = windows[0].values.shape[1]
        halo = tiling.halo.steps
        boxes = [interior(window, tiling.training_halo) for window in windows]
        self.steps = [
            TilePosition(number, step, boxes[number])
            for number, window in enumerate(windows)
            for step in range(halo, len(window.times) - halo)
            if window.counted[step]
        ]
        # A training tile lies within every window, and is made of whole strides.
        side = tiling.tile + -tiling.tile % STRIDE
        self.size = min(side, *(x.height for x in boxes)), min(side, *(x.width for x in boxes))
        # Running counts of the observed cells, by squares of a stride's side.
        self._by_square = [_by_square(self.observed(step)).cumsum() for step in self.steps]
        counts = np.array([counts[-1] for counts in self._by_square])
        self.cells = int(counts.sum())
        self._by_step = np.cumsum(counts * [*map(self.clarity, self.steps)])

    def clarity(self, position: TilePosition) -> float:
        """What shows between clouds is often haze, and no fill should look like that."""
        cover = position.box.of(self.windows[position.window].coarse_cover[position.step], STRIDE)
        return float(np.clip(cover.mean(), 0.1, 1)) ** CLARITY

    def observed(self, position: TilePosition) -> np.ndarray:
        return ~np.isnan(position.box.of(self.windows[position.window].values[position.step]))

    def ever_observed(self, position: TilePosition) -> np.ndarray:
        return position.box.of(self.windows[position.window].cells.count[VALUE]) > 0

    def has_neighbours(self, position: TilePosition) -> bool:
        steps = position.step + np.array(OFFSETS[1:])
        return not np.isnan(self.windows[position.window].times[steps]).all()

    def draw(self, rng: np.random.Generator) -> TilePosition:
        """A tile about an observed cell. It may overhang, so that a fit sees the cube's edges."""
        return self._draw(rng.random(), self.size, rng)

    def spread(self, count: int, side: int, rng: np.random.Generator) -> list[TilePosition]:
        """Such tiles, of which each step gets its share."""
        return [self._draw((n + 0.5) / count, (side, side), rng) for n in range(count)]

    def _draw(self, at: float, size: tuple[int, int], rng: np.random.Generator) -> TilePosition:
        index = int(self._by_step.searchsorted(at * self._by_step[-1], "right"))
        counts = self._by_square[index]
        square = int(counts.searchsorted(rng.integers(counts[-1]), "right"))
        window, step, box = self.steps[index]
        centre = divmod(square, box.width // STRIDE)

        def start(place: int, side: int, extent: int) -> int:
            cells = (place - int(rng.integers(side // STRIDE))) * STRIDE
            return min(max(cells, -OVERHANG), extent - side + OVERHANG)

        top, left = map(start, centre, size, box[2:])
        return TilePosition(window, step, Box(box.top + top, box.left + left, *size))

    def cover(self, side: int) -> list[TilePosition]:
        """Tiles of at most this side that hold every cell once."""
        return [x._replace(box=part) for x in self.steps for part in x.box.split(side)]


def _by_square(cells: np.ndarray) -> np.ndarray:
    _, height, width = cells.shape
    return cells.reshape(-1, height // STRIDE, STRIDE, width // STRIDE, STRIDE).sum(axis=(0, 2, 4))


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
        # The share of tiles with which missing steps make up their real share of the hidden cells.
        lost = gaps[is_lost].sum() * USUALLY_HIDDEN
        self.outages = lost / max(lost + gaps[~is_lost].sum(), 1)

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


class TileHoldout(NamedTuple):
    position: TilePosition
    cells: np.ndarray  # (v, h, w)
    hidden: np.ndarray  # the gaps that they are part of, which run on into the halo


class TileSampler:
    """Held-out cells may be shown in a batch, but are never asked for."""

    def __init__(
        self, sample: TileSample, memories: list[Memory], rng: np.random.Generator
    ) -> None:
        self.sample, self.memories, self.rng = sample, memories, rng
        self.masks = TileMaskGenerator(sample, rng)
        self.holdout = self._hold_out()
        self._holdout_by_step = defaultdict(list)
        for tile in self.holdout:
            self._holdout_by_step[tile.position[:2]].append(tile)
        self._pool: deque[tuple[Scene[np.ndarray], np.ndarray]] = deque(maxlen=POOL)
        self._drawn = itertools.count()

    def with_memories(self, memories: list[Memory], seed: int) -> "TileSampler":
        """One seed gives the same tiles and masks, whatever the memories."""
        other = copy.copy(self)
        other.memories, other.masks = memories, copy.copy(self.masks)
        other.rng = other.masks.rng = np.random.default_rng(seed)
        return other

    def batch(self, tiles: int) -> list[np.ndarray]:
        """The truth, the flips and the parts of the `Scene`, each joined over so many tiles."""
        mirrored = (_mirror(*self._next_tile(), self.rng) for _ in range(tiles))
        return [np.concatenate(parts) for parts in zip(*mirrored, strict=True)]

    def _next_tile(self) -> tuple[Scene[np.ndarray], np.ndarray]:
        if next(self._drawn) % USES:
            return self._pool[self.rng.integers(len(self._pool))]
        self._pool.append(self.training_tile(self.sample.draw(self.rng)))
        return self._pool[-1]

    def training_tile(
        self, position: TilePosition, outages: float | None = None
    ) -> tuple[Scene[np.ndarray], np.ndarray]:
        """A scene with some cells hidden, and the truth of those that a fit may learn."""
        size, lost = _guided(position.box.grown(TILE_HALO))[2:], []
        outages = np.clip(self.masks.outages, *OUTAGES) if outages is None else outages
        if self._is_outage(position, outages):
            hidden = self.masks.everything(*size)
            if self.rng.random() < 0.4:  # several missing steps in a row
                before, after = (self.rng.geometric(0.45, 2) - 1).clip(max=LONGEST_OUTAGE)
                lost = [position.step + n for n in range(-before, after + 1) if n]
        else:
            hidden = self.masks.varied(*size)
        scene, truth = self._hide(position, TILE_HALO, hidden, lost)
        return scene, np.where(self._may_learn(position)[:, None], truth, np.nan)

    def holdout_tile(self, holdout: TileHoldout) -> tuple[Scene[np.ndarray], np.ndarray]:
        """A scene without some held-out cells, and their truth."""
        return self._hide(holdout.position, HOLDOUT_HALO, holdout.hidden, [])

    def _hide(
        self, position: TilePosition, halo: int, hidden: np.ndarray, lost: list[int]
    ) -> tuple[Scene[np.ndarray], np.ndarray]:
        """The (v, 1, h, w) truth is in the scene's units, without the halo, and NaN if shown.

        `hidden` covers all that the guides see. The `lost` steps are hidden whole.
        """
        window, tiling = self.sample.windows[position.window], self.sample.tiling
        step, around = position.step, position.box.grown(halo)
        inside = around.within(outer := _guided(around))
        guided = outer.grown(-GUIDE_HALO)
        found = np.zeros((1, len(hidden), GUIDES, *guided[2:]), np.float32)
        for variable, memory in enumerate(self.memories):
            excerpt = Excerpt(window, tiling, variable, memory, [step], lost)
            RegionalGuides(excerpt, outer, hidden[variable]).write(guided, found[:, variable])
        found = around.within(guided).of(found[0])
        scene = cut(window, tiling, step, around, found, inside.of(hidden))
        own, is_hidden = scene.values[:, :1], inside.of(hidden)[:, None]
        truth = np.where(is_hidden, own, np.nan)
        own[is_hidden] = np.nan
        scene.values[:, np.isin(step + np.array(OFFSETS), lost)] = np.nan

        # The coarse fields knew the hidden cells, and so are made anew from what is left.
        is_known = scene.counts > 0
        np.copyto(scene.coarse_mean, _mean(own), where=~is_known.any(axis=(2, 3), keepdims=True))
        weights = 1 / np.maximum(scene.lags[:, 1:], 0.1) ** 2
        between = (weights * scene.coarse_anomaly[:, 1:]).sum(1, keepdims=True)
        between /= weights.sum(1, keepdims=True) + 1e-6
        anomalies = np.where(is_known, own - scene.climatology, np.nan)
        scene.coarse_anomaly[:, :1] = between + _mean(anomalies - _mean(between))
        return scene, position.box.within(around).of(truth)

    def _may_learn(self, position: TilePosition) -> np.ndarray:
        """The cells of a tile that lie in its window's interior, and are not held out."""
        mask = np.zeros((self.sample.variables, *position.box[2:]), bool)
        whole = interior(self.sample.windows[position.window], self.sample.tiling.training_halo)
        if inside := position.box.overlap(whole):
            inside.within(position.box).of(mask)[:] = True
        for (_, _, box), cells, _ in self._holdout_by_step[position[:2]]:
            if common := position.box.overlap(box):
                common.within(position.box).of(mask)[common.within(box).of(cells)] = False
        return mask

    def _hold_out(self) -> list[TileHoldout]:
        """Half of the real cover, so that a step has hardly more gaps than it really has."""
        positions = self.sample.cover(HOLDOUT_SIDE)
        holdout, room, spare = [], HOLDOUT_CELLS, MOST_HOLDOUT * self.sample.cells
        for index in self.rng.permutation(len(positions)):
            position = positions[index]
            if self.rng.random() > self.sample.clarity(position):
                continue
            around = _guided(position.box.grown(HOLDOUT_HALO))
            is_outage = self._is_outage(position, self.masks.outages)
            draw = self.masks.everything if is_outage else self.masks.like_real
            hidden = self.masks.half_of(draw(*around[2:]))
            cells = self.sample.observed(position) & position.box.within(around).of(hidden)
            if 0 < cells.sum() <= spare:
                holdout.append(TileHoldout(position, cells, hidden))
                room, spare = room - cells.size, spare - cells.sum()
            if room <= 0:
                break
        return holdout

    def _is_outage(self, position: TilePosition, chance: float) -> bool:
        return bool(self.rng.random() < chance) and self.sample.has_neighbours(position)


def _guided(box: Box) -> Box:
    """With the cells that its guides see, in whole squares."""
    top, left, height, width = box.grown(GUIDE_HALO)
    return Box(top, left, height + -height % SQUARE, width + -width % SQUARE)


def _mirror(scene: Scene, truth: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """In space, time and sign. The network is told how, since real fields have directions."""
    flips = rng.random(FLIPS) < 0.5
    flips[2] &= truth.shape[2] == truth.shape[3]
    rows, columns, transposed, backwards, negated = flips
    order = [OFFSETS.index(-offset if backwards else offset) for offset in OFFSETS]

    def flipped(field: np.ndarray, name: str = "") -> np.ndarray:
        field = field[:, order] if name in ("values", "coarse_anomaly", "lags") else field
        field = field[..., :: -1 if rows else 1, :: -1 if columns else 1]
        field = field.swapaxes(2, 3) if transposed else field
        signed = {"counts": 0, "lags": 0, "guides": SIGNED}.get(name, field.shape[1]) * negated
        return np.concatenate([-field[:, :signed], field[:, signed:]], axis=1)

    parts = (flipped(x, name) for name, x in scene._asdict().items())
    return [flipped(truth), np.tile(flips.astype(np.float32), (len(truth), 1)), *parts]


def _mean(fields: np.ndarray) -> np.ndarray:
    """Over each field's cells, or zero."""
    count = (~np.isnan(fields)).sum(axis=(2, 3), keepdims=True, dtype=np.float32)
    return np.nansum(fields, axis=(2, 3), keepdims=True) / np.maximum(count, 1)
