"""The report's plots. They need the `report` extra.

Each takes what `evaluate` returned, or one of its `families`, and returns a matplotlib figure
that pyplot knows nothing of. Given an evaluation, they show its first group.
"""

from filler_dist.evaluation.plots.curves import downstream, error_by_length, error_by_rate
from filler_dist.evaluation.plots.gaps import gap_map
from filler_dist.evaluation.plots.latent import latent_map
from filler_dist.evaluation.plots.pictures import maps, pictures, real_maps, real_pictures
from filler_dist.evaluation.plots.series import real_stretches, stretches
from filler_dist.evaluation.plots.values import distributions
from filler_dist.evaluation.plots.variances import variance_kept

__all__ = [
    "distributions",
    "downstream",
    "error_by_length",
    "error_by_rate",
    "gap_map",
    "latent_map",
    "maps",
    "pictures",
    "real_maps",
    "real_pictures",
    "real_stretches",
    "stretches",
    "variance_kept",
]
