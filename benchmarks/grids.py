"""Cubes under 30% clouds: `filler impute` with its defaults, and the peers on the same gaps.

    python -m benchmarks.grids [--data DIR] [--only NAME ...] [--seeds N ...]

A seed draws the clouds, which a cube's variables share. Each result is saved as it comes, and a
second run does only what is left. Delete benchmarks/results/grids to measure again.
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from benchmarks import common, datasets
from benchmarks.grid_peers import PEERS
from filler_dist.evaluation import patterns
from filler_dist.methods.guided.grid.tiling import TILE

RESULTS = common.RESULTS / "grids"
RATE = 0.3
CHUNK = 20  # along y and x
Z = 1.645

Scores = dict[str, dict[str, float]]  # by variable


def turbulence(seed: int, steps: int = 12, side: int = 192) -> np.ndarray:
    """A tracer that steady eddies and a current carry along, and that noise renews."""
    rng = np.random.default_rng(seed)
    across, down = np.gradient(noise(rng, side, slope=6))[::-1]
    speed, (y, x) = 1.5 / across.std(), np.mgrid[:side, :side]
    origins = [y + speed * across, x - speed * down - 1]
    fields = [noise(rng, side, slope=3.5)]
    for _ in range(steps + 5):
        carried = ndimage.map_coordinates(fields[-1], origins, mode="grid-wrap")
        fields.append(0.97 * carried + 0.24 * noise(rng, side, slope=3.5))
    return np.array(fields[-steps:], np.float32)


def noise(rng: np.random.Generator, side: int, slope: float) -> np.ndarray:
    """Standardised and periodic, with a power that falls as the wavenumber to the `slope`."""
    waves = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2))
    amplitudes = np.hypot(waves, 1 / 64) ** (-slope / 2)
    field = np.fft.ifft2(np.fft.fft2(rng.standard_normal((side, side))) * amplitudes).real
    return (field - field.mean()) / field.std()


def log_normal() -> np.ndarray:
    """Like chlorophyll: four orders of magnitude, over a fixed pattern."""
    pattern = noise(np.random.default_rng(5), 192, slope=3)
    return np.exp(turbulence(2) + 0.7 * pattern).astype(np.float32)


def cubes(data: Path | None) -> dict[str, Callable[[], xr.Dataset]]:
    def made(name: str, make: Callable[[], np.ndarray]) -> xr.Dataset:
        return xr.Dataset({name: (("time", "y", "x"), make())})

    return {
        "tos": partial(datasets.cube, data, "tos"),
        "bcsd": partial(datasets.cube, data, "bcsd"),
        "turbulence": partial(made, "tracer", partial(turbulence, 1)),
        "log-normal": partial(made, "bloom", log_normal),
    }


def clouded(truth: xr.Dataset, seed: int) -> xr.Dataset:
    first = next(iter(truth.values()))
    hidden = patterns.draw(np.zeros(first.shape), "clouds", RATE, seed)
    return truth.where(first.copy(data=~hidden))


def judged(truth: xr.DataArray, gappy: xr.DataArray) -> np.ndarray:
    """The hidden cells that some other step observed."""
    gaps = np.isnan(gappy.values)
    return gaps & ~np.isnan(truth.values) & ~gaps.all(axis=0)


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def peer(method: str, truth: xr.Dataset, gappy: xr.Dataset) -> Scores:
    scores = {}
    for name, cube in gappy.items():
        misses = PEERS[method](cube.values) - truth[name].values
        scores[name] = {"error": rms(misses[judged(truth[name], cube)])}
    return scores


def guided(truth: xr.Dataset, gappy: xr.Dataset) -> Scores:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.zarr"), Path(folder, "out.zarr")
        chunks = {name: {"chunks": (4, CHUNK, CHUNK)} for name in gappy}
        gappy.to_zarr(source, encoding=chunks, consolidated=False)
        summary = common.summary_of(common.filler("impute", source, target, "--uncertainty"))
        filled = xr.open_zarr(target, decode_times=False).load()

    scores = {}
    for name, cube in gappy.items():
        cells, misses = judged(truth[name], cube), filled[name].values - truth[name].values
        border, strip = (near_cuts(cube.shape[1:], width) for width in (1, 3))
        scores[name] = {
            "error": rms(misses[cells]),
            "border / elsewhere": rms(misses[cells & border]) / rms(misses[cells & ~border]),
            # Errors gather at fronts and coasts. Cells right beside a border share its geography.
            "border / beside": rms(misses[cells & border]) / rms(misses[cells & strip & ~border]),
            "coverage": float(np.mean((abs(misses) <= Z * filled[f"{name}_std"].values)[cells])),
            "seconds": summary["seconds"],
        }
    return scores


def near_cuts(shape: tuple[int, ...], width: int) -> np.ndarray:
    """The cells within `width` of a cut between two chunks or tiles."""

    def along(length: int) -> np.ndarray:
        cuts = [*range(CHUNK, length, CHUNK), *range(TILE, length, TILE)]
        return np.isin(np.arange(length), np.add.outer(cuts, range(-width, width)))

    return along(shape[0])[:, None] | along(shape[1])


def measure(case: str, truth: xr.Dataset, seed: int) -> list[dict[str, Any]]:
    rows = []
    for method in [*PEERS, "guided"]:
        path = RESULTS / f"{case}-{seed}-{method.replace(' ', '-')}.json"
        if not path.exists():
            fill = guided if method == "guided" else partial(peer, method)
            RESULTS.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(fill(truth, clouded(truth, seed))))
        for name, scores in json.loads(path.read_text()).items():
            rows.append({"variable": name, "seed": seed, "method": method, **scores})
    return rows


def report(results: pd.DataFrame) -> None:
    index = ["variable", "seed"]
    ours = results[results.method == "guided"].set_index(index).drop(columns=["method", "error"])
    each = results.pivot_table("error", index, "method", sort=False).join(ours)
    for table in (each, each.groupby("variable", sort=False).mean()):
        print(table.to_string(float_format="{:.4g}".format), end="\n\n")


def main() -> None:
    parser = common.parser(__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=list(cubes(None)), default=list(cubes(None)))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    rows = []
    for case in options.only:
        truth = cubes(options.data)[case]()
        rows += [row for seed in options.seeds for row in measure(case, truth, seed)]
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
