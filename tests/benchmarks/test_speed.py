"""The parts of the speed benchmark that are not timings."""

import numpy as np
import pytest
import zarr

from benchmarks.speed import rivals
from benchmarks.speed.bench import CHUNK_BYTES, Cost
from benchmarks.speed.projection import projection
from tests.support.helpers import curve, hide, write_array


@pytest.mark.parametrize(("task", "expected"), [(0.0001, "1,000 s"), (0.002, "4,000 s")])
def test_a_projection_takes_the_slower_of_workers_and_scheduler(task, expected, monkeypatch):
    monkeypatch.setattr("benchmarks.speed.projection.BYTES", 1e6 * CHUNK_BYTES)
    monkeypatch.setattr("filler_dist.cluster.payloads.MOST_BLOCKS", 1)
    costs = {n: Cost(7 + n * 0.1 / 2, 3 + n * 2 * task) for n in (6, 60)}
    assert projection("mean", costs, passes=2).measured == expected


def test_the_floor_writes_the_whole_store_in_its_own_codec(client, source, out):
    gappy = hide(curve(70, 4))
    write_array(source, gappy, chunks=(20, 4), compressors=zarr.codecs.GzipCodec())
    rivals.floor(client, source, out)
    copy = zarr.open_array(out, mode="r")
    np.testing.assert_array_equal(copy[...], gappy)
    assert copy.compressors == (zarr.codecs.GzipCodec(),)
