"""A report on a finished file describes the model that filled it, whatever a second fit gives."""

from dataclasses import replace

import pandas as pd
import pytest

from filler_dist import InputError
from filler_dist.pipeline.fit import fit_model
from tests.support.helpers import curve, hide

FILLER = {"method": "filler", "steps": 3}


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(hide(curve(60, 3)), columns=[*"abc"]).to_parquet(tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


@pytest.fixture
def reported(monkeypatch):
    digests = []
    monkeypatch.setattr(
        "filler_dist.jobs.impute._report", lambda *given: digests.append(given[3].digest)
    )
    return digests


def fit_otherwise(monkeypatch):
    """As a GPU does."""

    def refit(work, **options):
        for group in work.groups:
            group.settings = replace(group.settings, seed=1)
        return fit_model(work, **options)

    monkeypatch.setattr("filler_dist.jobs.impute.fit_model", refit)


def test_a_later_report_has_the_model_that_filled(impute, table, tmp_path, reported, monkeypatch):
    out, report = tmp_path / "out.csv", tmp_path / "report.html"
    digest = impute(table, out, **FILLER).model_sha256
    with monkeypatch.context() as patch:
        fit_otherwise(patch)
        impute(table, out, report=report, **FILLER)
        (tmp_path / ".out.csv.filler.safetensors").unlink()
        with pytest.raises(InputError, match=r"second fit gave another.*`overwrite=True`"):
            impute(table, out, report=report, **FILLER)
    impute(table, out, report=report, **FILLER)
    assert reported == [digest, digest]


def test_a_model_goes_with_the_output_that_it_filled(impute, table, tmp_path):
    impute(table, out := tmp_path / "job/out.parquet", **FILLER)
    out.chmod(0o600)
    impute(table, out, overwrite=True, **FILLER)
    assert [path.stat().st_mode & 0o777 for path in out.parent.iterdir()] == [0o600] * 2
    impute(
        table, out, overwrite=True, model=(kept := out.parent / ".out.parquet.filler.safetensors")
    )
    assert kept.exists()
    impute(table, out, overwrite=True)
    assert list(out.parent.iterdir()) == [out]
