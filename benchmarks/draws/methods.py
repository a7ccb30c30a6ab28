"""The ways to complete a table. Each takes tables by seed, so that a peer starts once for many."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import filler_dist
from benchmarks.common import timed

HERE = Path(__file__).parent
OURS, SINGLE, COMPLETE_CASES, MICEFOREST = "draws", "single-fill", "complete-cases", "miceforest"
MICE = {f"mice-{name}": name for name in ("pmm", "norm", "cart")}


class Completed(NamedTuple):
    frames: list[pd.DataFrame]
    seconds: float


Tables = dict[int, pd.DataFrame]  # by seed
Method = Callable[[Tables, int], Iterator[Completed]]


def ours(tables: Tables, draws: int) -> Iterator[Completed]:
    for seed, gappy in tables.items():
        imputer, fit = timed(filler_dist.Imputer(random_state=seed, progress=False).fit, gappy)
        frames, seconds = timed(imputer.sample, gappy, draws=draws)
        yield Completed(frames, fit + seconds)


def single_fill(tables: Tables, draws: int) -> Iterator[Completed]:
    for seed, gappy in tables.items():
        imputer = filler_dist.Imputer(random_state=seed, progress=False)
        frame, seconds = timed(imputer.fit_transform, gappy)
        yield Completed([frame], seconds)


def complete_cases(tables: Tables, draws: int) -> Iterator[Completed]:
    for gappy in tables.values():
        frame, seconds = timed(gappy.dropna)
        yield Completed([frame], seconds)


def mice(tables: Tables, draws: int, method: str = "pmm") -> Iterator[Completed]:
    return _by_script(["Rscript", HERE / "mice.R"], tables, draws, method)


def miceforest(
    tables: Tables, draws: int, python: str = sys.executable, threads: int = 1
) -> Iterator[Completed]:
    return _by_script([python, HERE / "with_miceforest.py"], tables, draws, threads)


def by_name(peer_python: str = sys.executable) -> dict[str, Method]:
    return {
        OURS: ours,
        SINGLE: single_fill,
        COMPLETE_CASES: complete_cases,
        MICEFOREST: partial(miceforest, python=peer_python),
        **{name: partial(mice, method=method) for name, method in MICE.items()},
    }


def _by_script(
    command: list[object], tables: Tables, draws: int, option: object
) -> Iterator[Completed]:
    """The seconds are the script's own, without its start, its reading and its writing."""
    with tempfile.TemporaryDirectory() as folder:
        for seed, gappy in tables.items():
            gappy.to_csv(Path(folder, f"{seed}.csv"), index=False)
        words = [*map(str, [*command, folder, draws, option, *tables])]
        run = subprocess.run(words, capture_output=True, text=True, check=False)
        if run.returncode:
            raise RuntimeError(run.stderr)
        for (seed, gappy), seconds in zip(tables.items(), run.stdout.split(), strict=True):
            stacked, rows = pd.read_csv(Path(folder, f"{seed}.out.csv")), len(gappy)
            frames = [stacked[start : start + rows] for start in range(0, len(stacked), rows)]
            yield Completed([x.set_axis(gappy.index) for x in frames], float(seconds))
