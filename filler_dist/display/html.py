"""HTML for a notebook's cell. Names come from the data, so the template escapes everything."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import jinja2

from filler_dist.display.text import printable

SHOWN_ROWS, OPEN_ROWS = 200, 12  # a longer table is cut; one longer than the second is folded

Facts = Iterable[tuple[str, object]]


def templates_of(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )


_environment = templates_of("filler_dist.display")


@dataclass(frozen=True)
class HtmlTable:
    title: str
    header: Sequence[str]
    rows: Iterable[Sequence[object]]  # drawn only as far as they are shown
    length: int

    @property
    def shown(self) -> Iterator[Sequence[object]]:
        return islice(self.rows, SHOWN_ROWS)

    @property
    def hidden(self) -> int:
        return max(0, self.length - SHOWN_ROWS)

    @property
    def is_open(self) -> bool:
        return self.length <= OPEN_ROWS


def view(headline: str, facts: Facts, tables: Iterable[HtmlTable] = ()) -> str:
    """A fact without a value is left out, and so is a table without rows."""
    return _environment.get_template("view.html").render(
        headline=headline,
        facts=[(name, value) for name, value in facts if value],
        tables=[table for table in tables if table.length],
    )


def bar(line: str, done: int, total: int) -> str:
    """One stage's progress. A total of 0 is not known."""
    return _environment.get_template("bar.html").render(line=line, done=done, total=total)
