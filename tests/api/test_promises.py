"""The guarantees of docs/guarantees.md, in its order, on a real cluster."""

import tracemalloc

import numpy as np
import pytest
import zarr
from sklearn.base import clone

from filler_dist import Imputer, InputError
from tests.support.helpers import (
    curve,
    decoded,
    hide,
    rough_curve,
    snapshot,
    stored,
    write_array,
    write_dataset,
)

METHODS = ["mean", "filler", "guided"]


@pytest.fixture(scope="module", params=METHODS)
def imputer(request):
    return Imputer(request.param, steps=60).fit(hide(curve()))


def weights(path):
    return Imputer.load(path).model_.to_plain()[1]


def test_the_input_is_untouched_and_observed_cells_keep_their_bits(impute, imputer, source, out):
    gappy = hide(curve())
    gappy[0, :3] = -0.0, 1e-45, np.float32(1) / 3
    before = snapshot(write_array(source, gappy, chunks=(64, 3)))
    impute(source, out, model=imputer)
    assert snapshot(source) == before
    observed = ~np.isnan(gappy)
    np.testing.assert_array_equal(stored(out).view("u4")[observed], gappy.view("u4")[observed])
    assert not np.isnan(stored(out)).any()


def test_a_rows_fill_depends_on_neither_chunks_nor_workers_nor_other_rows(
    impute, imputer, tmp_path
):
    gappy = hide(curve(1000, seed=3))
    expected = imputer.transform(gappy)
    order = np.random.default_rng(0).permutation(1000)
    results = [
        imputer.transform(gappy[order])[order.argsort()],
        np.concatenate([imputer.transform(part) for part in np.split(gappy, [1, 8, 300])]),
    ]
    for number, chunks in enumerate([(1000, 1), (77, 8)]):
        impute(
            write_array(tmp_path / f"in{number}", gappy, chunks=chunks),
            tmp_path / f"out{number}",
            model=imputer,
        )
        results.append(stored(tmp_path / f"out{number}"))
    for result in results:
        assert (np.abs(result - expected) > 1e-5).any(axis=1).sum() <= 1


def test_the_training_sample_does_not_depend_on_chunks(fit, tmp_path):
    gappy = hide(np.rint(curve(300_000) * 64))  # sums of these are exact in any order
    for name, chunks in [("a", (300_000, 8)), ("b", (7000, 3))]:
        write_array(tmp_path / name, gappy, chunks=chunks)
        summary = fit(
            tmp_path / name,
            tmp_path / f"{name}.model",
            method="filler",
            steps=5,
            sample_size="48kB",
        )
        assert summary.fits[0].training_rows == 1000
    a, b = weights(tmp_path / "a.model"), weights(tmp_path / "b.model")
    for name in a:
        np.testing.assert_allclose(a[name], b[name], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("method", ["filler", "guided"])
@pytest.mark.parametrize("fit_rows", ["100:300", "train"])
def test_rows_outside_fit_rows_change_no_statistic_and_no_weight(fit, tmp_path, method, fit_rows):
    train = (np.arange(400) >= 100) & (np.arange(400) < 300)
    gappy = hide(curve())
    for name, x in [
        ("a", gappy),
        ("b", np.where(train[:, None], gappy, hide(curve(seed=7) * 9, seed=8))),
    ]:
        write_dataset(tmp_path / name, {"x": (("row", "column"), x), "train": ("row", train)})
        fit(tmp_path / name, tmp_path / f"{name}.model", method=method, steps=10, fit_rows=fit_rows)
    np.testing.assert_equal(weights(tmp_path / "a.model"), weights(tmp_path / "b.model"))
    means = Imputer.load(tmp_path / "a.model").statistics_
    np.testing.assert_allclose(means, np.nanmean(gappy[train].astype(float), axis=0))


def test_memory_follows_the_block_size(impute, client, tmp_path, tune):
    tune(block_cells=2**18)
    gappy, peaks = hide(curve(2**13, 32)), []
    for times in (4, 40):
        write_array(tmp_path / f"in{times}", np.tile(gappy, (times, 1)), chunks=gappy.shape)
        client.run(tracemalloc.start)
        impute(tmp_path / f"in{times}", tmp_path / f"out{times}")
        peaks.append(max(peak for _, peak in client.run(tracemalloc.get_traced_memory).values()))
        client.run(tracemalloc.stop)
    # The data grew by 36 blocks. How a block's few writes overlap is left to chance.
    assert peaks[1] < min(peaks[0] + 5 * gappy.nbytes, 40 * gappy.nbytes / 2)


def test_fills_stay_within_their_columns_observed_range(imputer):
    train, far = hide(rough_curve()), hide(curve(seed=4) * 50)
    filled = clone(imputer).fit(train).transform(far)
    inside = (filled >= np.nanmin(train, axis=0)) & (filled <= np.nanmax(train, axis=0))
    assert inside[np.isnan(far)].all()


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_a_fill_never_lands_on_a_marker(impute, source, out, dtype):
    values = np.array([[-4, -4], [4, 6], [0, 0], [1, 1]], dtype)  # the means are the markers
    summary = impute(write_array(source, values), out, missing=[0, 1])
    fills = stored(out)[2:]
    assert summary.filled == 4
    assert not np.isin(fills, [0, 1]).any()
    np.testing.assert_allclose(fills, [[0, 1]] * 2, atol=2 if dtype == "i1" else 1e-6)
    assert not decoded(out)["data"].isnull().any()


def test_integers_are_rounded_not_truncated(impute, source, out):
    impute(write_array(source, np.array([[3], [4], [4], [255]], "u1"), fill_value=255), out)
    assert stored(out)[3, 0] == 4


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_column_stays_missing_and_an_empty_row_gets_the_means(impute, source, out, method):
    gappy = hide(rough_curve())
    gappy[:, 2] = gappy[5] = np.nan
    summary = impute(write_array(source, gappy), out, method=method, steps=10)
    assert summary.never_observed == ["data[2]"]
    assert "data[2]" in str(summary)
    assert summary.left == {"in columns that were never observed": 400}
    np.testing.assert_array_equal(np.isnan(stored(out)).any(axis=0), np.arange(8) == 2)
    means = np.nanmean(np.delete(gappy, 2, axis=1).astype(float), axis=0).astype("f4")
    np.testing.assert_array_equal(np.delete(stored(out)[5], 2), means)


@pytest.mark.parametrize(
    ("options", "stays"),
    [
        ({"sample_dims": "y,x"}, True),
        ({"sample_dims": "y,x", "empty_rows": "fill"}, False),
        ({"sample_dims": "time"}, True),
        ({"sample_dims": "time,y,x"}, True),
    ],
)
def test_land_stays_missing(impute, source, out, options, stays):
    sea = hide(curve(12, 20), 0.1).reshape(12, 4, 5)
    sea[:, 1, 2] = np.nan
    impute(write_dataset(source, {"sst": (("time", "y", "x"), sea)}), out, **options)
    assert np.isnan(stored(out, "sst")[:, 1, 2]).all() == stays
    assert stored(out, "sst_imputed")[:, 1, 2].any() != stays


def test_empty_rows_can_be_kept():
    gappy = np.array([[1, 2], [np.nan, np.nan], [3, np.nan]])
    filled = Imputer("mean", empty_rows="keep").fit_transform(gappy)
    np.testing.assert_array_equal(filled, [[1, 2], [np.nan, np.nan], [3, 2]])


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("replacing", [False, True])
def test_infinity_stops_the_job_until_it_is_settled(
    impute, tmp_path, source, out, with_model, replacing
):
    gappy = hide(curve())
    options = {"model": Imputer("mean").fit(gappy)} if with_model else {}
    write_array(source, gappy)
    if replacing:
        impute(source, out)
    zarr.open_array(source, mode="r+")[399, 1] = np.inf
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"infinity.*data\[1\].*`missing='inf'`"):
        impute(source, out, overwrite=True, **options)
    assert snapshot(tmp_path) == before
    impute(source, out, overwrite=True, missing="inf", **options)
    assert np.isfinite(stored(out)).all()
