"""A small table in partitions."""

import numpy as np
import pandas as pd

from filler_dist.storage import objects
from tests.support.helpers import curve, hide

_GAPPY = hide(curve(200, 3).astype(float), 0.2).round(3)
_KINDS = np.where(np.isnan(_GAPPY[:, 2]), None, np.where(np.arange(200) % 3, "low", "high"))
FRAME = pd.DataFrame({"id": range(200), "x": _GAPPY[:, 0], "y": _GAPPY[:, 1], "kind": _KINDS})
# In the table's order. The first has several pieces.
FILES = {
    "year=2020/part-2": slice(130),
    "year=2020/part-10": slice(130, 150),
    "year=2021/part-0": slice(150, 200),
}


def filled_frame():
    return FRAME.fillna({"x": FRAME["x"].mean(), "y": FRAME["y"].mean(), "kind": "low"})


def write_lake(folder, kind, files=FILES, frame=FRAME):
    for name, rows in files.items():
        if kind == "csv":
            data = frame[rows].to_csv(index=False).encode()
        else:
            data = frame[rows].to_parquet(index=False, row_group_size=25, compression="zstd")
        objects.write(folder / f"{name}.{kind}", data)
    return folder
