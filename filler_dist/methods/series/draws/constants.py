"""Drawing the fields that never change within a series: one value for all its rows."""

import numpy as np

from filler_dist.methods.series.draws.coding import Coded, choose
from filler_dist.methods.series.draws.dice import Dice
from filler_dist.methods.series.draws.sampler import SegmentSampler
from filler_dist.methods.series.grid import TimeGrid, series_lengths
from filler_dist.methods.series.readings import Readings
from filler_dist.stats import noise


def draw_constants(
    points: Readings,
    constants: np.ndarray,
    sampler: SegmentSampler,
    grid: TimeGrid,
    key: np.ndarray,
) -> np.ndarray:
    """Rows in which the `constants` have their series' value, or else a drawn one.

    The other columns inform it only in a series that lies within one window. Of a longer one, each
    block sees another part. Under `is_causal` nothing does, since that may turn up later.
    """
    coding, offsets, fixed = sampler.coding, sampler.field.offsets, sampler.field.constants
    assert offsets  # only a panel has constants
    starts, lengths = points.starts, series_lengths(points)
    windows = grid.slots(points.times) // grid.window
    is_whole = (windows[starts] == windows[starts + lengths - 1]).repeat(lengths)
    is_read = (constants | is_whole[:, None]) & (not grid.is_causal)
    matrix = coding.matrix(coding.encode(read := np.where(is_read, points.values, np.nan)))
    counts = np.add.reduceat(~np.isnan(matrix), starts, dtype=np.int64)
    means = np.add.reduceat(np.nan_to_num(matrix), starts) / counts.clip(min=1)
    # How often a block sees a constant must not show, even in rounding.
    means[:, fixed] = np.fmin.reduceat(matrix[:, fixed], starts)
    counts[:, fixed] = counts[:, fixed] > 0

    dice, scores = (
        Dice.at(key, points.select(starts), starts),
        np.zeros((len(starts), coding.width)),
    )
    drawn = offsets.given(means, counts, dice.for_series(2 * matrix.shape[1]))
    scores[:, coding.amounts] = drawn[:, : len(coding.amounts)]
    # The states follow, given those amounts.
    amounts = fixed[fixed < len(coding.amounts)]
    means[:, amounts], counts[:, amounts] = drawn[:, amounts], 1
    expected, known = offsets.given(means, counts), np.fmin.reduceat(read, starts)
    levels = np.zeros((len(starts), len(coding.states)), int)
    for number, state in enumerate(coding.states):
        chances = coding.chances(expected, number) * state.possible(known)
        levels[:, number] = choose(chances, noise.uniform(key, dice.series, number))
    found = np.where(np.isnan(known), coding.decode(Coded(scores, levels)), known)
    return found.astype(points.values.dtype).repeat(lengths, axis=0)
