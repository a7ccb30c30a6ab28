"""One case on both devices: a model must fill alike on them, and they must fit equally well."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.gpu.cases import Case, numbers
from filler_dist import Imputer
from filler_dist.methods import METHODS
from filler_dist.model import trial

THREADS, CALLS = 3, 6  # that share the GPU, to show a race between streams
# Each is a share of the error, or of the mean standard deviation.
MOST_DIFFERENCE, MOST_STD_DIFFERENCE = 0.05, 0.03
MOST_WORSE = 0.1  # short fits that round otherwise end this far apart


class Agreement(NamedTuple):
    error: float  # of the GPU's fit, as a mean absolute error in the gaps
    cpu_error: float  # of the CPU's
    difference: float  # between the devices' fills with one model, as a share of the error
    trial: float  # the most that a trial of the GPU found, in standard deviations
    faults: list[str]


def compare(case: Case, device: str = "cuda") -> Agreement:
    truth, gappy = numbers(case.truth()), case.gappy()
    given = numbers(gappy)
    gaps, has_std = np.isnan(given), METHODS[case.method].has_std

    def fit(device: str) -> Imputer:
        options = {"steps": case.steps, "device": device, "draws": False, "progress": False}
        return Imputer(case.method, **options | case.options).fit(gappy)

    def fill(imputer: Imputer) -> np.ndarray:
        return numbers(imputer.transform(gappy))

    def std(imputer: Imputer) -> np.ndarray:
        return numbers(imputer.transform(gappy, return_std=True)[1]) if has_std else np.ones(1)

    def draw(imputer: Imputer) -> np.ndarray:
        return numbers(imputer.sample(gappy, 1)[0]) if imputer.draws else np.zeros(truth.shape)

    def apart(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.nanmean(np.abs(first - second)[gaps], dtype=np.float64))

    reference = fit("cpu")
    cpu_error, cpu_draw_error = apart(fill(reference), truth), apart(draw(reference), truth)
    with _warnings() as faults, _trials() as trials, ThreadPoolExecutor(THREADS) as pool:
        imputer = fit(device)
        first, *later = pool.map(fill, [imputer] * CALLS)
        *_, widths = pool.map(std, [imputer] * CALLS)
        drawn = draw(imputer)
    on_cpu, cpu_widths = fill(imputer.set_params(device="cpu")), std(imputer)

    error = apart(first, truth)
    difference = apart(first, on_cpu) / error
    passed = {
        "observed cells changed": first[~gaps].tobytes() == given[~gaps].tobytes(),
        "other gaps stay": np.array_equal(np.isnan(first), np.isnan(on_cpu)),
        "fills do not repeat": all(np.array_equal(x, first, equal_nan=True) for x in later),
        "fills differ": difference <= MOST_DIFFERENCE,
        "the std differs": np.nanmean(np.abs(widths - cpu_widths))
        <= MOST_STD_DIFFERENCE * np.nanmean(cpu_widths),
        "the fit is worse": error <= (1 + MOST_WORSE) * cpu_error,
        "draws differ": np.array_equal(drawn, draw(imputer), equal_nan=True),
        "draws are worse": apart(drawn, truth) <= (1 + MOST_WORSE) * cpu_draw_error,
        "no donors lend": bool(imputer.model_.fits[0].donors) == bool(imputer.donors),
    }
    faults += [fault for fault, is_fine in passed.items() if not is_fine]
    return Agreement(error, cpu_error, difference, max(trials, default=0), faults)


@contextmanager
def _trials() -> Iterator[list[float]]:
    """What each trial of a GPU finds. The list has them once the block ends."""
    found: list[float] = []
    with mock.patch.object(trial, "difference", wraps=trial.difference) as spy:
        yield found
    found += [trial.difference(*call.args) for call in spy.call_args_list]


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Such as of a graph that could not be captured. The list has them once the block ends."""
    logger, handler, texts = logging.getLogger("filler_dist"), BufferingHandler(1000), []
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield texts
    finally:
        logger.removeHandler(handler)
        texts += [record.getMessage() for record in handler.buffer]
