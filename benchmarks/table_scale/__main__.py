"""A mean fill of large tables by filler, DuckDB and polars, on the same two cores.

    python -m benchmarks.table_scale --data DIR

The tools take turns, and their first outputs must agree. It needs Linux, and 5 GB in DIR.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import record
from benchmarks.table_scale.agreement import Digest
from benchmarks.table_scale.data import FILES, WIDE_SHAPE, Table, make_wide
from benchmarks.table_scale.peers import CORES, PEERS
from benchmarks.table_scale.report import ALONE, OURS, Results, report
from benchmarks.table_scale.runs import Figures, measure, whole_command

# Each part's format, and whether it is a folder.
TABLES = {"parquet": ("parquet", True), "csv-one": ("csv", False), "csv-many": ("csv", True)}
WIDE = "wide"


def take_turns(table: Table, tools: list[str], repeat: int) -> Iterator[tuple[str, Figures]]:
    """Each repeat begins with another tool."""
    digests, first = {}, repeat % len(tools)
    for tool in tools[first:] + tools[:first]:
        with tempfile.TemporaryDirectory(dir=table.home) as folder:
            figures = measure(tool, table, target := Path(folder, f"out{table.suffix}"))
            if not repeat and tool != ALONE:
                digests[tool] = Digest.of(table, target)
                if not digests[tool].agrees_with(digests[OURS]):
                    raise RuntimeError(f"The outputs for {table.path} differ: {digests}")
        yield tool, figures


def run(args: argparse.Namespace, home: Path) -> Results:
    rows, results = {"parquet": args.parquet_rows, "csv": args.csv_rows}, Results()
    tables = {
        part: Table(home, kind, is_folder, -(-rows[kind] // FILES))
        for part, (kind, is_folder) in TABLES.items()
        if part in args.parts
    }
    for table in tables.values():
        table.make()
        table.tenth.make()
    for repeat in range(args.repeats):
        for part in args.parts:
            if part == WIDE:
                size, runs = WIDE_SHAPE[0], [(OURS, whole_command(make_wide(home)))]
            else:
                tools = [OURS, *PEERS, *[ALONE] * (part in args.one_worker)]
                size, runs = tables[part].rows, take_turns(tables[part], tools, repeat)
            for tool, figures in runs:
                record("table_scale", part=part, rows=size, tool=tool, **figures)
                results.setdefault(part, defaultdict(list))[tool].append(figures)
    return results


def main() -> None:
    options, parts = argparse.ArgumentParser(description=__doc__), [*TABLES, WIDE]
    options.add_argument("--data", type=Path, help="where the tables are kept between runs")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options.add_argument(
        "--one-worker", nargs="*", choices=TABLES, default=["parquet"], help="parts to time so too"
    )
    options.add_argument("--parquet-rows", type=int, default=30_000_000)
    options.add_argument("--csv-rows", type=int, default=10_000_000)
    options.add_argument("--repeats", type=int, default=3)
    args = options.parse_args()
    # Every process inherits these.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    os.environ["POLARS_MAX_THREADS"] = str(CORES)
    with tempfile.TemporaryDirectory() as passing:
        (home := (args.data or Path(passing)).resolve()).mkdir(parents=True, exist_ok=True)
        print(*report(run(args, home)), sep="\n")


if __name__ == "__main__":
    main()
