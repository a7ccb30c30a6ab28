"""What is measured, and where each run's figures are kept."""

import json
import tempfile
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pandas as pd

from benchmarks import datasets
from benchmarks.common import filler, summary_of, timed
from benchmarks.draws import designs, methods, tables
from benchmarks.draws.methods import COMPLETE_CASES, MICE, MICEFOREST, OURS, SINGLE

CORES = 2
MICE_BATCH = 50  # runs for each start of R, which takes longer than most of them

Figures = dict[str, float]


@dataclass(frozen=True)
class Case(ABC):
    name: str
    options: Namespace

    methods: ClassVar[tuple[str, ...]]
    is_timed: ClassVar[bool] = False  # then nothing runs beside it

    @abstractmethod
    def runs(self, method: str) -> Sequence[int]: ...

    @abstractmethod
    def measure(self, method: str, runs: Sequence[int]) -> Iterator[Figures]: ...

    def batch(self, method: str) -> int:
        return 1

    def path(self, method: str, run: int) -> Path:
        return self.options.results / self.name / method / f"{run}.json"

    def results(self, method: str) -> dict[int, Figures]:
        paths = {run: self.path(method, run) for run in self.runs(method)}
        return {run: json.loads(path.read_text()) for run, path in paths.items() if path.exists()}

    def save(self, method: str, runs: Sequence[int]) -> None:
        for run, figures in zip(runs, self.measure(method, runs), strict=True):
            (path := self.path(method, run)).parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_suffix(".draft")).write_text(json.dumps(figures))
            draft.replace(path)


class Design(Case):
    """A run's number is the seed of both its data and its method."""

    methods = OURS, SINGLE, COMPLETE_CASES, *MICE

    def runs(self, method: str) -> Sequence[int]:
        return range(self.options.runs)

    def batch(self, method: str) -> int:
        return MICE_BATCH if method in MICE else 1

    def measure(self, method: str, runs: Sequence[int]) -> Iterator[Figures]:
        make = designs.DESIGNS[self.name.removeprefix("design-")]
        complete = methods.by_name()[method]
        for frames, seconds in complete({run: make(run) for run in runs}, designs.DRAWS):
            yield designs.analyse(frames) | {"seconds": seconds}


class PublicTable(Case):
    """A run's number is its method's seed. The gaps stay the same."""

    methods = OURS, SINGLE, MICEFOREST, "mice-pmm"

    def runs(self, method: str) -> Sequence[int]:
        return range(self.options.seeds)

    def measure(self, method: str, runs: Sequence[int]) -> Iterator[Figures]:
        truth, gappy = tables.public(self.options.data, self.name.removeprefix("table-"))
        complete = methods.by_name(self.options.peer_python)[method]
        for (frame,), seconds in complete(dict.fromkeys(runs, gappy), 1):
            yield tables.score(truth, frame) | {"seconds": seconds}


class LargeTable(Case):
    """A run's number is its rows. Ours makes every draw, from a Parquet file to another.

    miceforest makes one draw of a part, in memory. Each of its draws repeats all the work.
    """

    methods = OURS, MICEFOREST
    is_timed = True

    def runs(self, method: str) -> Sequence[int]:
        return [self.options.rows] if method == OURS else sorted(set(self.options.peer_rows))

    def measure(self, method: str, runs: Sequence[int]) -> Iterator[Figures]:
        for rows in runs:
            truth, gappy = tables.generated(rows)
            if method == OURS:
                frame, seconds = _file_to_file(gappy)
            else:
                python = self.options.peer_python
                (((frame,), seconds),) = methods.miceforest({0: gappy}, 1, python, CORES)
            yield tables.score(truth, frame) | {"seconds": seconds}


def cases(options: Namespace) -> Iterator[Case]:
    yield from (Design(f"design-{name}", options) for name in designs.DESIGNS)
    yield from (PublicTable(f"table-{name}", options) for name in datasets.TABLES)
    yield LargeTable("large", options)


def _file_to_file(gappy: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    """The last draw, and the seconds of the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "gappy.parquet"), Path(folder, "draws.parquet")
        gappy.to_parquet(source)
        run, seconds = timed(filler, "impute", source, target, "--draws", designs.DRAWS)
        summary_of(run)
        return pd.read_parquet(target, filters=[("draw", "==", designs.DRAWS - 1)]), seconds
