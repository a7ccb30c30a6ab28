"""Codes for "no value" that nothing declares, and numbers too large to work with."""

import re
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from filler_dist import Imputer, InputError
from filler_dist.io.containers.labelled import as_dataset, as_source
from filler_dist.layouts.arrange import arrange
from filler_dist.layouts.screening import Screening
from filler_dist.settings import Settings
from tests.support.helpers import curve, hide, rough_curve, snapshot, write_array


def named(values, **options):
    """The codes that a fit stops for."""
    try:
        Imputer("mean", **options).fit(values)
    except InputError as error:
        return set(re.findall(r"--missing=(\S+)", error.for_command))
    return set()


def column(low, high, *codes, dtype="f8", rows=300):
    values = np.random.default_rng(0).integers(low, high, rows, endpoint=True).astype(dtype)
    values[5 : 5 + len(codes)] = np.array(codes, float)
    return values[:, None]


def test_survey_codes_are_named_at_once_and_then_filled(impute, tmp_path):
    weight = np.random.default_rng(0).normal(180, 30, 300).round()
    weight[::25], weight[3::60], weight[1::10] = 9999, 7777, np.nan
    table, out = tmp_path / "survey.csv", tmp_path / "out.csv"
    pd.DataFrame({"age": column(20, 80)[:, 0], "weight": weight}).to_csv(table, index=False)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"9999 occurs 12 .* 7777 occurs 5 times.* in weight"):
        impute(table, out)
    assert snapshot(tmp_path) == before

    assert impute(table, out, missing=[9999, 7777]).filled == 47
    fills = pd.read_csv(out).weight[~(weight < 1000)]
    np.testing.assert_allclose(fills, weight[weight < 1000].mean(), atol=0.5)
    assert impute(table, out, not_missing=[9999, 7777], overwrite=True).filled == 30


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "code",
    ["99", "77", "98", "999.9", "-99.99", "-99", "-9", "9998", "8888", "9999999", "-999.25"],
)
def test_a_code_of_any_length_and_sign(code, dtype):
    values = column(1, 30, code, code, dtype=dtype)
    assert named(values) == {code}
    assert not named(values, not_missing=code)
    filled = Imputer("mean", missing=code).fit_transform(values)
    np.testing.assert_allclose(filled[5:7], np.delete(values, [5, 6]).mean(), atol=0.5)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (column(1, 5, 99, 99, 97, 98, 96), {"96", "97", "98", "99"}),
        (column(1, 10, 66, 77, 88, 88, dtype="u1"), {"66", "77", "88"}),
        (column(0, 100, 99, 99, 77, 999, 999, -9), {"999", "-9"}),
        (column(-40, 45, -99.99, -99.99), {"-99.99"}),
        (column(1990, 2020, 99, 99), {"99"}),
        (column(0, 30, 999.9, 999.9, dtype="f4").astype("f8"), {"999.9000244140625"}),
        (np.hstack([column(50, 90, 9999), column(150, 200, 9999)]), {"9999"}),
        (column(0, 30, 9999, 9999, dtype="i2").reshape(12, 5, 5), {"9999"}),
    ],
)
def test_every_code_that_stands_out_is_named(values, codes):
    assert named(values) == codes
    assert not named(values, missing=codes)


def test_a_packed_code_is_named_as_it_is_stored():
    values = column(0, 3000, 9999, 9999, dtype="i2")
    assert named(xr.DataArray(values, attrs={"scale_factor": -0.01, "add_offset": 9})) == {"9999"}


def test_a_code_is_cleared_for_one_column_only():
    values = np.hstack([column(0, 9, 99, 99)] * 2)
    with pytest.raises(InputError, match=r"99 occurs 2 times, [^.]* in data\[1\]\."):
        Imputer("mean", not_missing="data[0]=99").fit(values)


RNG = np.random.default_rng(1)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(RNG.lognormal(7, 1.2, (2000, 1)).round().clip(max=9999), id="capped tail"),
        pytest.param((RNG.pareto(1.5, (200, 3000)) * 30).round(), id="many long tails"),
        pytest.param(np.c_[column(0, 9, 99, 99), np.ones((300, 783))], id="a pixel of many"),
        pytest.param(column(18, 90, *[99] * 20), id="top-coded age"),
        pytest.param(column(95, 100), id="saturation"),
        pytest.param(column(1008, 1014, 999, 999), id="pressure"),
        pytest.param(column(97, 99), id="years"),
        pytest.param(column(1, 2, 7, 7, 9, 9), id="answers"),
        pytest.param(column(0, 30, 90, 90), id="round number"),
        pytest.param(column(0, 30, 9999), id="once"),
        pytest.param(column(0, 30, 1e8, 1e8, dtype="f4"), id="nines that float32 rounds"),
    ],
)
def test_values_that_belong_to_their_column_are_data(values):
    np.testing.assert_array_equal(Imputer("mean").fit_transform(values), values)


def test_a_level_of_a_category_is_no_code():
    assert not named(column(1, 3, 99, 99), categorical="0")


def test_a_saved_model_judges_new_rows_by_the_range_of_its_fit(impute, source, out):
    new = np.array([[1.0], [99], [99]])
    with pytest.raises(InputError, match="99 occurs 2 times"):
        impute(write_array(source, new), out, model=Imputer("mean").fit(column(0, 5)))
    assert not out.exists()
    np.testing.assert_array_equal(Imputer("mean").fit(column(0, 90)).transform(new), new)


@given(
    st.lists(
        st.sampled_from([-99, -9, 0, 1, 30, 55, 66, 77, 99, 100, 700, 999, np.nan]), min_size=2
    ),
    st.integers(1, 4),
)
def test_blocks_make_no_difference(cells, step):
    values = np.array(cells, float)[:, None]
    layout = arrange(as_source(as_dataset(values), ()), Settings()).layouts[0]

    def verdict(rows):
        blocks = (Screening.of(layout, values[i : i + rows]) for i in range(0, len(values), rows))
        try:
            return reduce(Screening.merge, blocks).check(layout)
        except InputError as error:
            return error.for_command

    assert verdict(step) == verdict(len(values))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["mean", "guided", "filler"])
@pytest.mark.parametrize("size", [1e307, -1e160])
def test_values_past_the_limit_stop_every_method(method, size):
    with pytest.raises(InputError, match=r"data has values beyond 1e\+145"):
        Imputer(method).fit(hide(curve().astype(float) ** 2) * size)


@pytest.mark.parametrize("with_model", [False, True])
def test_values_past_the_limit_stop_a_job(impute, tmp_path, source, out, with_model):
    values = curve().astype(float)
    options = {"model": Imputer("mean").fit(values)} if with_model else {}
    values[3, 1] = -np.finfo(float).max
    write_array(source, values)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"data\[1\] has values beyond 1e\+145") as stop:
        impute(source, out, **options)
    assert snapshot(tmp_path) == before
    (marker,) = re.findall(r"--missing=(\S+)", stop.value.for_command)
    assert impute(source, out, missing=marker, **options).filled == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["mean", "guided", "filler"])
def test_values_at_the_limit_are_filled_like_small_ones(method):
    gappy = hide(rough_curve(100, 3)).astype(float)
    imputer = Imputer(method, steps=5, progress=False)
    scale = 2.0**481  # 6e144
    np.testing.assert_allclose(
        imputer.fit_transform(gappy * scale) / scale, imputer.fit_transform(gappy), atol=1e-4
    )
