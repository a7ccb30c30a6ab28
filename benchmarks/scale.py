"""Awkward stores: chunks by column, and one huge chunk.

python -m benchmarks.scale
"""

import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import parser, record
from benchmarks.speed.bench import write_copies

CLUSTER = "--workers", "2", "--memory-limit", "1GB"
# name: shape and chunks
STORES = {
    "by column": ((4_000_000, 64), (4_000_000, 1)),
    "one chunk": ((4_000_000, 64), (4_000_000, 64)),
}


def watch(source: Path, out: Path) -> dict[str, object]:
    """Run the command, and follow its journal and its processes' memory from outside."""
    command = [sys.executable, "-m", "filler_dist", "impute", source, out, "--method", "mean"]
    start, began, peaks = time.perf_counter(), None, dict[int, int]()
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*command, *CLUSTER, "--quiet"], **pipes) as job:
        while job.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in (job, *job.children()):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
                if began is None and any(out.glob(".filler/journals/*/stages/*.json")):
                    began = time.perf_counter() - start
            time.sleep(0.1)
        return {
            "seconds_to_first_task": began,
            "seconds": time.perf_counter() - start,
            "client_mb": round(peaks.pop(job.pid) / 1e6),
            "worker_mb": round(max(peaks.values()) / 1e6),
            "said": job.stderr.read().strip(),
        }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    for name in options.parse_args().stores:
        with tempfile.TemporaryDirectory() as folder:
            write_copies(source := Path(folder, "in.zarr"), *STORES[name])
            size = 4 * math.prod(STORES[name][0])
            record("scale", store=name, gigabytes=size / 1e9, **watch(source, Path(folder, "out")))


if __name__ == "__main__":
    main()
