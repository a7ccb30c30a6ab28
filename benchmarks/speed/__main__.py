"""Check the methods against float32, then time them in memory and from store to store.

It makes its own data, needs the `benchmarks` extra and a quiet machine, and takes under eight
minutes on two cores. The tables go to stdout, and each line to stderr as soon as it is known.
"""

import argparse
import importlib.util
import tempfile
import time
from pathlib import Path

HALVES = ("memory", "stores")


def main() -> None:
    options = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    options.add_argument("--only", choices=HALVES, help="one of the two tables")
    options.add_argument("--folder", type=Path, help="on the disk to measure; needs 1 GB")
    given, start = options.parse_args(), time.perf_counter()
    if given.only != "memory" and not importlib.util.find_spec("dask_ml"):
        options.error('dask-ml is missing: pip install ".[benchmarks]"')
    if given.folder and not given.folder.is_dir():
        options.error(f"--folder {given.folder} is no folder")

    # Each worker imports this module anew, and should not load torch for that.
    from benchmarks.speed import in_memory, machine, stores, table

    print(machine.describe(), flush=True)
    models = in_memory.fit_models()
    if given.only != "stores":
        table.show("In memory", in_memory.lines(models), start)
    if given.only != "memory":
        with tempfile.TemporaryDirectory(prefix="filler-speed-", dir=given.folder) as folder:
            written = stores.Stores.write(Path(folder), models)
            table.show("Store to store", stores.on_cpu(written), start)
    print(f"\nThe benchmark took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
