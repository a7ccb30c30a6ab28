"""A Blosc chunk that is cut short is refused, also where Zarr does the reading."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec

from filler_dist import JobError
from filler_dist.io.zarr import chunks

# Blosc stores noise as it is, so nothing but the length can show the damage.
NOISE = np.random.default_rng(0).integers(0, 2**31, (8, 8), "i4")
WHOLE = (slice(None),) * 2
FORMS = {
    "format 3": {"compressors": BloscCodec()},
    "through numcodecs": {"compressors": {"name": "numcodecs.blosc", "configuration": {}}},
    "format 2": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "after a filter": {
        "zarr_format": 2,
        "filters": numcodecs.Delta("i4"),
        "compressors": numcodecs.Blosc(),
    },
    "as a filter": {"zarr_format": 2, "filters": numcodecs.Blosc(), "compressors": None},
    "in a shard": {
        "serializer": ShardingCodec(
            chunk_shape=(4, 4), codecs=[BytesCodec(), BloscCodec()], index_location="start"
        ),
        "compressors": None,
    },
}


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not")
@pytest.mark.parametrize("form", FORMS)
def test_a_whole_chunk_is_read_and_a_short_one_refused(form):
    held = {}
    array = zarr.create_array(held, data=NOISE, chunks=NOISE.shape, **FORMS[form])
    described = array.metadata.to_dict()
    np.testing.assert_array_equal(chunks.read("x", array, WHOLE), NOISE)

    key = array.metadata.encode_chunk_key((0, 0))
    held[key] = held[key][:-4]
    with pytest.raises(JobError, match="cut short"):
        chunks.read("x", array, (slice(4, 8),) * 2)
    assert array.metadata.to_dict() == described
