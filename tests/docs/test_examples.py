"""The examples run in each page's order, and the names in the prose exist."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from filler_dist.cli import app
from tests.docs.pages import MANUAL, PAGES, ROOT, examples, name, spans, text

README, *OTHERS = [page for page in MANUAL if any(example.runs for example in examples(page))]
COMMANDS = typer.main.get_command(app).commands


def test_the_readme_runs_in_a_shell_with_no_cluster(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code, runs in examples(README):
        if runs:
            command = [sys.executable if language == "python" else "bash", "-c"]
            script = code if language == "python" else f"set -e\n{code}"
            subprocess.run(
                [*command, script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
            )
    assert ",," not in text(tmp_path / "filled.csv")


@pytest.mark.parametrize("page", OTHERS, ids=name)
def test_a_pages_examples_run_in_an_empty_folder(page, client, tmp_path, monkeypatch):
    """In this process and on one cluster, since starting those is most of a small job's time."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    with client.as_current():
        for example in filter(lambda example: example.runs, examples(page)):
            if example.language == "python":
                exec(compile(example.code, name(page), "exec"), namespace)
                continue
            for program, *words in example.commands:
                assert program == "filler"
                result = CliRunner().invoke(app, words, catch_exceptions=False)
                assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_parse_and_what_they_name_exists(page):
    commands = [words for x in examples(page) if x.language == "sh" for words in x.commands]
    commands += [x.split() for x in spans(page) if x.startswith(("make ", "python -m "))]
    for words in commands:
        match words:
            case ["filler", command, *rest]:
                COMMANDS[command].make_context(command, rest)
            case ["make", target]:
                assert target in re.search(r"\.PHONY:.*", text(ROOT / "Makefile"))[0].split()
            case ["python", "-m", module, *_]:
                assert find_spec(module), module
        for path in filter(re.compile(r"(deploy|examples)/").match, words):
            assert (ROOT / path).exists(), path


@pytest.mark.parametrize("page", MANUAL, ids=name)
def test_every_python_example_is_run(page):
    assert all(example.runs for example in examples(page) if example.language == "python")


@pytest.mark.parametrize("page", MANUAL, ids=name)
def test_the_flags_in_the_prose_exist(page):
    options = [option for command in COMMANDS.values() for option in command.params]
    known = {flag for option in options for flag in option.opts + option.secondary_opts}
    ours = " ".join(x for x in spans(page) if x.startswith(("--", "filler ")))
    # The benchmarks take --data.
    assert set(re.findall(r"--[a-z-]+", ours)) <= known | {"--help", "--data"}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_source_files_in_the_prose_exist(page):
    paths = filter(re.compile(r"(filler_dist|tests|docs|benchmarks)/\S*$").match, spans(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []
