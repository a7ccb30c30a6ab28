from functools import partial

import dask.array as da
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist.blocks.passes import Block, Blocks, Pass, Ready
from filler_dist.blocks.plan import ChunkGrid, Plan
from filler_dist.blocks.sorting import RECORDS, sort
from filler_dist.display.progress import Reporter
from filler_dist.executors.lazy import Lazy
from filler_dist.executors.serial import Serial
from filler_dist.source import Variable


class Watching(Serial):
    most_read = 0

    def write(self, task, specs, create=None):
        for region in task.blocks.plan.regions():
            read = sum(run.stop - run.start for run in task.blocks.at(region).runs("row"))
            self.most_read = max(self.most_read, read)
        return super().write(task, specs, create)


def sorted_by(executor, records, size):
    count, fields = records.shape
    variable = Variable("x", ("row", "field"), records.shape, records.dtype)
    plan = Plan(("row",), ChunkGrid((count,), (size,)), 0)
    blocks = Blocks(plan, [variable], {"x": records}, partial(Block.at, {"row": count}))
    task = Pass("sort", 0, blocks, Ready(lambda block, values: values["x"]))
    return np.asarray(sort(executor, task, fields, 2)[0].arrays[RECORDS])


def records(count, levels, seed):
    rng = np.random.default_rng(seed)
    return np.column_stack(
        [rng.integers(levels, size=count), rng.permutation(count), rng.random(count)]
    )


@settings(max_examples=40)
@given(st.integers(1, 700), st.sampled_from([1, 2, 8, 64]), st.integers(1, 50), st.integers(0, 99))
def test_any_records_come_out_as_python_sorts_them(count, size, levels, seed):
    given_records = records(count, levels, seed)
    found = sorted_by(Serial(Reporter(False)), given_records, size)
    assert found.tolist() == sorted(given_records.tolist())


def test_a_lazy_sort_gives_the_same():
    given_records = records(300, 5, 0)
    found = sorted_by(Lazy(Reporter(False)), da.from_array(given_records, 70), 16)
    assert found.tolist() == sorted(given_records.tolist())


def test_a_block_reads_a_bounded_amount_however_many_there_are():
    executor = Watching(Reporter(False))
    sorted_by(executor, records(128 * 300, 3, 0), 128)
    assert 128 < executor.most_read <= 3 * 128
