"""How real the draws of series look: their variance, memory, point masses and calibration.

    python -m benchmarks.series_draws --data DIR [--only NAME ...] [--seed N] [--steps N]
    python -m benchmarks.series_draws --runs 200

The first hides cells of public series. Its peer is the best estimate plus independent noise of its
standard deviation, within the column's range. The second simulates series, and counts how often
pooled intervals hold the truth. Each result is saved as it comes, and a second run does the rest.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks import common
from benchmarks.series_cases import Case, load, outages
from filler_dist import Imputer, pool

RESULTS = common.RESULTS / "series_draws"
SERIES = ("stations", "etth1", "tharandt", "air")
SCATTERED = 0.1
DRAWS = 19  # their range holds the truth with a chance of 90%
STEPS, MEMORY, SLOPE, POOLED = 500, 0.7, 0.5, 5

Figures = dict[str, float]


def gappy(data: Path, name: str, seed: int) -> tuple[Case, np.ndarray]:
    """With outages of 6 to 72 steps, and scattered gaps beside them. Also the outages' cells."""
    if name == "stations":
        frame = pd.read_csv(data / "series" / "beijing_3_stations.csv.gz").drop(columns="No")
        case = Case(frame, [*frame.columns[4:].drop(["wd", "station"])], group="station")
    else:
        case = load(data, name)
    rng, shape = np.random.default_rng(seed), case.values.shape
    in_outages = outages(shape, rng)
    return case.hiding(in_outages | (rng.random(shape) < SCATTERED)), in_outages


def measure(case: Case, in_outages: np.ndarray, imputer: Imputer, seed: int) -> dict[str, Figures]:
    draws = np.array([x[case.columns].to_numpy(float) for x in imputer.sample(case.frame, DRAWS)])
    best, std = (
        x[case.columns].to_numpy(float) for x in imputer.transform(case.frame, return_std=True)
    )
    noisy = best + np.nan_to_num(std) * np.random.default_rng(seed).normal(size=draws.shape)
    noisy = noisy.clip(np.nanmin(case.values, axis=0), np.nanmax(case.values, axis=0))
    return {
        f"{gaps}, {method}": scores(replace(case, truth=np.where(cells, case.truth, np.nan)), found)
        for gaps, cells in (("scattered", ~in_outages), ("outages", in_outages))
        for method, found in (("draws", draws), ("fill + noise", noisy))
    }


def scores(case: Case, draws: np.ndarray) -> Figures:
    """Of the hidden cells. A figure of each column is given as their median."""
    truth, draws = (case.truth - case.centre) / case.unit, (draws - case.centre) / case.unit
    hidden = ~np.isnan(truth)
    draws = np.where(hidden, draws, np.nan)
    cells, true = np.sort(draws[:, hidden], axis=0), truth[hidden]
    apart = (2 * np.arange(DRAWS) - DRAWS + 1) @ cells / (DRAWS * (DRAWS - 1))
    # Where the truth ties with draws, each of the ranks that it could have counts alike.
    below, ties = (cells < true - 1e-9).sum(axis=0), np.isclose(cells, true).sum(axis=0)
    outside = ((below == 0) * 1 + (below + ties == DRAWS)) / (ties + 1)
    changes = [np.nanmean(np.diff(x, axis=-2) ** 2, axis=-2) for x in (draws, truth)]
    return {
        "CRPS": (np.abs(cells - true).mean(axis=0) - apart).mean(),
        "90% cover": 1 - outside.mean(),
        "variance": np.median(np.nanvar(draws, axis=1).mean(axis=0) / np.nanvar(truth, axis=0)),
        "roughness": np.median(np.sqrt(changes[0].mean(axis=0) / changes[1])),
        "lag 1": np.median(np.mean([lag_one(draw) for draw in draws], axis=0)),
        "true lag 1": np.median(lag_one(truth)),
    }


def dry_hours(case: Case, in_outages: np.ndarray, imputer: Imputer) -> dict[str, Figures]:
    """Their share among the hidden cells of rain, in one draw."""
    truth = case.truth[:, column := case.columns.index("RAIN")]
    drawn, is_hidden = imputer.sample(case.frame, 1)[0]["RAIN"].to_numpy(), ~np.isnan(truth)
    return {
        f"{gaps}, all years": {
            "dry": (drawn[cells] == 0).mean(),
            "truly dry": (truth[cells] == 0).mean(),
        }
        for gaps, cells in (
            ("scattered", is_hidden & ~in_outages[:, column]),
            ("outages", is_hidden & in_outages[:, column]),
        )
    }


def lag_one(values: np.ndarray) -> np.ndarray:
    """Each column's correlation between steps that are both hidden."""
    frame = pd.DataFrame(values)
    return frame.corrwith(frame.shift()).to_numpy()


def on_public_series(data: Path, name: str, seed: int, steps: int | None) -> dict[str, Figures]:
    case, in_outages = gappy(data, name, seed)
    imputer = Imputer(steps=steps, random_state=seed, progress=False).fit(case.frame)
    return judge(case, in_outages, imputer, seed)


def judge(case: Case, in_outages: np.ndarray, imputer: Imputer, seed: int) -> dict[str, Figures]:
    """Of the stations' four years, one is enough for all but the rain."""
    if not case.group:
        return measure(case, in_outages, imputer, seed)
    rows = (case.frame["year"] == 2014).to_numpy()
    year = replace(case, frame=case.frame[rows], truth=case.truth[rows])
    return dry_hours(case, in_outages, imputer) | measure(year, in_outages[rows], imputer, seed)


def simulated(seed: int) -> pd.DataFrame:
    """x is AR(1), and y follows it. x loses runs of 1 to 20 steps, more often where y is high."""
    rng = np.random.default_rng(seed)
    x = lfilter([1], [1, -MEMORY], rng.normal(size=STEPS + 100))[100:]
    y, hidden = SLOPE * x + rng.normal(size=STEPS), np.zeros(STEPS, bool)
    for start in np.flatnonzero(rng.random(STEPS) < np.where(y > 0, 0.07, 0.03)):
        hidden[start : start + rng.integers(1, 21)] = True
    return pd.DataFrame({"x": np.where(hidden, np.nan, x), "y": y})


def analyse(frame: pd.DataFrame) -> np.ndarray:
    """(2, 3) estimates and variances: of x's mean, its memory, and y's slope on it."""
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    (memory, memory_variance, noise), (slope, slope_variance, _) = (
        regress(x[:-1], x[1:]),
        regress(x, y),
    )
    mean_variance = noise / (1 - memory) ** 2 / len(x)
    return np.array([[x.mean(), memory, slope], [mean_variance, memory_variance, slope_variance]])


def regress(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float]:
    """The slope, its variance, and that of the residuals."""
    line, covariance = np.polyfit(x, y, 1, cov=True)
    return line[0], covariance[0, 0], np.var(y - np.polyval(line, x), ddof=2)


def on_simulation(seed: int) -> dict[str, Figures]:
    frame, truth = simulated(seed), np.array([0, MEMORY, SLOPE])
    imputer = Imputer(time="rows", random_state=seed, progress=False).fit(frame)
    estimates, variances = np.stack([*map(analyse, imputer.sample(frame, POOLED))], axis=1)
    pooled, (single, variance) = pool(estimates, variances), analyse(imputer.transform(frame))
    table = {
        "bias": pooled["estimate"] - truth,
        "95% cover": (pooled["lower"] <= truth) & (truth <= pooled["upper"]),
        "width": pooled["upper"] - pooled["lower"],
        "one fill's bias": single - truth,
        "one fill's cover": np.abs(single - truth) <= 1.96 * np.sqrt(variance),
    }
    rows = pd.DataFrame(table).set_axis(["mean", "memory", "slope"]).iterrows()
    return {str(name): dict(row) for name, row in rows}


def saved(name: str, work: Callable[[], dict[str, Figures]]) -> pd.DataFrame:
    if not (path := RESULTS / f"{name}.json").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(work(), default=float))
    return pd.DataFrame(json.loads(path.read_text()), dtype=float).T


def main() -> None:
    parser = common.parser(__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=SERIES, choices=SERIES)
    parser.add_argument("--seed", type=int, default=0, help="of the gaps and the fits")
    parser.add_argument("--steps", type=int, help="of the fits of public series")
    parser.add_argument("--runs", type=int, help="simulate so many series instead")
    options = parser.parse_args()
    if options.runs:
        runs = (saved(f"simulated/{n}", partial(on_simulation, n)) for n in range(options.runs))
        table = pd.concat(runs).groupby(level=0).mean()
    elif options.data is None:
        parser.error("--data is needed: these series are not downloaded")
    else:
        work = partial(on_public_series, options.data, seed=options.seed, steps=options.steps)
        folder = f"seed-{options.seed}-steps-{options.steps}"
        table = pd.concat({x: saved(f"{folder}/{x}", partial(work, x)) for x in options.only})
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))


if __name__ == "__main__":
    main()
