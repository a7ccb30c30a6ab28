"""How well series are filled: error against peers on the same gaps, and what intervals cover.

    python -m benchmarks.series --data DIR [--only CASE ...] [--methods NAME ...] [--seed N]

Each result is saved as it comes, and a second run does only what is left. Several processes may
run at once, and share the work. With `--methods` and no name, it only prints what is saved. Delete
a method's folder in benchmarks/results/series to measure it again.
"""

import fcntl
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import common, series_peers
from benchmarks.series_cases import CONSTANTS, FIVE, TSI_MASKS, Case, cases
from filler_dist import Imputer

RESULTS = common.RESULTS / "series"
OURS, PEERS = "default", ("linear", "smoother", "trees", "rows")
Z = 1.645
LENGTHS = {"1-3": (1, 3), "4-24": (4, 24), "over 24": (25, np.inf)}
# TSI-Bench's MAE on ETTh1: of interpolation within windows, and the best of its 28 methods.
PUBLISHED = pd.DataFrame(
    {"published linear": [0.197, 0.267, 0.722, 0.527], "best": [0.144, 0.223, 0.558, 0.401]},
    TSI_MASKS,
)

Figures = dict[str, float]


def methods_for(name: str) -> tuple[str, ...]:
    return ("linear", OURS) if name.startswith(("tsi", "icu")) else (*PEERS, OURS)


def measure(case: Case, method: str, seed: int) -> Figures:
    if method not in (OURS, "rows"):
        scores = (case.values - case.centre) / case.unit
        further = case.labels if method == "linear" else case.day
        filled = getattr(series_peers, method)(scores, further)
        return errors(case, filled * case.unit + case.centre)
    if method == "rows":
        imputer = Imputer(time="none", random_state=seed, progress=False)
        return errors(case, imputer.fit_transform(case.frame[case.columns]).to_numpy())

    imputer = Imputer(**case.options, random_state=seed, progress=False)
    frame, std = imputer.fit_transform(case.frame, return_std=True)
    filled = frame[case.columns].to_numpy(float)
    figures = errors(case, filled) | coverage(case, filled, std.reindex(columns=case.columns))
    if set(CONSTANTS) <= set(frame):
        levels = frame.groupby(case.group)[CONSTANTS].nunique(dropna=False)
        figures["varying"] = (levels > 1).any(axis=1).sum()
    return figures


def errors(case: Case, filled: np.ndarray) -> Figures:
    """A gap that stays counts as filled with the mean."""
    scored, left = ~np.isnan(case.truth), np.isnan(filled)
    misses = ((np.where(left, case.centre, filled) - case.truth) / case.unit)[scored]
    rmse, mae = np.sqrt(np.square(misses).mean()), np.abs(misses).mean()
    return {"rmse": rmse, "mae": mae, "left": left[scored].sum()}


def coverage(case: Case, filled: np.ndarray, std: pd.DataFrame) -> Figures:
    lengths, figures = gap_lengths(case), {}
    covered = np.abs(filled - case.truth) <= Z * std.to_numpy(float)
    for name, (least, most) in LENGTHS.items():
        cells = ~np.isnan(case.truth + std.to_numpy(float)) & (least <= lengths) & (lengths <= most)
        figures |= {f"cells {name}": cells.sum(), f"covered {name}": covered[cells].sum()}
    return figures


def gap_lengths(case: Case) -> np.ndarray:
    """Of the run that each cell lies in, with the series' own gaps."""
    gaps, labels = np.isnan(case.values).T, case.labels
    begins = np.ones(gaps.shape, bool)
    begins[:, 1:] = (gaps[:, 1:] != gaps[:, :-1]) | (labels[1:] != labels[:-1])
    runs = begins.cumsum()
    return np.bincount(runs)[runs].reshape(gaps.shape).T


def run(path: Path, load: Callable[[], Case], method: str, seed: int) -> None:
    """Unless it is done, or another process is at it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        if not path.exists():
            figures, seconds = common.timed(measure, load(), method, seed)
            draft = path.with_suffix(".draft")
            draft.write_text(json.dumps(figures | {"seconds": seconds}, default=float))
            draft.replace(path)
            print(f"{path.stem}, {method}: RMSE {figures['rmse']:.3f}, {seconds:.0f} s", flush=True)


def show(title: str, table: pd.DataFrame) -> None:
    if not (table := table.dropna(how="all")).empty:
        print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format, na_rep='')}")


def report(names: list[str], saved: dict[tuple[str, str], Figures]) -> None:
    def table(figure: str) -> pd.DataFrame:
        cells = {
            x: [saved.get((name, x), {}).get(figure) for name in names] for x in (*PEERS, OURS)
        }
        return pd.DataFrame(cells, names, dtype=float)

    rmse, mae = table("rmse"), table("mae")
    rmse["over the best peer"] = ratios = rmse[OURS] / rmse[list(PEERS)].min(axis=1)
    five = [name for name in names if name.startswith(FIVE) and name != "aqi36-real"]
    show("RMSE. Target: a geometric mean of at most 0.92, and none above 1", rmse.loc[five])
    if len(known := ratios[five].dropna()):
        mean, complete = np.exp(np.log(known).mean()), rmse.loc[five].notna().all(axis=1).sum()
        print(
            f"geometric mean {mean:.3f}, worst {known.max():.3f}; {complete} of 10 have all peers"
        )
    show("RMSE. Target: at most 0.95", rmse.filter(regex="los_loop|real", axis=0))
    icu = rmse.loc[["icu"]].dropna(axis=1)
    icu["stays in which a constant varies"] = table("varying")[OURS]
    show("RMSE. Target: at most 0.82, and no such stay", icu)
    for setting, target in (("whole", "at most 0.70"), ("windows", "three below 1")):
        own = mae.loc[[f"tsi_{setting}-{mask}" for mask in TSI_MASKS], ["linear", OURS]]
        own = own.set_axis(TSI_MASKS).dropna(how="all").join(PUBLISHED)
        own["over the best"] = own[OURS] / own["best"]
        show(f"MAE under TSI-Bench's masks, {setting}. Target: {target}", own)

    cells, covered = (
        pd.DataFrame({length: table(f"{kind} {length}")[OURS] for length in LENGTHS})
        for kind in ("cells", "covered")
    )
    for counts in (cells, covered):
        pooled = counts.loc[five].sum(), counts.sum()
        counts.loc["five series, pooled"], counts.loc["all, pooled"] = pooled
    shares = (covered / cells).where(cells >= 100)
    show("Coverage of 90% intervals by the gap's steps. Target: 0.86 to 0.94", shares)
    show("Scored cells that were left missing", table("left").replace(0, np.nan))
    show("Seconds", table("seconds"))


def main() -> None:
    parser = common.parser(__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names start so")
    parser.add_argument("--methods", nargs="*", default=[*PEERS, OURS], choices=[*PEERS, OURS])
    parser.add_argument("--seed", type=int, default=0, help="of the gaps and the fits")
    options = parser.parse_args()
    if options.methods and options.data is None:
        parser.error("--data is needed: these series are not downloaded")

    def path(name: str, method: str) -> Path:
        return RESULTS / method / f"seed-{options.seed}" / f"{name}.json"

    loaders = cases(options.data, options.seed)
    for name in (name for name in loaders if name.startswith(tuple(options.only))):
        load = cache(loaders[name])
        for method in (method for method in options.methods if method in methods_for(name)):
            run(path(name, method), load, method, options.seed)
    paths = {(name, x): path(name, x) for name in loaders for x in methods_for(name)}
    report(
        list(loaders), {key: json.loads(x.read_text()) for key, x in paths.items() if x.exists()}
    )


if __name__ == "__main__":
    main()
