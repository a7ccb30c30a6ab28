"""The store that Zarr reads and writes through, under each of Zarr's codec pipelines."""

import numpy as np
import pytest
import zarr
from zarr.core import codec_pipeline

from filler_dist import JobError
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.zarr_store import PathStore

VALUES = np.arange(1.0, 25).reshape(6, 4)
PIPELINES = [
    n for n in ("BatchedCodecPipeline", "FusedCodecPipeline") if hasattr(codec_pipeline, n)
]


@pytest.mark.parametrize("shards", [None, (4, 4)])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_every_write_goes_through_the_lease(tmp_path, out, pipeline, shards):
    (lease := Lease(tmp_path / "lease")).folder.mkdir()
    lease.path.touch()
    with zarr.config.set({"codec_pipeline.path": f"{codec_pipeline.__name__}.{pipeline}"}):
        store = PathStore(out, writable=True, lease=lease)
        array = zarr.create_array(store, shape=(6, 4), dtype="f8", chunks=(2, 2), shards=shards)
        array[:3], array[3:] = VALUES[:3], VALUES[3:]
        np.testing.assert_array_equal(zarr.open_array(PathStore(out), mode="r")[1:], VALUES[1:])
        lease.path.unlink()
        objects.remove_tree(lease.folder)
        with pytest.raises(JobError, match="lease"):
            array[:] = -1
    np.testing.assert_array_equal(zarr.open_array(out, mode="r")[:], VALUES)
