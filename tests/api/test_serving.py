"""Rows that come one at a time get the fills of a batch, and are laid out only once."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from benchmarks import serving
from filler_dist import Imputer, InputError
from filler_dist.jobs import in_memory, prepared
from filler_dist.model.fit import Fit

FRAME = serving.table(numbers=7, categories=2, rows=300).assign(
    exact=lambda frame: frame.x1 * np.pi,
    count=lambda frame: frame.x0.astype("Int16"),
    kind0=lambda frame: frame.kind0.astype("category"),
)


@pytest.fixture(scope="module")
def fitted():
    return Imputer(steps=10).fit(FRAME)


@pytest.fixture
def imputer(fitted):
    """One that has served nothing."""
    return pickle.loads(pickle.dumps(fitted))


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(None) or function(*args))
    return calls


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_row_gets_the_fill_that_it_gets_in_a_batch(imputer, monkeypatch, convert):
    data, expected = convert(FRAME), imputer.transform(FRAME)[:40].to_dict("records")
    layouts = calls_of(monkeypatch, prepared, "arrange_like")
    rows = [pa.table(imputer.transform(data[n : n + 1])).to_pylist()[0] for n in range(40)]
    pd.testing.assert_frame_equal(pd.DataFrame(rows), pd.DataFrame(expected))
    assert len(layouts) == 1


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_records_share_one_layout_whatever_types_their_values_suggest(imputer, monkeypatch, make):
    expected = imputer.transform(FRAME)[:40].to_dict("records")
    layouts = calls_of(monkeypatch, prepared, "arrange_like")
    for record, row in zip(pa.table(FRAME[:40]).to_pylist(), expected, strict=True):
        (filled,) = pa.table(imputer.transform(make([record]))).to_pylist()
        pd.testing.assert_frame_equal(
            pd.DataFrame([filled]), pd.DataFrame([row]), check_dtype=False
        )
    assert len(layouts) == 1


def test_threads_share_an_imputer(imputer):
    expected = imputer.transform(FRAME)
    pieces = [FRAME[start : start + 1 + start % 3] for start in range(90)]
    with ThreadPoolExecutor(4) as pool:
        for filled in pool.map(imputer.transform, pieces):
            pd.testing.assert_frame_equal(filled, expected.loc[filled.index])


def test_what_is_remembered_follows_the_schema_the_options_and_the_model():
    frame = pd.DataFrame({"a": [1.0, 3, None], "b": [10.0, None, 30]})
    imputer, row = Imputer("mean").fit(frame), pd.DataFrame({"a": [np.nan], "b": [7.0]})
    assert imputer.transform(row).to_numpy().tolist() == [[2, 7]]
    assert imputer.transform(row.set_axis(["b", "a"], axis=1)).to_numpy().tolist() == [[20, 7]]
    with pytest.raises(InputError, match="b holds text"):
        imputer.transform(row.assign(b="seven"))
    with pytest.raises(InputError, match="infinity"):
        imputer.transform(row.assign(b=np.inf))
    assert imputer.set_params(missing=7).transform(row).to_numpy().tolist() == [[2, 20]]
    assert imputer.fit(frame * 2).transform(row).to_numpy().tolist() == [[4, 40]]


def test_the_time_may_be_spelled_differently_from_call_to_call():
    days = pd.Series(pd.to_datetime(["2024-01-30", "2024-01-31", "2024-02-03"]))
    frame = pd.DataFrame({"date": days, "x": [0, None, 8.0]})
    imputer = Imputer("linear").fit(frame)
    for spelled in (days.dt.strftime("%Y-%m-%d"), days.dt.strftime("%Y%m%d"), days):
        assert imputer.transform(frame.assign(date=spelled)).x.tolist() == [0, 2, 8]


def test_it_remembers_few_schemas_and_no_values_and_pickles_none(monkeypatch):
    monkeypatch.setattr(in_memory, "CACHED_SCHEMAS", 3)
    imputer = Imputer("mean").fit(np.eye(3))
    layouts, size = calls_of(monkeypatch, prepared, "arrange_like"), len(pickle.dumps(imputer))
    for rows in (1, 2, 3, 3, 2, 4, 1):
        imputer.transform(array := np.full((rows, 3), np.nan))
    assert len(layouts) == 5
    seen = weakref.ref(array)
    del array
    gc.collect()
    assert seen() is None
    assert len(pickle.dumps(imputer)) < 1.2 * size


def test_several_models_take_turns_without_loading_again(monkeypatch):
    imputers = [Imputer(steps=2, random_state=seed).fit(FRAME[:40]) for seed in range(3)]
    loads = calls_of(monkeypatch, Fit, "load")
    for imputer in imputers * 2:
        imputer.transform(FRAME[:9])
    assert len(loads) == 3


def test_a_result_shares_nothing_with_its_input(imputer):
    frame = FRAME.dropna().assign(when=pd.Timestamp("2024"), note="x")
    frame.attrs["source"], before = "lab", frame.copy()
    filled = imputer.transform(frame)
    assert filled.attrs == {"source": "lab"}
    filled.iloc[0] = filled.iloc[1]
    filled.index.name = filled.columns.name = "changed"
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("spelling", [None, "%d %b %Y"])
def test_a_date_informs_a_row_as_it_informs_a_batch(spelling):
    rng = np.random.default_rng(0)
    days = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, 300), "D"))
    frame = FRAME[["x1", "exact"]].assign(
        price=(days.dt.day_of_week > 4) * 9 + FRAME.x2,
        sold=(days.dt.strftime(spelling) if spelling else days).mask(rng.random(300) < 0.2),
    )
    imputer = Imputer(steps=10).fit(frame)
    assert imputer.model_.fits[0].covariates
    rows = pd.concat(imputer.transform(frame[n : n + 1]) for n in range(40))
    pd.testing.assert_frame_equal(rows, imputer.transform(frame)[:40], atol=1e-3)
