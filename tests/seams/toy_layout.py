"""A layout with a halo: along `tick`, a gap gets the mean of the observed cells near it."""

from dataclasses import replace
from functools import partial

import numpy as np

from filler_dist.blocks.passes import Block, Ready
from filler_dist.layouts.imputer import Estimated
from filler_dist.layouts.rows import RowImputer, RowLayout

HALO = 2


class Neighbours(RowLayout):
    kind = "neighbours"

    @classmethod
    def choose(cls, group, source, settings):
        return super().choose(group, source, settings) if group.sample_dims == ("tick",) else ()

    def context(self, group, fit):
        with_halo = partial(Block.at, self.sizes, tick=HALO)
        return replace(group.blocks, at=with_halo), Ready(NeighbourImputer)


class NeighbourImputer(RowImputer):
    def estimate(self, rows, todo):
        outer, present = self.block.outer("tick"), self.block.present("tick")
        absent = present.start - outer.start, outer.stop - present.stop
        values = self.layout.to_rows(self.gathered).values
        values = np.pad(values, [absent, (0, 0)], constant_values=np.nan)
        near = np.ma.masked_invalid(
            np.lib.stride_tricks.sliding_window_view(values, 2 * HALO + 1, 0)
        )
        return Estimated(near.mean(axis=-1).filled(self.fit.means))
