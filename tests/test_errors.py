"""Errors name the argument to Python users, and the flag to the command's."""

import ast
import pickle
import re
from inspect import signature
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import typer

import filler_dist
from filler_dist import Imputer, InputError
from filler_dist.cli import COMMON, app
from filler_dist.errors import DamagedInput, for_python
from tests.cli.conftest import filler  # noqa: F401
from tests.support.helpers import curve, hide, write_array

INFINITE = np.array([[1, 2], [np.nan, -np.inf]])


@pytest.mark.parametrize(
    ("command", "python"),
    [
        ("Pass --overwrite.", "Pass `overwrite=True`."),
        ("Pass --header or --no-header.", "Pass `header=True` or `header=False`."),
        ("--standardize was off and is now on", "`standardize` was off and is now on"),
        ("Raise --memory-limit to 4GB", "Raise `memory_limit` to 4GB"),
        ("--var, --rate and --storage-option", "`variables`, `rates` and `storage_options`"),
        ("(--empty-rows fill fills them)", "(`empty_rows='fill'` fills them)"),
        ("Use --device cpu, or --workers 1.", "Use `device='cpu'`, or `workers=1`."),
        ("--missing=-999 --missing=1e+20 if", "`missing=[-999, 1e+20]` if"),
        ("--missing -9.5.", "`missing=-9.5`."),
        ("--missing x=NA if", "`missing='x=NA'` if"),
        ("--missing 'a b=--seed' if", "`missing='a b=--seed'` if"),
        ("--ignore='it'\"'\"'s'", '`ignore="it\'s"`'),
        (r"--ignore='a\b' or --label=1.50", r"`ignore='a\\b'` or `label='1.50'`"),
        ("--sample-dims=t,v --empty-rows keep to", "`sample_dims='t,v', empty_rows='keep'` to"),
        ("--decimal . or --decimal , to", "`decimal='.'` or `decimal=','` to"),
        ("xarray's --label names 'y'", "xarray's `label` names 'y'"),
        ("/a/b exists. --overwrite helps", "/a/b exists. `overwrite=True` helps"),
    ],
)
def test_flags_become_arguments(command, python):
    error = InputError(command)
    assert (error.for_command, str(error)) == (command, python)


@pytest.mark.parametrize(
    "text",
    [
        "/data/run--seed/--overwrite/in.zarr",
        "/data/run --seed 1/in.zarr",
        "/data/my run --overwrite.zarr",
        "not '--seed', nor 'a --label b'",
        'not "it\'s --label b"',
        "in the columns --x, --seeds, a--var",
    ],
)
def test_the_users_own_text_stays(text):
    assert str(InputError(f"{text} is wrong. Try --seed.")) == f"{text} is wrong. Try `seed`."


def test_every_flag_of_a_command_becomes_an_argument_of_its_function():
    for name, command in typer.main.get_command(app).commands.items():
        parameters = signature(getattr(filler_dist, name, filler_dist.impute)).parameters
        options = (x for x in command.params if x.name not in COMMON)
        for flag in (x for option in options for x in option.opts + option.secondary_opts):
            if flag.startswith("--"):
                assert re.match(r"`(\w+)", for_python(flag))[1] in parameters


def test_every_flag_in_the_source_becomes_a_real_argument():
    real = {*signature(filler_dist.impute).parameters, *signature(filler_dist.evaluate).parameters}
    flags = {
        flag
        for path in Path(filler_dist.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z](?![\w-])", node.value)
    }
    assert len(flags) > 30
    for flag in flags - {"--help", "--version", "--json", "--quiet", "--verbose"}:
        assert for_python(flag).strip("`").partition("=")[0] in real, flag


def test_a_workers_error_reaches_each_user_in_their_terms(impute, filler, source, out):  # noqa: F811
    write_array(source, INFINITE)
    with pytest.raises(InputError, match="Pass `missing='-inf'` to fill"):
        impute(source, out)
    assert "Pass --missing=-inf to fill" in filler("impute in.zarr out.zarr --method mean")[2]
    assert impute(source, out, missing="-inf").filled == 2


def test_a_changed_switch_is_only_mentioned(impute, filler, source, tmp_path):  # noqa: F811
    impute(write_array(source, hide(curve())), out := tmp_path / "a --seed 1")
    with pytest.raises(InputError, match=r"`standardize` was off.*`overwrite=True`") as refusal:
        impute(source, out, standardize=True)
    assert str(out) in str(refusal.value)
    out.rename(tmp_path / "out.zarr")
    log = filler("impute in.zarr out.zarr --method mean --standardize")[2]
    assert re.search("--standardize was off.*--overwrite", log)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_lazy_data_fails_in_pythons_terms_when_it_is_computed(client, on_cluster):
    filled = Imputer("mean").fit(curve(columns=2)).transform(da.from_array(INFINITE))
    with pytest.raises(InputError, match="`missing='-inf'`"):
        filled.compute(scheduler=client if on_cluster else "threads")


def test_the_imputer_calls_the_seed_random_state(fit, source, tmp_path):
    with pytest.raises(InputError, match=r"^`seed` takes a whole number"):
        fit(source, tmp_path / "model", seed=-1)
    with pytest.raises(InputError, match=r"^`random_state` takes a whole number") as refusal:
        Imputer(random_state=-1).fit(curve())
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def test_a_pickled_error_keeps_both_forms():
    error = pickle.loads(pickle.dumps(DamagedInput("Pass --overwrite.", ["c/0"])))
    assert (error.for_command, str(error)) == ("Pass --overwrite.", "Pass `overwrite=True`.")
    assert error.objects == ["c/0"]
