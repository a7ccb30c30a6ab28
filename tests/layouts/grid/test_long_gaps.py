"""--max-gap and the other options of series, on cubes. A loop over each cell is the answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from filler_dist import Imputer, InputError
from filler_dist.blocks.plan import Budget
from filler_dist.display.progress import Reporter
from filler_dist.jobs.in_memory import open_object
from filler_dist.settings import Settings
from tests.support.cubes import labelled, waves, write
from tests.support.helpers import decoded, hide
from tests.support.interrupts import contents, interrupted

DAYS = np.delete(np.arange(34), [5, 6, 20, 21, 22])
GAPPY = hide(waves((len(DAYS), 9, 11)), 0.6)
GAPPY[:, 0, 0] = GAPPY[1:, 0, 1] = GAPPY[:-1, 0, 2] = GAPPY[2:27, 0, 3] = np.nan
REASON = "in gaps longer than --max-gap"


def dated(values=GAPPY, dims=("time", "lat", "lon")):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D")
    return labelled(values, dims, is_global=True).assign_coords(time=dates)


def staying(values, most, days=DAYS):
    """Those of (steps, ...) in gaps of more than so many days."""
    result = np.isnan(values)
    for cell in np.ndindex(values.shape[1:]):
        if len(seen := days[~np.isnan(values[:, *cell])]):
            for step in np.flatnonzero(result[:, *cell]):
                before = max(seen[seen < days[step]], default=days[0] - 1)
                after = min(seen[seen > days[step]], default=days[-1] + 1)
                result[step, *cell] = after - before - 1 > most
    return result


def fill(data, **options):
    return Imputer("mean", tile=16, progress=False, **options).fit_transform(data)


@pytest.mark.parametrize("cells", [100, 400, 10**6])
@pytest.mark.parametrize(("max_gap", "days"), [(0, 0), ("48h", 2), (5, 5), ("4w", 28), (99, 99)])
def test_long_gaps_stay_whole_in_any_blocks(tune, cells, max_gap, days):
    tune(grid_block_cells=cells)
    assert_array_equal(fill(dated(), max_gap=max_gap).sst.isnull(), staying(GAPPY, days))


def test_each_variable_and_layer_has_its_own_gaps_lazily_too(tune):
    tune(grid_block_cells=600)
    data = dated(np.stack([GAPPY, GAPPY[::-1]], axis=1), ("time", "depth", "lat", "lon"))
    data["ice"] = data.sst.roll(lon=3).transpose("lon", "depth", "lat", "time")
    for given in (data, data.chunk(time=4), data.isel(time=slice(None, None, -1))):
        for name, filled in fill(given, max_gap="3d").sortby("time").items():
            expected = staying(data[name].transpose("time", ...).to_numpy(), 3)
            assert_array_equal(filled.transpose("time", ...).isnull(), expected)


def test_what_the_time_is():
    even = staying(GAPPY, 3, np.arange(len(DAYS)))
    assert_array_equal(np.isnan(fill(GAPPY, max_gap=3)), even)
    assert_array_equal(fill(dated(), max_gap=3, time="rows").sst.isnull(), even)
    assert_array_equal(fill(dated(), max_gap=3, time="none").sst.isnull(), staying(GAPPY, 3))
    scenes = labelled(np.stack([GAPPY] * 2), ("band", "scene", "lat", "lon"))
    filled = fill(scenes.assign_coords(age=("scene", DAYS / 10)), max_gap=3, time="age")
    assert_array_equal(filled.sst[1].isnull(), staying(GAPPY, 3))


def test_a_job_counts_them_resumes_and_verifies(impute, verify, tune, source, out, tmp_path):
    tune(grid_block_cells=300)
    write(source, dated(), {"time": 3, "lat": 5})
    impute(source, tmp_path / "whole.zarr", tile=16, max_gap="2d")
    with interrupted("Gaps"):
        impute(source, out, tile=16, max_gap="2d")
    summary = impute(source, out, tile=16, max_gap="2d")
    assert contents(out) == contents(tmp_path / "whole.zarr")
    assert_array_equal(decoded(out).sst.isnull(), expected := staying(GAPPY, 2))
    assert summary.left[REASON] == expected[:, ~np.isnan(GAPPY).all(axis=0)].sum()
    assert verify(source, out).ok


def test_a_saved_model_fills_the_short_gaps_as_ever(impute, verify, source, out):
    model = Imputer(tile=16, steps=1, progress=False).fit(dated())
    impute(write(source, dated()), out, model=model, max_gap=2)
    expected = np.where(staying(GAPPY, 2), np.nan, model.transform(dated()).sst)
    assert_allclose(decoded(out).sst, expected, atol=1e-3)
    assert verify(source, out).ok


def test_the_plan_has_room_for_a_far_reach():
    def block(**options):
        data = labelled(np.broadcast_to(np.float32(0), (20_000, 2000, 2000)))
        (group,) = open_object(data, Settings.of(options), Reporter(False)).groups
        return np.prod(group.layout.plan(None, Budget(2e9)).grid.chunks[1:])

    assert block(max_gap=7) == block() > block(max_gap=10_000)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (labelled(GAPPY[0], ("lat", "lon")), {"max_gap": 2}, "needs steps in time"),
        (labelled(GAPPY), {"max_gap": "2d"}, "have no dates"),
        (dated().roll(time=3, roll_coords=True), {"max_gap": 2}, "time is not sorted"),
        (dated(), {"time": "when"}, "no such variable"),
        (dated(), {"causal": True}, "needs series.*linear"),
        (dated(), {"group": "lat"}, "needs rows, and sst is filled in tiles"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(InputError, match=message):
        fill(data, **options)
