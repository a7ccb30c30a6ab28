"""On a disk, regions are read and written without Zarr's event loop. Zarr itself is the judge."""

from itertools import repeat

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, TransposeCodec, ZstdCodec

from filler_dist import JobError
from filler_dist.errors import DamagedInput
from filler_dist.io.zarr import chunks
from filler_dist.io.zarr.disk import DiskRegion
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.zarr_store import PathStore

FORMS = {
    "default": {"dtype": "f4", "fill_value": np.nan},
    "bare": {"dtype": "u1", "compressors": None, "fill_value": 7},
    "blosc": {"dtype": "i8", "compressors": BloscCodec()},
    "flags": {"dtype": bool, "compressors": [BloscCodec(), Crc32cCodec()]},
    "turned": {
        "dtype": "i2",
        "filters": TransposeCodec(order=(2, 0, 1)),
        "serializer": BytesCodec(endian="big"),
        "compressors": ZstdCodec(checksum=True),
        "chunk_key_encoding": {"name": "v2"},
    },
    "format 2": {"dtype": ">f8", "zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc()},
    "bare format 2": {"dtype": "i4", "zarr_format": 2, "compressors": None, "fill_value": None},
}
WHOLE = (slice(None),) * 3
SHAPES = st.tuples(*[st.integers(1, 7)] * 3)
STEPS = st.tuples(*[st.integers(2, 4)] * 3)
each_form = pytest.mark.parametrize("form", FORMS)


def created(path, form="default", shape=(6, 4, 2), steps=(2, 2, 2), lease=None, shards=None):
    options = FORMS[form] | {"shards": shards, "config": {"write_empty_chunks": True}}
    store = PathStore(path, writable=True, lease=lease)
    return zarr.create_array(store, shape=shape, chunks=steps, **options)


def numbers(array, index):
    return np.random.default_rng(0).integers(0, 99, array.shape).astype(array.dtype)[index]


def files(path):
    return {entry.name: (path / entry.name).read_bytes() for entry in objects.walk(path)}


def regions(shape, steps=(1, 1, 1)):
    """Each begins and ends on a step, or at the end."""

    def spans(length, step):
        ends = st.sets(st.sampled_from([*range(0, length, step), length]), min_size=2, max_size=2)
        return ends.map(lambda pair: slice(*sorted(pair)))

    return st.tuples(*map(spans, shape, steps))


@each_form
@settings(max_examples=15)
@given(SHAPES, STEPS, st.data())
def test_a_region_reads_as_in_zarr(tmp_path_factory, form, shape, steps, data):
    array = created(tmp_path_factory.mktemp("array"), form, shape, steps)
    written = data.draw(regions(shape))
    array[written] = numbers(array, written)
    for index in (data.draw(regions(shape)), tuple(map(slice, steps)), WHOLE):
        found, expected = DiskRegion.to_read(array, index).read(), array[index]
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.f_contiguous == expected.flags.f_contiguous


@each_form
@settings(max_examples=15)
@given(SHAPES, STEPS, st.booleans(), st.data())
def test_a_region_is_written_as_by_zarr(tmp_path_factory, form, shape, steps, is_constant, data):
    folder = tmp_path_factory.mktemp("arrays")
    ours, theirs = (created(folder / name, form, shape, steps) for name in ("ours", "theirs"))
    aligned = data.draw(regions(shape, steps))
    assert DiskRegion.to_write(ours, aligned)
    for index in (aligned, data.draw(regions(shape))):
        theirs[index] = values = np.array(1, ours.dtype) if is_constant else numbers(ours, index)
        chunks.write("x", ours, index, values)
        assert files(folder / "ours") == files(folder / "theirs")


@pytest.mark.parametrize("form", ["default", "flags", "turned"])
@settings(max_examples=15)
@given(SHAPES, STEPS, st.sampled_from(["start", "end"]), st.data())
def test_shards_go_to_and_from_zarr(tmp_path_factory, form, shape, unit, place, data):
    steps = [data.draw(st.sampled_from([n for n in (1, 2, 3, 4) if x % n == 0])) for x in unit]
    shards = {"shape": unit, "index_location": place}
    array = created(tmp_path_factory.mktemp("array"), form, shape, steps, shards=shards)
    written, aligned = data.draw(regions(shape)), data.draw(regions(shape, unit))
    array[written] = numbers(array, written)
    expected = array[...]
    np.testing.assert_array_equal(DiskRegion.to_read(array, WHOLE).read(), expected, strict=True)
    np.testing.assert_array_equal(chunks.read("x", array, written), expected[written])

    expected[aligned] = values = np.flip(numbers(array, aligned))
    DiskRegion.to_write(array, aligned).write(values)
    np.testing.assert_array_equal(array[...], expected)


@pytest.mark.parametrize(("form", "shards"), [*zip(FORMS, repeat(None)), ("bare", (2, 2, 2))])
def test_a_file_that_is_cut_short_is_named(source, form, shards):
    array = created(source, form, shards=shards)
    array[...] = numbers(array, WHOLE)
    path = source / array.metadata.encode_chunk_key((2, 1, 0))
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(DamagedInput, match=r"x\[4:6, 2:4, 0:2\]"):
        chunks.read("x", array, WHOLE)


def test_a_huge_chunk_that_was_never_written_takes_no_memory(source):
    array = created(source, "bare", (2, 2, 2), (10**5,) * 3)
    np.testing.assert_array_equal(chunks.read("x", array, WHOLE), np.full((2, 2, 2), 7))


def test_no_chunk_is_written_once_the_lease_is_gone(out, tmp_path):
    (lease := Lease(tmp_path / "lease")).folder.mkdir()
    lease.path.touch()
    array = created(out, lease=lease)
    lease.remove()
    with pytest.raises(JobError, match=r"lease .* is gone"):
        chunks.write("x", array, WHOLE, numbers(array, WHOLE))
    assert [*files(out)] == ["zarr.json"]
