"""The pipeline on data that the caller holds, in memory or lazily."""

from dataclasses import replace
from functools import partial
from operator import getitem
from typing import Any

import dask
import numpy as np
import pandas as pd

from filler_dist.blocks.executor import Executor
from filler_dist.display.progress import Reporter
from filler_dist.executors.lazy import Lazy, Partitions
from filler_dist.io.containers import frames, labelled
from filler_dist.io.containers.dispatch import is_frame
from filler_dist.io.containers.partitions import PartitionedFrame
from filler_dist.layouts.arrange import arrange, arrange_like
from filler_dist.model.model import Model
from filler_dist.outputs import check_names_are_free
from filler_dist.outputs.extras import Discarded
from filler_dist.pipeline import Workload
from filler_dist.pipeline.fill import fill
from filler_dist.settings import Settings
from filler_dist.source import Source


def open_object(data: Any, settings: Settings, reporter: Reporter) -> Workload:
    """For a fit. `data` is as `validated` gives it."""
    run: Executor = Lazy(reporter)
    if not is_frame(data):
        source = labelled.as_source(labelled.as_dataset(data), settings.categorical)
    elif isinstance(data, pd.DataFrame):
        source, _ = frames.profiled(data, [data])
    else:
        source, lengths = frames.profiled(data, pieces := data.to_delayed())
        run = Partitions(reporter, pieces, lengths)
    return Workload.plan(source, arrange(source, settings), settings, run)


def fill_object(data: Any, model: Model, uncertainty: bool) -> tuple[Any, Any]:
    """The filled data and, with `uncertainty`, its standard deviations, in the type of `data`."""
    settings = replace(model.settings, uncertainty=uncertainty)
    if isinstance(data, pd.DataFrame):
        return _fill_frame(data, model, settings)
    if is_frame(data):
        # Filling no rows checks the columns now, and gives the results' types.
        filled, std = _fill_frame(data._meta, model, settings)
        if _reads_neighbours(data._meta, model, settings):
            return _fill_partitions(data, model, settings, (filled, std))
        shared = (dask.delayed(one, traverse=False) for one in (model, settings))
        both = data.map_partitions(_fill_frame, *shared, meta=filled, enforce_metadata=False)
        pick = partial(both.map_partitions, getitem)
        return pick(0, meta=filled), pick(1, meta=std)
    work = _plan(labelled.as_source(labelled.as_dataset(data), ()), model, settings)
    outputs = work.outputs
    # The other outputs do not come back among the data, so they take none of its names.
    check_names_are_free(work.source, (x for x in outputs if isinstance(x, Discarded)))
    arrays = fill(work, model).arrays
    filled = labelled.restore(data, outputs, arrays)
    return filled, labelled.restore_std(data, outputs, arrays) if uncertainty else None


def _fill_frame(frame: pd.DataFrame, model: Model, settings: Settings) -> tuple[Any, Any]:
    work = _plan(frames.for_model(frame, model.text_columns), model, settings)
    empty = {x.key: np.empty(0, x.variable.dtype) for x in work.outputs}
    return frames.restore(frame, work.outputs, fill(work, model).arrays if len(frame) else empty)


def _reads_neighbours(frame: pd.DataFrame, model: Model, settings: Settings) -> bool:
    layouts = arrange_like(frames.for_model(frame, model.text_columns), settings, model).layouts
    return any(layout.reads_neighbours for layout in layouts.values())


def _fill_partitions(
    data: Any, model: Model, settings: Settings, metas: tuple[Any, Any]
) -> tuple[Any, Any]:
    """A row's neighbours may lie in any partition, so the columns are filled as Dask arrays."""
    partitions = PartitionedFrame.of(data)
    if not sum(partitions.lengths):
        return tuple(data.map_partitions(lambda _, x=x: x, meta=x) for x in metas)
    source = partitions.as_source(frames.for_model(data._meta, model.text_columns))
    work = _plan(source, model, settings)
    return partitions.restore(work.outputs, fill(work, model).arrays, metas)


def _plan(source: Source, model: Model, settings: Settings) -> Workload:
    arrangement = arrange_like(source, settings, model)
    return Workload.plan(source, arrangement, settings, Lazy(Reporter(enabled=False)))
