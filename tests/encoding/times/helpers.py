"""Sources of every kind, and their times."""

import numpy as np
import pandas as pd
import xarray as xr

from filler_dist.encoding.times import find_clocks
from filler_dist.io.containers import frames, labelled


def source_of(data):
    if isinstance(data, xr.Dataset):
        return labelled.as_source(data, ())
    return frames.profiled(data, [data])[0] if isinstance(data, pd.DataFrame) else data


def table(index=None, **columns):
    frame = pd.DataFrame(columns, index=index)
    return frame.assign(x=np.linspace(0, 1, len(frame)))


def clocks(data, *named, missing=()):
    source = source_of(data)
    return find_clocks(source, source.variables["x"], named, missing)


def values(clock, data):
    source = source_of(data)
    return {v.name: np.asarray(source.arrays[v.name][:]) for v in clock.variables}


def read(clock, data):
    rows = source_of(data).variables["x"].sizes[clock.dim]
    return clock.read(values(clock, data), np.arange(rows))


def instants(data, *named, missing=()):
    return read(clocks(data, *named, missing=missing)[0], data).instants.tolist()


def seconds(*dates):
    return [np.nan if date is None else pd.Timestamp(date).timestamp() for date in dates]
