"""What a Zarr output keeps of its input, and what it adds."""

import json
import shutil

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec

from filler_dist import Imputer, InputError, __version__
from tests.support.helpers import (
    curve,
    decoded,
    hide,
    mean_filled,
    stored,
    write_array,
    write_dataset,
)

CUBE = ("time", "y", "x")


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "chunks": (50, 3, 4), "compressors": numcodecs.Zlib(3), "order": "F"},
        {
            "zarr_format": 2,
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
            "compressors": None,
        },
        {"zarr_format": 3, "chunks": (10, 2, 2), "shards": (70, 2, 4), "compressors": BloscCodec()},
    ],
)
def test_chunks_shards_codecs_and_format_are_kept(impute, source, out, options, tune):
    tune(block_cells=500)
    gappy = hide(curve(400, 16)).reshape(400, 4, 4)
    impute(write_array(source, gappy, attributes={"units": "K"}, **options), out)
    before, after, mask = (
        zarr.open_array(p, mode="r") for p in (source, out / "data", out / "data_imputed")
    )
    for name in ("chunks", "shards", "compressors", "dtype", "order"):
        assert getattr(after, name) == getattr(before, name)
    assert after.metadata.zarr_format == options["zarr_format"]
    assert (mask.chunks, mask.shards) == (before.chunks, before.shards)

    result = decoded(out)
    np.testing.assert_array_equal(result["data"], mean_filled(gappy))
    np.testing.assert_array_equal(result["data_imputed"], np.isnan(gappy), strict=True)
    assert result["data"].attrs == {"units": "K"}


def test_a_lossy_filter_is_not_applied_again(impute, source, out):
    packing = numcodecs.FixedScaleOffset(offset=0, scale=1, dtype="f4", astype="i2")
    write_array(source, np.array([[-1], [1], [0]], "f4") * 1, zarr_format=2, filters=[packing])
    impute(source, out, missing=0)
    assert decoded(out)["data"].values[2, 0] != 0


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_everything_else_passes_through(impute, source, out, zarr_format):
    times = xr.date_range("2000-01-01", periods=12, freq="MS", calendar="360_day", use_cftime=True)
    write_dataset(
        source,
        {
            "sst": (CUBE, hide(curve(12, 20)).reshape(12, 4, 5), {"grid_mapping": "crs"}),
            "y_bnds": (("y", "side"), hide(np.ones((4, 2)), 0.5)),
            "depth": (("y", "x"), hide(np.ones((4, 5)))),
            "quality": (CUBE, np.zeros((12, 4, 5), "i1"), {"flag_values": [0, 1]}),
            "cloudy": ("time", np.arange(12) % 2 == 0),
            "note": ("time", list("abcdefghijkl")),
            "issued": ("time", np.array(["NaT", *["2001-02-03"] * 11], "M8[ns]")),
            "crs": 0,
        },
        coords={
            "time": times,
            "y": ("y", np.arange(4), {"bounds": "y_bnds"}),
            "lon": (("y", "x"), hide(np.ones((4, 5)))),
        },
        attrs={"title": "cube"},
        zarr_format=zarr_format,
    )
    summary = impute(source, out)
    before, after = decoded(source), decoded(out)
    assert not after["sst"].isnull().any()
    assert summary.copied.keys() == before.variables.keys() - {"sst"}
    after.attrs = {name: x for name, x in after.attrs.items() if not name.startswith("filler_")}
    xr.testing.assert_identical(after.drop_vars(["sst", "sst_imputed"]), before.drop_vars("sst"))


def test_the_attributes_record_the_job(impute, source, out):
    summary = impute(write_array(source, hide(curve())), out, method="filler", steps=50, seed=3)
    attrs = decoded(out).attrs
    assert (attrs["filler_version"], attrs["filler_method"], attrs["filler_seed"]) == (
        __version__,
        "filler",
        3,
    )
    assert attrs["filler_model_sha256"] == summary.model_sha256 == Imputer.load(out).model_.digest
    assert json.loads(attrs["filler_settings"])["steps"] == 50
    check = json.loads(attrs["filler_fits"])[0]["check"]
    assert check == summary.fits[0].check
    assert 0 < check["error"] < check["mean_error"]
    assert f"{check['error']:.3g}, the mean's {check['mean_error']:.3g}" in str(summary)


def test_variables_that_share_dimensions_inform_each_other(impute, source, out):
    truth = curve(600, 4)
    gappy = truth.copy()
    gappy[::3, 3] = np.nan
    write_dataset(source, {"x": (("column", "row"), gappy[:, :3].T), "y": ("row", gappy[:, 3])})
    summary = impute(source, out, method="filler", steps=300, sample_dims="row")
    assert summary.informed_by == ["x", "y"]
    assert np.abs(stored(out, "y") - truth[:, 3]).mean() < 0.02
    np.testing.assert_array_equal(stored(out, "x"), gappy[:, :3].T)


def test_images_are_not_informed_by_their_labels(impute, source, out):
    images = hide(curve(100, 16)).reshape(100, 4, 4)
    write_dataset(source, {"images": (("n", "y", "x"), images), "labels": ("n", np.arange(100))})
    assert impute(source, out, method="filler", steps=5).informed_by == ["images"]


def test_var_chooses_what_is_used_and_filled(impute, source, out):
    a, b = hide(curve(50, 2)).T
    summary = impute(write_dataset(source, {"a": ("row", a), "b": ("row", b)}), out, variables="a")
    assert summary.copied == {"b": "not named by --var"}
    np.testing.assert_array_equal(stored(out, "a"), mean_filled(a))
    np.testing.assert_array_equal(stored(out, "b"), b)


@pytest.mark.parametrize("zipped", ["no", "flat", "with its folder"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_nested_and_zipped_groups(impute, tmp_path, source, out, zipped, zarr_format):
    train, test = hide(curve(40, 3)), hide(curve(25, 5)) + 10
    write_dataset(source, {}, attrs={"level": 0}, zarr_format=zarr_format)
    for group, x in (("train", train), ("held/test", test)):
        write_dataset(
            source,
            {"x": (("row", "f"), x)},
            attrs={"of": group},
            group=group,
            zarr_format=zarr_format,
        )
    if zipped != "no":
        root, base = (source, ".") if zipped == "flat" else (tmp_path, source.name)
        source = shutil.make_archive(tmp_path / "packed", "zip", root, base)
    impute(source, out)
    tree = xr.open_datatree(out, engine="zarr")
    np.testing.assert_array_equal(tree["train/x"], mean_filled(train))
    np.testing.assert_array_equal(tree["held/test/x"], mean_filled(test))
    assert (tree.attrs["level"], tree["held/test"].attrs) == (0, {"of": "held/test"})


def test_a_group_without_dimension_names_gets_them(impute, source, out):
    group = zarr.create_group(source, zarr_format=2)
    group["x"], group["counts"] = hide(curve(30, 4)), np.zeros(7, "i4")
    impute(source, out, variables="x")
    result = decoded(out)
    assert result["x"].dims == ("dim_0", "dim_1")
    np.testing.assert_array_equal(result["counts"], np.zeros(7, "i4"), strict=True)


def test_stale_consolidated_metadata_is_not_believed(impute, source, out):
    write_dataset(source, {"x": ("row", [1.0, np.nan])})
    zarr.open_array(source / "x", mode="r+").append(np.array([5.0]))
    impute(source, out)
    np.testing.assert_array_equal(stored(out, "x"), [1, 3, 5])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_chunks_too_tall_for_memory_are_staged(
    impute, inspect, tmp_path, source, out, tune, zarr_format
):
    tune(task_bytes=40_000)
    gappy = hide(curve(1009, 12))
    write_array(source, gappy, chunks=(997, 1), zarr_format=zarr_format)
    assert inspect(source).plans[0]["staged"]
    impute(source, out, max_missing=1)
    np.testing.assert_array_equal(decoded(out)["data"], mean_filled(gappy))
    np.testing.assert_array_equal(decoded(out)["data_imputed"], np.isnan(gappy))
    assert zarr.open_array(out / "data", mode="r").chunks == (997, 1)
    assert sorted(tmp_path.iterdir()) == [source, out]


def test_an_input_with_no_gaps_is_copied_without_training(impute, source, out):
    summary = impute(write_array(source, curve()), out, method="guided")
    assert "has no gaps, so it was copied" in str(summary)
    assert summary.fits[0].training_rows == 0
    np.testing.assert_array_equal(stored(out), curve())


def test_mostly_filled_columns_are_named(impute, source, out):
    gappy = hide(curve(400, 3), np.array([0.1, 0.8, 0.1]))
    write_dataset(source, {"x": (("row", "sensor"), gappy)}, coords={"sensor": ["co", "no2", "o3"]})
    assert impute(source, out).mostly_filled == ["x[no2]"]


def test_an_output_is_no_input_for_a_second_fill(impute, tmp_path, source, out):
    impute(write_array(source, hide(curve())), out)
    with pytest.raises(InputError, match="already has data_imputed"):
        impute(out, tmp_path / "again.zarr")


def test_inspect_reports_gaps_means_and_the_plan(inspect, tmp_path, source):
    gappy = hide(curve())
    report = inspect(write_array(source, gappy, chunks=(100, 8)))
    assert [column["gaps"] for column in report.columns] == np.isnan(gappy).sum(axis=0).tolist()
    np.testing.assert_allclose(
        [c["mean"] for c in report.columns], np.nanmean(gappy.astype(float), axis=0)
    )
    assert report.variables[0]["chunks"] == [100, 8]
    assert "1 block of 400 rows" in str(report)
    assert list(tmp_path.iterdir()) == [source]


def test_a_column_that_guided_cannot_learn_gets_the_mean_and_is_named(impute, source, out):
    noise = np.random.default_rng(0).normal(size=(400, 6)).astype("f4")
    gappy = hide(np.hstack([curve(400, 3), noise]))
    summary = impute(write_array(source, gappy), out, method="guided", steps=40)
    named = [column for column in range(9) if f"data[{column}]" in summary.mean_columns]
    assert named
    assert min(named) >= 3
    assert "Given the mean" in str(summary)
    np.testing.assert_array_equal(stored(out)[:, named], mean_filled(gappy)[:, named])
