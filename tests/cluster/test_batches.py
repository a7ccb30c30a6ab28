"""Several blocks share a task, and nothing but the scheduler's load shows it."""

import operator
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import JobError
from filler_dist.cluster.payloads import batched, most_blocks
from filler_dist.cluster.stragglers import Task
from filler_dist.cluster.workers import CARRIED_BYTES, Workers
from filler_dist.display.progress import Reporter
from tests.support.helpers import curve, hide, mean_filled, stored, write_array
from tests.support.interrupts import contents


@given(st.integers(0, 500), st.integers(1, 8), st.integers(0, 40))
def test_batches_keep_the_order_and_shrink_to_single_blocks(count, most, window):
    batches = list(batched(range(count), count, most, lambda: window))
    sizes = list(map(len, batches))
    assert [item for batch in batches for item in batch] == list(range(count))
    assert sizes == sorted(sizes, reverse=True)
    assert max(sizes, default=1) <= most
    assert window < 2 or set(sizes[-window:]) <= {1}


def test_wide_results_travel_alone():
    assert (most_blocks(784), most_blocks(10**6)) == (8, 1)


@pytest.fixture
def gappy(source, tune):
    tune(block_cells=40)
    write_array(source, values := hide(curve(300, 4)), chunks=(10, 4))
    return values


def test_a_job_takes_fewer_tasks_and_ends_the_same(impute, gappy, source, tmp_path, monkeypatch):
    tasks = []
    monkeypatch.setattr("filler_dist.cluster.workers.Task", lambda x: tasks.append(x) or Task(x))
    impute(source, tmp_path / "batched")
    assert len(tasks) < 40
    tasks.clear()
    monkeypatch.setattr("filler_dist.cluster.payloads.MOST_BLOCKS", 1)
    impute(source, tmp_path / "single")
    assert len(tasks) == 60
    assert contents(tmp_path / "batched") == contents(tmp_path / "single")
    np.testing.assert_array_equal(stored(tmp_path / "batched"), mean_filled(gappy))


def test_every_damaged_chunk_of_a_batch_may_be_repaired(impute, gappy, source, out):
    sound = {path: path.read_bytes() for path in (source / "c/6/0", source / "c/8/0")}
    for path in sound:
        path.write_bytes(b"rot")
    with pytest.raises(JobError, match="c/6/0 is damaged"):
        impute(source, out)
    for path, content in sound.items():
        path.write_bytes(content)
    impute(source, out)
    np.testing.assert_array_equal(stored(out), mean_filled(gappy))


@pytest.mark.parametrize(("size", "setups"), [(10, 0), (2 * CARRIED_BYTES, 2)])
def test_only_large_work_is_sent_ahead_of_its_tasks(client, size, setups):
    work = partial(operator.getitem, bytes(range(10)).ljust(size))
    with mock.patch.object(client, "submit", wraps=client.submit) as submit:
        found = list(Workers(client, Reporter(False)).map("test", work, range(10), 10, batch=3))
    assert found == list(range(10))
    assert sum("setup" in call.kwargs["key"] for call in submit.call_args_list) == setups


def test_a_look_at_the_cluster_does_not_break_off_a_fetch(client, monkeypatch):
    monkeypatch.setattr("filler_dist.cluster.workers.LOOK_SECONDS", 0.002)
    sizes = [2**22] * 20
    found = Workers(client, Reporter(False)).map("test", bytes, sizes, len(sizes))
    assert list(map(len, found)) == sizes
