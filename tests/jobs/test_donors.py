"""A job lends from a table's rows, and no model that stays holds one unless the user asks."""

import pickle

import numpy as np
import pandas as pd
import pytest

from filler_dist import Imputer, InputError
from filler_dist.io import model_file
from tests.support.tables import QUICK, error, twins

GUIDED = {"method": "guided", "steps": QUICK["steps"]}


@pytest.fixture
def table(tmp_path):
    twins()[1].to_parquet(tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


def is_revealed(content, gappy):
    """Whether the bytes have most of a column's cells. A model may hold its quantiles."""
    return np.mean([cell.tobytes() in content for cell in gappy.a.dropna().to_numpy()]) > 0.6


def reported_error(summary):
    return summary.fits[0].check["error"]


@pytest.mark.parametrize("name", ["out.zarr", "out.csv"])
def test_a_job_has_donors_and_what_it_keeps_has_none(impute, verify, table, tmp_path, name):
    (truth, gappy), out = twins(), tmp_path / "job" / name
    summary = impute(table, out, **GUIDED)
    path = out if name == "out.zarr" else model_file.beside(out)
    kept = Imputer.load(path)
    assert kept.model_.digest == summary.model_sha256
    assert verify(table, out).ok
    files = out.parent.rglob("*")
    models = [x for x in files if x.is_file() and ".filler" in str(x.relative_to(out.parent))]
    assert models
    assert not any(is_revealed(x.read_bytes(), gappy) for x in models)

    # It is the very model that a job without donors has, and reports that one's error.
    plain = impute(table, tmp_path / "plain.parquet", donors=False, **GUIDED)
    again = impute(table, tmp_path / "again.parquet", model=path)
    fills = [pd.read_parquet(tmp_path / f"{x}.parquet") for x in ("plain", "again")]
    pd.testing.assert_frame_equal(*fills)
    assert reported_error(again) == reported_error(plain) > 1.5 * reported_error(summary)
    if name == "out.csv":
        assert error(pd.read_csv(out), truth, gappy) < 0.6 * error(fills[0], truth, gappy)
    with pytest.raises(InputError, match="shapes the fit"):
        impute(table, tmp_path / "refused.parquet", model=path, donors=True)


def test_donors_stay_where_they_are_asked_for(impute, table, tmp_path):
    impute(table, out := tmp_path / "out.parquet", donors=True, **GUIDED)
    path = model_file.beside(out)
    assert is_revealed(path.read_bytes(), twins()[1])
    impute(table, again := tmp_path / "again.parquet", model=path)
    pd.testing.assert_frame_equal(pd.read_parquet(again), pd.read_parquet(out))
    with pytest.raises(InputError, match="may hold rows"):
        impute(table, tmp_path / "refused.parquet", model=path, donors=False)


def test_a_later_report_has_the_donors_again(impute, table, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr("filler_dist.jobs.impute._report", lambda *given: models.append(given[3]))
    for _ in range(2):
        impute(table, tmp_path / "out.csv", report=tmp_path / "report.html", **GUIDED)
    assert models[1].fits[0].donors
    assert models[0].digest == models[1].digest


def test_a_pickled_imputer_holds_no_row():
    _, gappy = twins()
    (imputer := Imputer(steps=5, progress=False)).fit_transform(gappy)
    assert not is_revealed(pickle.dumps(imputer), gappy)


def test_only_the_job_knows_a_value_that_one_row_of_a_level_observed(impute, tmp_path):
    rng = np.random.default_rng(0)
    code = np.arange(1500) % 150
    table = pd.DataFrame({"zip": [f"Z{x}" for x in code], "size": rng.normal(size=1500)})
    table["price"] = rng.normal(size=150)[code] + 0.1 * rng.normal(size=1500)
    table["tax"] = rng.normal(size=150)[code]  # which the level determines
    table.loc[code == 0, ["price", "tax"]] = np.nan
    table.loc[0, ["price", "tax"]] = 2.0, 1.75
    table.to_parquet(source := tmp_path / "in.parquet")
    impute(source, out := tmp_path / "out.parquet", method="guided", steps=10)
    filled = pd.read_parquet(out).loc[150]
    assert (filled.price, filled.tax) == (pytest.approx(2, abs=0.3), 1.75)
    kept = Imputer.load(model_file.beside(out)).transform(table).loc[150]
    assert max(abs(kept.price), abs(kept.tax)) < 0.7
