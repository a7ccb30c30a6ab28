"""Chunks with nothing to fill are passed on as bytes, but only where that is exactly right."""

from dataclasses import replace

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import Crc32cCodec, GzipCodec

from filler_dist import InputError, JobError
from filler_dist.blocks.passes import ArraySpec
from filler_dist.io.zarr import chunks
from filler_dist.io.zarr.reader import open_store
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.storage.lease import Lease
from tests.support.helpers import (
    curve,
    decoded,
    hide,
    mean_filled,
    stored,
    write_array,
    write_dataset,
)

FORMATS = {
    "format 2": {"zarr_format": 2, "compressors": numcodecs.GZip(), "order": "F"},
    "format 3": {"compressors": GzipCodec()},
    "shards": {"compressors": GzipCodec(), "shards": (20, 4)},
}
GZIP = b"\x1f\x8b\x08\x00"
STAMP = b"\x01\x00\x00\x00"


def chunk_files(folder):
    return sorted(path for path in folder.rglob("*[0-9]") if path.is_file())


def stamp(folder):
    """Date each object's first gzip stream to 1970. Encoding it again loses that."""
    for path in chunk_files(folder):
        path.write_bytes(GZIP + STAMP + path.read_bytes()[8:])


def were_copied(folder):
    return [path.read_bytes().startswith(GZIP + STAMP) for path in chunk_files(folder)]


def gappy_in_second_unit():
    values = curve(70, 4)
    values[20:40] = hide(values[20:40])
    return values


@pytest.mark.parametrize("block_cells", [80, 10_000])
@pytest.mark.parametrize("kind", FORMATS)
def test_only_units_with_fills_are_encoded(impute, source, out, kind, block_cells, tune):
    tune(block_cells=block_cells)
    gappy, shape = gappy_in_second_unit(), (5, 2) if kind == "shards" else (20, 4)
    stamp(write_array(source, gappy, chunks=shape, **FORMATS[kind]))
    summary = impute(source, out)
    assert were_copied(out / "data") == [True, False, True, True]
    assert len(chunk_files(out / "data_imputed")) == 4
    np.testing.assert_array_equal(decoded(out)["data"], mean_filled(gappy))
    np.testing.assert_array_equal(stored(out, "data_imputed"), np.isnan(gappy))
    assert summary.filled == np.isnan(gappy).sum()


def test_a_block_without_gaps_gets_all_its_outputs(impute, source, out, tune):
    tune(block_cells=80)
    gappy = gappy_in_second_unit()
    stamp(write_array(source, gappy, chunks=(20, 4), **FORMATS["format 2"]))
    impute(source, out, method="guided", steps=2, uncertainty=True, max_missing=0.5)
    result, discarded = decoded(out), np.isnan(gappy).mean(axis=1) > 0.5
    np.testing.assert_array_equal(result["data_std"] == 0, ~np.isnan(gappy))
    np.testing.assert_array_equal(result["discarded"], discarded)

    impute(source, out, standardize=True, overwrite=True)
    assert not any(were_copied(out / "data"))
    np.testing.assert_allclose(stored(out).mean(axis=0), 0, atol=1e-6)


def test_a_gap_that_stays_is_still_written_as_it_is_declared(impute, source, out):
    values = curve(40, 4)
    values[:, 0] = np.nan
    values[25, 0] = -5
    stamp(write_array(source, values, chunks=(20, 4), **FORMATS["format 3"]))
    impute(source, out, missing=-5)
    assert np.isnan(stored(out)[:, 0]).all()


def test_a_saved_model_still_meets_markers_in_chunks_without_gaps(impute, source, out, tmp_path):
    impute(write_array(tmp_path / "sound.zarr", hide(curve(40, 4))), tmp_path / "first.zarr")
    values = curve(40, 4)
    values[[3, 9], 1] = -9999
    with pytest.raises(InputError, match="-9999 occurs 2 times"):
        impute(write_array(source, values), out, model=tmp_path / "first.zarr")


def test_a_copied_variable_keeps_its_bytes_and_its_damage_is_named(impute, source, out):
    variables = {"x": (("row", "column"), hide(curve(40, 4))), "n": ("row", np.arange(1, 41))}
    encoding = {"n": {"chunks": (20,), "compressors": GzipCodec()}}
    stamp(write_dataset(source, variables, encoding=encoding) / "n")
    impute(source, out, variables=["x"])
    assert were_copied(out / "n") == [True, True]
    np.testing.assert_array_equal(stored(out, "n"), np.arange(1, 41))

    (source / "n/c/1").write_bytes(GZIP)
    with pytest.raises(JobError, match=r"n\[20:40\]: .*n/c/1 is damaged"):
        impute(source, out, variables=["x"], overwrite=True)


def rewritten(source, out, own_chunks=None, lease=None, **changes):
    """The whole input, written to an array that may be declared otherwise."""
    opened = open_store(source)
    array, variable = opened.arrays["data"], opened.variables["data"]
    variable = replace(variable, **changes)
    target = ZarrWriter(out, lease).add(
        "data", ArraySpec("data", variable, "data", own_chunks), array
    )
    chunks.together(chunks.rewrites("data", array, target, (slice(None),) * 2, None))
    return target[...]


@pytest.mark.parametrize("kind", FORMATS)
def test_what_was_never_written_keeps_its_value_under_another_fill_value(source, out, kind):
    values, shape = curve(70, 4), (5, 2) if kind == "shards" else (20, 4)
    values[20 : 20 + shape[0]] = 7
    stamp(write_array(source, values, chunks=shape, fill_value=7, **FORMATS[kind]))
    np.testing.assert_array_equal(rewritten(source, out, fill_value=np.nan), values)
    assert were_copied(out / "data") == [True, False, True, True]


@pytest.mark.parametrize(
    ("options", "own_chunks"),
    [
        ({"zarr_format": 2, "filters": [numcodecs.AsType("f2", "f4")]}, None),
        ({"zarr_format": 2, "filters": [numcodecs.Delta("f4")]}, None),
        ({"shards": {"shape": (40, 4), "index_location": "start"}}, None),
        ({}, (10, 4)),
    ],
)
def test_bytes_are_not_copied_into_other_codecs_or_chunks(source, out, options, own_chunks):
    write_array(source, curve(70, 4), chunks=(20, 4), **options)
    expected = zarr.open_array(source, mode="r")[...]
    np.testing.assert_array_equal(rewritten(source, out, own_chunks), expected)


def test_a_copy_needs_the_lease(source, out, tmp_path):
    write_array(source, curve(70, 4), chunks=(20, 4))
    with pytest.raises(JobError, match=r"lease .* is gone"):
        rewritten(source, out, lease=Lease(tmp_path / "lost"))
    assert not out.exists()


def test_a_mask_takes_a_bit_for_each_cell_and_keeps_a_checksum(impute, source, out):
    gappy = hide(curve(4000, 64), 0.5)
    impute(write_array(source, gappy, chunks=gappy.shape, compressors=Crc32cCodec()), out)
    (chunk,) = chunk_files(out / "data_imputed")
    assert chunk.stat().st_size < 1.05 * gappy.size / 8
    chunk.write_bytes(chunk.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match="checksum"):
        stored(out, "data_imputed")
