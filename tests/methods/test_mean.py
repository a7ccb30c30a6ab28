"""Mean imputation and its companions: z-scores, discarded rows and the label."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from filler_dist import Imputer, InputError
from filler_dist.stats.statistics import Statistics
from tests.support.helpers import (
    curve,
    decoded,
    hide,
    mean_filled,
    rough_curve,
    stored,
    write_array,
    write_dataset,
)

MISSING = 120
DTYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]


@st.composite
def arrays(draw):
    """Stored values with MISSING in the gaps, the same as float64 with NaN, and chunks."""
    shape = (draw(st.integers(1, 40)), *draw(st.lists(st.integers(1, 5), min_size=1, max_size=3)))
    chunks = tuple(draw(st.integers(max(1, n // 4), n)) for n in shape)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = (rng.random(shape) * 100).astype(draw(st.sampled_from(DTYPES)))
    gaps = rng.random(shape) < draw(st.floats(0, 0.9))
    gaps[0] = False
    return np.where(gaps, MISSING, values), np.where(gaps, np.nan, values.astype(float)), chunks


def assert_mean_filled(result, values, exact):
    assert result.dtype == values.dtype
    gaps, expected = np.isnan(exact), mean_filled(exact)
    np.testing.assert_array_equal(result[~gaps], values[~gaps])
    # The nearest value that the dtype has; at an exact tie, either neighbour.
    step = np.spacing(expected.astype(values.dtype)) if values.dtype.kind == "f" else 1
    assert (np.abs(result - expected) <= 0.5 * np.float64(step) + 1e-12).all()


@given(arrays())
@settings(max_examples=40)
def test_lazy_means_match_numpy(case):
    values, exact, chunks = case
    lazy = da.from_array(values, chunks)
    imputer = Imputer("mean", missing=MISSING).fit(lazy)
    np.testing.assert_allclose(imputer.statistics_, np.nanmean(exact, axis=0).ravel(), rtol=1e-13)
    assert_mean_filled(imputer.transform(lazy).compute(), values, exact)


@given(arrays(), st.sampled_from([2, 3]))
@settings(max_examples=20)
def test_stored_means_match_numpy(impute, tmp_path_factory, case, zarr_format):
    values, exact, chunks = case
    folder = tmp_path_factory.mktemp("case")
    write_array(folder / "in", values, chunks=chunks, zarr_format=zarr_format)
    summary = impute(folder / "in", folder / "out", missing=MISSING)
    assert_mean_filled(stored(folder / "out"), values, exact)
    np.testing.assert_array_equal(stored(folder / "out", "data_imputed"), np.isnan(exact))
    assert summary.filled == np.isnan(exact).sum()


@given(st.lists(st.integers(0, 50), min_size=1, max_size=6), st.sampled_from([0, 1e9]))
def test_statistics_merge_like_one_pass(lengths, offset):
    values = hide(np.random.default_rng(0).normal(offset, 1, (sum(lengths) + 30, 3)))
    total = Statistics.empty(3)
    for part in np.split(values, np.cumsum(lengths)):
        total = total.merge(Statistics.of(part))
    np.testing.assert_allclose(total.mean, np.nanmean(values, axis=0), rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(total.std, np.nanstd(values, axis=0), rtol=1e-6)
    np.testing.assert_array_equal(total.maximum, np.nanmax(values, axis=0))


@pytest.mark.parametrize("chunks", [(2_000_001,), (77_777,)])
def test_two_million_float32_values_keep_their_mean(impute, source, out, chunks):
    values = np.full(2_000_001, 290.1, np.float32)
    values[-1] = np.nan
    impute(write_array(source, values, chunks=chunks), out)
    assert stored(out)[-1] == np.float32(290.1)


def test_large_integers_come_out_bit_for_bit(impute, source, out):
    values = np.array([[2**63 - 1, 2**53 + 1], [2**63 - 2, -1], [-1, 2**53 + 3]], np.int64)
    impute(write_array(source, values), out, missing=-1)
    np.testing.assert_array_equal(stored(out)[values != -1], values[values != -1])
    assert stored(out)[2, 0] > 2**63 - 2**11


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_standardized_mean_fills_are_exactly_zero(impute, source, out, dtype):
    exact = hide(np.rint(curve() * 50 + 1000).astype(float))
    exact[:, 0] = 7
    impute(
        write_array(source, np.nan_to_num(exact, nan=-1).astype(dtype)),
        out,
        missing=-1,
        standardize=True,
    )
    scores = decoded(out)["data"].values
    assert scores.dtype.kind == "f"
    assert (scores[np.isnan(exact)] == 0).all()
    expected = np.nan_to_num(StandardScaler().fit_transform(exact))
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("method", ["filler", "guided"])
def test_every_method_standardizes(method):
    gappy = hide(rough_curve()).astype(np.float64)
    gappy[0] = np.nan
    imputer = Imputer(method, steps=20).fit(gappy)
    plain, scores = imputer.transform(gappy), imputer.set_params(standardize=True).transform(gappy)
    np.testing.assert_allclose(scores, StandardScaler().fit(gappy).transform(plain), atol=1e-9)
    assert (scores[0] == 0).all()


@pytest.mark.parametrize("method", ["mean", "filler"])
def test_discarded_rows_stay_unfilled_and_count_in_no_statistic(impute, source, out, method):
    gappy, target = hide(curve()), hide(np.arange(400.0), 0.1)
    discarded = (np.isnan(gappy).mean(axis=1) > 0.5) | np.isnan(target)
    gappy[discarded] += 1000
    write_dataset(source, {"x": (("row", "column"), gappy), "y": ("row", target)})
    summary = impute(source, out, method=method, steps=20, label="y", max_missing=0.5)

    result = decoded(out)
    np.testing.assert_array_equal(result["discarded"], discarded)
    np.testing.assert_array_equal(result["x"][discarded], gappy[discarded])
    np.testing.assert_array_equal(result["y"], target)
    assert result["x"][~discarded].max(skipna=False) <= 1
    assert summary.discarded_rows == discarded.sum()
    assert summary.left == {"in discarded rows": np.isnan(gappy[discarded]).sum()}
    means = Imputer.load(out).statistics_
    np.testing.assert_allclose(means, np.nanmean(gappy[~discarded].astype(float), axis=0))


def test_a_label_column_is_neither_filled_nor_used():
    gappy = hide(curve())
    other = gappy.copy()
    other[:, 3] = -5 * other[:, 3] + 2
    first, second = (Imputer("filler", steps=30, label=3).fit_transform(x) for x in (gappy, other))
    np.testing.assert_array_equal(first[:, 3], gappy[:, 3])
    np.testing.assert_array_equal(np.delete(first, 3, axis=1), np.delete(second, 3, axis=1))
    assert not np.isnan(first[~np.isnan(gappy[:, 3])]).any()


def test_a_model_fills_new_rows_that_have_no_label(impute, fit, tmp_path, source, out):
    x = (("row", "column"), hide(curve()))
    write_dataset(tmp_path / "train", {"x": x, "y": ("row", np.arange(400))})
    fit(tmp_path / "train", tmp_path / "model", method="mean", label="y")
    impute(write_dataset(source, {"x": x}), out, model=tmp_path / "model")
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(x[1]))


def test_discarding_every_row_is_refused():
    with pytest.raises(InputError, match="No rows are left"):
        Imputer("mean", max_missing=0).fit(np.array([[1, np.nan], [np.nan, 2]]))
