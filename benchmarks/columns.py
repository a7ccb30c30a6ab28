"""Large categories, dates, one-hot groups and constraints, on generated tables."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import record
from filler_dist import Imputer

HIDDEN = 0.2


def houses(kind: str, seed: int, rows: int = 12_000, postcodes: int = 2_000) -> pd.DataFrame:
    """A price that depends on the postcode: alone, beside the area, or in proportion to it."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(10, postcodes + 10) if kind == "skewed" else np.ones(postcodes)
    code = rng.choice(postcodes, rows, p=shares / shares.sum())
    level, (size, noise) = rng.normal(size=postcodes)[code], rng.normal(size=(2, rows))
    price = {
        "alone": 300 + 80 * level + 20 * noise,
        "with area": 300 + 80 * level + 40 * size + 20 * noise,
        "skewed": 300 * np.exp(0.5 * level + 0.25 * size + 0.15 * noise),
    }[kind]
    number = 10_000 + rng.permutation(max(postcodes, 90_000))[code]
    return pd.DataFrame({"postcode": number, "area": 100 + 20 * size, "price": price}).round(1)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(postcode="P" + table.postcode.astype(str))


def hide(table: pd.DataFrame, columns: list[str], seed: int = 0) -> pd.DataFrame:
    """The same rows of all the columns."""
    rows = np.random.default_rng([seed, 1]).random(len(table)) < HIDDEN
    return table.assign(**{name: table[name].mask(rows) for name in columns})


def fill(gappy: pd.DataFrame, **options: object) -> pd.DataFrame:
    """With donors, as a job that fits and fills has them."""
    return Imputer(progress=False, **{"donors": True} | options).fit_transform(gappy)


def rmse(filled: pd.Series, gappy: pd.Series, truth: pd.Series) -> float:
    return float(np.sqrt(((filled - truth)[gappy.isna()] ** 2).mean()))


def by_postcode(gappy: pd.DataFrame) -> pd.Series:
    return gappy.groupby("postcode").price.transform("mean").fillna(gappy.price.mean())


def postcodes() -> None:
    runs = [("alone", 0), ("alone", 1), ("alone", 2), ("with area", 3), ("skewed", 4)]
    for kind, seed in runs:
        truth = houses(kind, seed)
        truth = truth if seed % 2 else as_text(truth)
        gappy = hide(truth, ["price"], seed)
        rivals = {"postcode_mean": by_postcode(gappy), "guided": fill(gappy).price}
        errors = {name: rmse(x, gappy.price, truth.price) for name, x in rivals.items()}
        record("columns", price=kind, postcodes="integers" if seed % 2 else "text", **errors)


def many_levels() -> None:
    """With fewer steps than the default, which would take most of the time."""
    truth = as_text(houses("with area", 0, rows=600_000, postcodes=100_000))
    gappy = hide(hide(truth, ["price"]), ["postcode"], seed=1)
    start = time.process_time()
    imputer = Imputer(progress=False, steps=200, donors=True).fit(gappy)
    fitted = time.process_time()
    filled = imputer.transform(gappy)
    seconds = {"fit_seconds": fitted - start, "fill_seconds": time.process_time() - fitted}
    with tempfile.TemporaryDirectory() as folder:
        imputer.save(path := Path(folder) / "model.safetensors")
        size = path.stat().st_size
    record(
        "columns",
        levels=gappy.postcode.nunique(),
        postcode_mean=rmse(by_postcode(gappy), gappy.price, truth.price),
        guided=rmse(filled.price, gappy.price, truth.price),
        own_levels=bool(filled.postcode.isin(gappy.postcode.dropna()).all()),
        model_megabytes=size / 1e6,
        **seconds,
    )


def dates() -> None:
    """Sales at random times of three years. The noise is 1."""
    rng = np.random.default_rng(0)
    when = pd.Timestamp("2021") + pd.to_timedelta(rng.integers(0, 3 * 365 * 24, 4_000), "h")
    size, noise = rng.normal(size=(2, len(when)))
    trend, season = (when - when.min()).days / 365, np.sin(2 * np.pi * when.day_of_year / 365)
    sales = trend + 2 * season + 2 * (when.day_of_week > 4) + 2 * when.hour.isin(range(9, 18))
    columns = {"sold": when.strftime("%d/%m/%Y %H:%M"), "size": size, "sales": sales + size + noise}
    gappy = hide(truth := pd.DataFrame(columns), ["sales"])
    seen = gappy.dropna()
    line = pd.Series(np.polyval(np.polyfit(seen["size"], seen.sales, 1), size))
    rivals = {"without_date": line, "guided": fill(gappy).sales}
    record("columns", **{name: rmse(x, gappy.sales, truth.sales) for name, x in rivals.items()})


def one_hot() -> None:
    """Six colours, which two numbers hint at. A row loses the whole group."""
    rng = np.random.default_rng(0)
    code = rng.choice(6, 2_000, p=[0.3, 0.25, 0.15, 0.15, 0.1, 0.05])
    numbers = 1.5 * rng.normal(size=(6, 2))[code] + rng.normal(size=(len(code), 2))
    table = pd.DataFrame(numbers, columns=["x", "y"]).assign(colour=np.array([*"abcdef"])[code])
    gappy = hide(table, ["colour"])
    rows = gappy.colour.isna()
    record("columns", colours="a category", right=(fill(gappy).colour == table.colour)[rows].mean())
    for drop_first in (False, True):
        truth = pd.get_dummies(table, drop_first=drop_first, dtype=float)
        group = list(truth.columns[2:])
        filled = fill(hide(truth, group))[group][rows]
        record(
            "columns",
            colours="drop_first" if drop_first else "one-hot",
            right=(filled == truth[group][rows]).all(axis=1).mean(),
            valid=filled.sum(axis=1).isin([1, 0] if drop_first else [1]).mean(),
        )


def constraints() -> None:
    """A total, shares of 100 and two times in order, among which each cell may be hidden."""
    rng = np.random.default_rng(0)
    a, b = rng.gamma(2, 50, (2, 2_000)).round(2)
    start = rng.uniform(0, 1000, len(a)).round()
    truth = pd.DataFrame((100 * rng.dirichlet([2, 3, 5], len(a))).round(1), columns=[*"xyz"])
    end = start + rng.poisson(2, len(a))
    truth = truth.assign(a=a, b=b, total=(a + b).round(2), start=start, end=end)
    gaps = pd.DataFrame(rng.random(truth.shape) < HIDDEN, columns=truth.columns)
    filled = fill(truth.mask(gaps))
    equations = {
        "total": (["a", "b", "total"], filled.a + filled.b - filled.total),
        "shares": ([*"xyz"], filled.x + filled.y + filled.z - 100),
    }
    for name, (columns, off) in equations.items():
        count, misses = gaps[columns].sum(axis=1), (filled - truth)[columns].abs().max(axis=1)
        worst = {
            "worst_single_gap": misses[count == 1].max(),
            "worst_sum": off[count > 0].abs().max(),
        }
        record("columns", equation=name, **worst)
    record("columns", rows_out_of_order=int((filled.start > filled.end).sum()))


CASES = {case.__name__: case for case in (postcodes, many_levels, dates, one_hot, constraints)}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    for name in options.parse_args().only:
        CASES[name]()


if __name__ == "__main__":
    main()
