"""A group of one-hot columns gets one level, which agrees with its observed cells."""

import numpy as np
import pandas as pd
import pytest

from filler_dist import Imputer


def dummies(rows=900, **options):
    rng = np.random.default_rng(0)
    colour = rng.choice(4, rows, p=[0.2, 0.4, 0.25, 0.15])
    table = pd.DataFrame({"x": colour + 0.2 * rng.normal(size=rows)})
    table["rare"] = (rng.random(rows) < 0.004) * 1.0
    table["colour"], table["shape"] = np.array([*"abcd"])[colour], rng.choice([*"efg"], rows)
    return pd.get_dummies(table, **{"dtype": float} | options)


def punched(table):
    """Single cells, and the whole of the colour."""
    rng = np.random.default_rng(1)
    hidden = rng.random(table.shape) < 0.2
    hidden[np.ix_(rng.random(len(table)) < 0.15, table.columns.str.startswith("colour"))] = True
    hidden[:, 0] = False
    return table.mask(hidden)


def groups(table):
    return Imputer("mean", progress=False).fit(table).report_["one_hot"]


@pytest.mark.parametrize("drop_first", [False, True])
def test_groups_are_found_with_and_without_names(drop_first, tune):
    tune(block_rows=100)
    gappy = punched(dummies(drop_first=drop_first)).drop(columns=["rare"] * drop_first)
    expected = [[x for x in gappy if x.startswith(prefix)] for prefix in ("colour", "shape")]
    assert groups(gappy) == expected
    assert groups(gappy.rename(columns=lambda name: name[::-1].replace("_", ""))) == [
        [name[::-1].replace("_", "") for name in group] for group in expected
    ]


def test_one_row_refutes_a_group_and_rare_flags_make_none(tune):
    tune(block_rows=100)
    table = dummies().filter(like="shape")
    table.iloc[-1] = 1.0
    assert groups(table) == []
    flags = np.random.default_rng(0).random((900, 6)) < 0.01
    assert groups(pd.DataFrame(flags * 1.0).add_prefix("has_")) == []


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mean", {}),
        ("mean", {"dtype": "boolean"}),
        ("linear", {"dtype": "Int8"}),
        ("filler", {}),
        ("guided", {"dtype": "boolean"}),
        ("guided", {"drop_first": True}),
    ],
)
def test_each_row_gets_one_level(method, options, tmp_path):
    truth = dummies(**options)
    gappy, time = punched(truth), "rows" if method == "linear" else None
    Imputer(method, steps=80, time=time, progress=False).fit(gappy).save(tmp_path / "model")
    filled = Imputer.load(tmp_path / "model").transform(gappy)
    pd.testing.assert_frame_equal(filled.mask(gappy.isna()), gappy)
    for prefix in ("colour", "shape"):
        group = filled.filter(like=prefix).astype(float)
        assert group.isin([0, 1]).all(axis=None)
        assert set(group.sum(axis=1)) == ({0, 1} if "drop_first" in options else {1})
    is_lost = gappy.filter(like="colour").isna().all(axis=1)
    if method == "guided":
        assert (filled == truth).filter(like="colour")[is_lost].all(axis=1).mean() > 0.9
    if method == "mean":
        assert filled.colour_b[is_lost].all()


def test_an_array_gets_levels_from_a_model_and_means_from_mean():
    gappy = punched(dummies()).to_numpy()
    filled = Imputer(steps=20, progress=False).fit_transform(gappy)
    assert (filled[:, 2:6].sum(axis=1) == 1).all()
    expected = np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy)
    np.testing.assert_allclose(Imputer("mean", progress=False).fit_transform(gappy), expected)
