"""MkDocs hooks. The site mirrors the repository, so a link works both there and on GitHub."""

import html
import inspect
import os
import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import filler_dist
from filler_dist.cli import app
from filler_dist.evaluation import plots
from filler_dist.evaluation.patterns import hide

ROOT = Path(__file__).parent.parent
PAGES = ("README.md", "CHANGELOG.md", "docs/*.md", "deploy/**/*.md", "benchmarks/paper/*.md")
LINK = re.compile(r"\]\(([^)#:]+)[)#]")
MARKER = "<!-- generated reference -->"
LONGEST_LINE = 80  # of a signature


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The pages and what they link to. Whole folders would bring along keys that lie in them."""
    pages = {page for pattern in PAGES for page in ROOT.glob(pattern)}
    linked = {
        Path(os.path.normpath(page.parent / target))
        for page in pages
        for target in LINK.findall(page.read_text(encoding="utf-8"))
    }
    ours = (
        File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(pages | linked)
        if path.is_file()
    )
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])


def on_page_markdown(markdown: str, **others: Any) -> str:
    if MARKER not in markdown:
        return markdown
    return markdown.replace(MARKER, "\n\n".join([*_commands(), *_python()]))


def _commands() -> Iterator[str]:
    yield "## Commands"
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        arguments = [x for x in command.params if x.param_type_name == "argument"]
        options = [x for x in command.params if x not in arguments and not x.hidden]
        yield f"### filler {name}"
        yield _code(" ".join(["filler", name, *(x.metavar for x in arguments), "[OPTIONS]"]))
        yield _prose(inspect.cleandoc(command.help))
        if command.epilog:
            yield _code(re.sub(r"\n\s*\n", "\n", command.epilog.strip()))
        yield _table("argument", [(x.metavar, x.help) for x in arguments])
        panels = [_panel(option) for option in options]
        options.sort(key=lambda option: panels.index(_panel(option)))
        for panel, members in groupby(options, _panel):
            yield _table(panel, [(_spelling(x), x.help) for x in members])


def _panel(option: Any) -> str:
    return option.rich_help_panel or "option"


def _spelling(option: Any) -> str:
    return f"{'/'.join(option.opts + option.secondary_opts)} {option.metavar or ''}".strip()


def _python() -> Iterator[str]:
    yield "## Python"
    for name in filler_dist.__all__:
        public = getattr(filler_dist, name)
        yield from _entry(f"### {name}", name, public)
        for method in vars(public) if inspect.isclass(public) else ():
            if not method.startswith(("_", "set_")) and callable(getattr(public, method)):
                yield from _entry(f"#### {name}.{method}", method, getattr(public, method))
    yield "## Plots and patterns"
    yield f"These are in `{plots.__name__}`. {_prose(inspect.getdoc(plots))}"
    for name in plots.__all__:
        yield from _entry(f"### plots.{name}", name, getattr(plots, name))
    yield from _entry("### patterns.hide", f"{hide.__module__}.hide", hide)


def _entry(heading: str, name: str, public: Any) -> Iterator[str]:
    yield heading
    if not (inspect.isclass(public) and issubclass(public, Exception)):
        yield _code(_signature(name, public))
    summary, *sections = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(public) or "")
    yield _prose(summary)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Other Parameters", "Attributes", "Returns", "Raises"):
            yield _table(title, list(_fields(body)))
        else:
            yield f"**{title}**"
            yield _code(re.sub(r" +# doctest:.*", "", body)) if ">>>" in body else _prose(body)


def _signature(name: str, public: Any) -> str:
    """Without annotations, whose aliases expand to long unions. The docstring gives the types."""
    parameters = inspect.signature(public).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    line = f"{name}{inspect.Signature(bare)}"
    return textwrap.fill(line, LONGEST_LINE, subsequent_indent="    ", break_on_hyphens=False)


def _fields(section: str) -> Iterator[tuple[str, str]]:
    """The entries of a numpydoc section: `name : type`, and indented lines below."""
    for head, text in re.findall(r"(?m)^(\S.*)((?:\n(?: .*)?$)*)", section):
        name, _, kind = head.partition(" : ")
        yield name, f"({kind}) {text}" if kind else text


def _table(title: str, rows: list[tuple[str, str | None]]) -> str:
    lines = [f"| {title} | meaning |", "|---|---|"]
    for name, text in rows:
        # As HTML, a name may hold the bar that divides cells.
        shown = html.escape(name).replace("|", "&#124;").replace("*", "&#42;")
        meaning = " ".join(_prose(text or "").split())
        meaning = re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or "&#124;", meaning)
        lines.append(f"| <code>{shown}</code> | {meaning} |")
    return "\n".join(lines) if rows else ""


def _prose(text: str | None) -> str:
    """Outside code spans, `<name>` would be taken for a tag."""
    return re.sub(r"(`+[^`]*`+)|<", lambda found: found[1] or "&lt;", text or "")


def _code(text: str) -> str:
    return f"```\n{text.strip()}\n```"
