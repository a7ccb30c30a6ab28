"""The cycles of a series: which lags to read, and the harmonics of its clock."""

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.guided.series.stacks import Stack
from filler_dist.methods.series import WINDOW, Segments, SeriesForm
from filler_dist.methods.series.grid import YEAR

DAY = 86_400.0
WEEK = 7 * DAY
HARMONICS = {DAY: (1, 2, 3), WEEK: (1, 2), YEAR: (1, 2)}
FEWEST_CYCLES = {DAY: 3, WEEK: 6, YEAR: 2}  # with fewer, a harmonic would only tell the rows apart
SHORT_LAGS = (1, 2, 3)
SHORTEST_PERIOD, LONGEST_PERIOD = 4, WINDOW // 4
CLEAR_PEAK = 0.1  # how far the autocorrelation must rise again


def choose_harmonics(segments: Segments, form: SeriesForm) -> list[float]:
    """The periods, in seconds, of the clock's cosines and sines."""
    times = segments.times[np.isfinite(segments.times)]
    if not form.has_calendar or not len(times):
        return []
    cycles = [cycle for cycle, fewest in FEWEST_CYCLES.items() if np.ptp(times) >= fewest * cycle]
    return [x / k for x in cycles for k in HARMONICS[x] if x / k > 2 * form.step]


def read_clock(times: np.ndarray, harmonics: list[float]) -> Tensor:
    """(n, 1 + 2 x harmonics): a one, then cosines and sines, which are zero without a time."""
    angles = torch.from_numpy(2 * np.pi * (times[:, None] / np.array(harmonics) % 1)).float()
    return torch.cat([torch.ones(len(times), 1), angles.cos(), angles.sin()], 1).nan_to_num_()


def find_period(stacks: list[Stack], form: SeriesForm) -> int:
    """The steps in the main cycle, or 0 if the segments show none."""
    longest = min(LONGEST_PERIOD, max(len(stack.rows) for stack in stacks) * 2 // 3)
    if form.has_calendar:
        periods = (round(cycle / form.step) for cycle in HARMONICS)
        if period := next((x for x in periods if SHORTEST_PERIOD <= x <= longest), 0):
            return period
    if longest <= SHORTEST_PERIOD:
        return 0
    products, pairs = torch.zeros(2, longest + 1)
    for stack in stacks:
        centred = stack.values - stack.values.nanmean(1, keepdim=True)
        products += _lagged_products(centred.nan_to_num(), longest)
        pairs += _lagged_products(centred.isfinite().float(), longest)
    covariance = products / (pairs + 0.25 * pairs[0]).clamp(min=1)
    rise = covariance - covariance.cummin(0).values
    # A cycle's multiples peak about as high as it does, so take the first of the high peaks.
    start = int((rise >= 0.7 * rise.max()).int().argmax())
    period = start + int(rise[start : start * 3 // 2 + 1].argmax())
    is_clear = SHORTEST_PERIOD <= period < longest and rise[period] > CLEAR_PEAK * covariance[0]
    return period if is_clear else 0


def choose_lags(period: int, stacks: list[Stack]) -> list[int]:
    """Those that a good share of the steps has behind it."""
    seasonal = (period - 1, period, period + 1, 2 * period) if period else ()
    steps = torch.cat([stack.live.nonzero()[:, 0] for stack in stacks])
    return [x for x in sorted({*SHORT_LAGS, *seasonal}) if (steps >= x).float().mean() >= 0.25]


def _lagged_products(values: Tensor, longest: int) -> Tensor:
    size = 2 ** (values.shape[1] + longest).bit_length()
    power = torch.fft.rfft(values, size, dim=1).abs().square().sum((0, 2))
    return torch.fft.irfft(power, size)[: longest + 1]
