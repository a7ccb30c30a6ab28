"""Which data is a cube, how it is cut, and what a window onto it holds."""

import math

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import InputError
from filler_dist.blocks.plan import Budget
from filler_dist.io.containers.labelled import as_dataset, as_source
from filler_dist.layouts.arrange import arrange
from filler_dist.layouts.grid.climatology import window_values
from filler_dist.layouts.grid.coarse import CoarseField
from filler_dist.methods.tiles import Halo
from filler_dist.settings import Settings
from tests.support.cubes import clouded, labelled, waves


def layout_of(data, **options):
    source = as_source(as_dataset(data), ())
    return arrange(source, Settings.of(options)).layouts[0]


def blank(coords=None, **sizes):
    values = np.broadcast_to(np.float32(0), tuple(sizes.values()))
    return xr.DataArray(values, coords, tuple(sizes), name="v")


@pytest.mark.parametrize(
    ("sizes", "options", "expected"),
    [
        ({"time": 24, "lat": 170, "lon": 180}, {}, ("time", "lat", "lon")),
        ({"lon": 180, "lat": 170, "time": 24}, {}, ("time", "lat", "lon")),
        ({"time": 3650, "y": 100, "x": 100}, {}, ("time", "y", "x")),
        ({"time": 9, "member": 50, "lat": 40, "lon": 40}, {}, ("time", "lat", "lon")),
        ({"a": 12, "b": 33, "c": 81}, {}, ("a", "b", "c")),
        ({"n": 5000, "h": 512, "w": 512, "rgb": 3}, {}, ("n", "h", "w")),
        ({"lat": 90, "lon": 180}, {}, (None, "lat", "lon")),
        ({"y": 90, "x": 180}, {}, (None, "y", "x")),
        ({"depth": 20, "lat": 90, "lon": 180}, {}, (None, "lat", "lon")),
        ({"time": 24, "y": 4000, "x": 4000}, {"method": "mean"}, ("time", "y", "x")),
        ({"a": 20, "b": 20}, {"tile": 16}, (None, "a", "b")),
        ({"n": 60_000, "h": 28, "w": 28}, {}, None),
        ({"n": 499, "h": 120, "w": 128}, {}, None),
        ({"time": 50_000, "lat": 40, "lon": 40}, {}, None),
        ({"time": 24, "station": 5000, "sensor": 4}, {}, None),
        ({"x": 1000, "y": 50}, {}, None),
        ({"time": 24, "lat": 170, "lon": 180}, {"tile": "off"}, None),
        ({"time": 24, "lat": 170, "lon": 180}, {"method": "mean"}, None),
        ({"time": 24, "lat": 170, "lon": 180}, {"method": "filler"}, None),
        ({"time": 24, "lat": 170, "lon": 180}, {"sample_dims": "lat,lon"}, None),
        ({"time": 24, "lat": 170, "lon": 180}, {"max_missing": 0.5}, None),
    ],
)
def test_the_shape_decides_between_tiles_and_rows(sizes, options, expected):
    cube = getattr(layout_of(blank(**sizes), **options), "cube", None)
    assert (cube and (cube.step_dim, *cube.plane)) == expected


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ({"time": 500, "sensor": 40}, {"tile": 32}, "`tile` needs a grid"),
        ({"time": 5, "y": 40, "x": 40}, {"tile": 4}, "from 16 to 256 cells, or off"),
        ({"time": 5, "y": 40, "x": 40}, {"tile": 32, "method": "filler"}, "takes whole rows"),
        ({"time": 5, "y": 400, "x": 400}, {"method": "filler"}, "guided and mean fill a grid"),
        ({"time": 5, "y": 400, "x": 400}, {"max_missing": 0.5}, "`max_missing` needs rows"),
        ({"time": 5, "y": 40, "x": 40}, {"fit_rows": "7:9"}, "selects none of the grid's steps"),
    ],
)
def test_what_tiles_cannot_do_is_refused(sizes, options, message):
    with pytest.raises(InputError, match=message):
        layout_of(blank(**sizes), **options)


@pytest.mark.parametrize(
    ("longitudes", "period"),
    [
        (np.arange(0, 360, 9), 40),
        (np.arange(175.5, -180, -9, dtype="f4"), 40),
        (np.roll(np.arange(0, 360, 9), 7), 40),
        (np.arange(0, 361, 9), 40),
        (np.arange(0, 350, 9), None),
    ],
)
def test_only_a_global_longitude_wraps(longitudes, period):
    data = blank({"lon": longitudes}, time=3, lat=40, lon=len(longitudes))
    assert layout_of(data).cube.period == period


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.date_range("2001", periods=4, freq="MS"), [0, 1, 2, 3]),
        (pd.to_datetime(["2001-01-01", "2001-01-03", "2001-01-05", "2001-01-15"]), [0, 1, 2, 7]),
        ([cftime.Datetime360Day(2001, month, 1) for month in (1, 2, 3, 9)], [0, 1, 2, 8]),
        ([50, 40, 30, 0], [0, -1, -2, -5]),
        (["a", "b", "c", "d"], [0, 1, 2, 3]),
        ([0, 1, np.nan, 7], [0, 1, 2, 3]),
    ],
)
def test_times_are_in_their_usual_spacing(times, expected):
    cube = layout_of(blank({"time": times}, time=4, lat=40, lon=40)).cube
    np.testing.assert_allclose(cube.times, expected)


def spans(length):
    return st.integers(0, length - 1).flatmap(
        lambda start: st.integers(start + 1, length).map(lambda stop: slice(start, stop))
    )


@settings(max_examples=40)
@given(spans(5), spans(21), spans(19), st.booleans(), st.sampled_from([(1, 4, 2), (2, 24, 8)]))
def test_a_block_is_a_piece_of_the_padded_whole(steps, y, x, is_global, halo):
    values, region = clouded(waves((5, 21, 19))), {"time": steps, "lat": y, "lon": x}
    data = labelled(values, is_global=is_global).transpose("lon", "time", "lat")
    layout = layout_of(data, tile=16)
    block = layout.cube.block(region, Halo(*halo))
    gathered = block.gather(layout.inputs, lambda name, index: data[name].to_numpy()[index])
    found = window_values(layout, block, gathered, [0])[0, :, 0]

    around = {"mode": "wrap"} if is_global else {"constant_values": np.nan}
    whole = np.pad(values, [(40, 40), (40, 40), (0, 0)], constant_values=np.nan)
    whole = np.pad(whole, [(0, 0), (0, 0), (40, 40)], **around)
    np.testing.assert_array_equal(found, whole[np.ix_(*(np.add(s, 40) for s in block.extent))])
    np.testing.assert_array_equal(found[block.inside], values[steps, y, x])
    for outer, inner in zip(block.extent[1:], (y, x), strict=True):
        assert outer.start % halo[2] == outer.stop % halo[2] == 0
        assert min(inner.start - outer.start, outer.stop - inner.stop) >= halo[1]


@st.composite
def stores(draw):
    shape = [draw(st.integers(1, most)) for most in (40, 5000, 20_000, 20_000)]
    unit = [draw(st.sampled_from([1, 7, 32, 250, 1000, n])) for n in shape]
    return shape, tuple(map(min, unit, shape))


@given(stores(), st.sampled_from([1e8, 1e9, 1e10]))
def test_a_plan_gives_each_chunk_one_writer_within_the_budget(store, budget):
    shape, unit = store
    data = blank(**dict(zip(("level", "time", "y", "x"), shape, strict=True)))
    try:
        plan = layout_of(data, tile=16).plan({"v": unit}, Budget(budget))
    except InputError:
        assert 16 * math.prod(unit) > budget / 2**4  # what a copy holds, where chunks cross
        return
    written = plan.staged_chunks["v"] if plan.staged_chunks else unit
    assert plan.task_bytes <= budget
    for step, chunk, length in zip(plan.grid.chunks, written, shape, strict=True):
        assert step == length or step % chunk == 0


def test_the_coarse_field_spans_a_wide_cloud_and_a_long_outage():
    ground, season = np.add.outer(np.arange(6.0), np.arange(8.0)), np.arange(7.0) - 3
    counts = np.full((1, 7, 1, 6, 8), 100.0)
    counts[:, 2:5] = counts[:, 0, :, 2:4, 3:5] = 0
    sums = counts * (ground + season[:, None, None, None])
    edges = np.arange(0, 61, 10), np.arange(0, 81, 10)
    coarse = CoarseField.of(
        sums, counts, np.arange(7.0), np.ones(7, bool), edges, None, np.ones((7, 1))
    )
    found = sum(coarse.at(0, np.arange(7), np.array([29.5]), np.array([39.5]))[:2])
    np.testing.assert_allclose(found.ravel(), 2.5 + 3.5 + season, atol=1.01)
