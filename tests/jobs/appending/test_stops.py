"""An append that is stopped or killed, and what readers find meanwhile."""

import shutil
import threading
from functools import partial

import numpy as np
import pytest
import xarray as xr

import filler_dist
from filler_dist import InputError, JobError
from filler_dist.storage import objects
from tests.support.growing import Record, hourly_series
from tests.support.helpers import decoded, stored
from tests.support.interrupts import at_log, contents, interrupted
from tests.support.killing import STAGES, kill_appends

DATA = hourly_series(400, rate=0.6)


@pytest.fixture
def begin(impute, source, out, tune):
    def begin(**form):
        tune(block_rows=64)
        record = Record(source, DATA, 300, chunks={"time": 32}, **form)
        impute(source, out, method="linear")
        return record

    return begin


@pytest.fixture
def append(impute):
    return partial(impute, method="linear", append=True)


def assert_is_a_line(found):
    expected = DATA.level[: found.sizes["time"]].to_pandas().interpolate(limit_direction="both")
    np.testing.assert_allclose(found.level, expected, atol=1e-9)


def test_a_kill_in_each_stage_leaves_a_whole_output(client, append, verify, begin, out, tmp_path):
    record, twin = begin(), tmp_path / "twin.zarr"
    append(record.path, twin)
    kill_appends(client, append, record, out, twin, STAGES)
    assert_is_a_line(decoded(out))
    assert verify(record.path, out).ok


@pytest.mark.parametrize("form", [{"zarr_format": 2}, {"shards": {"time": 64}}])
def test_xarray_opens_it_after_every_move(append, begin, out, monkeypatch, form):
    record, move, turn, seen = begin(**form), objects.move, threading.Lock(), []
    opened = xr.open_zarr(out, chunks=None)

    def move_and_read(*args):
        with turn:
            move(*args)
            seen.append(decoded(out))

    monkeypatch.setattr(objects, "move", move_and_read)
    append(record.grow(50), out)
    lengths = [found.sizes["time"] for found in seen]
    assert lengths == sorted(lengths)
    assert {*lengths} == {300, 350}
    for found in seen:
        assert found.level.notnull().all()
        assert (found.level_imputed == DATA.level[: found.sizes["time"]].isnull()).all()
    assert_is_a_line(seen[lengths.index(350)])
    xr.testing.assert_equal(opened.load(), seen[-1].isel(time=slice(300)))


def test_a_shards_old_index_still_finds_its_chunks(append, verify, begin, out):
    record, shard = begin(shards={"time": 512}), out / "level/c/0/0"
    for _ in range(4):
        old, before = shard.read_bytes(), stored(out, "level")
        append(record.grow(20), out)
        # What a reader gets that took the index before the append, and the chunks after it.
        (mixed := out.with_name("mixed") / "c/0").mkdir(parents=True, exist_ok=True)
        (mixed / "0").write_bytes(shard.read_bytes() + old[-(16 * 16 + 4) :])
        shutil.copy(out / "level/zarr.json", mixed.parents[1])
        np.testing.assert_array_equal(stored(out.parent, "mixed")[: len(before)], before)
    assert_is_a_line(decoded(out))
    assert verify(record.path, out).ok
    append(record.path, whole := out.with_name("whole.zarr"))
    assert shard.stat().st_size < 2 * (whole / "level/c/0/0").stat().st_size


@pytest.mark.parametrize("more", [0, 7])
def test_a_stopped_append_has_changed_nothing(append, begin, out, more):
    record = begin()
    before = contents(out)
    with interrupted("Fill", 1):
        append(record.grow(5), out)
    assert contents(out) == before
    assert filler_dist.status(out).state == "stopped"
    assert append(record.grow(more) if more else record.path, out).appended["added"] == 5 + more
    assert_is_a_line(decoded(out))
    assert filler_dist.status(out).state == "finished"


def test_the_next_day_finishes_a_publication_first(append, verify, begin, out, monkeypatch):
    record, move = begin(), objects.move

    def stop_at_metadata(source, *args):
        if source.name == "zarr.json":
            raise KeyboardInterrupt
        move(source, *args)

    monkeypatch.setattr(objects, "move", stop_at_metadata)
    with pytest.raises(KeyboardInterrupt):
        append(record.grow(5), out)
    monkeypatch.undo()
    with pytest.raises(InputError, match="not a finished output"):
        verify(record.path, out)
    assert append(record.grow(7), out).appended["added"] == 7
    assert_is_a_line(decoded(out))
    assert verify(record.path, out).ok


def test_a_first_job_that_was_stopped_starts_over_on_a_longer_input(append, source, out, tune):
    tune(block_rows=64)
    record = Record(source, DATA, 300, chunks={"time": 32})
    with interrupted("Fill", 1):
        append(source, out)
    assert append(record.grow(), out).rows == 301
    assert_is_a_line(decoded(out))


def test_an_input_that_grows_meanwhile_is_left_for_the_next_run(append, begin, out):
    record = begin()
    before, grow = contents(out), at_log(lambda _: record.grow(), stage="Fill", done=1)
    with grow, pytest.raises(JobError, match="nothing was published"):
        append(record.grow(), out)
    assert contents(out) == before
    assert append(record.path, out).appended["added"] == 2
