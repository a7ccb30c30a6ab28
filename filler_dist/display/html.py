"""HTML for a notebook's cell. Names come from the data, so the template escapes everything."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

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


TEMPLATES = templates_of("filler_dist.display")


class HtmlTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Iterable[Sequence[object]]  # drawn only as far as they are shown
    length: int


def view(headline: str, facts: Facts, tables: Iterable[HtmlTable] = ()) -> str:
    """A fact without a value is left out, and so is a table without rows."""
    return TEMPLATES.get_template("view.html").render(
        headline=headline,
        facts=[(name, value) for name, value in facts if value],
        tables=[(x, [*islice(x.rows, SHOWN_ROWS)]) for x in tables if x.length],
        open_rows=OPEN_ROWS,
    )
