"""The methods in memory: `Imputer.transform` from host array to host array.

A floor is the time of a method's matrix products and convolutions alone, at the rate of one large
product.
"""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from sklearn.impute import KNNImputer, SimpleImputer
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import timed
from benchmarks.speed import data
from benchmarks.speed.table import Line
from filler_dist import Imputer
from filler_dist.evaluation.patterns import hide
from filler_dist.methods.base import Loading
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.devices import side_by_side

DONORS = 60_000
CHECKED_ROWS, TOLERANCE = 2000, 0.01
TABLE_ROWS, TABLE_COLUMNS = 1_000_000, 16
SLOW_ROWS = {"paper": 500, "KNNImputer": 64}
TIMED_ROWS = {"mean": 100_000, "filler": 100_000, "guided": 20_000}
REPEATS = 5


def fit_models() -> dict[str, Imputer]:
    """Networks of the default size. A short fit leaves them as quick to fill with as a long one."""
    train = data.images(10_000)
    return {
        method: Imputer(method, steps=steps, device="cpu", progress=False).fit(train)
        for method, steps in (("filler", 600), ("guided", 200))
    }


def lines(models: dict[str, Imputer]) -> Iterator[Line]:
    for method, imputer in models.items():
        yield _check(method, imputer)
    precisions = [torch.float32, torch.bfloat16][: 1 + hardware.has_bfloat16(torch.device("cpu"))]
    products = {dtype: _product_rate(dtype) for dtype in precisions}
    rates = (f"{rate / 1e9:,.0f} GFLOP/s in {str(dtype)[6:]}" for dtype, rate in products.items())
    yield Line("a large matrix product", ", ".join(rates))

    gappy = data.gappy_images(20_000, seed=2)
    rows = {name: np.resize(gappy, (n, *gappy.shape[1:])) for name, n in TIMED_ROWS.items()}
    yield _mean(rows["mean"])
    yield _filler(models["filler"], rows["filler"], products[torch.float32])
    is_halved = models["guided"].model_.fits[0].weights.config["bfloat16"]
    product = products[precisions[-1 if is_halved else 0]]
    yield _guided(models["guided"], rows["guided"], product)
    del rows
    yield from _table()


def _check(method: str, imputer: Imputer) -> Line:
    """Compare what is about to be timed with float32, in other batches."""
    truth = data.images(CHECKED_ROWS, seed=1)
    gappy = hide(truth, "random", data.GAP_RATE)
    fit, gaps = imputer.model_.fits[0], np.isnan(gappy)
    exact = replace(fit.weights, config=fit.weights.config | {"bfloat16": False, "batch_rows": 100})
    reference = replace(fit, weights=exact).load(Loading("cpu", "atlas"))(_flat(gappy)[::-1])[::-1]
    filled = imputer.transform(gappy)
    ours, theirs, means = (
        _rmse((_flat(x) - _flat(truth))[_flat(gaps)]) for x in (filled, reference, fit.means)
    )
    if not (abs(ours / theirs - 1) <= TOLERANCE and ours < means):
        raise RuntimeError(f"{method} errs by {ours}, float32 by {theirs}, mean by {means}")
    if filled[~gaps].tobytes() != gappy[~gaps].tobytes():
        raise RuntimeError(f"{method} changed observed cells")
    beside = f"float32 {theirs:.5f}; the mean {means:.3f}"
    return Line(f"`{method}`, error", f"{ours:.5f}", beside, "within 1%", True)


def _mean(rows: np.ndarray) -> Line:
    ours, theirs = (
        _rate(imputer.fit_transform, _flat(rows), repeats=3)
        for imputer in (Imputer("mean", progress=False), SimpleImputer())
    )
    beside = f"{ours / theirs:.1f} times SimpleImputer ({theirs:,.0f} rows/s)"
    return Line("`mean`, 784 features, fit included", f"{ours:,.0f} rows/s", beside)


def _filler(imputer: Imputer, rows: np.ndarray, product: float) -> Line:
    ours, floor = _rate(imputer.transform, rows), product / _operations(imputer, rows)
    search, some = imputer.set_params(search="paper").transform, rows[: SLOW_ROWS["paper"]]
    # So few rows make one block, but the peer must have the gain of several at once too.
    ways = search, lambda x: side_by_side(search, np.array_split(x, torch.get_num_threads()))
    paper = max(_rate(way, some, repeats=3) for way in ways)
    imputer.set_params(search="atlas")
    beside = (
        f"{ours / paper:,.0f} times the paper's search ({paper:,.0f} rows/s); {_share(ours, floor)}"
    )
    target = "250 times", ours >= 250 * paper
    return Line("`filler`, 784 features", f"{ours:,.0f} rows/s", beside, *target)


def _guided(imputer: Imputer, rows: np.ndarray, product: float) -> Line:
    ours, floor = _rate(imputer.transform, rows), product / _operations(imputer, rows)
    what, measured = "`guided`, 28 x 28", f"{ours:,.0f} rows/s"
    neighbours, some = KNNImputer().fit(_flat(data.images(DONORS))), rows[: SLOW_ROWS["KNNImputer"]]
    peer = len(some) / timed(neighbours.transform, _flat(some))[1]
    beside = f"{ours / peer:,.0f} times KNNImputer ({peer:,.0f} rows/s); {_share(ours, floor)}"
    return Line(what, measured, beside, "10,000, and 100 times", ours >= max(10_000, 100 * peer))


def _table() -> Iterator[Line]:
    """Noisy functions of four hidden causes, with 30% gaps."""
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((TABLE_ROWS, 4))
    truth = np.sin(causes @ rng.normal(0, 0.7, (4, TABLE_COLUMNS)))
    truth += 0.1 * rng.standard_normal(truth.shape)
    gappy, imputer = hide(truth, "random", 0.3), Imputer(device="cpu", progress=False)
    _, fitting = timed(imputer.fit, gappy)
    filled, filling = timed(imputer.transform, gappy)
    ours, means = (_rmse((x - truth)[np.isnan(gappy)]) for x in (filled, imputer.statistics_))
    seconds = fitting + filling
    yield Line(
        f"`guided`, {TABLE_ROWS:,} x {TABLE_COLUMNS}, fit included",
        f"{seconds:.0f} s",
        f"fills {TABLE_ROWS / filling:,.0f} rows/s; error {ours:.2f}, the mean's {means:.2f}",
        "180 s",
        seconds <= 180,
    )


def _rate(work: Callable[[np.ndarray], object], rows: np.ndarray, repeats: int = REPEATS) -> float:
    """Rows a second: the median of some runs, after one that loads the model."""
    work(rows[:20])
    return len(rows) / statistics.median(timed(work, rows)[1] for _ in range(repeats))


def _product_rate(dtype: torch.dtype) -> float:
    side = 2048
    square = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).to(dtype)
    seconds = min(timed(lambda: (square @ square)[0, 0].item())[1] for _ in range(10))
    return 2 * side**3 / seconds


def _operations(imputer: Imputer, rows: np.ndarray) -> float:
    """For each row, counted on one whole batch."""
    predictor = imputer.model_.fits[0].load(Loading("cpu", "atlas"))
    batch = _flat(rows[: predictor.batches.size])
    with FlopCounterMode(display=False) as counter:
        predictor(batch)
    return counter.get_total_flops() / len(batch)


def _share(rate: float, floor: float) -> str:
    return f"{floor / rate:.1f} times its floor's time ({floor:,.0f} rows/s)"


def _rmse(misses: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(misses), dtype=np.float64)))


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)
