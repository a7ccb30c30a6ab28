"""Linear interpolation along the rows, and across a plane."""

from contextlib import suppress

import numpy as np
from scipy import ndimage
from scipy.interpolate import griddata
from scipy.spatial import QhullError

from filler_dist.blocks.plan import ChunkGrid
from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import changes

SIDE, HALO = 512, 64  # of the parts of a plane that are triangulated, to bound the memory


def interpolate(
    rows: np.ndarray,
    runs: np.ndarray,
    index: np.ndarray,
    categorical: np.ndarray,
    times: np.ndarray | None = None,
) -> np.ndarray:
    """The rows at `index`, each gap on the line between its column's nearest observed cells.

    Only rows with one number in the ascending `runs` are neighbours. With no cell in its run, a
    gap stays NaN. Without `times`, the rows are evenly spaced.
    """
    wanted, filled = np.zeros(rows.shape, bool), rows.astype(np.float64)
    wanted[index] = np.isnan(rows[index])
    times = np.arange(len(rows), dtype=np.float64) if times is None else times
    gaps = Neighbours.of(np.flatnonzero(changes(runs)), times, rows, wanted)
    filled[gaps.rows, gaps.columns] = gaps.line(categorical)
    return np.asarray(filled[index])


def interpolate_plane(plane: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """(y, x) with the wanted gaps filled by SciPy's `griddata`: on triangles of observed cells.

    A gap outside them takes the nearest cell. With nothing observed, all stay NaN.
    """
    gaps, filled = np.isnan(plane), plane.copy()
    if gaps.all() or not (wanted := wanted & gaps).any():
        return filled
    # Only the cells around a gap can be corners of a triangle across it.
    edge = ~gaps & ndimage.binary_dilation(gaps, np.ones((3, 3), bool))
    for part in ChunkGrid(plane.shape, (SIDE, SIDE)):
        around = tuple(slice(max(0, span.start - HALO), span.stop + HALO) for span in part)
        corners = np.argwhere(edge[around]) + np.array([span.start for span in around])
        places = np.argwhere(wanted[part]) + np.array([span.start for span in part])
        if len(corners) > 2 and len(places):
            with suppress(QhullError):  # they lie on one line
                filled[*places.T] = griddata(corners, plane[*corners.T], places)
    if (outside := wanted & np.isnan(filled)).any():
        nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
        filled[outside] = plane[*nearest[:, outside]]
    return filled
