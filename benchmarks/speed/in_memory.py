"""The methods in memory: `Imputer.transform` from host array to host array.

A floor is the time of a method's matrix products and convolutions alone, at the rate of one large
product.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from sklearn.impute import KNNImputer, SimpleImputer
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import timed
from benchmarks.speed import data
from benchmarks.speed.rounds import Spread, in_turns
from benchmarks.speed.table import Line
from filler_dist import Imputer
from filler_dist.evaluation.patterns import hide
from filler_dist.methods.base import Loading
from filler_dist.methods.nn import hardware
from filler_dist.methods.nn.devices import side_by_side

DONORS = 60_000
CHECKED_ROWS, TOLERANCE = 2000, 0.01
TIMED_ROWS = {
    "mean": 100_000,
    "SimpleImputer": 100_000,
    "filler": 100_000,
    "paper": 250,
    "paper, in halves": 250,
    "guided": 30_000,
    "KNNImputer": 64,
}
GUIDED_RATE = 15_000  # rows a second, on two cores

Fill = Callable[[np.ndarray], object]


@cache
def fit_models() -> dict[str, Imputer]:
    """Networks of the default size. A short fit leaves them as quick to fill with as a long one."""
    train = data.images(10_000)
    return {
        method: Imputer(method, steps=steps, device="cpu", progress=False).fit(train)
        for method, steps in (("filler", 600), ("guided", 200))
    }


def lines(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    models = fit_models()
    for method, imputer in models.items():
        yield _check(method, imputer)
    gappy, trials = data.gappy_images(20_000, seed=2), {}
    rows = np.resize(gappy, (max(TIMED_ROWS.values()), *gappy.shape[1:]))
    for name, fill in _fills(models).items():
        fill(rows[:2])  # loads the model
        trials[name] = partial(_rate, fill, rows[: max(2, round(TIMED_ROWS[name] * size))])
    rates = in_turns(trials, rounds)
    paper = max(rates["paper"], rates["paper, in halves"], key=lambda rate: rate.median)

    def line(what: str, rate: Spread, peer: str, its: Spread, floor: str = "") -> Line:
        beside = f"{(rate / its).median:,.1f} times {peer}, {its:,.0f} rows/s{floor}"
        return Line(what, f"{rate:,.0f} rows/s", beside)

    floors = {name: _floor(imputer, rows, rates[name]) for name, imputer in models.items()}
    yield line("`mean`, fit included", rates["mean"], "SimpleImputer", rates["SimpleImputer"])
    yield line("`filler`", rates["filler"], "the paper's search", paper, floors["filler"])
    guided = line("`guided`", rates["guided"], "KNNImputer", rates["KNNImputer"], floors["guided"])
    yield guided._replace(target=f"{GUIDED_RATE:,}", met=rates["guided"].median >= GUIDED_RATE)


def _fills(models: dict[str, Imputer]) -> dict[str, Fill]:
    def flat(fill: Fill) -> Fill:
        return lambda rows: fill(_flat(rows))

    def in_halves(rows: np.ndarray) -> object:
        """So few rows make one block, but the peer must have the gain of several at once too."""
        return side_by_side(search, np.array_split(rows, 2))

    search = copy.deepcopy(models["filler"]).set_params(search="paper").transform
    return {
        "mean": flat(Imputer("mean", progress=False).fit_transform),
        "SimpleImputer": flat(SimpleImputer(keep_empty_features=True).fit_transform),
        "filler": models["filler"].transform,
        "paper": search,
        "paper, in halves": in_halves,
        "guided": models["guided"].transform,
        "KNNImputer": flat(KNNImputer().fit(_flat(data.images(DONORS))).transform),
    }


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


def _rate(fill: Fill, rows: np.ndarray) -> float:
    return len(rows) / timed(fill, rows)[1]


def _floor(imputer: Imputer, rows: np.ndarray, rate: Spread) -> str:
    may_halve = imputer.model_.fits[0].weights.config.get("bfloat16")
    is_halved = may_halve and hardware.has_bfloat16(torch.device("cpu"))
    product = _product_rate(torch.bfloat16 if is_halved else torch.float32)
    floor = product / _operations(imputer, rows)
    return f"; {floor / rate.median:.1f} times the time of its products"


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


def _rmse(misses: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(misses), dtype=np.float64)))


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)
