"""Linear interpolation along the rows, and across a plane."""

from contextlib import suppress

import numpy as np
from scipy import ndimage
from scipy.interpolate import griddata
from scipy.spatial import QhullError

from filler_dist.blocks.plan import ChunkGrid

SIDE, HALO = 512, 64  # of the parts of a plane that are triangulated, to bound the memory


def interpolate(
    rows: np.ndarray,
    runs: np.ndarray,
    index: np.ndarray,
    categorical: np.ndarray,
    times: np.ndarray | None = None,
) -> np.ndarray:
    """The rows at `index`, each gap on the line between its column's nearest observed cells.

    Only rows with one number in the ascending `runs` are neighbours. A category, and a gap with
    cells on one side only, take the nearest cell. With none in its run, a gap stays NaN.
    Without `times`, the rows are evenly spaced.
    """
    count, observed = len(rows), ~np.isnan(rows)
    numbers, here = np.arange(count, dtype=np.int32)[:, None], index[:, None]
    before = np.maximum.accumulate(np.where(observed, numbers, -1))[index]
    after = np.minimum.accumulate(np.where(observed, numbers, count)[::-1])[::-1][index]
    has_before = before >= runs.searchsorted(runs[here])
    has_after = after < runs.searchsorted(runs[here], "right")
    ends = np.where(has_before, before, after), np.where(has_after, after, before)
    before, after = (end.clip(0, count - 1) for end in ends)

    first, last = (np.take_along_axis(rows, end, 0) for end in (before, after))
    now, start, stop = (x if times is None else times[x] for x in (here, before, after))
    way = ((now - start) / np.where(stop == start, 1, stop - start)).clip(0, 1)
    line = np.where(categorical, np.where(way > 0.5, last, first), first + way * (last - first))
    return np.where(has_before | has_after, line, np.nan)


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
