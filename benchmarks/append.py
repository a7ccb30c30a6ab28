"""Append one step to a cube of 100 steps and to one of 1,000, against filling each anew.

    python -m benchmarks.append [--side N] [--steps N] [--refit]

One model serves both, so that the fit's noise is not taken for the append's. With --refit, each
whole fill trains its own. The appends take turns, a day at a time: first by the command, and
then on a cluster that is running. Errors are of the appended steps' gaps.
"""

import argparse
import statistics
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.common import filler, record, summary_of, timed
from benchmarks.grids import clouded, rms, turbulence
from filler_dist import impute, verify
from filler_dist.cluster.clients import Cluster


class Archive:
    def __init__(self, folder: Path, length: int, days: int, side: int) -> None:
        steps = length + days
        season = np.sin(2 * np.pi * np.arange(steps) / 365, dtype="f4")[:, None, None]
        values = 290 + 3 * season + turbulence(1, steps, side)
        time = pd.date_range("2020-01-01", periods=steps)
        self.truth = xr.Dataset({"sst": (("time", "y", "x"), values)}, {"time": time})
        self.gappy, self.first, self.length = clouded(self.truth, 0), length, length
        self.source, self.out = folder / f"in-{length}.zarr", folder / f"out-{length}.zarr"
        self.seconds: dict[str, list[float]] = {"command": [], "running": []}
        # As a store has them that began with one day.
        encoding = {"sst": {"chunks": (1, side, side)}, "time": {"chunks": (1,)}}
        self._write(slice(length), encoding=encoding)

    def grow(self) -> None:
        self._write(slice(self.length, self.length + 1), append_dim="time")
        self.length += 1

    def error(self, output: Path) -> float:
        new = slice(self.first, self.length)
        found = xr.open_zarr(output, chunks=None).isel(time=new)
        return rms((found.sst - self.truth.sst[new]).values[self.gappy.sst[new].isnull()])

    def _write(self, steps: slice, **options: Any) -> None:
        with warnings.catch_warnings(action="ignore"):
            self.gappy.isel(time=steps).to_zarr(self.source, **options)


def main(arguments: list[str] | None = None) -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--lengths", nargs=2, type=int, default=[100, 1000])
    options.add_argument("--side", type=int, default=64)
    options.add_argument("--days", type=int, default=3, help="for each way to append")
    options.add_argument("--steps", type=int, help="of training; the default is the method's")
    options.add_argument("--refit", action="store_true")
    args = options.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder, Cluster().connect() as client:
        on = {"client": client, "progress": False}
        short, long = both = [
            Archive(Path(folder), length, 2 * args.days + 1, args.side) for length in args.lengths
        ]
        impute(short.source, short.out, steps=args.steps, **on)
        impute(long.source, long.out, model=short.out, **on)
        ways = {
            "command": lambda x: summary_of(filler("impute", x.source, x.out, "--append")),
            "running": lambda x: impute(x.source, x.out, append=True, **on),
        }
        for way in ["running", *["command"] * args.days, *["running"] * args.days]:
            for archive in both:
                archive.grow()
                archive.seconds[way].append(timed(ways[way], archive)[1])
        for archive in both:
            whole = archive.out.with_suffix(".whole.zarr")
            fit = {"steps": args.steps} if args.refit else {"model": short.out}
            _, seconds = timed(impute, archive.source, whole, **fit, **on)
            record(
                "append",
                length=archive.first,
                side=args.side,
                refit=args.refit,
                command_seconds=statistics.median(archive.seconds["command"]),
                running_seconds=statistics.median(archive.seconds["running"][1:]),  # once warm
                whole_seconds=seconds,
                error=archive.error(archive.out),
                whole_error=archive.error(whole),
                verifies=verify(archive.source, archive.out, **on).ok,
            )


if __name__ == "__main__":
    main()
