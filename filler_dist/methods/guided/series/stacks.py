"""Segments of like length side by side, so that no work is done a segment at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.series import WINDOW, Segments

STACK_CELLS = 2**18  # a solve's arrays stay in cache


@dataclass(frozen=True)
class Stack:
    """Whole cohorts of one size, each segment padded at its end."""

    values: Tensor  # (d, steps, segments), NaN in gaps and padding
    clock: Tensor  # (harmonics, steps, segments)
    rows: Tensor  # (steps, segments) positions in the `Segments`, and -1 in padding
    members: int  # of each cohort

    @property
    def live(self) -> Tensor:
        return self.rows >= 0

    def as_numbers(self, categories: list[int]) -> Tensor:
        """The values, with each category as whether it departs from its commonest level."""
        values = self.values.clone()
        values[categories] = values[categories].clamp(max=1)
        return values

    def unfold(self, planes: Tensor) -> Tensor:
        """From (..., steps, segments) to (n, ...): segment after segment, with no padding."""
        by_row = planes.flatten(-2).movedim(-1, 0).contiguous()
        if self.rows.shape[1] == 1:
            return by_row
        segment, step = self.live.T.nonzero().T
        return by_row.index_select(0, step * self.rows.shape[1] + segment)

    def without(self, cells: Tensor) -> Self:
        return replace(self, values=self.values.masked_fill(cells, torch.nan))

    def repeated(self, times: int) -> Self:
        values, clock, rows = (x.tile(times) for x in (self.values, self.clock, self.rows))
        return replace(self, values=values, clock=clock, rows=rows)


def in_windows(segments: Segments) -> Segments:
    """The segments of a single series, cut into even pieces no longer than a window."""
    cuts = [
        np.linspace(a, b, (b - a - 1) // WINDOW + 2, dtype=int)
        for a, b in pairwise(segments.bounds)
    ]
    bounds = np.unique(np.concatenate(cuts))
    return replace(segments, bounds=bounds, cohorts=np.arange(len(bounds) - 1))


def lay_out(segments: Segments, values: Tensor, clock: Tensor) -> Iterator[Stack]:
    """Stacks of (n, d) `values` and (n, harmonics) `clock`, whose rows are those of `segments`."""
    starts, lengths = segments.bounds[:-1].astype(np.int64), np.diff(segments.bounds)
    _, cohort, sizes = np.unique(segments.cohorts, return_inverse=True, return_counts=True)
    kinds = np.stack([sizes[cohort], np.ceil(np.log2(np.maximum(lengths, 1)))], axis=1).astype(int)
    for members, octave in np.unique(kinds[lengths > 0], axis=0).tolist():
        alike = np.flatnonzero((kinds == (members, octave)).all(axis=1) & (lengths > 0))
        cohort_cells = members * lengths[alike].max() * values.shape[1]
        at_once = members * max(1, STACK_CELLS // cohort_cells)
        for chosen in np.split(alike, range(at_once, len(alike), at_once)):
            steps = np.arange(lengths[chosen].max())[:, None]
            rows = torch.from_numpy(np.where(steps < lengths[chosen], starts[chosen] + steps, -1))
            cells, harmonics = (x[rows].permute(2, 0, 1).contiguous() for x in (values, clock))
            yield Stack(cells.masked_fill_(rows < 0, torch.nan), harmonics, rows, members)
