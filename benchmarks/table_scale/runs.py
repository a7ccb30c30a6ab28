"""One measurement, in a process of its own, so that nothing else is running or held in memory.

Each first fills a tenth of the table, which warms it up.
"""

import compileall
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import filler_dist
from benchmarks.common import filler, peak_megabytes, summary_of, timed
from benchmarks.table_scale.data import Table

WORKERS = {"filler": 2, "filler, one worker": 1}  # of one thread each

Figures = dict[str, float]


def measure(tool: str, table: Table, target: Path) -> Figures:
    os.sync()  # or it would pay for what the last one wrote
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        figures = process.submit(_ours if tool in WORKERS else _peer, tool, table, target).result()
    size = sum(file.stat().st_size for file in table.files_in(target))
    return figures | {"output_mb": size / 1e6}


def whole_command(source: Path) -> Figures:
    """With its imports, from bytecode, as pip installs it."""
    compileall.compile_dir(Path(filler_dist.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        before = _cpu_of_children()
        run, seconds = timed(filler, "impute", source, Path(folder, "out.csv"), "--method=mean")
        summary_of(run)
        return {"seconds": seconds, "cpu_seconds": _cpu_of_children() - before}


def _ours(tool: str, table: Table, target: Path) -> Figures:
    """The scheduler and the nannies run in the client's process, and count as the client."""
    from distributed import Client

    from filler_dist import impute
    from filler_dist.cluster.local import local_cluster, share_out

    workers = share_out(2, None, [], cores=2)[: WORKERS[tool]]
    with local_cluster(workers) as cluster, Client(cluster) as client:

        def cpu() -> tuple[float, float]:
            return time.process_time(), sum(client.run(time.process_time).values())

        def peaks() -> tuple[float, float]:
            return peak_megabytes(), max(client.run(peak_megabytes).values())

        impute(table.tenth.path, target.with_stem("tenth"), method="mean", progress=False)
        small, before = peaks(), cpu()
        _, seconds = timed(impute, table.path, target, method="mean", progress=False)
        own, theirs = (now - then for now, then in zip(cpu(), before, strict=True))
        large = peaks()
    return {
        "seconds": seconds,
        "cpu_seconds": own + theirs,
        "client_cpu_percent": 100 * own / (own + theirs),
        "client_mb_at_tenth": small[0],
        "client_mb": large[0],
        "worker_mb_at_tenth": small[1],
        "worker_mb": large[1],
    }


def _peer(tool: str, table: Table, target: Path) -> Figures:
    from benchmarks.table_scale.peers import PEERS  # not into our client's memory

    PEERS[tool](table.tenth, target.with_stem("tenth"))
    small, before = peak_megabytes(), time.process_time()
    _, seconds = timed(PEERS[tool], table, target)
    return {
        "seconds": seconds,
        "cpu_seconds": time.process_time() - before,
        "mb_at_tenth": small,
        "mb": peak_megabytes(),
    }


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
