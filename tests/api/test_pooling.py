"""`pool`, against what R's mice gave: see pooled_by_mice/record.R."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from pandas.testing import assert_frame_equal

from filler_dist import InputError, pool

RECORD = Path(__file__).parent / "pooled_by_mice"
DRAWS = [frame for _, frame in pd.read_csv(RECORD / "draws.csv").groupby(".imp")]
R_NAMES = {"(Intercept)": "Intercept", "gb": "g[T.b]", "gc": "g[T.c]"}
MODELS = {
    "ols": lambda frame: smf.ols("y ~ x + g", frame),
    "logistic": lambda frame: smf.glm("event ~ x + y", frame, family=sm.families.Binomial()),
    "poisson": lambda frame: smf.glm("visits ~ x", frame, family=sm.families.Poisson()),
    "no_gaps": lambda frame: smf.ols("visits ~ event", frame),
}


@pytest.fixture(scope="module")
def fits():
    return [MODELS["ols"](frame).fit() for frame in DRAWS]


@pytest.mark.parametrize("model", MODELS)
def test_results_are_pooled_as_by_mice(model):
    recorded = pd.read_csv(RECORD / "models.csv", index_col=["model", "term"]).loc[model]
    pooled = pool((MODELS[model](frame).fit(tol=1e-14) for frame in DRAWS), confidence=0.9)
    assert_frame_equal(pooled, recorded.rename(R_NAMES), check_like=True, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("row", pd.read_csv(RECORD / "scalars.csv").to_dict("records"))
def test_numbers_are_pooled_as_by_pool_scalar(row):
    estimates, variances = ([*map(float, row[x].split())] for x in ("estimates", "variances"))
    options = {"df": row["complete_df"]} if np.isfinite(row["complete_df"]) else {}
    (pooled,) = pool(estimates, variances, **options).to_dict("records")
    for name in ("estimate", "std_error", "df", "riv", "fmi"):
        assert pooled[name] == pytest.approx(row[name], rel=1e-9), name


def rotated(entries):
    """Each draw's terms in another order."""
    return [x.iloc[np.roll(np.arange(len(x)), draw)] for draw, x in enumerate(entries)]


def transposed_array(entries):
    return xr.DataArray(pd.DataFrame(entries), dims=["draw", "term"]).T


@pytest.mark.parametrize("estimates", [list, rotated, pd.DataFrame, transposed_array])
@pytest.mark.parametrize(
    "variances",
    [
        lambda fits: [x.bse**2 for x in fits],
        lambda fits: [dict(x.bse[::-1] ** 2) for x in fits],
        lambda fits: pd.DataFrame([x.bse**2 for x in fits]),
        lambda fits: pl.DataFrame([dict(x.bse**2) for x in fits]),
        lambda fits: rotated([x.cov_params() for x in fits]),
    ],
)
def test_terms_are_matched_by_name(fits, estimates, variances):
    pooled = pool(estimates([x.params for x in fits]), variances(fits), df=36)
    assert_frame_equal(pooled, pool(fits))


def test_arrays_go_by_position(fits):
    """There are as many draws as terms, so that variances could pass for a covariance matrix."""
    estimates, expected = np.array([x.params for x in fits]), pool(fits)
    for variances in (np.array([x.bse**2 for x in fits]), np.array([x.cov_params() for x in fits])):
        np.testing.assert_allclose(pool(estimates, variances, df=36), expected)
        assert_frame_equal(pool([x.params for x in fits], variances, df=36), expected)
    assert_frame_equal(pool(estimates, [x.cov_params() for x in fits], df=36), expected)


def test_a_table_of_estimates_gives_a_row_for_each_cell():
    groups = [frame.groupby("event")[["x", "y"]] for frame in DRAWS]
    pooled = pool([x.mean() for x in groups], [x.sem()[["y", "x"]] ** 2 for x in groups])
    column = [frame.query("event == 1")["x"] for frame in DRAWS]
    alone = pool([x.mean() for x in column], [x.sem() ** 2 for x in column])
    assert pooled.index.tolist() == [(0, "x"), (0, "y"), (1, "x"), (1, "y")]
    np.testing.assert_allclose(pooled.loc[(1, "x")], alone.iloc[0])


def test_a_multinomial_model_has_a_row_for_each_term_and_outcome():
    frames = [frame.assign(level=frame["g"].factorize(sort=True)[0]) for frame in DRAWS]
    fits = [smf.mnlogit("level ~ x", frame).fit(disp=False) for frame in frames]
    alone = pool(
        [x.params.loc["x", 0] for x in fits], [x.bse.loc["x", 0] ** 2 for x in fits], df=36
    )
    np.testing.assert_allclose(pool(fits).loc[("x", 0)], alone.iloc[0])


def test_a_cox_model_keeps_its_names():
    fits = [smf.phreg("np.exp(y) ~ x + visits", x, status=x["event"]).fit() for x in DRAWS]
    assert pool(fits).index.tolist() == ["x", "visits"]


def test_the_complete_data_degrees_of_freedom_follow_the_results_unless_given(fits):
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(40) % 8}}
    clustered = [MODELS["ols"](frame).fit(**clusters) for frame in DRAWS]
    assert_frame_equal(pool(clustered), pool(clustered, df=7))
    assert (pool(fits, df=np.inf)["df"] > pool(fits)["df"]).all()
    uneven = [MODELS["ols"](frame[draw:]).fit() for draw, frame in enumerate(DRAWS)]
    assert_frame_equal(pool(uneven), pool(uneven, df=33))


@pytest.mark.filterwarnings("error")
def test_variances_of_zero():
    certain, scattered = pool([[0.1, 1], [0.1, 2], [0.1, 3]], np.zeros((3, 2)), df=10).itertuples()
    assert (certain.lower, certain.upper, certain.p_value, certain.riv) == (0.1, 0.1, 0, 0)
    assert (scattered.upper, scattered.p_value, scattered.fmi) == (np.inf, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([1.0], [1.0]), {}, "at least 2 draws, and got 1"),
        (([],), {}, "at least 2 draws, and got 0"),
        (([1, 2],), {}, r"call pool\(estimates, variances\)"),
        ((DRAWS,), {}, "DataFrame is not a fitted result"),
        (({"a": [1, 2], "b": [3, 4]}, [1, 1]), {}, "draws or terms"),
        (([1, 2, 3], [1, 1]), {}, "estimates of 3 draws, and variances of 2"),
        (([[1, 2], [3, 4]], [1, 1]), {}, r"shape \(2,\), and variances of shape \(\)"),
        ((np.ones((2, 2, 3)), np.ones((2, 3, 2))), {}, "a variance for each estimate"),
        (([[], []], [[], []]), {}, "Draw 0 has no estimates"),
        (([{"a": 1}, {"b": 1}], [1, 1]), {}, "estimates of draw 1 .* terms 'a', 'b'"),
        (([{"a": 1}] * 2, [{"a": 1}, {"c": 1}]), {}, "variances of draw 1 .* terms 'a', 'c'"),
        (([pd.Series(1, [*x]) for x in ("aab", "aba")], np.ones((2, 3))), {}, "named 'a'"),
        (([{"a": 1}] * 2, [1, -2]), {}, "In draw 1, the variance of term 'a' is -2"),
        (([1, 2], [np.nan, 1]), {}, "In draw 0, the variance of term 0 is nan"),
        (([1, np.inf], [1, 1]), {}, "In draw 1, the estimate of term 0 is inf"),
        ((["a", "b"], [1, 1]), {}, "must be numbers"),
        (([1, 2], [1, 1]), {"df": 0}, "df must be a positive number"),
        (([1, 2], [1, 1]), {"confidence": 95}, "such as 0.95"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(InputError, match=message):
        pool(*arguments, **options)


def test_one_result_and_a_level_that_a_draw_lacks_are_refused(fits):
    with pytest.raises(InputError, match="got 1"):
        pool(fits[0])
    with pytest.raises(InputError, match=r"draw 4 .* 'g\[T.c\]'.* same levels"):
        pool([*fits, MODELS["ols"](DRAWS[0].query("g != 'c'")).fit()])


def test_pooling_loads_neither_statsmodels_nor_torch():
    code = "import sys, filler_dist; filler_dist.pool([1, 2], [1, 1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"statsmodels", "torch"} & set(loaded)
