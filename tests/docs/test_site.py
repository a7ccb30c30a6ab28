"""The manual builds, its links lead somewhere, and its reference follows the code."""

import html
import inspect
import re
import subprocess
import sys

import pytest
import typer

import filler_dist
from filler_dist.cli import app
from tests.docs.pages import PAGES, ROOT, name, text


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A strict build fails on a link to a file or an anchor that does not exist."""
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def sections(site):
    """The reference's text under each heading."""
    _, *parts = re.split(r'<h[23] id=".*?">(.*?)</h[23]>', text(site / "docs/reference.html"))
    bodies = (html.unescape(re.sub("<.*?>", " ", body)) for body in parts[1::2])
    return dict(zip(parts[::2], bodies, strict=True))


def test_every_page_is_built_and_so_checked(site):
    for page in PAGES:
        built = name(page).replace("README.md", "index.md").replace(".md", ".html")
        assert (site / built).is_file()


def test_no_page_loads_anything_from_another_site(site):
    for page in site.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', text(page)), page


def test_only_linked_files_are_published(site):
    assert (site / "deploy/kubernetes/job.yaml").is_file()
    assert not (site / "deploy/tls/make-keys.sh").exists()


def test_the_reference_has_every_option_of_every_command(sections):
    for command, parsed in typer.main.get_command(app).commands.items():
        flags = {x for option in parsed.params for x in option.opts if x.startswith("--")}
        assert flags <= set(re.findall(r"--[a-z-]+", sections[f"filler {command}"]))


@pytest.mark.parametrize("public", filler_dist.__all__)
def test_the_reference_has_every_public_name_with_its_parameters(sections, public):
    thing = getattr(filler_dist, public)
    words = set(re.findall(r"\w+", sections[public]))
    assert set(re.findall(r"\w+", inspect.getdoc(thing).splitlines()[0])) <= words
    if not public.endswith(("Error", "Warning")):
        assert set(inspect.signature(thing).parameters) <= words
