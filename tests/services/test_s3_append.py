"""Appends on a real S3 server, on loopback."""

import uuid
from functools import partial

import pytest

from filler_dist import InputError
from tests.support.growing import Record, daily_cube
from tests.support.killing import STAGES, kill_appends


@pytest.mark.parametrize("stored", [{"zarr_format": 2}, {"shards": {"time": 4}}])
def test_kills_leave_a_whole_cube(client, impute, verify, s3, stored):
    source, first, out, twin = (s3.url(f"{uuid.uuid4().hex}.zarr") for _ in range(4))
    reach = {"storage_options": s3.storage_options}
    record = Record(source, daily_cube(26), 9, chunks={"time": 2, "lat": 16}, **stored, **reach)
    append = partial(impute, append=True, **reach)
    append(source, first, method="guided", steps=3, uncertainty=True)
    for target in (out, twin):
        append(source, target, model=first)
    again = partial(append, method=None)
    kill_appends(client, again, record, out, twin, [*STAGES, "move"], len(stored))
    assert verify(source, out, **reach).ok
    with pytest.raises(InputError, match="coordinate lon has changed"):
        again(record.grow(1, lambda day: day.assign_coords(lon=day.lon + 1)), out)
