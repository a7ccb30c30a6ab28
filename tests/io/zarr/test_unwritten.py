"""Zarr arrays that lack chunks, which then read as zeros."""

import shutil

import numpy as np
import pytest
import zarr

from filler_dist import Imputer, InputError
from filler_dist.io.zarr.unwritten import MOST_ASKED, Presence
from tests.support.helpers import snapshot, stored

RNG = np.random.default_rng(0)
WARM = RNG.normal(285, 1, (60, 4))
PACKING = {"attributes": {"scale_factor": 0.001, "add_offset": 285.0}}


def write_part(path, values, rows=40, **options):
    options = {"chunks": (20, *values.shape[1:]), "fill_value": 0} | options
    zarr.create_array(path, shape=values.shape, dtype=values.dtype, **options)[:rows] = values[
        :rows
    ]
    return path


@pytest.mark.parametrize(
    ("values", "options"),
    [
        pytest.param(WARM, {}, id="format 3"),
        pytest.param(WARM, {"zarr_format": 2}, id="format 2"),
        pytest.param(WARM.astype("i2"), {"zarr_format": 2, "fill_value": None}, id="no fill value"),
        pytest.param(WARM, {"chunks": (10, 4), "shards": (20, 4)}, id="a shard"),
        pytest.param(WARM, {"shards": (80, 4)}, id="within a shard"),
        pytest.param(WARM, {"chunks": (25, 4)}, id="from within a chunk"),
        pytest.param(WARM - 285, {}, id="anomalies"),
        pytest.param(((WARM - 285) * 500).astype("i2") * 2 + 1, PACKING, id="packed"),
    ],
)
def test_unwritten_chunks_must_be_settled(impute, tmp_path, source, out, values, options):
    write_part(source, values, **options)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"unwritten chunks.*`missing=0` .*`not_missing=0`"):
        impute(source, out)
    assert snapshot(tmp_path) == before
    assert impute(source, out, missing=0).filled == 80
    means = np.tile(values[:40].mean(axis=0), (20, 1))
    np.testing.assert_allclose(stored(out)[40:], means, atol=values.dtype.kind == "i")


def test_zeros_that_are_said_to_be_data_stay(impute, source, out):
    assert impute(write_part(source, WARM), out, not_missing=0).gaps == 0
    assert not stored(out)[40:].any()


def test_a_saved_model_and_a_zipped_store_are_no_exception(impute, tmp_path, source, out):
    zipped = shutil.make_archive(tmp_path / "in", "zip", write_part(source, WARM))
    with pytest.raises(InputError, match=r"such as data\[40:60, 0:4\]"):
        impute(zipped, out, model=Imputer("mean").fit(WARM))


def test_the_zeros_of_one_column_excuse_no_other(impute, source, out):
    with pytest.raises(InputError, match="unwritten chunks"):
        impute(write_part(source, np.c_[WARM[:, 0], np.arange(60) % 2]), out)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        pytest.param(RNG.poisson(0.05, (60, 30)), {}, id="sparse counts"),
        pytest.param(RNG.gamma(0.7, 3, (60, 4)), {}, id="rain"),
        pytest.param((RNG.random((60, 6, 6)) < 0.3) * np.uint8(255), {}, id="images"),
        pytest.param(RNG.choice([-2, -1, 1, 2], 60), {"chunks": (1,)}, id="single cells"),
        pytest.param(WARM, {"config": {"write_empty_chunks": True}}, id="written zeros"),
    ],
)
def test_plausible_zeros_are_data(impute, source, out, values, options):
    values = values.copy()
    values[40:] = 0
    assert impute(write_part(source, values, 60, **options), out).gaps == 0
    np.testing.assert_array_equal(stored(out), values)


@pytest.mark.parametrize("index_location", ["start", "end"])
def test_a_shard_s_index_tells_its_chunks(source, index_location):
    shards = {"shape": (4, 4), "index_location": index_location}
    array = zarr.create_array(source, shape=(6, 4), dtype="u1", chunks=(2, 2), shards=shards)
    array[:2, 2:] = array[4:, :2] = 1
    written, unwritten = Presence.of(array)
    assert written.tolist() == [[0, 1], [2, 0]]
    assert unwritten.tolist() == [[0, 0], [1, 0], [1, 1], [2, 1]]


def test_a_large_store_is_only_sampled(source):
    array = zarr.create_array(source, shape=(10**12,), dtype="u1", chunks=(10,))
    array[:10] = 1
    written, unwritten = Presence.of(array)
    assert written.tolist() == [[0]]
    assert len(unwritten) < MOST_ASKED
