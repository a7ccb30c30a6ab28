"""Tables of mixed columns, in pandas and Dask."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from filler_dist import Imputer, InputError

ROWS = 300


def complete():
    rng = np.random.default_rng(0)
    size = rng.normal(size=ROWS)
    kind = np.where(size > 0.4, "large", "small")
    return pd.DataFrame(
        {
            "patient_id": rng.permutation(ROWS) + 2**60,
            "size": size.astype("f4"),
            "count": np.rint(size * 3 + 20),
            "nullable": pd.array(np.rint(size * 2).astype(int), "Int16"),
            "real": pd.array(size + rng.normal(0, 0.1, ROWS), "Float64"),
            "kind": pd.array(kind, "string"),
            "grade": pd.Categorical(np.where(size > -0.4, 3, 1), [3, 2, 1], ordered=True),
            "flag": pd.array(size > 0.4, "boolean"),
            "loose": pd.Series(size < 0.6, dtype=object),
            "remark": [f"seen on visit {number}" for number in range(ROWS)],
            "when": pd.date_range("2020-01-01", periods=ROWS),
            "day": np.where(size > 0, "2020-01-01", "2020-01-02"),
            "comment": pd.array(np.where(size > 1, "check", None), "string"),
        }
    ).set_axis(np.arange(ROWS) * 2)


FILLED = ["size", "count", "nullable", "real", "kind", "grade", "flag", "loose"]
COPIED = {
    "patient_id": "id",
    "remark": "free text",
    "when": "date",
    "day": "date",
    "comment": "mostly blank",
}


@pytest.fixture
def frame():
    hidden = np.random.default_rng(1).random((ROWS, 13)) < 0.15
    hidden[:, 0] = False
    return complete().mask(hidden)


@pytest.mark.parametrize("method", ["mean", "filler", "guided"])
def test_dtypes_and_observed_cells_are_kept_and_each_role_is_honoured(frame, method):
    imputer = Imputer(method, steps=150).fit(frame)
    filled = imputer.transform(frame)
    assert imputer.report_["copied"] == COPIED
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    pd.testing.assert_frame_equal(filled[list(COPIED)], frame[list(COPIED)])
    assert filled[FILLED].notna().all().all()
    assert (filled["count"] % 1 == 0).all() == (method != "mean")
    assert (filled["size"] % 1 != 0).all()

    for name in ("kind", "grade", "flag", "loose"):
        fills, truth = filled[name][frame[name].isna()], complete()[name][frame[name].isna()]
        if method == "guided":
            assert (fills == truth).mean() > 0.85
        else:
            assert (fills == frame[name].mode()[0]).all()


def test_statistics_follow_the_columns(frame):
    means = pd.Series(Imputer("mean").fit(frame).statistics_, frame.columns)
    assert means["real"] == pytest.approx(frame["real"].mean())
    assert means[["kind", *COPIED]].isna().all()


def test_a_dask_frame_stays_lazy_and_gets_the_same_fills(frame):
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, npartitions=7)
    lazy = dd.concat([lazy, lazy[lazy["size"] > 99]])
    imputer = Imputer("filler", steps=20).fit(lazy)
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        filled = imputer.transform(lazy)
    pd.testing.assert_series_equal(filled.dtypes, frame.dtypes)
    pd.testing.assert_frame_equal(
        filled.compute(), Imputer("filler", steps=20).fit_transform(frame), atol=1e-4
    )


def test_a_saved_model_matches_columns_by_name(frame, tmp_path):
    Imputer("guided", steps=10).fit(frame).save(tmp_path / "model")
    imputer = Imputer.load(tmp_path / "model")
    expected = imputer.transform(frame)
    order = [*FILLED, "when", "day"][::-1]
    shuffled = frame[order].assign(extra=np.nan)
    pd.testing.assert_frame_equal(imputer.transform(shuffled), expected[order].assign(extra=np.nan))
    with pytest.raises(InputError, match="the input lacks kind"):
        imputer.transform(frame.drop(columns="kind"))
    with pytest.raises(InputError, match="size holds text"):
        imputer.transform(frame.assign(size="big"))


def test_an_unseen_level_is_kept_and_informs_nothing(frame):
    imputer = Imputer("guided", steps=10).fit(frame)
    unseen, blank = (imputer.transform(frame.assign(kind=kind)) for kind in ("huge", np.nan))
    assert (unseen["kind"] == "huge").all()
    assert set(blank["kind"]) <= {"large", "small"}
    pd.testing.assert_frame_equal(unseen.drop(columns="kind"), blank.drop(columns="kind"))


def test_one_row_is_filled_as_it_is_among_the_others(frame):
    imputer = Imputer("guided", steps=10).fit(frame)
    row = frame[frame["kind"].isna()][:1]
    pd.testing.assert_frame_equal(imputer.transform(row), imputer.transform(frame).loc[row.index])


def test_roles_can_be_changed():
    frame = pd.DataFrame(
        {"zone": [1, 1, 9, None], "note": ["a", None, None, None], "x": [1, 2, None, 4.5]}
    )
    filled = Imputer("mean", categorical=["zone", "note"], ignore="x").fit_transform(frame)
    pd.testing.assert_frame_equal(filled, frame.assign(zone=[1.0, 1, 9, 1], note="a"))


def test_z_scores_leave_categories_alone():
    frame = pd.DataFrame({"n": pd.array([1, 3, None], "Int8"), "kind": ["a", None, "a"]})
    filled = Imputer("mean", standardize=True).fit_transform(frame)
    assert filled.to_dict("list") == {"n": [-1, 1, 0], "kind": ["a"] * 3}


def test_a_series():
    series = pd.Series([1.5, None, 2.5], name="t")
    pd.testing.assert_series_equal(Imputer("mean").fit_transform(series), series.fillna(2))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "Several columns are named a"),
        (pd.DataFrame({"a": []}, dtype=float), {}, "no rows"),
        (pd.DataFrame({"a": list("xyz")}), {}, r"nothing to fill: found a \(free text\)"),
        (
            pd.DataFrame({"a": np.arange(100_001).astype(str)}),
            {"categorical": "a"},
            "at most 100,000 levels",
        ),
        (pd.DataFrame({"a": [1.5]}), {"ignore": "b"}, "no such column. Choose from: a"),
    ],
)
def test_bad_frames(frame, options, message):
    with pytest.raises(InputError, match=message):
        Imputer("mean", **options).fit(frame)
