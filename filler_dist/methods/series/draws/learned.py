"""All that draws need of a fit."""

from typing import NamedTuple

import numpy as np

from filler_dist.methods.series.draws.calibration import Adjustments
from filler_dist.methods.series.draws.coding import Scatter
from filler_dist.methods.series.draws.sampler import SegmentSampler
from filler_dist.methods.series.draws.spells import Spells


class Learned(NamedTuple):
    """Its rows are those of a `SeriesModel`, followed by the label's columns."""

    sampler: SegmentSampler
    calibration: Adjustments
    categorical: np.ndarray  # (d,)
    constants: np.ndarray  # (d,) a mask
    bounds: np.ndarray  # (2, d) a cosine and a sine have none, since only their ratio counts
    nearby: Scatter  # about the line, of a row whose step has the cell in another row
    repeats: Scatter  # of rows with the same series and time
    spells: dict[int, Spells]  # of the large categories
