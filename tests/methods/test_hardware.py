"""Batches, precision and captured steps: on a CPU, on a stand-in for a GPU, and on a real one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from filler_dist import Imputer
from filler_dist.blocks.plan import ChunkGrid
from filler_dist.errors import JobError
from filler_dist.methods import METHODS
from filler_dist.methods.base import Field, Holdout, Loading, Method, Schema, Training
from filler_dist.methods.filler import atlas, gneurodavis
from filler_dist.methods.guided import model
from filler_dist.methods.guided.tables import TableNetwork
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.devices import side_by_side, torch_threads
from filler_dist.methods.nn.networks import Merger
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.stats.sampling import Sample
from filler_dist.stats.statistics import Statistics
from filler_dist.tuning import Tuning
from tests.support.fake_gpu import Watch, fake_gpu, meta_gpu, waits
from tests.support.helpers import curve, hide, mean_filled, rmse

CPU = torch.device("cpu")
STEPS = 6  # past the capture, and past the optimiser's first turn of its bases
KINDS = ["table", "images", "filler"]
BACKENDS = pytest.mark.parametrize("backend", [nullcontext, fake_gpu])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@dataclass(frozen=True, eq=False)
class Case:
    method: Method
    rows: np.ndarray
    holdout: Holdout
    schema: Schema

    def train(self, **training):
        options = Training(**{"steps": STEPS} | training)
        return self.method.train(self.rows, self.holdout, self.schema, options)

    @property
    @cache  # noqa: B019
    def weights(self):
        return self.train()

    def load(self, device="cpu", weights=None):
        return self.method.load(weights or self.weights, self.schema, Loading(device))


@cache
def case(kind):
    count, shape = {"table": (40, (5,)), "images": (6, (35, 8)), "filler": (60, (130,))}[kind]
    truth, levels = curve(count, np.prod(shape)), {1: 2} if kind == "table" else {}
    truth[:, list(levels)] = truth[:, list(levels)] > 0
    gappy = hide(truth)
    schema = Schema((Field("x", shape),), Statistics.of(gappy), levels)
    rows, holdout = hold_out(Sample(gappy, np.arange(count)), schema, 0)
    return Case(METHODS["filler" if kind == "filler" else "guided"], rows, holdout, schema)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """A CPU need not take a GPU's batches, nor a full atlas."""
    monkeypatch.setattr("filler_dist.methods.guided.predictor.GPU_BATCH_ROWS", 16)
    monkeypatch.setattr(atlas, "CELLS", 16)
    monkeypatch.setattr(atlas, "POINTS_PER_CELL", 8)


def running_sums(rows, sums, counts):
    sums.copy_(rows.cumsum(1))
    counts.fill_(len(rows))


def run(batches, work, count):
    rows = np.arange(3.0 * count).reshape(count, 3)[:, ::-1]
    sums, counts = np.empty((count, 3)), np.empty(count, int)
    batches.run(work, [rows], [sums, counts])
    np.testing.assert_array_equal(sums, rows.cumsum(1))
    return counts.tolist()


@BACKENDS
@settings(max_examples=15)
@given(st.integers(0, 30), st.integers(1, 8))
def test_batches_have_one_shape_and_keep_the_rows_in_order(backend, count, size):
    with backend():
        assert run(hardware.Batches(CPU, size), running_sums, count) == [size] * count


@BACKENDS
def test_running_out_of_memory_halves_the_batch_and_goes_on(backend):
    room = [16, 16, 5]

    def work(rows, *outputs):
        if len(rows) > (room.pop(0) if len(room) > 1 else room[0]):
            raise torch.OutOfMemoryError
        running_sums(rows, *outputs)

    with backend():
        batches = hardware.Batches(CPU, 16)
        assert run(batches, work, 50) == [16] * 32 + [4] * 18
        room[0] = 0
        with pytest.raises(JobError, match="`device='cpu'`"):
            run(batches, work, 50)


@pytest.mark.parametrize(
    ("kind", "owner", "name"), [("table", TableNetwork, "loss"), ("filler", gneurodavis, "_loss")]
)
def test_a_fit_that_runs_out_of_memory_goes_on(monkeypatch, kind, owner, name):
    loss, sizes, reports = getattr(owner, name), [], []

    def cramped(first, batch, *rest):
        sizes.append(len(getattr(batch, "rows", batch)))
        if sizes[-1] > 25:
            raise torch.OutOfMemoryError
        return loss(first, batch, *rest)

    monkeypatch.setattr(owner, name, cramped)
    case(kind).train(progress=lambda done, total: reports.append(done))
    assert sizes == [sizes[0], sizes[0] // 2] + [sizes[0] // 4] * STEPS
    assert reports == list(range(1, STEPS + 1))


@pytest.mark.parametrize("kind", KINDS)
def test_a_captured_fit_equals_a_plain_one_and_the_cpus(kind, caplog):
    on_cpu = case(kind).weights.tensors
    with fake_gpu() as gpu:
        captured, replays = case(kind).train().tensors, gpu.replays
        gpu.captures_fail = True
        plain = case(kind).train().tensors
    assert gpu.replays == replays >= STEPS - hardware.WARM_UP
    assert "could not be captured" in caplog.text
    np.testing.assert_equal(captured, plain)
    for name in on_cpu:
        if not name.startswith("spread."):  # its few steps magnify rounding
            np.testing.assert_allclose(captured[name], on_cpu[name], atol=2e-3, err_msg=name)


def test_only_a_turn_of_the_bases_or_a_score_makes_training_wait():
    done, waited = [0], set()

    def see(op, args, kwargs):
        if waits(op, args) and op.overloadpacket.__name__ != "lift_fresh":  # that is staging
            waited.add(done[0])
        return op(*args, **kwargs)

    with fake_gpu(), Watch(see):
        case("table").train(steps=9, progress=lambda step, steps: done.insert(0, step))
    assert waited == {0, 3, 8, 9}


def test_a_block_of_images_is_one_batch_of_a_gpu(monkeypatch):
    images = case("images")
    weights, block_rows = images.weights, Tuning.block_cells // images.schema.width
    monkeypatch.undo()
    with fake_gpu():
        assert images.load(weights=weights).batches.size == block_rows


@pytest.mark.parametrize("kind", KINDS)
def test_threads_that_share_a_gpu_get_the_cpus_fills(kind):
    rows, on_cpu = case(kind).rows, case(kind).load()
    with fake_gpu(), ThreadPoolExecutor(3) as pool:
        on_gpu = case(kind).load()
        filled = np.concatenate(list(pool.map(on_gpu, np.array_split(rows, 3))))
        std = on_gpu.with_std(rows).std if kind != "filler" else None
    np.testing.assert_allclose(filled, on_cpu(rows), atol=1e-4 if kind != "images" else 0.02)
    if std is not None:
        np.testing.assert_allclose(std, on_cpu.with_std(rows).std, rtol=0.05, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_no_tensor_stays_behind_on_the_host(monkeypatch, kind):
    given, weights = case(kind), case(kind).weights
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: True)
    with meta_gpu():
        given.train(steps=1, device="meta")
        predictor = given.load("meta", weights)
        assert getattr(predictor, "with_std", predictor)(given.rows[:2]) is not None


def test_bfloat16_fills_only_where_the_fit_found_it_harmless(monkeypatch):
    images = case("images")
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: True)
    weights, rows = images.train(), images.rows[images.holdout.index]
    exact = replace(weights, config=weights.config | {"bfloat16": False})
    errors = [
        np.nanmean((images.load(weights=w)(rows) - images.holdout.truth) ** 2) ** 0.5
        for w in (weights, exact)
    ]
    assert errors[0] != errors[1]
    assert errors[0] == pytest.approx(errors[1], rel=0.01)
    assert not torch.is_autocast_enabled("cpu")

    # A fit that is all but exact would be spoilt.
    network, shown = images.load().network, np.random.default_rng(0).normal(size=(2, 280))
    shown = hide(shown).astype(np.float32)
    estimates = network(torch.from_numpy(shown)).numpy()
    assert not model._bears_bfloat16(network, shown, estimates + 1e-6)
    assert model._bears_bfloat16(network, shown, estimates + 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_callers_autocast_changes_no_fill(kind):
    predictor, rows = case(kind).load(), case(kind).rows
    with torch.autocast("cpu", torch.bfloat16):
        inside = case(kind).load()(rows)
    np.testing.assert_array_equal(inside, predictor(rows))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_merging_keeps_observed_bits_and_bounds_the_rest(dtype):
    schema = Schema((Field("x", (3,)),), Statistics.of(np.array([[-1.0, 0, 2], [1, 5, 3]])))
    rows = np.array([[-0.0, np.nan, 1e-40], [np.nan, 77, np.nan]], dtype)
    filled = np.array([[9, 9, np.nan], [0.25, -np.inf, -np.inf]], dtype)
    Merger(schema, CPU)(torch.from_numpy(filled), torch.from_numpy(rows))
    assert filled.tobytes() == np.array([[-0.0, 5, 1e-40], [0.25, 77, 2]], dtype).tobytes()


@BACKENDS
@settings(max_examples=10)
@given(st.integers(1, 200), st.integers(5, 20), st.integers(0, 99))
def test_the_batched_second_round_equals_a_search_cell_by_cell(backend, count, cells, seed):
    generator = torch.Generator().manual_seed(seed)
    points, rows = (torch.randn(*n, 2, generator=generator) for n in ((cells, 7), (count,)))
    rows = rows if seed % 2 else rows[:1].repeat(count, 1)  # all crowd into the same cells
    with backend():
        found = atlas.AtlasSearch(torch.nn.Identity(), points).locate(rows)
    for row, point in zip(rows, found, strict=True):
        nearest = (points[:, 0] - row).norm(dim=1).argsort()[: atlas.PROBES]
        candidates = points[nearest].flatten(0, 1)
        assert torch.equal(point, candidates[(candidates - row).norm(dim=1).argmin()])


@pytest.mark.parametrize("blocks", [1, 4, 5])
def test_blocks_share_the_threads_and_give_them_back(blocks):
    def threads_of(block):
        return block, torch.get_num_threads()

    with torch_threads(2):
        seen = side_by_side(threads_of, range(blocks))
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    assert seen == [(block, 2 if block == blocks // 2 * 2 else 1) for block in range(blocks)]


@given(st.integers(1, 10**6), st.integers(1, 10**4))
def test_evened_blocks_are_as_many_and_no_larger(rows, step):
    evened = ChunkGrid((rows,), (step,)).evened()
    assert len(evened) == -(-rows // step)
    assert evened.chunks[0] <= step
    assert evened.chunks[0] * len(evened) - rows < len(evened)


def test_a_fit_returns_the_rows_filled_whatever_the_predictor_was_spared():
    truth = np.c_[curve(60, 3), 7 + 2 * (np.arange(60) % 2), np.full(60, np.nan)]
    fit = Imputer(steps=2, categorical="3").fit(hide(truth)).model_.fits[0]
    rows = hide(truth, seed=2)
    rows[0], rows[1, 3], rows[2, 4] = np.nan, 99, 5  # empty; a new level; a column never seen
    filled = fit.estimate(fit.load(Loading()), rows, np.arange(60) < 50)
    gaps, (low, high) = np.isnan(rows), fit.bounds
    np.testing.assert_array_equal(filled[~gaps], rows[~gaps])
    assert ((low <= filled) & (filled <= high))[gaps].all()
    assert set(filled[gaps[:, 3], 3]) <= {7, 9}
    spared = [0, *range(50, 60)]
    np.testing.assert_array_equal(filled[spared], np.where(gaps, fit.means, rows)[spared])


@needs_gpu
@pytest.mark.parametrize(
    ("method", "shape"), [("filler", (300,)), ("guided", (8,)), ("guided", (36, 36))]
)
def test_cuda_agrees_with_the_cpu(monkeypatch, caplog, method, shape):
    monkeypatch.undo()
    truth = curve(2000, np.prod(shape)).reshape(-1, *shape)
    truth += 0.03 * np.random.default_rng(0).standard_normal(truth.shape, np.float32)
    gappy = hide(truth)
    imputer = Imputer(method, steps=400, device="cuda").fit(gappy)
    assert "could not be captured" not in caplog.text
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(imputer.transform, [np.concatenate([gappy] * 10)] * 4)
    for other in others:
        np.testing.assert_array_equal(other, first)
    on_gpu = rmse(first[-2000:], truth, gappy)
    on_cpu = rmse(imputer.set_params(device="cpu").transform(gappy), truth, gappy)
    assert on_gpu == pytest.approx(on_cpu, rel=0.01)
    assert on_gpu < 0.3 * rmse(mean_filled(gappy), truth, gappy)
