"""How long `Imputer.transform` takes for one row, on one thread: python -m benchmarks.serving"""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.common import parser, record
from filler_dist import Imputer
from filler_dist.methods.nn.devices import torch_threads

ROWS = 5000  # a small table then gets its largest mixtures
WIDE_ROWS = 500  # a wide table's network has one size
STEPS = 20  # the time of a fill does not depend on how well the network is trained
LIBRARIES: dict[str, Callable[[pd.DataFrame], Any]] = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "Arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}


def table(numbers: int, categories: int = 0, rows: int = ROWS) -> pd.DataFrame:
    """Correlated columns with a fifth of their cells missing. Every third has whole numbers."""
    rng = np.random.default_rng(0)
    width = numbers + categories
    values = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, width))
    values += rng.normal(0, 0.3, values.shape)
    columns = {f"x{n}": values[:, n].round(2 if n % 3 else 0) for n in range(numbers)}
    for n in range(categories):
        levels = np.digitize(values[:, numbers + n], [-1, 0, 1])
        columns[f"kind{n}"] = np.array(["north", "east", "south", "west"])[levels]
    return pd.DataFrame(columns).mask(rng.random(values.shape) < 0.2)


def single_rows(data: Any, places: np.ndarray) -> Iterator[Any]:
    return (data[place : place + 1] for place in places.tolist())


def median_milliseconds(imputer: Imputer, rows: Iterator[Any]) -> float:
    imputer.transform(next(rows))  # loads the network, and lays these columns out
    times = []
    for row in rows:
        start = time.process_time()
        imputer.transform(row)
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def measure(frame: pd.DataFrame, count: int) -> None:
    imputer = Imputer(steps=STEPS, progress=False).fit(frame)
    with_gaps = np.flatnonzero(frame.isna().any(axis=1))[:count]
    inputs = {name: convert(frame) for name, convert in LIBRARIES.items()}
    numbers = frame.select_dtypes("number").shape[1]
    columns = {"numbers": numbers, "categories": frame.shape[1] - numbers}
    if not columns["categories"]:
        inputs["NumPy"] = frame.to_numpy()
    for name, data in inputs.items():
        figure = median_milliseconds(imputer, single_rows(data, with_gaps))
        record("serving", **columns, input=name, milliseconds=figure)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=100, help="how many are served, one by one")
    count = options.parse_args().rows
    with threadpool_limits(1), torch_threads(1):
        for frame in (table(10, 3), table(574, 0, WIDE_ROWS), table(560, 14, WIDE_ROWS)):
            measure(frame, count)


if __name__ == "__main__":
    main()
