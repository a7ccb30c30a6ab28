"""The model file."""

import json

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from filler_dist import Imputer, InputError
from tests.support.helpers import curve, hide, stored, write_array


@pytest.fixture
def path(tmp_path):
    Imputer("mean").fit(hide(curve())).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("method", ["mean", "filler", "guided"])
def test_a_saved_model_fills_the_same(tmp_path, method, monkeypatch):
    gappy = np.nan_to_num(hide(curve()), nan=-5)
    imputer = Imputer(method, steps=10, missing=-5, random_state=4).fit(gappy)
    expected = imputer.transform(gappy)
    imputer.save(tmp_path / "model")
    monkeypatch.setattr("filler_dist.model.model._predictors", {})
    again = Imputer.load(tmp_path / "model")
    np.testing.assert_array_equal(again.transform(gappy), expected)
    np.testing.assert_array_equal(again.statistics_, imputer.statistics_)
    assert (again.method, again.random_state) == (method, 4)
    assert again.model_.digest == imputer.model_.digest


def test_it_is_safetensors_with_a_version_and_a_json_header(path):
    with safe_open(path, "numpy") as file:
        assert file.metadata()["filler_dist_model"] == "2"
        assert json.loads(file.metadata()["header"])["settings"]["method"] == "mean"
        assert file.get_tensor("0.statistics.mean").dtype == np.float64


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-9],
        lambda content: content[:-20] + bytes([content[-20] ^ 1]) + content[-19:],
        lambda content: content.replace(b"dim_0", b"dim_9"),
        lambda content: b"",
        lambda content: safetensors.numpy.save({"weight": np.ones(3)}),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        Imputer.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_bytes(
        path.read_bytes().replace(b'"filler_dist_model":"2"', b'"filler_dist_model":"3"')
    )
    with pytest.raises(InputError, match="Upgrade"):
        Imputer.load(path)


def test_saving_replaces_only_a_model(path):
    imputer = Imputer.load(path)
    imputer.save(path)
    path.write_text("notes")
    with pytest.raises(InputError, match="did not write it"):
        imputer.save(path)
    assert path.read_text() == "notes"


def test_a_job_takes_the_models_options_unless_it_is_given_others(
    impute, fit, tmp_path, source, out
):
    write_array(source, np.array([[1.0], [3], [-5], [-6]]))
    fit(source, tmp_path / "model", method="mean", missing=-5, fit_rows="0:3", standardize=True)
    impute(source, out, model=tmp_path / "model")
    np.testing.assert_array_equal(stored(out)[:, 0], [-1, 1, 0, -8])
    impute(source, out, model=out, missing=-6, standardize=False, overwrite=True)
    np.testing.assert_array_equal(stored(out)[:, 0], [1, 3, 2, 2])
    with pytest.raises(InputError, match="`steps` shapes the fit"):
        impute(source, out, model=out, steps=5, overwrite=True)
