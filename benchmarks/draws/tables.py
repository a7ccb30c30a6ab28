"""Tables with 30% of their cells hidden, and how much of their spread a completion keeps."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import datasets
from filler_dist.evaluation import fidelity
from filler_dist.evaluation.patterns import hide

RATE = 0.3
FACTORS, COLUMNS, DECIMALS = 4, 16, 4  # of the generated table


def public(data: Path | None, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One of `datasets.TABLES`, whole and with the gaps that `benchmarks.accuracy` gives it."""
    return _with_gaps(datasets.table(data, name))


def generated(rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Noisy curves of a few factors, whole and with gaps. Fewer rows are the start of more."""
    first, second = np.random.default_rng(1).normal(size=(2, FACTORS, COLUMNS)) / np.sqrt(FACTORS)
    normal = np.random.default_rng(2).normal(size=(rows, FACTORS + COLUMNS))
    factors, noise = normal[:, :FACTORS], normal[:, FACTORS:]
    u, v = factors @ first, factors @ second
    curves = np.sin(2 * u) + v / 2, u * v, np.exp(u / 2), np.tanh(2 * u) + np.abs(v)
    values = np.choose(np.arange(COLUMNS) % len(curves), curves) + 0.1 * noise
    return _with_gaps(values.round(DECIMALS))


def score(truth: pd.DataFrame, completion: pd.DataFrame) -> dict[str, float]:
    """The median column's variance over the truth's, and the correlations' RMS and mean errors."""
    true, drawn = truth.to_numpy(float), completion[truth.columns].to_numpy(float)
    misses = np.corrcoef(drawn, rowvar=False) - np.corrcoef(true, rowvar=False)
    return {
        "variance": float(np.median(fidelity.variance_kept(true, drawn))),
        "correlation_rms": float(np.sqrt(np.mean(misses[np.triu_indices_from(misses, 1)] ** 2))),
        "correlation_mean": fidelity.correlation_error(true, drawn),
    }


def _with_gaps(values: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = [f"x{place}" for place in range(values.shape[1])]
    gappy = hide(values, "random", RATE)
    return pd.DataFrame(values, columns=names), pd.DataFrame(gappy, columns=names)
