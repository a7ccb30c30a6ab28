"""Metadata can claim any size. A job stays in bounded memory, or stops at a stated limit."""

import itertools
import tracemalloc

import numpy as np
import pytest
import zarr

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.blocks.plan import ChunkGrid
from filler_dist.io.zarr.reader import open_store
from filler_dist.layouts.arrange import arrange
from filler_dist.settings import Settings
from tests.support.helpers import snapshot

ROWS = 25 * 10**12
CELLS = "the limit is 10,000,000,000,000 cells"


def claim(path, **variables):
    group = zarr.open_group(path, mode="a")
    for name, sizes in variables.items():
        chunks = [min(n, 100) for n in sizes.values()]
        group.create_array(
            name, shape=[*sizes.values()], chunks=chunks, dtype="f4", dimension_names=[*sizes]
        )
    return path


@pytest.mark.parametrize(
    ("variables", "limit"),
    [
        ({"x": {"row": ROWS, "column": 3}}, CELLS),
        ({"x": {"time": ROWS, "lat": 600, "lon": 600}}, CELLS),
        ({"x": {"row": 5}, "other": {"other": ROWS}}, CELLS),
        ({"x": {"time": 2 * 10**7, "lat": 600, "lon": 600}}, "limit for tiles"),
        ({"x": {"lat": 20, "lon": 10**11}, "lon": {"lon": 10**11}}, "limit for tiles"),
    ],
)
def test_every_command_stops_at_the_limit(
    impute, fit, inspect, client, tmp_path, source, out, variables, limit
):
    claim(source, **variables)
    before = snapshot(tmp_path)
    for command in (
        lambda: impute(source, out),
        lambda: fit(source, tmp_path / "model.safetensors"),
        lambda: inspect(source),
        lambda: filler_dist.evaluate(source, "mean", client=client, progress=False),
    ):
        with pytest.raises(InputError, match=limit):
            command()
    assert snapshot(tmp_path) == before


def test_a_saved_model_and_verify_stop_too(impute, verify, tmp_path, source, out):
    impute(claim(tmp_path / "small.zarr", x={"row": 5, "column": 3}), out)
    claim(source, x={"row": ROWS, "column": 3})
    with pytest.raises(InputError, match=CELLS):
        verify(source, out)
    with pytest.raises(InputError, match=CELLS):
        impute(source, tmp_path / "other.zarr", model=Imputer("mean").fit(np.ones((5, 3))))


def test_sizes_within_the_limit_take_no_memory(source):
    images = open_store(claim(source, pixels={"image": 10**9, "y": 32, "x": 32}))
    tracemalloc.start()
    try:
        assert arrange(images, Settings()).layouts[0].row_count == 10**9
        first = list(itertools.islice(ChunkGrid((10**7, 5), (1, 3)), 3))
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert first == [np.s_[0:1, 0:3], np.s_[0:1, 3:5], np.s_[1:2, 0:3]]
