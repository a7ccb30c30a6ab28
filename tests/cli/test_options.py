"""The functions, `Imputer`, `Settings` and the commands have the same options, each described."""

import re
import shlex
from dataclasses import fields
from inspect import getdoc, signature

import pytest
import typer

import filler_dist
from filler_dist import Imputer
from filler_dist.api.options import SHARED
from filler_dist.cli import COMMON, app
from filler_dist.cluster.clients import Cluster
from filler_dist.errors import for_python
from filler_dist.io.base import TextOptions
from filler_dist.jobs.run import Run
from filler_dist.settings import CHOICES, Settings, flag
from tests.support.helpers import curve, hide, write_array

COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = [name for name in COMMANDS if name != "demo"]
SETTINGS = {field.name for field in fields(Settings)}
IMPUTER = SETTINGS - {"seed", "draws", "sel"}
RUN = {field.name for kind in (Cluster, TextOptions) for field in fields(kind)}
RUN |= {"scratch", "storage_options", "progress"}


def parameters(name):
    return signature(getattr(filler_dist, name)).parameters


@pytest.mark.parametrize(
    ("name", "shared", "own"),
    [
        (
            "impute",
            SETTINGS | RUN,
            "source target model overwrite append indicator drop_discarded report",
        ),
        ("fit", SETTINGS | RUN, "source model overwrite"),
        ("inspect", SETTINGS - {"draws"} | RUN, "source"),
        ("evaluate", SETTINGS | RUN, "data methods patterns rates refit report"),
        ("verify", RUN, "source target model device"),
        ("status", set(), "target client storage_options progress"),
        ("Imputer", IMPUTER, "random_state decoder embedding add_indicator draws progress"),
    ],
)
def test_a_signature_has_every_option_and_no_other(name, shared, own):
    assert parameters(name).keys() == shared | set(own.split())
    assert all(x.kind is x.KEYWORD_ONLY for x in list(parameters(name).values())[2:])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_shared_option_is_declared_alike_and_a_setting_is_not_given_by_default(name):
    for option in parameters(name).keys() & (SETTINGS | RUN):
        is_switch = (name, option) == ("fit", "draws")  # elsewhere it is a number
        assert is_switch or parameters(name)[option] == parameters("impute")[option]
        assert option == "progress" or parameters(name)[option].default is None


def test_the_imputer_keeps_its_parameters_and_has_the_defaults_of_the_settings():
    given = {name: object() for name in parameters("Imputer")}
    assert vars(Imputer(**given)) == given
    defaults = Imputer().get_params()
    assert Settings.of({name: defaults[name] for name in IMPUTER}) == Settings()


def test_false_and_zero_count_as_given():
    _, given = Run.split({"standardize": False, "seed": 0, "steps": None, "source": "in.zarr"})
    assert given == {"standardize": False, "seed": 0}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_command_has_its_functions_options(name):
    options = {x.name: x for x in COMMANDS[name].params if x.name not in COMMON}
    lacks = {"fit": {"uncertainty"}, "inspect": {"uncertainty"}, "evaluate": {"method"}}
    assert options.keys() == parameters(name).keys() - {"client", "progress", *lacks.get(name, ())}
    assert all(options[x].opts == [flag(x)] for x in options.keys() & SETTINGS)
    assert all(x.help and (x.required or x.default is None) for x in options.values())


def test_the_help_lists_the_real_choices():
    for name, choices in CHOICES.items():
        assert SHARED[name].takes.split("|") == list(filter(None, choices))


@pytest.mark.parametrize("name", [*FUNCTIONS, "Imputer"])
def test_a_docstring_describes_each_parameter_and_names_no_flag(name):
    text = getdoc(getattr(filler_dist, name))
    section = re.search(r"\nParameters\n-+\n(.*?)(\n\n|$)", text, re.DOTALL)[1]
    assert re.findall(r"^(\w+) : .+\n    \S", section, re.MULTILINE) == list(parameters(name))
    assert not re.search("--[a-z]", text)


def test_the_help_and_the_docstring_say_the_same():
    text = " ".join(getdoc(filler_dist.impute).replace("`", "").split())
    for option in COMMANDS["impute"].params:
        assert option.name in COMMON or for_python(option.help.removesuffix(" Repeatable.")) in text


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_has_an_example_that_parses(filler, name):
    status, text, _ = filler(f"{name} --help")
    program, command, *arguments = shlex.split(re.search("Example: (.*)", text)[1])
    assert (status, program, command) == (0, "filler", name)
    parsed = COMMANDS[name].make_context(name, arguments).params
    Settings.of({option: parsed[option] for option in parsed.keys() & SETTINGS})


def test_the_version(filler):
    assert filler("--version") == (0, f"{filler_dist.__version__}\n", "")


def test_verify_ends_with_1_for_a_fault(filler, source, out):
    write_array(source, hide(curve()))
    filler("impute in.zarr out.zarr --method mean")
    assert filler("verify in.zarr out.zarr --device cpu")[0] == 0
    write_array(source, curve(seed=1), overwrite=True)
    assert filler("verify in.zarr out.zarr")[0] == 1


def test_evaluate_takes_method_or_methods():
    options = {"patterns": "random", "rates": 0.3, "progress": False}
    assert filler_dist.evaluate(curve(), method="mean", **options).verdict
    with pytest.raises(TypeError, match="not both"):
        filler_dist.evaluate(curve(), "mean", method="mean")


@pytest.mark.parametrize(
    ("option", "draws"), [("", True), ("--draws", True), ("--no-draws", False)]
)
def test_fit_learns_to_draw_unless_told_not_to(filler, source, option, draws):
    write_array(source, hide(curve()))
    assert filler(f"fit in.zarr model.safetensors --steps 2 {option}")[0] == 0
    loaded = Imputer.load(source.with_name("model.safetensors"))
    assert loaded.draws is loaded.model_.fits[0].can_draw is draws
    status, _, errors = filler("impute in.zarr out.zarr --model model.safetensors --draws 2")
    assert (status, "not with --no-draws" in errors) == ((0, False) if draws else (2, True))
