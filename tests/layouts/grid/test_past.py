"""A cube's kept statistics, as its record gets longer."""

import numpy as np
import pytest

from filler_dist.display.progress import Reporter
from filler_dist.jobs.appending.ledger import with_pasts
from filler_dist.jobs.in_memory import open_object
from filler_dist.layouts.grid import coarse
from filler_dist.layouts.grid.past import CubePast
from filler_dist.pipeline.fit import fit_model
from filler_dist.settings import Settings
from tests.support.growing import daily_cube

SETTINGS = Settings(steps=1, tile=16)


def opened(data):
    return open_object(data, SETTINGS, Reporter(False))


def remembered(work, model):
    (group,) = work.groups
    return group.layout.remember(group, model.fits[0])


def test_later_steps_add_their_patches_and_range_and_nothing_else(monkeypatch):
    monkeypatch.setattr(coarse, "MOST_PATCHES", 40)  # so that patches double on the way
    data = daily_cube(9, (40, 70)).isel(time=[0, 1, 2, 3, 4, 5, 8])
    data.sst[6, 0, 0] = 400
    model = fit_model(first := opened(data.isel(time=slice(5))))
    kept = remembered(first, model)
    longer = remembered(with_pasts(opened(data), {0: kept}, model), model)
    old, new, whole = map(CubePast.read, (kept, longer, remembered(opened(data), model)))

    assert (old.stats.patches.shape[1], new.stats.patches.shape[1]) == (5 * 2 * 3, 7 * 1 * 2)
    np.testing.assert_allclose(new.stats.patches.toarray(), whole.stats.patches.toarray())
    assert new.times.tolist() == [0, 1, 2, 3, 4, 5, 8]
    assert new.counted.tolist() == [True] * 5 + [False] * 2
    assert new.stats.statistics.mean == pytest.approx(old.stats.statistics.mean)
    assert new.stats.statistics.maximum == 400
