"""How many requests a job makes of a real S3 server, and that fewer give the same answers."""

import re
import uuid
from collections import Counter
from itertools import product

import numpy as np
import pytest
import xarray as xr
import zarr

from benchmarks.speed import latency
from benchmarks.speed.proxy import delaying
from filler_dist.storage import objects
from filler_dist.storage.paths import absolute
from filler_dist.storage.zarr_store import PathStore
from tests.support.helpers import curve, hide, mean_filled

# The lease's beats and looks, and the saving of progress, go by the clock.
BY_CLOCK = re.compile(r"/leases/.*(beat|\.json)$|/stages/")


@pytest.fixture(scope="module")
def proxy(s3):
    with delaying(s3.endpoint) as proxy:
        yield proxy


@pytest.fixture
def reach(s3, proxy):
    return {"storage_options": s3.storage_options | {"endpoint_url": proxy.endpoint}}


@pytest.fixture
def root(s3, reach):
    return absolute(s3.url(uuid.uuid4().hex), reach["storage_options"])


def test_a_block_takes_a_request_for_each_chunk_and_the_job_few_more(
    impute, root, reach, proxy, tune
):
    tune(block_rows=100)
    others = []
    for blocks in (2, 24):
        gappy, source, out = hide(curve(100 * blocks)), f"{root}/{blocks}", f"{root}/{blocks}.zarr"
        zarr.create_array(source, data=gappy, chunks=(100, 8), **reach)
        proxy.take_requests()
        impute(source, out, **reach)
        requests = [x for x in proxy.take_requests() if not BY_CLOCK.search(x.target)]
        chunks = Counter(x.method for x in requests if re.search(r"/c/\d+/0$", x.target))
        assert chunks == {"GET": 2 * blocks, "PUT": 2 * blocks}  # two passes, and two arrays
        others.append(len(requests) - chunks.total())
        np.testing.assert_array_equal(xr.open_zarr(out, **reach)["data"], mean_filled(gappy))
    assert max(others) <= 60


@pytest.mark.parametrize("is_deep", [False, True])
def test_one_listing_answers_as_the_server_does(root, proxy, is_deep):
    names = {"a", "ab", "b/a", "b/ab/a", "c d/é"}
    for name in names:
        objects.write(root / name, name.encode())
    parts = ["a", "ab", "b", "c d", "é"]
    paths = [root.joinpath(*x) for depth in range(3) for x in product(parts, repeat=depth)]

    def answers():
        return [
            (objects.describe(x), objects.children(x), set(objects.walk(x)), objects.exists(x))
            for x in paths
        ]

    expected = answers()
    assert {str(x) for x, found in zip(paths, expected, strict=True) if found[0]} == {
        f"{root}/{name}" for name in names - {"b/ab/a"}
    }
    proxy.take_requests()
    with objects.listed(root, is_deep=is_deep):
        assert objects.children(root) == ["a", "ab", "b", "c d"]
        assert objects.read(root / "new") is None
        assert answers() == expected
        assert (len(proxy.take_requests()) == 2) == is_deep


def test_a_listing_ends_with_any_write_and_a_long_one_is_not_trusted(root, tmp_path):
    for number, written in enumerate([root / "other", tmp_path / "local"]):
        with objects.listed(root):
            root.fs.pipe_file(f"{root.path}/{number}", b"x")
            objects.write(written, b"")
            assert objects.read(root / str(number)) == b"x"
    root.fs.pipe({f"{root.path}/a{n}": b"" for n in range(1001)})
    with objects.listed(root):
        assert objects.describe(root / "other")


def test_a_chunk_of_a_shard_takes_two_requests(root, reach, proxy):
    values = curve(200)
    zarr.create_array(str(root), data=values, chunks=(50, 8), shards=(200, 8), **reach)
    array = zarr.open_array(PathStore(root), mode="r")
    proxy.take_requests()
    np.testing.assert_array_equal(array[50:100], values[50:100])
    assert [x.method for x in proxy.take_requests()] == ["GET", "GET"]


def test_an_object_that_comes_in_several_parts_is_whole(s3):
    options = s3.storage_options | {"default_block_size": 1000}
    path, data = absolute(s3.url(uuid.uuid4().hex), options), np.random.default_rng(0).bytes(3500)
    objects.write(path, data)
    assert objects.read(path) == data


def test_the_benchmark_runs(tmp_path):
    found = list(latency.lines(tmp_path, 0.01, 1))
    assert [line.met is not None for line in found] == [False, True, False, False, False, False]
