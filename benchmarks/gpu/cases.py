"""Generated data for every method and layout, small enough for a CPU to fit in seconds."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

from benchmarks.grids import turbulence
from benchmarks.speed.data import images
from filler_dist.evaluation.patterns import hide

Data = np.ndarray | pd.DataFrame | xr.DataArray
GAPS = 0.3
KEYS = ["time", "site", "town"]  # the columns that have no gaps


class Case(NamedTuple):
    truth: Callable[[], Data]
    method: str = "guided"
    steps: int = 120  # past the capture of a step, and past four turns of the optimiser's bases
    options: dict[str, Any] = {}  # noqa: RUF012

    def gappy(self) -> Data:
        truth = self.truth()
        if isinstance(truth, pd.DataFrame):
            keys = truth.columns.isin(KEYS)
            return truth.mask(np.isnan(hide(np.zeros(truth.shape), "random", GAPS)) & ~keys)
        if isinstance(truth, xr.DataArray):
            return truth.copy(data=hide(truth.values, "clouds", GAPS))
        return hide(truth, "random", GAPS)


def numbers(data: Data) -> np.ndarray:
    """The cells that may have gaps. A category is its level's number."""
    if not isinstance(data, pd.DataFrame):
        return np.asarray(data)
    own = data.drop(columns=KEYS, errors="ignore")
    return own.astype(object).astype(float).to_numpy()


def rows(count: int, width: int, dtype: type = np.float32) -> np.ndarray:
    """Noisy functions of two hidden causes."""
    rng = np.random.default_rng(0)
    smooth = np.sin(rng.standard_normal((count, 2)) @ rng.normal(0, 0.7, (2, width)))
    return (smooth + 0.1 * rng.standard_normal(smooth.shape)).astype(dtype)


def colour_images() -> np.ndarray:
    """Large enough for a thumbnail and a crop, with an odd side and channels last."""
    ink = images(600).repeat(2, axis=1).repeat(2, axis=2)[:, 5:50, 8:48, None]
    return ink * np.random.default_rng(0).uniform(0.5, 1, (len(ink), 1, 1, 3)).astype(np.float32)


def table() -> pd.DataFrame:
    return _with_kinds(rows(3000, 8, np.float64))


def repeating_table() -> pd.DataFrame:
    """Each row has a few near copies, which only donors can use."""
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(500, 8))[rng.integers(500, size=3000)]
    return _with_kinds(kinds + rng.normal(0, 0.02, kinds.shape))


def dated_table() -> pd.DataFrame:
    """With a date and a category of 300 levels, which both inform the other columns."""
    frame = table()
    towns = pd.Categorical((frame.x2.rank(method="first") // 10).astype(int).astype(str))
    return frame.assign(town=towns, time=pd.date_range("2024-01-01", periods=len(frame)))


def grid() -> xr.DataArray:
    return xr.DataArray(turbulence(1, steps=8, side=96), dims=("time", "y", "x"), name="tracer")


def series(steps: int = 5000, width: int = 6, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    walks = lfilter([0.25], [1, -0.97], rng.normal(size=(steps, width + 1)), axis=0)
    frame = _with_kinds(walks[:, 1:] + walks[:, :1] + 0.1 * rng.normal(size=(steps, width)))
    return frame.assign(time=pd.date_range("2024-01-01", periods=steps, freq="h"))


def panel() -> pd.DataFrame:
    sites = (series(300, seed=n).assign(site=f"s{n}") for n in range(12))
    return pd.concat(sites, ignore_index=True)


def _with_kinds(values: np.ndarray) -> pd.DataFrame:
    """The first column becomes a category, and the second whole numbers."""
    frame = pd.DataFrame(values).add_prefix("x")
    kinds = pd.Categorical.from_codes(np.digitize(values[:, 0], [-0.4, 0.4]), ["0", "1", "2"])
    return frame.assign(x0=kinds, x1=np.rint(5 * values[:, 1]))


CASES = {
    "`guided`, series, and draws": Case(series, options={"draws": True}),
    "`guided`, causal panel": Case(panel, options={"group": "site", "causal": True}),
    "`guided`, grid": Case(grid, options={"empty_rows": "fill"}),
    "`guided`, 28 x 28 images": Case(partial(images, 3000)),
    "`guided`, 45 x 40 x 3 images": Case(colour_images),
    "`guided`, 300 columns": Case(partial(rows, 3000, 300)),
    "`guided`, table with categories, and draws": Case(table, options={"draws": True}),
    "`guided`, table with donors": Case(repeating_table, options={"donors": True}),
    "`guided`, a date and 300 levels": Case(dated_table, options={"time": "none"}),
    "`filler`, 28 x 28 images": Case(partial(images, 3000), "filler", 400),
    "`filler`, table with categories": Case(table, "filler", 400),
    "`filler`, the paper's search": Case(
        partial(rows, 800, 40), "filler", 400, {"search": "paper"}
    ),
}
