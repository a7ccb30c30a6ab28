"""Tiles with hidden cells: some held back for good to judge a fit, the rest to learn from."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from filler_dist.methods.guided.grid.masks import TileMaskGenerator
from filler_dist.methods.guided.grid.network import TURNS
from filler_dist.methods.guided.grid.sample import TilePosition, TileSample
from filler_dist.methods.guided.grid.scenes import OFFSETS, Scene, cut, interior

MARGIN = 8  # around a training tile, for the interpolations alone
HELD_SIDE, HELD_MARGIN = 64, 24  # of a tile with held-back cells
HELD_CELLS = 2**19  # in all such tiles
MOST_HELD = 0.25  # of the sample's observed cells
OUTAGES = 0.04, 0.6  # the least and the greatest share of lessons that hide a whole step


class TileBatch(NamedTuple):
    scene: Scene[np.ndarray]
    truth: np.ndarray  # (v, 1, h, w) in the scene's units and without its margin; NaN if not asked
    turns: np.ndarray  # (v, TURNS) how it was mirrored


class TileHoldout(NamedTuple):
    place: TilePosition
    cells: np.ndarray  # (v, h, w)
    hidden: np.ndarray  # the gaps that they are part of, which run on into the margin


class TileSampler:
    """Held-back cells may be shown in a lesson, but are never asked for."""

    def __init__(self, sample: TileSample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        self.hider = TileMaskGenerator(sample, rng)
        self.size = sample.fitted(sample.tiling.tile)
        self.holdout = self._hold_back()
        self._held_by_step = defaultdict(list)
        for holdout in self.holdout:
            self._held_by_step[holdout.place[:2]].append(holdout)

    def lesson(self, tiles: int) -> TileBatch:
        places = [self.sample.draw(self.size, self.rng) for _ in range(tiles)]
        lessons = [_mirror(*self.ask(place), self.rng) for place in places]
        scenes, truths, turns = zip(*lessons, strict=True)
        scene = Scene(*map(np.concatenate, zip(*scenes, strict=True)))
        return TileBatch(scene, np.concatenate(truths), np.concatenate(turns))

    def ask(self, place: TilePosition) -> tuple[Scene[np.ndarray], np.ndarray]:
        """A scene with some cells hidden, and the truth of those that a fit may learn."""
        size = place.box.grown(MARGIN)[2:]
        if self._is_outage(place, np.clip(self.hider.outages, *OUTAGES)):
            scene, truth = self._hide(place, MARGIN, self.hider.everything(*size))
            if self.rng.random() < 0.4:  # several missing steps in a row
                scene.values[:, self.rng.choice([1, 2], 2)] = np.nan
        else:
            scene, truth = self._hide(place, MARGIN, self.hider.varied(*size))
        return scene, np.where(self._may_learn(place)[:, None], truth, np.nan)

    def test(self, holdout: TileHoldout) -> tuple[Scene[np.ndarray], np.ndarray]:
        """A scene without some held-back cells, and their truth."""
        return self._hide(holdout.place, HELD_MARGIN, holdout.hidden)

    def _hide(
        self, place: TilePosition, margin: int, hidden: np.ndarray
    ) -> tuple[Scene[np.ndarray], np.ndarray]:
        window, around = self.sample.windows[place.window], place.box.grown(margin)
        scene = cut(window, self.sample.tiling, place.step, around, hidden)
        own = scene.values[:, :1]
        truth = np.where(hidden[:, None], own, np.nan)
        own[hidden[:, None]] = np.nan

        # The views from afar knew the hidden cells, and so are made anew from what is left.
        is_known = scene.support > 0
        np.copyto(scene.ground, _mean(own), where=~is_known.any(axis=(2, 3), keepdims=True))
        weights = 1 / np.maximum(scene.lags[:, 1:], 0.1) ** 2
        between = (weights * scene.backdrop[:, 1:]).sum(1, keepdims=True)
        between /= weights.sum(1, keepdims=True) + 1e-6
        anomalies = np.where(is_known, own - scene.usual, np.nan)
        scene.backdrop[:, :1] = between + _mean(anomalies - _mean(between))
        return scene, place.box.within(around).of(truth)

    def _may_learn(self, place: TilePosition) -> np.ndarray:
        """The cells of a tile that lie in its window's interior, and are not held back."""
        mask = np.zeros((self.sample.variables, *place.box[2:]), bool)
        whole = interior(self.sample.windows[place.window], self.sample.tiling)
        if inside := place.box.overlap(whole):
            inside.within(place.box).of(mask)[:] = True
        for (_, _, box), cells, _ in self._held_by_step[place[:2]]:
            if common := place.box.overlap(box):
                common.within(place.box).of(mask)[common.within(box).of(cells)] = False
        return mask

    def _hold_back(self) -> list[TileHoldout]:
        """Half of the usual cover, so that a step has hardly more gaps than it really has."""
        places = list(self.sample.cover((HELD_SIDE, HELD_SIDE)))
        holdout, room, spare = [], HELD_CELLS, MOST_HELD * self.sample.cells
        for index in self.rng.permutation(len(places)):
            place = places[index]
            around = place.box.grown(HELD_MARGIN)
            is_outage = self._is_outage(place, self.hider.outages)
            draw = self.hider.everything if is_outage else self.hider.like_real
            hidden = self.hider.half_of(draw(*around[2:]))
            cells = self.sample.observed(place) & place.box.within(around).of(hidden)
            if 0 < cells.sum() <= spare:
                holdout.append(TileHoldout(place, cells, hidden))
                room, spare = room - cells.size, spare - cells.sum()
            if room <= 0:
                break
        return holdout

    def _is_outage(self, place: TilePosition, chance: float) -> bool:
        return bool(self.rng.random() < chance) and self.sample.has_neighbours(place)


def _mirror(scene: Scene[np.ndarray], truth: np.ndarray, rng: np.random.Generator) -> TileBatch:
    """In space, time and sign. The network is told how, since real fields have directions."""
    turns = rng.random(TURNS) < 0.5
    turns[2] &= truth.shape[2] == truth.shape[3]
    rows, columns, transposed, backwards, negated = turns
    order = [OFFSETS.index(-offset if backwards else offset) for offset in OFFSETS]

    def turned(field: np.ndarray, has_sign: bool = True) -> np.ndarray:
        field = field[:, order] if field.shape[1] > 1 else field
        field = field[..., :: -1 if rows else 1, :: -1 if columns else 1]
        field = field.swapaxes(2, 3) if transposed else field
        return -field if negated and has_sign else field

    parts = (
        turned(part, name not in ("support", "lags")) for name, part in scene._asdict().items()
    )
    return TileBatch(
        Scene(*parts), turned(truth), np.tile(turns.astype(np.float32), (len(truth), 1))
    )


def _mean(fields: np.ndarray) -> np.ndarray:
    """Over each field's cells, or zero."""
    count = (~np.isnan(fields)).sum(axis=(2, 3), keepdims=True, dtype=np.float32)
    return np.nansum(fields, axis=(2, 3), keepdims=True) / np.maximum(count, 1)
