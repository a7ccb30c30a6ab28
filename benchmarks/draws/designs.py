"""Two simulations in which the slope of x is known, and how an analysis of them is scored."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import t as student

import filler_dist

ROWS, DRAWS, SLOPE = 1000, 5, 1.0
EFFECTS = {"a": -1.0, "b": 0.0, "c": 1.0}


def linear(run: int) -> pd.DataFrame:
    """Normal variables. About 40% of x is missing, mostly where y is high."""
    rng = np.random.default_rng([1, run])
    z = rng.normal(size=ROWS)
    x = 0.6 * z + rng.normal(scale=0.8, size=ROWS)
    y = 1 + SLOPE * x + 0.5 * z + rng.normal(size=ROWS)
    hidden = rng.random(ROWS) < expit(y - 1.6)
    return pd.DataFrame({"x": np.where(hidden, np.nan, x), "z": z, "y": y})


def mixed(run: int) -> pd.DataFrame:
    """A log-normal x and a category. Every cell is missing with probability 0.3."""
    rng = np.random.default_rng([2, run])
    x = rng.lognormal(sigma=0.6, size=ROWS)
    level = rng.integers(len(EFFECTS), size=ROWS)
    y = SLOPE * x + np.array([*EFFECTS.values()])[level] + rng.normal(size=ROWS)
    whole = pd.DataFrame({"x": x, "g": pd.Categorical.from_codes(level, [*EFFECTS]), "y": y})
    return whole.mask(rng.random(whole.shape) < 0.3)


DESIGNS: dict[str, Callable[[int], pd.DataFrame]] = {"linear": linear, "mixed": mixed}


def regress(frame: pd.DataFrame) -> tuple[float, float, int]:
    """The slope of x, its variance and its degrees of freedom, for y on all other columns."""
    if frame.isna().any(axis=None):
        raise ValueError(f"Gaps are left: {frame.isna().sum().to_dict()}")
    others = pd.get_dummies(frame.drop(columns=["x", "y"]), drop_first=True)
    predictors = np.column_stack([frame["x"], np.ones(len(frame)), others]).astype(float)
    slopes, (squares,), *_ = np.linalg.lstsq(predictors, frame["y"].to_numpy(float))
    df = len(frame) - len(slopes)
    return slopes[0], squares / df * np.linalg.inv(predictors.T @ predictors)[0, 0], df


def analyse(completions: Sequence[pd.DataFrame]) -> dict[str, float]:
    """The slope and its 95% interval. A single table is taken at its word, and several pooled."""
    slopes, variances, (df, *_) = zip(*map(regress, completions), strict=True)
    if len(completions) > 1:
        pooled = filler_dist.pool(slopes, variances, df=df).iloc[0]
        return pooled[["estimate", "lower", "upper"]].to_dict()
    reach = student.ppf(0.975, df) * np.sqrt(variances[0])
    return {"estimate": slopes[0], "lower": slopes[0] - reach, "upper": slopes[0] + reach}


class Score(NamedTuple):
    """All but the width are in percent. An error is the Monte Carlo standard error."""

    bias: float
    bias_error: float
    coverage: float
    coverage_error: float
    width: float

    @property
    def is_valid(self) -> bool:
        return abs(self.bias) <= 5 and self.coverage >= 92


def score(analyses: Sequence[dict[str, float]]) -> Score:
    runs = pd.DataFrame(analyses)
    misses = 100 * (runs["estimate"] / SLOPE - 1)
    covered = ((runs["lower"] <= SLOPE) & (runs["upper"] >= SLOPE)).mean()
    return Score(
        bias=misses.mean(),
        bias_error=misses.sem(),
        coverage=100 * covered,
        coverage_error=100 * np.sqrt(covered * (1 - covered) / len(runs)),
        width=(runs["upper"] - runs["lower"]).mean(),
    )
