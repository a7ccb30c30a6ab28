"""Whether two arrays hold the same cells."""

import numpy as np

from filler_dist.encoding.categorical import spelling


def differing(ours: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Numbers are compared bit for bit. A table's file may give them back in another type."""
    if ours.dtype.kind in "OSTU" or found.dtype.kind in "OSTU":
        return _differing_text(ours, found)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = found.astype(ours.dtype)
    bits = np.dtype(f"V{ours.itemsize}")
    is_lost = ours.dtype.kind in "biu" and cast != found
    return np.asarray((ours.view(bits) != cast.view(bits)) | is_lost)


def _differing_text(ours: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Text is compared exactly, but for true and false, which each format spells in its way."""
    spelled = np.vectorize(_spelled, [object])
    if ours.dtype.kind != found.dtype.kind:
        return np.asarray(spelled(ours) != spelled(found))
    differs = np.asarray(ours != found)
    was, now = spelled(ours[differs]), spelled(found[differs])
    differs[differs.copy()] = (was != now) | ~np.isin(was, ("true", "false"))
    return differs


def _spelled(cell: object) -> str:
    """NetCDF has text where Zarr had bytes."""
    return spelling(cell.decode(errors="replace") if isinstance(cell, bytes) else cell)
