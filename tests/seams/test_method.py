"""A method needs its module, and its entry in METHODS."""

import json

import dask.array as da
import numpy as np
import pytest
from typer.testing import CliRunner

from filler_dist import Imputer, InputError, evaluate, status
from filler_dist.cli import app
from filler_dist.methods import METHODS
from tests.seams.toy_method import Offsets
from tests.support import cubes
from tests.support.helpers import stored, write_array
from tests.support.interrupts import interrupted, times

TRUTH = (np.random.default_rng(0).integers(8, size=(400, 1)) + np.array([0, 10, 30])).astype("f4")
GAPPY = np.where(np.arange(400)[:, None] % 5 == np.arange(3), np.nan, TRUTH)


def register():
    METHODS["offsets"] = Offsets()


def unregister():
    del METHODS["offsets"]


@pytest.fixture(autouse=True)
def registered(client):
    register()
    client.run(register)
    yield
    unregister()
    client.run(unregister)


def test_the_imputer_fits_saves_and_fills_with_it(tmp_path):
    Imputer("offsets").fit(da.from_array(GAPPY, 70)).save(tmp_path / "model")
    np.testing.assert_array_equal(Imputer.load(tmp_path / "model").transform(GAPPY), TRUTH)


def test_the_command_fills_and_verifies_with_it(client, source, out):
    def run(*words):
        cluster = "--scheduler", client.scheduler.address, "--json", "--quiet"
        result = CliRunner().invoke(app, [*map(str, words), *cluster], catch_exceptions=False)
        return json.loads(result.stdout)

    (fit,) = run("impute", write_array(source, GAPPY), out, "--method", "offsets")["fits"]
    assert fit["method"] == "offsets"
    assert fit["check"]["error"] == 0 < fit["check"]["mean_error"]
    np.testing.assert_array_equal(stored(out), TRUTH)
    assert run("verify", source, out)["filled"] == np.isnan(GAPPY).sum()


def test_a_job_with_it_is_resumed(impute, verify, source, out, tune):
    tune(block_rows=50)
    with interrupted("Fill", 3, is_exact=False):
        impute(write_array(source, GAPPY, chunks=(50, 3)), out, method="offsets")
    assert [stage["stage"] for stage in status(out).stages] == ["survey", "fit", "fill"]
    written = times(out / "data")
    impute(source, out, method="offsets")
    assert len(written) >= 3
    assert written.items() <= times(out / "data").items()
    np.testing.assert_array_equal(stored(out), TRUTH)
    assert verify(source, out).ok


def test_an_evaluation_scores_it():
    found = evaluate(TRUTH, "offsets", patterns="random", rates=0.2, progress=False)
    assert found.families[0].lead.ranking[0] == "offsets"


def test_it_gets_nothing_that_it_has_not_asked_for():
    cube = cubes.labelled(cubes.clouded(cubes.waves()))
    with pytest.raises(InputError, match="offsets takes whole rows"):
        Imputer("offsets", tile=16).fit(cube)
    with pytest.raises(InputError, match="standard deviation"):
        Imputer("offsets", uncertainty=True).fit(GAPPY)
    assert Imputer("offsets").fit(cube.fillna(280)).report_["fits"][0]["tiles"] is None
