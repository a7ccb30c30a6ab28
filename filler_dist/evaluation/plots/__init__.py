"""The report's plots. They need the `report` extra.

Each takes what `evaluate` returned, or one of its `families`, and returns a matplotlib figure
that pyplot knows nothing of. Given an evaluation, they show its first group.
"""

from filler_dist.evaluation.plots.cubes import error_by_date, error_by_depth, pixels, real_pixels
from filler_dist.evaluation.plots.curves import downstream, error_by_length, error_by_rate
from filler_dist.evaluation.plots.gaps import gap_map
from filler_dist.evaluation.plots.latent import latent_map
from filler_dist.evaluation.plots.pictures import maps, pictures, real_maps, real_pictures, std_maps
from filler_dist.evaluation.plots.series import real_stretches, stretches
from filler_dist.evaluation.plots.values import distributions
from filler_dist.evaluation.plots.variances import variance_kept

__all__ = [
    "distributions",
    "downstream",
    "error_by_date",
    "error_by_depth",
    "error_by_length",
    "error_by_rate",
    "gap_map",
    "latent_map",
    "maps",
    "pictures",
    "pixels",
    "real_maps",
    "real_pictures",
    "real_pixels",
    "real_stretches",
    "std_maps",
    "stretches",
    "variance_kept",
]
