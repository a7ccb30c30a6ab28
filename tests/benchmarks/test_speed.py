"""The parts of the speed benchmark that are not timings."""

import numpy as np
import zarr

from benchmarks.speed import rivals
from tests.support.helpers import curve, hide, write_array


def test_the_floor_writes_the_whole_store_in_its_own_codec(client, source, out):
    gappy = hide(curve(70, 4))
    write_array(source, gappy, chunks=(20, 4), compressors=zarr.codecs.GzipCodec())
    rivals.floor(client, source, out)
    copy = zarr.open_array(out, mode="r")
    np.testing.assert_array_equal(copy[...], gappy)
    assert copy.compressors == (zarr.codecs.GzipCodec(),)
