"""`mean` with its input, output and journal on S3, with and without a delay in each request.

The server is SeaweedFS, on loopback, and shares the machine's cores with the job.
"""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from distributed import Client

from benchmarks.common import timed
from benchmarks.speed import data
from benchmarks.speed.bench import CHUNK_ROWS, filler_job, pinned_cluster
from benchmarks.speed.proxy import Proxy, delaying
from benchmarks.speed.rounds import in_turns
from benchmarks.speed.table import Line
from filler_dist.storage import objects
from filler_dist.storage.paths import AnyPath, absolute
from tests.services.seaweed import S3, seaweed

DELAY_SECONDS, TARGET = 0.05, 1.3
ROW_BYTES = data.SIDE**2 * 4
NO_SERVER = "`weed` is not on the PATH: `make test-s3` puts it into .tools/seaweedfs/bin"


class Case(NamedTuple):
    """A store that repeats some chunks."""

    chunk_rows: int
    distinct: int
    copies: int

    @property
    def chunks(self) -> int:
        return self.distinct * self.copies

    @property
    def title(self) -> str:
        size = self.chunk_rows * ROW_BYTES
        return f"{self.chunks * size / 1e9:.2g} GB in chunks of {size / 1e6:.2g} MB"


LARGE, SMALL, TINY = Case(CHUNK_ROWS, 2, 40), Case(320, 32, 10), Case(100, 1, 1)


@dataclass
class Bucket:
    s3: S3
    proxy: Proxy
    client: Client
    images: np.ndarray
    requests: dict[Case, int] = field(default_factory=dict)  # of the latest job

    def source(self, case: Case) -> AnyPath:
        return self._path("-".join(map(str, case)) + ".zarr")

    def upload(self, case: Case) -> None:
        stored: dict[str, Any] = {}
        rows, chunk = self._rows(case), (case.chunk_rows, data.SIDE, data.SIDE)
        shape = len(rows) * case.copies, *chunk[1:]
        zarr.create_array(stored, shape=shape, chunks=chunk, dtype="f4")[: len(rows)] = rows
        stored |= {f"c/{n}/0/0": stored[f"c/{n % case.distinct}/0/0"] for n in range(case.chunks)}
        objects.each(lambda x: objects.write(self.source(case) / x, stored[x].to_bytes()), stored)

    def seconds(self, case: Case, delay: float) -> float:
        out, self.proxy.delay.value = self._path(f"{uuid.uuid4().hex}.zarr"), delay
        options = self.s3.storage_options | {"endpoint_url": self.proxy.endpoint}
        job = partial(filler_job, method="mean", storage_options=options)
        seconds = timed(job, self.client, str(self.source(case)), str(out))[1]
        self.requests[case] = len(self.proxy.take_requests())
        self._check(case, out / "data")
        objects.remove_tree(out)
        return seconds

    def _check(self, case: Case, path: AnyPath) -> None:
        """What is timed must have done the work, up to its last chunk."""
        array = zarr.open_array(str(path), mode="r", storage_options=self.s3.storage_options)
        rows = self._rows(case)
        given = rows[-case.chunk_rows :]
        expected = np.where(np.isnan(given), np.nanmean(rows, axis=0, dtype="f8"), given)
        np.testing.assert_allclose(array.blocks[case.chunks - 1], expected, atol=1e-6)
        if (found := sum(1 for _ in objects.walk(path / "c"))) != case.chunks:
            raise RuntimeError(f"`mean` wrote {found} of {case.chunks} chunks.")

    def _rows(self, case: Case) -> np.ndarray:
        return self.images[: case.distinct * case.chunk_rows]

    def _path(self, name: str) -> AnyPath:
        """Past the proxy."""
        return absolute(self.s3.url(name), self.s3.storage_options)


def lines(folder: Path, size: float, rounds: int) -> Iterator[Line]:
    target = f"at most {TARGET}"
    if not shutil.which("weed"):
        yield Line("`mean` on S3", "not measured", NO_SERVER, target)
        return
    large, small = (x._replace(copies=max(1, round(x.copies * size))) for x in (LARGE, SMALL))
    titles = {large: large.title, small: small.title, TINY: f"{TINY.chunk_rows} rows"}
    images = data.gappy_images(max(x.distinct * x.chunk_rows for x in titles), seed=3)
    with seaweed() as s3, delaying(s3.endpoint) as proxy, pinned_cluster(2) as client:
        bucket, warming = Bucket(s3, proxy, client, images), large._replace(copies=2)
        for case in {*titles, warming}:
            bucket.upload(case)
        bucket.seconds(warming, DELAY_SECONDS)
        for case, title in titles.items():
            trials = {x: partial(bucket.seconds, case, x) for x in (0, DELAY_SECONDS)}
            without, delayed = in_turns(trials, rounds).values()
            ratio, what = delayed / without, f"`mean` on S3, {title}, 2 workers"
            yield Line(what, f"{without:.2f} s", f"about {bucket.requests[case]:,} requests")
            line = Line(
                f"The same, with {DELAY_SECONDS * 1000:.0f} ms added to each request",
                f"{delayed:.2f} s",
                f"{ratio:.2f} times as long",
            )
            is_judged = case == large
            yield line._replace(target=target, met=ratio.median <= TARGET) if is_judged else line
