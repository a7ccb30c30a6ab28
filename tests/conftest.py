import os

# Before torch is imported: the tests' processes share two cores, and must not spin on them.
os.environ["OMP_WAIT_POLICY"] = "passive"
# Dask's profiler would only take time from them.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
# A worker that a test leaves without S3 credentials must not ask a cloud's metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

from contextlib import ExitStack
from functools import partial

import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

import filler_dist
from filler_dist.cluster.local import WORKER_ENVIRONMENT
from tests.support.helpers import tuned

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def client():
    """A real cluster of two worker processes. It is not the default, so tests can do without."""
    os.environ.update({name: str(value) for name, value in WORKER_ENVIRONMENT.items()})
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="2GB",
            env={"CUDA_VISIBLE_DEVICES": ""},
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def impute(client):
    """`impute` on that cluster, with `mean` unless a model or another method is given."""

    def run(source, target, **options):
        method = {} if "model" in options else {"method": "mean"}
        return filler_dist.impute(source, target, client=client, progress=False, **method | options)

    return run


@pytest.fixture(scope="session")
def fit(client):
    return partial(filler_dist.fit, client=client, progress=False)


@pytest.fixture(scope="session")
def inspect(client):
    return partial(filler_dist.inspect, client=client, progress=False)


@pytest.fixture(scope="session")
def verify(client):
    return partial(filler_dist.verify, client=client, progress=False)


@pytest.fixture
def tune():
    """Sets fields of `Tuning`, such as the size of a block, for the rest of the test."""
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(tuned(**values))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"
