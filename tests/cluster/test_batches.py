"""Several blocks share a task, and nothing but the scheduler's load shows it."""

import operator
import time
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import InputError, JobError
from filler_dist.blocks.partials import Partials
from filler_dist.cluster.batches import Batcher, Done, first_blocks, run_batch
from filler_dist.cluster.dispatch import Task
from filler_dist.cluster.workers import CARRIED_BYTES, Workers
from filler_dist.display.progress import Reporter
from tests.support.helpers import curve, hide, mean_filled, stored, write_array
from tests.support.interrupts import contents
from tests.support.mapping import mapped


@given(st.integers(1, 300), st.integers(1, 8), st.integers(1, 6), st.randoms())
def test_each_block_is_done_once_wherever_tasks_stop(count, first, threads, dice):
    batches, running, done = Batcher(enumerate(range(count)), count, first), [], []
    while batches.left or running:
        while batches.left and len(running) < threads:
            running.append(batches.take(batches.size(threads)))
        batch = running.pop(dice.randrange(len(running)))
        done += (own := batch[: dice.randint(1, len(batch))])
        batches.learn(batch, outcome(own, dice.uniform(0.001, 1)))
    assert sorted(done) == list(enumerate(range(count)))


@pytest.mark.parametrize("count", [2, 4])
def test_a_wrong_count_loses_no_block_unnoticed(count):
    with pytest.raises(ValueError, match="zip"):
        Batcher(enumerate(range(3)), count, 1).take(count)


def outcome(batch, pace, result=None):
    results = Partials(merges=False)
    for number, _ in batch:
        results.add(number, result)
    return Done(results, pace * len(batch))


@pytest.mark.parametrize(
    ("pace", "threads", "result", "size"),
    [
        (0.125, 16, None, 32),
        (0.125, 1000, None, 160),  # 50 tasks a second in all
        (30, 16, None, 1),
        (0.001, 16, np.zeros(2**19), 3),  # 4 MiB each
    ],
)
def test_a_batch_is_sized_by_time_and_by_its_results(pace, threads, result, size):
    batches = Batcher(enumerate(range(10**6)), 10**6, first=8)
    batch = batches.take(batches.size(threads))
    batches.learn(batch, outcome(batch, pace, result))
    assert (len(batch), batches.size(threads)) == (8, size)


def test_wide_results_travel_alone():
    assert (first_blocks(784), first_blocks(10**6)) == (8, 1)


@pytest.fixture
def gappy(source, tune):
    tune(block_cells=40)
    write_array(source, values := hide(curve(300, 4)), chunks=(10, 4))
    return values


def test_a_job_takes_fewer_tasks_and_ends_the_same(impute, gappy, source, tmp_path, tune):
    write_array(source, values := gappy.astype("f8") * np.pi, chunks=(10, 4), overwrite=True)
    with mock.patch("filler_dist.cluster.workers.Task", wraps=Task) as tasks:
        batched = impute(source, tmp_path / "batched")
        assert tasks.call_count < 40
        tasks.reset_mock()
        tune(checkpoint_seconds=0)
        single = impute(source, tmp_path / "single")
        assert tasks.call_count == 60
    assert contents(tmp_path / "batched") == contents(tmp_path / "single")
    assert batched.model_sha256 == single.model_sha256
    np.testing.assert_allclose(stored(tmp_path / "batched"), mean_filled(values), rtol=1e-12)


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


def test_of_two_refusals_the_earlier_blocks_is_raised(client, tmp_path):
    def refuse(number):
        while number == 0 and not (tmp_path / "refused").exists():
            time.sleep(0.2)
        (tmp_path / "refused").touch()
        raise InputError(f"Block {number}.")

    with pytest.raises(InputError, match="Block 0"):
        list(mapped(Workers(client, Reporter(False)), refuse, range(2)))


@pytest.mark.parametrize(("result", "seconds"), [(2**23, 60), (0, 1e-9)], ids=["large", "late"])
def test_a_task_stops_early(client, result, seconds):
    batch = list(enumerate([result] * 8))
    work = partial(run_batch, partial(map, bytes), False)
    assert client.submit(work, (batch, seconds)).result().results.count == (2 if result else 1)


@pytest.mark.parametrize(("size", "setups"), [(10, 0), (2 * CARRIED_BYTES, 2)])
def test_only_large_work_is_sent_ahead_of_its_tasks(client, size, setups):
    work = partial(operator.getitem, bytes(range(10)).ljust(size))
    with mock.patch.object(client, "submit", wraps=client.submit) as submit:
        found = list(mapped(Workers(client, Reporter(False)), work, range(10), first=3))
    assert found == list(range(10))
    assert sum("setup" in call.kwargs["key"] for call in submit.call_args_list) == setups


def test_a_look_at_the_cluster_does_not_break_off_a_fetch(client, monkeypatch):
    monkeypatch.setattr("filler_dist.cluster.pool.LOOK_SECONDS", 0.002)
    sizes = [2**22] * 20
    found = mapped(Workers(client, Reporter(False)), bytes, sizes)
    assert list(map(len, found)) == sizes
