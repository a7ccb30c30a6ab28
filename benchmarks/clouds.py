"""Cubes under real and wide clouds: `guided` and its peers, by the depth into the gap.

    python -m benchmarks.clouds --data DIR [--only NAME ...]

DIR/cubes holds alboran_sst.nc and slovenia_s2_ndvi.nc. A peer with settings is given, in each line
of the table, those that do best there. Each fill is saved as it comes, and a second run does only
what is left. Delete benchmarks/results/clouds to measure again.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from benchmarks import common, datasets, grid_peers, grids

RESULTS = common.RESULTS / "clouds"
# Each date on the left gets the clouds of the date on the right.
SST_CLOUDS = {0: 4, 1: 5, 3: 6}
NDVI_CLOUDS = {3: 14, 12: 22, 19: 26, 28: 38, 33: 47, 41: 20, 45: 57, 51: 36, 54: 67, 64: 50}
NDVI_DROPPED = (10, 25, 39, 48, 60)
WIDE_BLUR, WIDE_COVER = 20, 0.45
DEPTHS = {"0-3": 3, "3-10": 10, "10-30": 30, "over 30": np.inf}


class Case(NamedTuple):
    truth: xr.DataArray  # (time, y, x), with days for times
    hidden: np.ndarray

    @property
    def gappy(self) -> xr.DataArray:
        return self.truth.where(~self.hidden)

    def bands(self) -> Iterator[tuple[str, np.ndarray]]:
        """Of the hidden cells that some date still observes."""
        gaps, cells = np.isnan(self.gappy.values), grids.judged(self.truth, self.gappy)
        is_lost = gaps.all(axis=(1, 2), keepdims=True)
        depth = np.stack([ndimage.distance_transform_edt(step) for step in gaps])
        yield "clouds", cells & ~is_lost
        for (name, most), least in zip(DEPTHS.items(), [0, *DEPTHS.values()], strict=False):
            yield name, cells & ~is_lost & (depth > least) & (depth <= most)
        yield "whole dates", cells & is_lost


def real(path: Path, name: str, clouds: dict[int, int], dropped: tuple[int, ...] = ()) -> Case:
    truth = xr.load_dataset(path)[name].drop_encoding()
    hidden = np.zeros(truth.shape, bool)
    hidden[list(clouds)], hidden[list(dropped)] = np.isnan(truth.values[[*clouds.values()]]), True
    return Case(truth, hidden)


def wide(make: Callable[[], np.ndarray], days: int, seed: int = 0) -> Case:
    """Clouds some 100 cells across, and one step lost."""
    values = make()
    times = pd.date_range("2001-01-01", periods=len(values), freq=f"{days}D")
    noise = np.random.default_rng(seed).normal(size=values.shape)
    noise = ndimage.gaussian_filter(noise, WIDE_BLUR, axes=(1, 2), mode="wrap")
    hidden = noise < np.quantile(noise, WIDE_COVER)
    hidden[len(values) // 2] = True
    return Case(xr.DataArray(values, {"time": times}, ("time", "y", "x"), "field"), hidden)


def cases(data: Path) -> dict[str, Callable[[], Case]]:
    sst, ndvi = (data / "cubes" / name for name in ("alboran_sst.nc", "slovenia_s2_ndvi.nc"))
    return {
        "sst": partial(real, sst, "SST", SST_CLOUDS),
        "ndvi": partial(real, ndvi, "ndvi", NDVI_CLOUDS, NDVI_DROPPED),
        "wide-tos": partial(wide, lambda: datasets.cube(data, "tos").tos.values, 30),
        "wide-turbulence": partial(wide, partial(grids.turbulence, 1), 1),
    }


def guided(gappy: xr.DataArray) -> np.ndarray:
    """The fills, and their standard deviations."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.zarr"), Path(folder, "out.zarr")
        gappy.to_zarr(source, consolidated=False)
        common.summary_of(common.filler("impute", source, target, "--uncertainty"))
        filled = xr.open_zarr(target)
        return np.stack([filled[gappy.name], filled[f"{gappy.name}_std"]])


def peers(gappy: xr.DataArray) -> Iterator[tuple[str, str, Callable[[], np.ndarray]]]:
    """Each with each of its settings."""
    cube, days = gappy.values, ((gappy.time - gappy.time[0]) / np.timedelta64(1, "D")).values
    shown = ~np.isnan(cube).all(axis=(1, 2))

    def by_dates(fill: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """DINEOF can do nothing with an empty date, so a line between its fills closes those."""
        filled = cube.copy()
        filled[shown] = fill(cube[shown])
        return grid_peers.linear_in_time(filled, days)

    yield "DINEOF", "ours", partial(by_dates, grid_peers.dineof)
    for modes in (m for m in (3, 10) if m + 6 < shown.sum()):
        package = partial(grid_peers.pydineof, times=days[shown], modes=modes)
        yield "DINEOF", f"pydineof {modes}", partial(by_dates, package)
    yield "linear in time", "", partial(grid_peers.linear_in_time, cube, days)
    yield "linear in space", "", partial(grid_peers.linear_in_space, cube)
    for given in itertools.product((5, 7, 9), (1, 2, 3)):
        yield "Savitzky-Golay", f"{given}", partial(grid_peers.savitzky_golay, cube, days, *given)
    for given in itertools.product((0.1, 1, 10, 100, 1000), (1, 2)):
        yield "Whittaker", f"{given}", partial(grid_peers.whittaker, cube, days, *given)


def saved(name: str, fill: Callable[[], np.ndarray]) -> np.ndarray:
    if not (path := RESULTS / f"{name}.npy").exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        np.save(path, fill().astype(np.float32))
    return np.load(path)


def score(name: str, case: Case, values: np.ndarray, std: np.ndarray) -> pd.DataFrame:
    """A peer that leaves a gap is given the cell's mean there."""
    means, truth, rows = grid_peers.cell_mean(case.gappy.values), case.truth.values, {}
    fills = [(x, saved(f"{name} {x} {settings}", fill)) for x, settings, fill in peers(case.gappy)]
    for band, cells in case.bands():
        if not cells.any():
            continue
        row = rows[name, band] = {"cells": cells.sum()}
        for peer, fill in fills:
            error = grids.rms((np.where(np.isnan(fill), means, fill) - truth)[cells])
            row[peer] = min(error, row.get(peer, np.inf))
        misses = np.abs(values - truth)[cells]
        row |= {"guided": grids.rms(misses), "coverage": np.mean(misses <= grids.Z * std[cells])}
    return pd.DataFrame(rows).T.astype({"cells": int})


def main() -> None:
    parser = common.parser(__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=list(cases(Path())))
    options = parser.parse_args()
    if options.data is None:
        parser.error("--data is needed")
    for name, make in cases(options.data).items():
        if name in (options.only or [name]):
            case = make()
            table = score(name, case, *saved(f"{name} guided", partial(guided, case.gappy)))
            print(table.to_string(float_format="{:.4g}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
