"""What a cell's other steps say about one step: its season, and its nearest observations.

Fields are squares, in a scene's units. Nothing here rests on the step itself, so that it looks the
same under a real cloud as where it is known.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from filler_dist.methods.tiles import Slots

LEAST_COVER = 0.05
COMPOSITE_COVER = 0.5
TINY = np.float32(1e-35)


class Memory(NamedTuple):
    """How a variable's steps bear on each other. A fit chooses each among a few values."""

    nugget: float = 1.0  # added to each lag, for noise that does not last
    fading: float = 0.1  # the nearness of the season itself
    sharpness: int = 2  # how often nearness is squared, so that a step hides those behind it
    clarity: float = 1.0  # a power: how much less a cloudy step counts
    lean: float = 0.0  # towards the higher side, where haze and snow only ever lower a value
    stiffness: float = 0.1  # the ridge of the harmonics
    ridge: float = 0.03  # that of the regression: the share of shown cells where it counts half
    compares: bool = True  # whether the composites are among its fields


class Recall(NamedTuple):
    """Each is (..., cells)."""

    expected: np.ndarray
    is_known: np.ndarray  # whether any other step has the cell
    nearness: np.ndarray  # the sum of the inverse lags to either side


class History:
    def __init__(
        self, planes: np.ndarray, times: np.ndarray, cover: np.ndarray, slots: Slots, memory: Memory
    ) -> None:
        """`planes`, which it takes over, has the steps and then the composites before its cells.

        `cover` is (..., steps).
        """
        self.slots, self.steps = slots, len(times)
        self.times = np.concatenate([times, slots.times])
        self.cover = cover.clip(LEAST_COVER, 1)
        is_seen = planes == planes
        # Far quicker than a masked assignment.
        planes.view(np.int32)[...] *= is_seen
        self.values, self.seen = planes, is_seen.astype(np.float32)

        self.waves = slots.waves(np.nan_to_num(self.times))
        waves, count = self.waves[self.steps :], self.waves.shape[1]
        products = (waves[:, :, None] * waves[:, None]).reshape(len(waves), -1)
        gram = np.moveaxis(products.T @ self.seen[..., self.steps :, :], -2, 0).copy()
        gram = gram.reshape(count, count, *gram.shape[1:])
        self.counts = gram[0, 0].copy()
        for term in range(count):
            gram[term, term] += memory.stiffness if term else 0.01
        self.inverse = _inverse(gram)
        sums = waves.T @ self.values[..., self.steps :, :]
        self.terms = np.einsum("ij...c,...jc->i...c", self.inverse, sums)

    def recall(self, step: int, reach: int, memory: Memory, references: np.ndarray) -> Recall:
        """From the composites, and from `reach` steps on either side.

        `references` gets the season, and the departures from it before and after. If it has room,
        each composite's follow.
        """
        slot, slots = self.slots.numbers[step], slice(self.steps, None)
        terms, counts = self._terms_without(slot)
        season, sides, others = np.split(references, [1, 3], axis=-2)
        season[..., 0, :] = np.einsum("n,n...->...", self.waves[step], terms)
        if others.size:
            seasons = self.waves[slots] @ np.moveaxis(terms, 0, -2) if self.slots.cycle else season
            np.subtract(self.values[..., slots, :], seasons, out=others)
            others *= self.seen[..., slots, :]
            others[..., slot : slot + 1, :] = 0  # nothing, for a step that has no slot

        sides[:], nearness = self._sides(step, reach, terms, memory)
        total = nearness[..., 0, :] + nearness[..., 1, :]
        shares = nearness / (total + memory.fading)[..., None, :]
        departure = np.einsum("...sc,...sc->...c", shares, sides)
        if memory.lean:
            apart = abs(sides[..., 0, :] - sides[..., 1, :])
            departure += memory.lean * apart * shares[..., 0, :] * shares[..., 1, :]
        return Recall(season[..., 0, :] + departure, counts + total > 0, total)

    def _terms_without(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The harmonics of the other slots, by a change of rank one, and how many those are."""
        if slot < 0:
            return self.terms, self.counts
        wave, seen = self.waves[self.steps + slot], self.seen[..., self.steps + slot, :]
        gain, counts = np.einsum("n,n...->...", wave, self.inverse), self.counts - seen
        fitted, leverage = (np.einsum("n,n...->...", wave, x) for x in (self.terms, gain))
        missed = seen * (self.values[..., self.steps + slot, :] - fitted)
        return (self.terms - gain * (missed / (1 - leverage * seen))) * (counts > 0), counts

    def _sides(
        self, step: int, reach: int, terms: np.ndarray, memory: Memory
    ) -> tuple[np.ndarray, np.ndarray]:
        """The departure from the season before and after, and how near each was observed.

        Weighed by those, the two give linear interpolation.
        """
        near = slice(step - reach, step + reach + 1)
        covers, spans = self.cover[..., near], [near]
        if not self.slots.repeats:  # then composites stand in for the steps that are out of reach
            numbers, is_far = self.slots.numbers[near], np.ones(len(self.slots.times), bool)
            is_far[numbers[numbers >= 0]] = False
            spans += [slice(self.steps, None)] * bool(is_far.any())
        totals = []
        for span in spans:
            lags = self.times[span] - self.times[step]
            is_side = np.stack([lags <= 0, lags > 0])
            is_side &= np.arange(len(lags)) != reach if span is near else is_far
            distances = np.fmax(abs(lags) + memory.nugget, 0.1).astype(np.float32)
            clear = covers[..., None, :] if span is near else np.float32(COMPOSITE_COVER)
            weights = (clear**memory.clarity * is_side / distances) ** 2**memory.sharpness
            by_wave = weights[..., None, :] * self.waves[span].T
            by_wave = by_wave.reshape(*weights.shape[:-2], -1, len(lags))
            totals.append((weights @ self.values[..., span, :], by_wave @ self.seen[..., span, :]))
        sums, moments = (reduce(np.add, parts) for parts in zip(*totals, strict=True))
        moments = moments.reshape(*sums.shape[:-1], len(terms), -1)
        sums -= np.einsum("...snc,n...c->...sc", moments, terms)
        nearness = total = moments[..., 0, :]
        for _ in range(memory.sharpness):
            nearness = np.sqrt(nearness)
        return sums / (total + TINY), nearness


def _inverse(gram: np.ndarray) -> np.ndarray:
    """Of (n, n, ...), in place, by sweeps. LAPACK would take a call for each cell."""
    for term in range(len(gram)):
        pivot = 1 / gram[term, term]
        column = gram[term].copy()
        row = column * pivot
        for other, factor in zip(gram, column, strict=True):
            other -= factor * row
        gram[term] = gram[:, term] = row
        gram[term, term] = -pivot
    return np.negative(gram, out=gram)
