"""An extra output: for each filled cell, the number of its row in the whole data."""

import numpy as np

from filler_dist.outputs.base import OutputVar


class RowNumber(OutputVar):
    suffix = "_row"
    where_observed = -1

    @property
    def variable(self):
        return self.like_part(np.int32, {"long_name": "the row of a filled cell"})

    def compute(self, filled):
        numbers = self.layout.positions(filled.imputer.block.region)
        return np.where(filled.todo[:, self.part.span], numbers[:, None], -1).astype(np.int32)

    def faults(self, found, filled):
        return {"cells have a wrong _row": found != self.compute(filled)}
