"""Tiles with hidden cells: some held out for good to validate a fit, the rest to learn from."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from filler_dist.methods.guided.grid.masks import TileMaskGenerator
from filler_dist.methods.guided.grid.network import FLIPS
from filler_dist.methods.guided.grid.sample import TilePosition, TileSample
from filler_dist.methods.guided.grid.scenes import OFFSETS, Scene, cut, interior

TILE_HALO = 8  # around a training tile, for the interpolations alone
HOLDOUT_SIDE, HOLDOUT_HALO = 64, 24  # of a tile with held-out cells
HOLDOUT_CELLS = 2**19  # in all such tiles
MOST_HOLDOUT = 0.25  # of the sample's observed cells
OUTAGES = 0.04, 0.6  # the least and the greatest share of training tiles that hide a whole step


class TileHoldout(NamedTuple):
    position: TilePosition
    cells: np.ndarray  # (v, h, w)
    hidden: np.ndarray  # the gaps that they are part of, which run on into the halo


class TileSampler:
    """Held-out cells may be shown in a batch, but are never asked for."""

    def __init__(self, sample: TileSample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        self.masks = TileMaskGenerator(sample, rng)
        self.holdout = self._hold_out()
        self._holdout_by_step = defaultdict(list)
        for tile in self.holdout:
            self._holdout_by_step[tile.position[:2]].append(tile)

    def batch(self, tiles: int) -> list[np.ndarray]:
        """The truth, the flips and the parts of the `Scene`, each joined over so many tiles."""
        positions = [self.sample.draw(self.rng) for _ in range(tiles)]
        mirrored = (_mirror(*self.training_tile(position), self.rng) for position in positions)
        return [np.concatenate(parts) for parts in zip(*mirrored, strict=True)]

    def training_tile(self, position: TilePosition) -> tuple[Scene[np.ndarray], np.ndarray]:
        """A scene with some cells hidden, and the truth of those that a fit may learn."""
        size = position.box.grown(TILE_HALO)[2:]
        if self._is_outage(position, np.clip(self.masks.outages, *OUTAGES)):
            scene, truth = self._hide(position, TILE_HALO, self.masks.everything(*size))
            if self.rng.random() < 0.4:  # several missing steps in a row
                scene.values[:, self.rng.choice([1, 2], 2)] = np.nan
        else:
            scene, truth = self._hide(position, TILE_HALO, self.masks.varied(*size))
        return scene, np.where(self._may_learn(position)[:, None], truth, np.nan)

    def holdout_tile(self, holdout: TileHoldout) -> tuple[Scene[np.ndarray], np.ndarray]:
        """A scene without some held-out cells, and their truth."""
        return self._hide(holdout.position, HOLDOUT_HALO, holdout.hidden)

    def _hide(
        self, position: TilePosition, halo: int, hidden: np.ndarray
    ) -> tuple[Scene[np.ndarray], np.ndarray]:
        """The (v, 1, h, w) truth is in the scene's units, without the halo, and NaN if shown."""
        window, around = self.sample.windows[position.window], position.box.grown(halo)
        scene = cut(window, self.sample.tiling, position.step, around, hidden)
        own = scene.values[:, :1]
        truth = np.where(hidden[:, None], own, np.nan)
        own[hidden[:, None]] = np.nan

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
        whole = interior(self.sample.windows[position.window], self.sample.tiling)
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
            around = position.box.grown(HOLDOUT_HALO)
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


def _mirror(scene: Scene, truth: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """In space, time and sign. The network is told how, since real fields have directions."""
    flips = rng.random(FLIPS) < 0.5
    flips[2] &= truth.shape[2] == truth.shape[3]
    rows, columns, transposed, backwards, negated = flips
    order = [OFFSETS.index(-offset if backwards else offset) for offset in OFFSETS]

    def flipped(field: np.ndarray, has_sign: bool = True) -> np.ndarray:
        field = field[:, order] if field.shape[1] > 1 else field
        field = field[..., :: -1 if rows else 1, :: -1 if columns else 1]
        field = field.swapaxes(2, 3) if transposed else field
        return -field if negated and has_sign else field

    parts = (flipped(x, name not in ("counts", "lags")) for name, x in scene._asdict().items())
    return [flipped(truth), np.tile(flips.astype(np.float32), (len(truth), 1)), *parts]


def _mean(fields: np.ndarray) -> np.ndarray:
    """Over each field's cells, or zero."""
    count = (~np.isnan(fields)).sum(axis=(2, 3), keepdims=True, dtype=np.float32)
    return np.nansum(fields, axis=(2, 3), keepdims=True) / np.maximum(count, 1)
