"""How long `filler impute` takes to fit and fill a table of 16 columns with 30% gaps.

    python -m benchmarks.million [--rows N] [--distinct N] [--no-donors]

The columns are smooth functions of four hidden numbers. With few `--distinct` rows, which then
repeat, donors are sure to be used.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import filler, record, summary_of, timed

COLUMNS, HIDDEN, FACTORS = 16, 0.3, 4


def table(rows: int, distinct: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    smooth = np.sin(rng.normal(size=(distinct, FACTORS)) @ rng.normal(0, 0.6, (FACTORS, COLUMNS)))
    return (smooth + 0.1 * rng.normal(size=smooth.shape))[rng.permutation(rows) % distinct]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--distinct", type=int, help="the default is all")
    parser.add_argument("--no-donors", action="store_true")
    options = parser.parse_args()
    truth = table(options.rows, distinct := options.distinct or options.rows)
    gaps = np.random.default_rng(1).random(truth.shape) < HIDDEN
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        pd.DataFrame(np.where(gaps, np.nan, truth)).add_prefix("x").to_parquet(source)
        run, seconds = timed(filler, "impute", source, out, *["--no-donors"] * options.no_donors)
        donors = summary_of(run)["fits"][0].get("donors")
        misses = (pd.read_parquet(out).to_numpy() - truth) / truth.std(axis=0)
    error = float(np.sqrt(np.mean(misses[gaps] ** 2)))
    record(
        "million", rows=len(truth), distinct=distinct, donors=donors, error=error, seconds=seconds
    )


if __name__ == "__main__":
    main()
