"""What people fill grids with today. Each takes a (steps, y, x) cube with NaN for a gap."""

import contextlib
from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.interpolate import griddata, make_interp_spline
from scipy.signal import savgol_filter

TOLERANCE, MOST_ITERATIONS = 1e-3, 300  # DINEOF's own defaults
HELD_SHARE = 0.25  # of the steps, which lose another step's gaps to choose a rank by
PATIENCE = 3  # ranks in a row without a lower error


def cell_mean(cube: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(cube), _means(cube), cube)


def linear_in_time(cube: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """As xarray's `interpolate_na`, with the nearest value at the ends."""
    series = cube.reshape(len(cube), -1).T.copy()
    steps = np.arange(len(cube)) if times is None else times
    for values in series:
        if (known := ~np.isnan(values)).any():
            values[:] = np.interp(steps, steps[known], values[known])
    return series.T.reshape(cube.shape)


def savitzky_golay(cube: np.ndarray, times: np.ndarray, window: int, order: int) -> np.ndarray:
    """Over the steps, once a line has closed the gaps. Uneven ones are resampled first."""
    closed = linear_in_time(cube, times)
    even = np.linspace(times[0], times[-1], round(np.ptp(times) / np.median(np.diff(times))) + 1)
    resampled = make_interp_spline(times, np.nan_to_num(closed), k=1)(even)
    smooth = make_interp_spline(even, savgol_filter(resampled, window, order, axis=0), k=1)(times)
    return np.where(np.isnan(closed), np.nan, smooth)


def whittaker(cube: np.ndarray, times: np.ndarray, stiffness: float, order: int) -> np.ndarray:
    """Eilers's (2003) smoother, with divided differences for uneven times."""
    times = times / np.median(np.diff(times))
    differences = np.eye(len(cube))
    for lag in range(1, order + 1):
        differences = (
            np.diff(differences, axis=0) / (times[lag:] - times[:-lag]).clip(0.01)[:, None]
        )
    series = cube.reshape(len(cube), -1).T.astype(np.float64)
    patterns, cells = np.unique(~np.isnan(series), axis=0, return_inverse=True)
    for number, known in enumerate(patterns):
        own = cells == number
        system = np.diag(known.astype(float)) + stiffness * differences.T @ differences
        if known.sum() >= order:
            series[own] = np.linalg.solve(system, np.nan_to_num(series[own]).T).T
    return linear_in_time(series.T.reshape(cube.shape), times)


def linear_in_space(cube: np.ndarray) -> np.ndarray:
    """Within each step's Delaunay triangles, with the nearest value outside them."""
    filled = cube.copy()
    for scene in filled:
        known = ~np.isnan(scene)
        points, values = np.argwhere(known), scene[known]
        for method in ("linear", "nearest") if known.any() else ():
            gaps = np.isnan(scene)
            scene[gaps] = griddata(points, values, np.argwhere(gaps), method)
    return filled


def linear_on_anomalies(cube: np.ndarray) -> np.ndarray:
    means = _means(cube)
    return means + linear_in_space(cube - means)


def dineof(cube: np.ndarray) -> np.ndarray:
    """Iterated truncated SVD (Beckers and Rixen 2003), adding one mode at a time.

    The rank is the best on validation cells, which are shaped like the gaps.
    """
    seen = ~np.isnan(cube).all(axis=0)
    matrix = cube[:, seen].astype(np.float64)
    gaps, centre, spread = np.isnan(matrix), np.nanmean(matrix), np.nanstd(matrix)
    order = np.random.default_rng(0).permutation(len(matrix))
    losing = order[: max(1, round(HELD_SHARE * len(order)))]
    held = np.zeros_like(gaps)
    held[losing] = gaps[order[::-1][: len(losing)]] & ~gaps[losing]
    held &= (~gaps & ~held).any(axis=0)

    anomalies, errors = np.where(gaps | held, 0, matrix - centre), []
    for rank in range(1, len(matrix)):
        _iterate(anomalies, gaps | held, rank, spread)
        errors.append(np.mean((anomalies + centre - matrix)[held] ** 2))
        if rank - np.argmin(errors) > PATIENCE:
            break

    anomalies = np.where(gaps, 0, matrix - centre)
    for rank in range(1, int(np.argmin(errors)) + 2):
        _iterate(anomalies, gaps, rank, spread)
    filled = cube.copy()
    filled[:, seen] = anomalies + centre
    return filled


def pydineof(cube: np.ndarray, times: np.ndarray, modes: int) -> np.ndarray:
    """The package, with its filter in time. It leaves out what is nearly never observed."""
    from pydineof import run_2D

    dates = np.datetime64("2000-01-01", "ns") + (times * 86400e9).astype("m8[ns]")
    places = {dim: np.arange(length) for dim, length in zip("yx", cube.shape[1:], strict=True)}
    given = xr.DataArray(cube, {"time": dates} | places, name="cube")
    with contextlib.redirect_stdout(None):
        found = run_2D(given, nev=modes, ncv=modes + 6, seed=0)
    return found.transpose(*given.dims).reindex_like(given).values


def _iterate(matrix: np.ndarray, gaps: np.ndarray, rank: int, spread: float) -> None:
    """Replace the gaps by the matrix's best approximation of that rank, until they settle."""
    for _ in range(MOST_ITERATIONS):
        modes = np.linalg.eigh(matrix @ matrix.T)[1][:, -rank:]
        estimates = (modes @ (modes.T @ matrix))[gaps]
        change = np.sqrt(np.mean((estimates - matrix[gaps]) ** 2))
        matrix[gaps] = estimates
        if change < TOLERANCE * spread:
            return


def _means(cube: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(cube, axis=0, dtype=np.float64) / (~np.isnan(cube)).sum(axis=0)


PEERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean per cell": cell_mean,
    "linear in time": linear_in_time,
    "linear in space": linear_in_space,
    "linear on anomalies": linear_on_anomalies,
    "DINEOF": dineof,
}
