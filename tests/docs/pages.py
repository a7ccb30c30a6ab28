"""The manual's pages, and the examples on them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("deploy/**/*.md")), ROOT / "benchmarks/paper/README.md"]
FENCE = re.compile(r"^(<!-- not run: .*? -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Example(NamedTuple):
    language: str
    code: str
    runs: bool

    @property
    def commands(self):
        lines = self.code.replace("\\\n", " ").splitlines()
        return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def name(page):
    return page.relative_to(ROOT).as_posix()


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """A block with no language is shell. Those of `text` or `yaml` are no examples."""
    found = (Example(kind or "sh", code, not why) for why, kind, code in FENCE.findall(text(page)))
    return [example for example in found if example.language in ("sh", "python")]


def spans(page):
    """What is in backticks outside the blocks."""
    return re.findall(r"`([^`]+)`", FENCE.sub("", text(page)))
