"""Copying a file that only the client has into Zarr arrays that the workers reach."""

from dataclasses import replace

import numpy as np
import zarr

from filler_dist.blocks.chunks import ChunkGrid
from filler_dist.display.progress import Reporter
from filler_dist.io.zarr.reader import quiet_zarr
from filler_dist.source import Source
from filler_dist.storage.paths import AnyPath
from filler_dist.storage.zarr_store import PathStore


def stage_arrays(source: Source, folder: AnyPath, reporter: Reporter) -> Source:
    templates = {name: source.template(name) for name in source.variables}
    total, done, arrays = sum(variable.size for variable in source.variables.values()), 0, {}
    with reporter.stage("Stage", "cells") as advance, quiet_zarr():
        for number, (name, like) in enumerate(templates.items()):
            arrays[name] = zarr.create_array(
                PathStore(folder / str(number), writable=True),
                shape=like.shape,
                chunks=like.chunks,
                dtype=like.metadata.dtype,
            )
            for index in ChunkGrid(like.shape, like.chunks):
                arrays[name][index] = values = np.asarray(source.arrays[name][index])
                advance(done := done + values.size, total)
    return replace(source, arrays=arrays, templates=templates, sentinels=())
