"""A task reads and writes other blocks while it computes one."""

import asyncio
import threading
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.storage import MemoryStore, WrapperStore

from filler_dist.blocks.passes import ArraySpec, Block, Blocks, Fold, Pass, Ready, Written
from filler_dist.blocks.plan import Budget, ChunkGrid, Plan
from filler_dist.errors import DamagedInput, StorageError
from filler_dist.executors.tasks import OVERLAP_COPIES, BlockTask, Runs, results_of
from filler_dist.source import Variable
from filler_dist.storage.zarr_store import PathStore

ROWS, COUNT, PATIENCE = 4, 8, 60
VALUES = np.arange(1.0, ROWS * COUNT + 1)
X = Variable("x", ("row",), VALUES.shape, VALUES.dtype, {})
PLAN = Plan(X.dims, ChunkGrid(X.shape, (ROWS,)), ROWS * 8)


class Watched(WrapperStore):
    """Stands for an object store. `happen(verb, chunk)` runs first, and may hold a request up."""

    happen = staticmethod(lambda verb, chunk: None)

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            await asyncio.to_thread(self.happen, "read", int(key[2:]))
        return await super().get(key, prototype, byte_range)

    async def set(self, key, value):
        if key.startswith("c/"):
            await asyncio.to_thread(self.happen, "write", int(key[2:]))
        await super().set(key, value)


class Rows(list):
    def merge(self, other):
        return Rows(self + other)


def array(happen=None, store=None):
    found = zarr.create_array(store or Watched(MemoryStore()), data=VALUES, chunks=(ROWS,))
    if happen:
        found.store.happen = happen
    return found


def doubling(source, target, happen=lambda verb, block: None, spare=99, **options):
    def double(block, gathered):
        happen("compute", block.inner["row"].start // ROWS)
        return Written({"x": 2 * gathered["x"]}, Rows(gathered["x"]))

    task = Pass("fill", 0, blocks_of(source), Ready(double), **options)
    return BlockTask.of(task, [(ArraySpec("x", X, "x"), target)], budget(spare))


def blocks_of(source, halo=0):
    return Blocks(PLAN, [X], {"x": source}, partial(Block.at, X.sizes, row=halo))


def budget(spare):
    return Budget(PLAN.task_bytes + spare * OVERLAP_COPIES * PLAN.block_bytes)


def items():
    return zip(Runs(PLAN))


def test_the_next_block_is_fetched_and_the_last_is_sent_while_one_is_computed():
    """Each step waits for one that would come later if they took turns."""
    begun, met = defaultdict(threading.Event), []
    for step in ((verb, n) for verb in ("read", "compute", "write") for n in range(COUNT)):
        begun[step].clear()

    def happen(verb, number):
        begun[verb, number].set()
        if awaited := number + 1 < COUNT and {"compute": "read", "write": "compute"}.get(verb):
            met.append(begun[awaited, number + 1].wait(PATIENCE))

    target = array(happen)
    list(results_of(doubling(array(happen), target, happen), items()))
    assert met == [True] * 2 * (COUNT - 1)
    np.testing.assert_array_equal(target[:], 2 * VALUES)


@pytest.mark.parametrize(("spare", "depth"), [(-1, 0), (0.9, 0), (1, 1), (2, 2), (99, 2)])
def test_a_result_follows_its_writes_and_memory_bounds_what_is_under_way(spare, depth):
    steps, target = [], array()

    def happen(verb, number):
        steps.append((verb, number))

    work = doubling(array(happen), target, happen, spare)
    for number, result in enumerate(results_of(work, items())):
        own = slice(number * ROWS, (number + 1) * ROWS)
        np.testing.assert_array_equal(target[own], 2 * VALUES[own])
        assert result == list(VALUES[own])
        computed, read = (max(n for verb, n in steps if verb == x) for x in ("compute", "read"))
        assert computed == min(number + depth, COUNT - 1)
        assert read <= computed + depth
    assert number == COUNT - 1


def test_a_disk_gets_no_overlap(tmp_path):
    source, target = (array(store=PathStore(tmp_path / x, writable=True)) for x in "ab")
    assert (doubling(source, target).ahead, doubling(source, target).behind) == (0, 0)
    assert (doubling(source, array()).ahead, doubling(source, array()).behind) == (0, 2)


def test_a_halo_far_beyond_the_plan_is_read_only_in_its_turn():
    steps = []

    def note(block, gathered):
        steps.append("compute")

    blocks = blocks_of(array(lambda verb, chunk: steps.append(verb)), halo=len(VALUES))
    work = BlockTask.of(Pass("edges", 0, blocks, Ready(note)), (), budget(99))
    list(results_of(work, items()))
    assert steps == (["read"] * COUNT + ["compute"]) * COUNT


@settings(max_examples=25)
@given(st.integers(0, 2), st.integers(1, ROWS), st.sets(st.integers(0, 7)), st.integers(1, 3))
def test_each_item_gets_its_own_rows_however_they_are_cut(spare, step, known, together):
    def shortcut(block):
        rows = block.inner["row"]
        return Rows(VALUES[rows]) if rows.start // ROWS in known else None

    fold, regions = Fold("row", step, lambda block, total: total), list(PLAN.regions())
    task = Pass(
        "scan", 0, blocks_of(array()), Ready(lambda _, x: Rows(x["x"])), fold, None, shortcut
    )
    runs = [(regions[n : n + together],) for n in range(0, COUNT, together)]
    expected = [list(VALUES[n : n + together * ROWS]) for n in range(0, 32, together * ROWS)]
    assert list(results_of(BlockTask.of(task, (), budget(spare)), runs)) == expected


def test_a_failed_write_names_its_cells_and_no_later_block_counts():
    def happen(verb, number):
        if (verb, number) == ("write", 3):
            raise StorageError("Cannot write there: No space left.")

    results = []
    with pytest.raises(StorageError, match=r"Writing x\[12:16\] failed.*No space left"):
        results.extend(results_of(doubling(array(), array(happen)), items()))
    assert len(results) == 3
    assert not [x for x in threading.enumerate() if x.name.startswith("filler-overlap")]


def test_all_damage_is_named_though_it_is_found_ahead(tmp_path):
    source, results = array(store=PathStore(tmp_path, writable=True)), []
    damaged = [tmp_path / "c/2", tmp_path / "c/6"]
    for path in damaged:
        path.write_bytes(b"no chunk")
    work = doubling(source, array())
    with pytest.raises(DamagedInput, match=r"Cannot read x\[8:12\]") as caught:
        results.extend(results_of(BlockTask(work.task, work.targets, 2, 2), items()))
    assert caught.value.objects == list(map(str, damaged))
    assert [result[0] for result in results] == [1, 5][: len(results)]
