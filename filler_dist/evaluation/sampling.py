"""Where samples come from, and where fits run: on a cluster for files, here for data in memory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import dask
import numpy as np
import pandas as pd
from dask.utils import format_bytes
from upath import UPath

from filler_dist.cluster.clients import Cluster
from filler_dist.display.progress import Reporter
from filler_dist.errors import InputError, listing
from filler_dist.evaluation.design import TooLittle
from filler_dist.evaluation.grid import sampling
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.sample import EvaluationSample, SampledRows, choose_regions, count_rows
from filler_dist.executors.distributed import Engine
from filler_dist.io.containers import frames, labelled
from filler_dist.io.containers.dispatch import is_frame, validated
from filler_dist.jobs.run import Run
from filler_dist.layouts.arrange import arrange
from filler_dist.layouts.base import Layout
from filler_dist.methods.base import Progress, Sample
from filler_dist.model.fit import Fit
from filler_dist.settings import Settings
from filler_dist.source import Region, Source, Values
from filler_dist.storage.paths import AnyPath

MOST_FAMILIES = 8  # each keeps its sample, for the plots

T = TypeVar("T")
Cut = Callable[[Region, Values], T]
Work = Callable[[Sample, Progress], Fit]


class Site(Protocol):
    @property
    def source(self) -> Source: ...

    @property
    def layouts(self) -> dict[int, Layout]: ...

    @property
    def copied(self) -> dict[str, str]: ...

    def read(self, number: int, cut: Cut[T], regions: list[Region]) -> list[T]: ...

    def train(self, work: Work, sample: Sample) -> Fit: ...


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | UPath)


def places_of(data: Any, settings: Settings, run: Run) -> list[AnyPath]:
    """All that an input consists of in storage."""
    return [run.place(data, "in"), *run.locate(data, settings).all] if is_path(data) else []


def name_of(data: Any) -> str:
    return str(data) if is_path(data) else f"{type(data).__name__} in memory"


def assess_each(
    site: Site,
    settings: Settings,
    assess: Callable[[int, EvaluationSample], GroupResult],
    check: Callable[[EvaluationSample], None] = lambda excerpt: None,
) -> tuple[list[GroupResult], dict[str, str]]:
    """Sample and check each family, then assess it. Also gives those left out, with the reason."""
    excerpts: dict[int, EvaluationSample] = {}
    reasons, families = {}, []
    for number in site.layouts:
        if len(excerpts) == MOST_FAMILIES:
            reasons[number] = f"Only the {MOST_FAMILIES} largest are. Name others with --var."
            continue
        excerpts[number] = _sample(site, number, settings)
        check(excerpts[number])
    for number, excerpt in excerpts.items():
        try:
            families.append(assess(number, excerpt))
        except TooLittle as reason:
            reasons[number] = str(reason)
    return families, {
        listing((part.variable.name for part in site.layouts[number].parts), most=3): reason
        for number, reason in sorted(reasons.items())
    }


def _sample(site: Site, number: int, settings: Settings) -> EvaluationSample:
    layout, size, seed = site.layouts[number], settings.sample_size, settings.seed
    if layout.cube:
        pieces = sampling.draw(layout, partial(site.read, number), size, seed, settings.tile)
        return GridSample.join(site.source, layout, pieces)
    regions = choose_regions(layout, count_rows(layout, size), seed)
    return EvaluationSample.of(layout, site.read(number, partial(SampledRows.of, layout), regions))


@contextmanager
def open_site(data: Any, settings: Settings, run: Run) -> Iterator[Site]:
    if not is_path(data):
        if run.cluster != Cluster():
            raise InputError(
                "Only a path is evaluated on a cluster; lazy data is read by Dask's active "
                "scheduler. Leave out client, scheduler, workers and memory_limit."
            )
        yield InMemory(data, settings, run.reporter)
        return
    with run.scratch() as scratch:
        source = run.open(run.locate(data, settings), settings, scratch)
        with run.engine(source, arrange(source, settings), settings, scratch) as engine:
            yield OnCluster(engine)


@dataclass(frozen=True)
class OnCluster:
    engine: Engine

    @property
    def source(self) -> Source:
        return self.engine.source

    @property
    def layouts(self) -> dict[int, Layout]:
        return self.engine.layouts

    @property
    def copied(self) -> dict[str, str]:
        return self.engine.copied

    def read(self, number: int, cut: Cut[T], regions: list[Region]) -> list[T]:
        return list(self.engine.read(number, cut, regions))

    def train(self, work: Work, sample: Sample) -> Fit:
        workers = self.engine.workers
        if sample.rows.nbytes > workers.sample_bytes(sample.rows.shape[1]):
            raise InputError(
                f"A worker has too little memory to train on {format_bytes(sample.rows.nbytes)} "
                "of these rows. Raise --memory-limit, or lower --sample-size."
            )
        return workers.train(work, sample)


class InMemory:
    """Of lazy data, only the chunks that the sample lies in are computed."""

    def __init__(self, data: Any, settings: Settings, reporter: Reporter) -> None:
        data, self.reporter = validated(data), reporter
        self.table = frames.Partitioned.of(data) if is_frame(data) else None
        self.source = (
            self.table.source
            if self.table
            else labelled.as_source(labelled.as_dataset(data), settings.categorical)
        )
        self.layouts, self.copied = arrange(self.source, settings)

    def read(self, number: int, cut: Cut[T], regions: list[Region]) -> list[T]:
        layout, arrays = self.layouts[number], self.source.arrays
        if self.table:
            cuts = dask.compute(*(_rows_of(self.table, *region.values()) for region in regions))
            blocks = [frames.block_of(pd.concat(parts), layout) for parts in cuts]
        else:
            blocks = dask.compute(
                *({v.name: arrays[v.name][v.index(r)] for v in layout.inputs} for r in regions)
            )
        return list(map(cut, regions, blocks))

    def train(self, work: Work, sample: Sample) -> Fit:
        with self.reporter.stage("Fit", "steps") as advance:
            return work(sample, advance)


def _rows_of(table: frames.Partitioned, rows: slice) -> list[Any]:
    starts = np.cumsum([0, *table.lengths]).tolist()
    return [
        piece.iloc[max(0, rows.start - start) : rows.stop - start]
        for piece, start, stop in zip(table.pieces, starts, starts[1:], strict=False)
        if start < rows.stop and rows.start < stop
    ]
